"""Local copies that are read in the place of files that are compressed, or whose server ignores ranges.

Where room runs out, the copies that were read longest ago are removed. Any that is gone is made again when needed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from aioiter._core.arrays import equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._storage.local import system
from aioiter._storage.local.page_cache import BulkReader
from aioiter._storage.mirror import Mirror
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo, Reads
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import Lazy, ProcessLocal

# The object that reads the originals and owns the copies. Each call passes it, as storing it would make a cycle.
Owner = TypeVar("Owner")

_ADVICE = "Set TMPDIR to a folder with room, or raise scratch_bytes if that is set"
_SMALL_BYTES = 1 << 20


class _Recipe(NamedTuple, Generic[Owner]):
    """How to make one copy."""

    original: FileInfo
    version: str
    content: Callable[[Owner, CancelToken], Iterable[bytes]]


class Copies(Generic[Owner]):
    """The copies of one data set. The processes of a machine share them, and the last one removes them."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._scratch: Lazy[Scratch] = Lazy()
        self._recipes: dict[str, _Recipe[Owner]] = {}  # By the file's name.
        self._turns = ProcessLocal(lambda: threading.Semaphore(max(usable_cores(), 2)))
        self._reader = BulkReader(waits=True)
        self._is_closed = False
        self.scattered_bytes = 0  # The size of the original files, if a shuffle reads them a sample at a time.
        self.mirror: Mirror | None = None
        self._closed_along: weakref.WeakSet[Any] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._recipes)

    def __contains__(self, file: FileInfo) -> bool:
        return file.name in self._recipes and file.stamp == (self._recipes[file.name].version,)

    def add(
        self,
        original: FileInfo,
        group: str,
        version: str,
        content: Callable[[Owner, CancelToken], Iterable[bytes]],
        owner: Owner,
        cancel: CancelToken,
    ) -> FileInfo:
        """Make a copy, which has the original's name. `group` names the data set, and `version` this content."""
        self._scratch.get(lambda: Scratch(group, None, self._limit, f"Local copies are kept here. {_ADVICE}"))
        self._recipes[original.name] = _Recipe(original, version, content)
        with self._opened(original.name, owner, cancel) as descriptor:
            return FileInfo(original.name, os.fstat(descriptor).st_size, (version,))

    def require_room(self, nbytes: int, need: str, otherwise: str = "") -> None:
        """Raise unless `nbytes` fit. Otherwise reads that jump between the copies would keep making them again."""
        scratch = self._scratch.value
        if scratch is not None and nbytes > (room := scratch.room()):
            reason = f"{need}, which takes {nbytes / 1e6:,.0f} MB, but there is room for {room / 1e6:,.0f}"
            raise StorageError(errno.ENOSPC, f"{reason}. {_ADVICE}{otherwise}", scratch.folder)

    def read(self, reads: Reads, owner: Owner, cancel: CancelToken) -> None:
        for part in reads.by_file():
            with self._opened(part.first_file.name, owner, cancel) as descriptor:
                missing = self._reader.read(np.full(len(part.sizes), descriptor), part)
                for file, offset, into in part.take(missing):
                    if system.read_into(descriptor, into, offset) < len(into):
                        raise StorageError(errno.EIO, "its local copy was cut off", file.name)

    def close_along(self, copy: Any) -> None:
        """Close another local copy with these: now, if the reader has been closed since that copy was planned."""
        self._closed_along.add(copy)
        if self._is_closed:
            copy.close()

    def past_mirror(self, reads: Reads, cancel: CancelToken) -> Reads:
        """The reads that are left once the mirror has served what it can. Inflated files need none."""
        are_original = np.ones(len(reads.sizes), bool)
        if self._recipes:
            for run in equal_runs(reads.file_numbers):
                are_original[run] = reads.files[reads.file_numbers[run.start]] not in self
        if self.mirror is None or not self.mirror.is_on or not are_original.any():
            return reads
        self.mirror.serve(originals := reads.take(are_original), cancel)
        reads.done[are_original] = originals.done
        return reads.take(~reads.done)

    def close(self) -> None:
        self._is_closed = True
        for other in list(self._closed_along):
            other.close()
        if self._scratch.value is not None:
            self._scratch.value.close()

    @contextlib.contextmanager
    def _opened(self, name: str, owner: Owner, cancel: CancelToken) -> Iterator[int]:
        """A descriptor of the copy. It is not kept, as it would hold on to the room of a copy that was removed."""
        scratch = self._scratch.value
        assert scratch is not None
        recipe = self._recipes[name]
        descriptor = None
        while descriptor is None:
            if self._is_closed:
                raise ValueError("the reader is closed")
            path = scratch.obtain(recipe.version, partial(self._content, recipe, owner, cancel), cancel)
            with contextlib.suppress(FileNotFoundError):  # Another writer has needed its room already.
                os.utime(path)
                descriptor = system.open_for_reading(path)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _content(self, recipe: _Recipe[Owner], owner: Owner, cancel: CancelToken) -> Generator[bytes, None, None]:
        """A copy that is still growing cannot be removed, so only a few large ones grow at once."""
        with cancel.holding(self._turns()) if recipe.original.size > _SMALL_BYTES else contextlib.nullcontext():
            yield from recipe.content(owner, cancel)
