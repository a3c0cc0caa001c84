"""A stored file as a `Format` is given it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo


class OpenFile(NamedTuple):
    """A `File`, for as long as one call of a format lasts."""

    files: Files
    info: FileInfo
    cancel: CancelToken

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def size(self) -> int:
        return self.info.size

    def read(self, offset: int, size: int) -> bytes:
        return self.files.read_at(self.info, offset, size, self.cancel)

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        places, lengths = np.array(offsets, np.int64), np.array(sizes, np.int64)
        require_within(places, lengths, self.info)
        buffer, starts = self.files.read([self.info], places, lengths, self.cancel)
        return [buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes, strict=True)]

    def chunks(self) -> Iterator[bytes]:
        return self.files.chunks(self.info, self.cancel)

    def beside(self, name: str) -> OpenFile | None:
        found = self.files.stat_if_there(name, self.cancel)
        return found and self._replace(info=found)


def require_within(offsets: Indices, sizes: Indices, file: FileInfo) -> None:
    outside = (offsets < 0) | (sizes < 0) | (sizes > file.size - offsets)
    if outside.any():
        reason = (
            f"the file is truncated or damaged: it has {file.size:,} bytes, but lists a part that lies outside them"
        )
        raise FormatError(reason, path=file.name, offset=int(offsets[outside.argmax()]))
