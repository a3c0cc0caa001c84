"""Write to the user's open async file, such as one of aiofiles' or anyio's."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from aioiter._core.cancel import CancelToken
from aioiter._writers.atomic import AtomicFile
from aioiter._writers.indexed_file import IndexedFile

_BUFFER_BYTES = 256 << 10


class OpenFile:
    """It stands in for an `AtomicFile`. A worker writes, and the caller's loop awaits the file, which stays open."""

    def __init__(self, file: Any, name: str, cancel: CancelToken) -> None:
        self._file, self._cancel = file, cancel
        self.name = self.path = name
        self.size = 0
        self._buffer = bytearray()

    def write(self, content: bytes) -> None:
        self.size += len(content)
        self._buffer += content
        if len(self._buffer) >= _BUFFER_BYTES:
            self.finish()

    def finish(self) -> None:
        """Send all that it holds. More may follow."""
        if self._buffer:
            assert self._cancel.event_loop is not None
            content, self._buffer = bytes(self._buffer), bytearray()
            sending = self._cancel.event_loop.start(partial(self._send, content))
            try:
                sending.result(self._cancel)
            finally:
                sending.cancel()

    async def _send(self, content: bytes) -> None:
        while content:
            written = await self._file.write(content)
            # A file with no buffer may take only a part.
            content = content[written:] if type(written) is int and written > 0 else b""
        if hasattr(self._file, "flush"):
            await self._file.flush()

    def discard(self) -> None:
        self._buffer.clear()


class UnindexedFile(IndexedFile):
    """Records that go straight into an open file."""

    def __init__(self, file: OpenFile) -> None:
        self._begin(file.name, cast(AtomicFile, file), None)

    def commit(self) -> None:
        pass
