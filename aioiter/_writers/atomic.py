"""Files that are written under temporary names, and then take the place of the real ones."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import Any

from aioiter._core.errors import StorageError
from aioiter._core.urls import SIDE_FOLDER
from aioiter._storage.local.locks import folder_lock
from aioiter._writers.claim import Claim
from aioiter._writers.interrupts import uninterrupted

_BUFFER_BYTES = 64 << 10
_CANNOT_RENAME = errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV, errno.EINVAL
_LOCK_SECONDS = 600


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Make an error of the operating system name the file that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, StorageError):
            raise
        raise type(error)(error.errno, error.strerror, path) from None


class AtomicFile:
    """A file under way. It has its own buffer, since a forked child would flush one of Python's a second time.

    `finished` is the temporary name of one that an earlier writer has completed.
    """

    def __init__(self, path: str, claim: Claim, finished: str | None = None) -> None:
        self.claim = claim
        self.given_path, self.path = path, os.path.realpath(path)  # A link stays a link.
        self.size = 0
        self._buffer = bytearray()
        self.is_pending = True  # It is neither committed nor given up.
        with naming(path):
            if finished is not None:
                self.name, self._file = finished, io.FileIO(finished)
                self._file.close()
                return
            existing = _existing_file(self.path)
            self.name = claim.temporary_name(self.path) if _can_rename(self.path, claim) else self.path
            if self.name == self.path and existing is not None:
                reason = "this file system cannot rename, so the file cannot be replaced safely; delete it first"
                raise FileExistsError(errno.EEXIST, reason)
            self._file = _create(self.name, claim, existing)

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self.size += size
        if len(self._buffer) + size <= _BUFFER_BYTES:
            self._buffer += data
        else:
            self.flush()
            self._write_all(data)
        return size

    def flush(self) -> None:
        held, self._buffer = self._buffer, bytearray()
        self._write_all(held)

    def finish(self) -> None:
        """Errors such as a full disk can surface as late as this."""
        if self._file.closed:
            return
        self.flush()
        with naming(self.given_path):
            os.fsync(self._file.fileno())
            self._file.close()

    def keep(self) -> None:
        """From now on, `discard` leaves the file alone."""
        self.claim.disown(self.name)
        self.is_pending = False

    def move_to(self, folder: str) -> None:
        """Keep the file under its own name in another folder, unless it has been committed."""
        if self.is_pending and self.name != self.path:
            shutil.move(self.name, os.path.join(folder, os.path.basename(self.given_path)))
        self.keep()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self.claim.remove(self.name)
        self.is_pending = False

    def _write_all(self, data: Any) -> None:
        left = memoryview(data).cast("B")
        with naming(self.given_path):
            while left:
                left = left[self._file.write(left) :]


def _make_side_folder(path: str) -> None:
    if os.path.basename(folder := os.path.dirname(path)) == SIDE_FOLDER:
        os.makedirs(folder, exist_ok=True)


def _existing_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise FileExistsError(errno.EEXIST, "this is a pipe or a device, and only a regular file can be replaced")
    return status


def _can_rename(path: str, claim: Claim) -> bool:
    """Some bucket mounts cannot, and that must come out before the first record, not after the last."""
    names = claim.temporary_name(path), claim.temporary_name(path)
    try:
        io.FileIO(names[0], "x").close()
        try:
            os.rename(*names)
        except OSError as error:
            return error.errno not in _CANNOT_RENAME
        return True
    finally:
        for name in names:
            claim.remove(name)


def _create(name: str, claim: Claim, replaced: os.stat_result | None) -> io.FileIO:
    claim.own(name)
    _make_side_folder(name)
    try:
        file = io.FileIO(name, "x")
    except FileExistsError:  # Another writer has made it.
        claim.disown(name)
        raise
    try:
        if replaced is not None:
            _copy_permissions(replaced, name)
    except BaseException:
        file.close()
        raise
    return file


def _copy_permissions(existing: os.stat_result, name: str) -> None:
    if hasattr(os, "chown"):
        for owner in -1, existing.st_uid:  # With -1, only the group is set.
            with contextlib.suppress(OSError):  # Only root may give a file away, and bucket mounts have no owners.
                os.chown(name, owner, existing.st_gid)
    with contextlib.suppress(OSError):
        os.chmod(name, stat.S_IMODE(existing.st_mode))


def commit(data: AtomicFile, index: AtomicFile | None = None, outdated: Sequence[str] = ()) -> None:
    """Give finished files their names. `outdated` are indexes of the file that `data` replaces, and go first.

    Two files cannot be replaced in one step. In this order, a kill can leave data without its index, which can be
    rebuilt, but never beside the index of other data. The old indexes are removed when the claim is released.
    """
    with uninterrupted(), folder_lock(os.path.dirname(data.path), exclusive=True, seconds=_LOCK_SECONDS):
        stale = {*map(os.path.realpath, outdated), *([index.path] if index and index.name != index.path else [])}
        aside = {path: data.claim.temporary_name(path) for path in stale if os.path.lexists(path)}
        before, own = _sample(data.path), _sample(data.name)

        def rename_index() -> None:
            # The lock does not reach a writer on another machine, whose records must not get this index.
            if index is not None and index.is_pending and (_sample(data.path) or ())[2:] == (own or ())[2:]:
                try:
                    _rename(index)
                except OSError as error:
                    raise _keeping(error, index) from error

        try:
            for path, name in aside.items():
                os.replace(path, name)
            _rename(data)
            rename_index()
        except BaseException as error:
            # s3fs copies and then deletes, so a rename that failed may have happened.
            is_replaced = _sample(data.path) != before
            if not is_replaced:
                _put_back(aside, data.claim)
            if isinstance(error, OSError) and not isinstance(error, PermissionError) and os.path.exists(data.name):
                raise _keeping(error, data, index) from error
            if not data.is_pending or (is_replaced and not os.path.exists(data.name)):
                rename_index()
            raise


def _rename(file: AtomicFile) -> None:
    if file.name != file.path:
        _make_side_folder(file.path)
        os.replace(file.name, file.path)
    file.keep()


def _put_back(aside: dict[str, str], claim: Claim) -> None:
    for name in aside.values():
        claim.disown(name)  # An index that cannot be put back must not be deleted.
    for path, name in aside.items():
        if os.path.lexists(name):
            os.replace(name, path)


def _sample(path: str) -> tuple[Any, ...] | None:
    """A file's identity, and then its size and some of its bytes."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        status, head = os.fstat(file.fileno()), file.read(4096)
        file.seek(max(status.st_size - 4096, 0))
        return status.st_ino, status.st_mtime_ns, status.st_size, head, file.read(4096)
    return None


def _keeping(error: OSError, *files: AtomicFile | None) -> StorageError:
    kept = [file for file in files if file is not None]
    for file in kept:
        file.keep()
    names = " and ".join(file.name for file in kept)
    return StorageError(
        error.errno, f"{error.strerror}, while renaming; what was written is in {names}", kept[0].given_path
    )


@contextlib.contextmanager
def replacing(path: str, claim: Claim | None = None) -> Iterator[AtomicFile]:
    """A file that takes this name if the block ends without an exception."""
    with contextlib.ExitStack() as stack:
        if claim is None:
            claim = Claim(os.path.realpath(path))
            stack.callback(claim.release)
        file = AtomicFile(path, claim)
        stack.callback(file.discard)
        yield file
        file.finish()
        commit(file)
