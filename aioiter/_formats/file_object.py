"""Files as pyarrow wants them."""

from __future__ import annotations

import bisect
import io
from collections.abc import Callable, Iterable


class FileObject(io.RawIOBase):
    """A file of `size` bytes. `parts` are those at hand, each with its offset, and `fetch` reads any others."""

    def __init__(self, size: int, parts: Iterable[tuple[int, memoryview]], fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._at = size, fetch, 0
        self._parts = sorted(parts, key=lambda part: part[0])
        self._offsets = [offset for offset, _ in self._parts]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._size - self._at if size < 0 else size))

    def read_buffer(self, size: int) -> bytes | memoryview:
        """pyarrow calls this where it can do without a copy."""
        content: bytes | memoryview = b""
        if number := bisect.bisect(self._offsets, self._at):
            offset, part = self._parts[number - 1]
            content = part[self._at - offset :][:size]
        if len(content) < size:
            content = self._fetch(self._at, size)
        self._at += len(content)
        return content
