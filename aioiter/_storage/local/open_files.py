"""Open files, and see to it that every byte read from them is of one version."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from aioiter._core.errors import FormatError
from aioiter._storage.local import system
from aioiter._storage.local.descriptors import Descriptors, Handle, close_all
from aioiter._storage.retry import require_same_version
from aioiter._storage.store import FileInfo


class OpenFiles:
    """Handles that are known to be of the wanted version when they are opened."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.descriptors = Descriptors()

    def keep(self, file: FileInfo, descriptor: int, *, streams: bool) -> None:
        if not streams:
            system.expect_random_reads(descriptor)
        self.descriptors.release(self.descriptors.adopt(file, descriptor, shared=not streams))

    @contextlib.contextmanager
    def use(self, file: FileInfo, offset: int | None = None, *, streams: bool = False) -> Iterator[Handle]:
        """With an offset, no other thread uses the handle meanwhile. `streams` leaves the kernel's read-ahead on."""
        try:
            handle = self.descriptors.acquire(file, lambda file: self._reopen(file, streams), offset)
            is_sound = True
            try:
                yield handle
            except OSError:
                is_sound = False
                raise
            finally:
                self.descriptors.release(handle, is_sound=is_sound)
        except OSError as error:
            error.filename = error.filename or file.name
            raise

    def check(self, handle: Handle, *, ask_server: bool) -> None:
        """Call this after reading, and what was read is of one version."""
        status = (system.fresh_stat if ask_server else os.fstat)(handle.descriptor)
        require_same_version(handle.file, regular_file(handle.file.name, status))

    def _reopen(self, file: FileInfo, streams: bool) -> int:
        descriptor = open_named(self._folder, file.name)
        with closing_on_error(descriptor):
            require_same_version(file, regular_file(file.name, os.fstat(descriptor)))
            if not streams:
                system.expect_random_reads(descriptor)
        return descriptor


def open_named(folder: str, name: str) -> int:
    try:
        return system.open_for_reading(os.path.join(folder, name))
    except OSError as error:
        raise type(error)(error.errno, error.strerror, name) from None


@contextlib.contextmanager
def closing_on_error(descriptor: int) -> Iterator[None]:
    try:
        yield
    except BaseException:
        close_all([descriptor])
        raise


def regular_file(name: str, status: os.stat_result) -> FileInfo:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if not stat.S_ISREG(status.st_mode):
        raise FormatError("not a regular file; read a pipe with a stream, such as RecordStream", path=name)
    return FileInfo(name, status.st_size, (status.st_mtime_ns, status.st_ctime_ns), status.st_ino)
