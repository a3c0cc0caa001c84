"""A stored file as a `Format` is given it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.format import Blocks, Format
from aioiter._readers.entries import size_type
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo

_CHECKED_AT_ONCE = 1 << 17


class OpenFile(NamedTuple):
    """A `File`, for as long as one call of a format lasts."""

    files: Files
    info: FileInfo
    cancel: CancelToken
    head: bytes | None = None
    index_file: OpenFile | None = None

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def size(self) -> int:
        return self.info.size

    def read(self, offset: int, size: int) -> bytes:
        return self.files.read_at(self.info, offset, size, self.cancel)

    def peek(self, offset: int, size: int) -> bytes:
        # A server's own answer also shows whether the file has been replaced since its index was read.
        fresh = self.files.plan.method == "requests"
        return self.files.read_at(self.info, offset, size, self.cancel, fresh=fresh, sparse=True)

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        places, lengths = np.array(offsets, np.int64), np.array(sizes, np.int64)
        require_within(places, lengths, self.info)
        buffer, starts = self.files.read([self.info], places, lengths, self.cancel)
        return [buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes, strict=True)]

    def chunks(self) -> Iterator[bytes]:
        return self.files.chunks(self.info, self.cancel)

    def beside(self, name: str) -> OpenFile | None:
        found = self.files.stat_if_there(name, self.cancel)
        return found and OpenFile(self.files, found, self.cancel)


def checked_index(stored: Format, file: OpenFile) -> Blocks:
    """A file's blocks, in arrays of the types that a catalog keeps."""
    with errors_in(file.name):
        blocks = stored.index(file)
    if file.index_file is not None:
        file.files.release(file.index_file.info)
    offsets, sizes = np.asarray(blocks.offsets, np.int64), np.asarray(blocks.sizes)
    if sizes.dtype != np.uint32:
        sizes = sizes.astype(np.int64, copy=False)
    for at in range(0, len(sizes), _CHECKED_AT_ONCE):
        require_within(offsets[at : at + _CHECKED_AT_ONCE], sizes[at : at + _CHECKED_AT_ONCE], file.info)
    if sizes.dtype != np.uint32:
        sizes = sizes.astype(size_type(sizes.max(initial=0)), copy=False)
    rows = None if blocks.rows is None else np.asarray(blocks.rows, np.int64)
    return blocks._replace(offsets=offsets, sizes=sizes, rows=rows)


def require_within(offsets: Indices, sizes: Array, file: FileInfo) -> None:
    """An empty range may lie past the end."""
    if not len(sizes) or (min(offsets.min(), sizes.min()) >= 0 and int(offsets.max()) + int(sizes.max()) <= file.size):
        return  # For most parts of a large index, that is a much quicker proof.
    outside = (offsets < 0) | (sizes < 0) | ((sizes > file.size - offsets) & (sizes > 0))
    if outside.any():
        reason = (
            f"the file is truncated or damaged: it has {file.size:,} bytes, but lists a part that lies outside them"
        )
        raise FormatError(reason, path=file.name, offset=int(offsets[outside.argmax()]))
