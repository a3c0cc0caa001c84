"""The seam for storage, and the values that it passes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan


class FileInfo(NamedTuple):
    """One version of one file. Its `stamp` changes when it does: that may be its times, or its ETag."""

    name: str
    size: int
    stamp: tuple[Any, ...]
    inode: int = 0

    def matches(self, other: FileInfo) -> bool:
        """A remount may renumber inodes, and chmod moves a later part of the stamp. Only a replacement does both."""
        is_same_file = self.inode == other.inode or self.stamp == other.stamp
        return is_same_file and (self.size, self.stamp[0]) == (other.size, other.stamp[0])


class FolderEntry(NamedTuple):
    """Something in a folder. Its `kind` is "file", "folder", "linked folder" or "other".

    A store whose listing tells all that `stat` would may give a file's `size` and `stamp`, which saves that call.
    """

    name: str
    kind: str
    size: int = 0
    stamp: tuple[Any, ...] | None = None


@dataclass
class Reads:
    """Byte ranges to copy into one buffer. They are not empty, lie within their files, and are sorted by place."""

    files: Sequence[FileInfo]
    file_numbers: Indices  # For each range, its file in `files`.
    offsets: Indices
    sizes: Indices
    starts: Indices  # Where each range goes in the buffer.
    buffer: Array
    done: Array  # A store marks the ranges that it has finished, so that a retry can leave them out.
    fresh: bool = False  # The bytes were wrong before, so they must not come from any cache.
    once: bool = False  # The caller keeps the bytes, so the page cache need not.
    sparse: bool = False  # Little else of the files will be read, so a cache should not fetch the rest.

    def __iter__(self) -> Iterator[tuple[FileInfo, int, memoryview]]:
        """The file and the offset of each range, and the memory to fill. Going on marks a range as done."""
        for row, (start, size) in enumerate(zip(self.starts.tolist(), self.sizes.tolist(), strict=True)):
            yield self.files[self.file_numbers[row]], int(self.offsets[row]), self.buffer.data[start : start + size]
            self.done[row] = True

    def take(self, chosen: Array | slice) -> Reads:
        columns = self.file_numbers[chosen], self.offsets[chosen], self.sizes[chosen], self.starts[chosen]
        return Reads(self.files, *columns, self.buffer, self.done[chosen], self.fresh, self.once, self.sparse)

    def by_file(self) -> list[Reads]:
        runs = equal_runs(self.file_numbers)
        return [self] if len(runs) == 1 else [self.take(run) for run in runs]

    @property
    def first_file(self) -> FileInfo:
        return self.files[self.file_numbers[0]]  # type: ignore[no-any-return]


def reads_for(files: Sequence[FileInfo], ranges: Sequence[tuple[int, int, int, int]], buffer: Array) -> Reads:
    """Each range is a file's number, an offset, a size and a start in the buffer."""
    table = np.array(ranges, np.int64)
    return Reads(files, table[:, 0], table[:, 1], table[:, 2], table[:, 3], buffer, np.zeros(len(ranges), bool))


def single_read(file: FileInfo, offset: int, size: int, buffer: Array | None = None) -> Reads:
    return reads_for([file], [(0, offset, size, 0)], np.empty(size, np.uint8) if buffer is None else buffer)


class Store(ABC):
    """Files by name. Any thread may call any method, and those that take a `CancelToken` may block.

    A failure that may pass is an `OSError` with an errno such as `EIO` or `ETIMEDOUT`, and is tried again. A file that
    has changed is a `StorageError`.
    """

    @abstractmethod
    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        """The version of the file that is there now. Raises `FileNotFoundError` if there is none."""

    @abstractmethod
    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        """What is in a folder, in any order."""

    @abstractmethod
    def read(self, reads: Reads, cancel: CancelToken) -> None:
        """Fill every range from the given version of its file, or raise."""

    @property
    def requests(self) -> int:
        """How many requests it has sent to a server."""
        return 0

    @property
    def retries(self) -> int:
        """How often it has made a call again that had failed."""
        return 0

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        """How to read this store. That is decided once, from the first file or folder that it is asked about."""
        return ReadPlan("threads", concurrency=8, jobs=8)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        """The content of each of many small files."""
        contents = []
        for name in names:
            file = self.stat(name, cancel)
            reads = single_read(file, 0, file.size)
            if file.size:
                self.read(reads, cancel)
            contents.append(reads.buffer.tobytes())
        return contents

    def location(self, name: str) -> str:
        """A name for the file that holds no secret, and is the same wherever its storage is mounted."""
        return name

    def release(self, file: FileInfo) -> None:
        """Free what is held for a file that is not needed again soon."""
        return None

    def close(self) -> None:
        """Free everything. This may block. A reader closes only the stores that it has made itself."""
        return None


class StoreWrapper(Store):
    """The base of stores that add one thing to another store. It passes every call on."""

    def __init__(self, inner: Store) -> None:
        self._inner = inner

    @property
    def requests(self) -> int:
        return self._inner.requests

    @property
    def retries(self) -> int:
        return self._inner.retries

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        return self._inner.stat(name, cancel)

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        return self._inner.list(folder, cancel)

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        return self._inner.plan(name, cancel)

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        self._inner.read(reads, cancel)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        return self._inner.read_whole(names, cancel)

    def location(self, name: str) -> str:
        return self._inner.location(name)

    def release(self, file: FileInfo) -> None:
        self._inner.release(file)

    def close(self) -> None:
        self._inner.close()
