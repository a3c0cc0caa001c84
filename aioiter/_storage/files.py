"""A data set's files: a bounded number of descriptors, each reopened on demand and checked to be the same file."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from aioiter._core.errors import FormatError, StorageError
from aioiter._storage import system
from aioiter._storage.retry import Retrier
from aioiter._threads.forks import process_lock
from aioiter._threads.pool import in_background
from aioiter._threads.promise import Promise

T = TypeVar("T")


class Version(NamedTuple):
    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> Version:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def matches(self, other: Version) -> bool:
        """A remount may renumber inodes and chmod moves ctime, but only a replacement does both."""
        same_file = self.inode == other.inode or self.changed == other.changed
        return same_file and (self.size, self.modified) == (other.size, other.modified)


@dataclass(eq=False)
class _Handle:
    descriptor: int
    users: int = 1  # the last one closes it: the number of a closed descriptor is reused at once


class Files:
    """Files are known by their numbers in `paths`."""

    def __init__(self, paths: Sequence[str], retry_seconds: float) -> None:
        self.paths = list(paths)
        self.budget = system.descriptor_budget()
        self.retrier = Retrier(retry_seconds)
        self._absolute = [os.path.join(os.getcwd(), path) for path in paths]
        self._versions: dict[int, Version] = {}
        self._handles: OrderedDict[int, _Handle] = OrderedDict()  # least recently used first
        self._lock = process_lock()
        self._closed = False
        weakref.finalize(self, _close_abandoned, self._handles).atexit = False

    def absolute(self, file: int) -> str:
        return self._absolute[file]

    def version(self, file: int) -> Version:
        """The file as it was when first opened, which is now if it never was."""
        if file not in self._versions:
            self.using(file, lambda descriptor: None)
        return self._versions[file]

    def is_open(self, file: int) -> bool:
        return file in self._handles

    def using(self, file: int, action: Callable[[int], T]) -> T:
        """Call `action` with a descriptor of the file. After a transient error, call it again with a new one."""

        def attempt() -> T:
            handle, sound = self._acquire(file), True
            try:
                return action(handle.descriptor)
            except OSError:
                sound = False
                raise
            finally:
                self._release(file, handle, keep=sound)

        return self.retrier.call(self.paths[file], attempt)

    def check_unchanged(self, file: int, descriptor: int) -> None:
        """Call this after reading, and what was read is of one version."""
        self._check(file, os.fstat(descriptor))

    def changed(self, file: int, how: str) -> StorageError:
        reason = f"the file changed while it was being read: {how}. Make a new reader to read the new version"
        return StorageError(errno.ESTALE, reason, self.paths[file])

    def put_away(self, file: int) -> None:
        """Give up the descriptor of a file that is not needed again soon."""
        with self._lock():
            handle = self._handles.pop(file, None)
        _close(self._unused([handle] if handle else []))

    def close(self) -> Promise[None]:
        """Closing can hang with the mount, so it happens on a thread of its own."""
        with self._lock():
            self._closed = True
            handles = list(self._handles.values())
            self._handles.clear()
        unused = self._unused(handles)
        closed: Promise[None] = Promise()
        threading.Thread(target=closed.fulfil, args=[lambda: _close(unused)], name="aioiter", daemon=True).start()
        return closed

    def _acquire(self, file: int) -> _Handle:
        with self._lock():
            if self._closed:
                raise ValueError(f"the reader of {self.paths[file]} is closed")
            if handle := self._handles.get(file):
                if system.SHARES_DESCRIPTORS:
                    self._handles.move_to_end(file)
                    handle.users += 1
                else:
                    del self._handles[file]
                return handle
        handle = _Handle(self._open(file))
        if system.SHARES_DESCRIPTORS:
            self._offer(file, handle)
        return handle

    def _offer(self, file: int, handle: _Handle) -> None:
        """Keep the handle for later reads. The table counts as one of its users."""
        with self._lock():
            if self._closed or file in self._handles:
                return
            self._handles[file] = handle
            handle.users += 1
            evicted = [self._handles.popitem(last=False)[1]] if len(self._handles) > self.budget else []
        _close(self._unused(evicted))

    def _release(self, file: int, handle: _Handle, *, keep: bool) -> None:
        leaving = [handle]
        if not keep:
            with self._lock():
                if self._handles.get(file) is handle:
                    leaving.append(self._handles.pop(file))
        elif not system.SHARES_DESCRIPTORS:
            self._offer(file, handle)
        _close(self._unused(leaving))

    def _unused(self, leaving: list[_Handle]) -> list[int]:
        """Take one user from each handle, and return the descriptors that have none left."""
        unused = []
        with self._lock():
            for handle in leaving:
                handle.users -= 1
                if not handle.users:
                    unused.append(handle.descriptor)
        return unused

    def _open(self, file: int) -> int:
        path = self.paths[file]
        descriptor = system.open_for_reading(self._absolute[file])
        try:
            status = system.fresh_stat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            if not stat.S_ISREG(status.st_mode):
                raise FormatError("not a regular file; read a pipe with RecordStream or IdxStream", path=path)
            self._check(file, status)
            system.expect_random_reads(descriptor)
        except BaseException:
            _close([descriptor])
            raise
        return descriptor

    def _check(self, file: int, status: os.stat_result) -> None:
        now = Version.of(status)
        first = self._versions.setdefault(file, now)
        if not first.matches(now):
            resized = f"it had {first.size:,} bytes and now has {now.size:,}"
            raise self.changed(file, resized if first.size != now.size else "it was rewritten or replaced")


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # nothing was written, so nothing can be lost
            os.close(descriptor)


def _close_abandoned(handles: OrderedDict[int, _Handle]) -> None:
    if descriptors := [handle.descriptor for handle in handles.values()]:
        in_background(lambda: _close(descriptors))
