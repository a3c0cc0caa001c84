"""A bounded number of open descriptors, which are either shared between threads or used by one at a time."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from aioiter._storage.local import system
from aioiter._storage.store import FileInfo
from aioiter._threads.executor import in_background
from aioiter._threads.forks import generation, process_lock

# A stream that stands this far before an offset gets there sooner by reading on than by seeking.
READ_THROUGH_BYTES = 3 << 20
_OVERSHOOT_BYTES = 1 << 20  # What a stream has just read is still in the page cache.


@dataclass(eq=False, slots=True)
class Handle:
    """An open descriptor. Its last user closes it, since the number of a closed descriptor is reused at once."""

    file: FileInfo
    descriptor: int
    shared: bool
    generation: int
    users: int = 1
    position: int = 0  # Where its last read ended.


class Descriptors:
    """The table of a store's handles. It counts as one user of each handle that it keeps."""

    def __init__(self) -> None:
        self.budget = system.descriptor_budget()
        # A shared handle is kept under its file, and an idle unshared one under itself. The oldest comes first.
        self._kept: OrderedDict[FileInfo | Handle, Handle] = OrderedDict()
        self._lock = process_lock()
        self._closed = False
        weakref.finalize(self, _close_abandoned, self._kept).atexit = False

    def acquire(self, file: FileInfo, open_file: Callable[[FileInfo], int], offset: int | None = None) -> Handle:
        """With an offset, the handle is the caller's alone, and is the one that stands nearest to it."""
        shared = offset is None and system.SHARES_DESCRIPTORS
        with self._lock():
            if self._closed:
                raise ValueError(f"the reader of {file.name} is closed")
            if shared and (handle := self._kept.get(file)):
                self._kept.move_to_end(file)
                handle.users += 1
                return handle
            if not shared and (handle := self._nearest_idle(file, offset or 0)):
                return self._kept.pop(handle)
        return self.adopt(file, open_file(file), shared=shared)

    def adopt(self, file: FileInfo, descriptor: int, *, shared: bool) -> Handle:
        handle = Handle(file, descriptor, shared and system.SHARES_DESCRIPTORS, generation())
        if handle.shared:
            self._keep(file, handle)
        return handle

    def release(self, handle: Handle, *, is_sound: bool = True) -> None:
        """A handle on which a call failed is not used again."""
        leaving = [handle]
        if not is_sound:
            with self._lock():
                if self._kept.get(handle.file) is handle:
                    leaving.append(self._kept.pop(handle.file))
        elif not handle.shared:
            self._keep(handle, handle)
        self._leave(leaving)

    def drop(self, file: FileInfo | None = None) -> None:
        """Give up the handles of one file, or of all."""
        with self._lock():
            keys = [key for key, handle in self._kept.items() if file in (None, handle.file)]
            leaving = [self._kept.pop(key) for key in keys]
        self._leave(leaving)

    def close(self) -> None:
        self._closed = True
        self.drop()

    def _nearest_idle(self, file: FileInfo, offset: int) -> Handle | None:
        # A forked child must not move its parent's streams.
        idle = [each for each in self._kept.values() if not each.shared and each.generation == generation()]
        idle = [each for each in idle if each.file == file]
        near = [each for each in idle if -_OVERSHOOT_BYTES <= offset - each.position <= READ_THROUGH_BYTES]
        return min(near, key=lambda each: abs(offset - each.position)) if near else next(iter(idle), None)

    def _keep(self, key: FileInfo | Handle, handle: Handle) -> None:
        with self._lock():
            if self._closed or key in self._kept:
                return
            self._kept[key] = handle
            handle.users += 1
            evicted = [self._kept.popitem(last=False)[1]] if len(self._kept) > self.budget else []
        self._leave(evicted)

    def _leave(self, handles: list[Handle]) -> None:
        unused = []
        with self._lock():
            for handle in handles:
                handle.users -= 1
                if not handle.users:
                    unused.append(handle.descriptor)
        close_all(unused)


def close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # Nothing was written, so nothing can be lost.
            os.close(descriptor)


def _close_abandoned(kept: OrderedDict[FileInfo | Handle, Handle]) -> None:
    handles = list(kept.values())
    kept.clear()  # A generator that is collected with the table may still call its `close`.
    if handles:
        in_background(lambda: close_all([handle.descriptor for handle in handles]), handles[0].file.name)
