"""Try again through an outage."""

from __future__ import annotations

import errno
import logging
import random
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import Outage, StorageError
from aioiter._storage.store import FileInfo, FolderEntry, Reads, Store, StoreWrapper

T = TypeVar("T")

# Reads that are in flight when a FUSE daemon dies get ECONNABORTED. Daemons turn a busy server into EAGAIN or
# ECANCELED.
_TRANSIENT = {
    errno.EIO,
    errno.ESTALE,
    errno.ENOTCONN,
    errno.ETIMEDOUT,
    errno.ECONNABORTED,
    errno.EAGAIN,
    errno.ECANCELED,
}
_TRANSIENT |= {errno.ECONNRESET, errno.ECONNREFUSED, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH}
_USER_MISTAKES = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError
_FIRST_PAUSE, _LONGEST_PAUSE, _QUIET_SECONDS = 0.02, 1.0, 5.0

_log = logging.getLogger("aioiter")
_jitter = random.SystemRandom()  # The program's own seed must neither govern this nor be moved on by it.


class RetryingStore(StoreWrapper):
    """Repeats calls that fail in a way that may pass, until there has been no progress for `seconds`."""

    def __init__(self, inner: Store, seconds: float) -> None:
        super().__init__(inner)
        self._seconds, self._retries = seconds, 0
        self._quiet_until = 0.0  # Many reads fail together, and one warning speaks for them.

    @property
    def retries(self) -> int:
        return self._retries

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        return self._retry(name, lambda: self._inner.stat(name, cancel), cancel)

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        return self._retry(folder, lambda: self._inner.list(folder, cancel), cancel)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        return self._retry(names[0], lambda: self._inner.read_whole(names, cancel), cancel) if names else []

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        def read_the_rest() -> None:
            if not np.count_nonzero(reads.done):
                self._inner.read(reads, cancel)
            elif len(left := (~reads.done).nonzero()[0]):
                rest = reads.take(left)
                try:
                    self._inner.read(rest, cancel)
                finally:
                    reads.done[left] = rest.done

        name = reads.first_file.name
        self._retry(name, read_the_rest, cancel, lambda: int(reads.done.sum()), was_there=True)

    def _retry(
        self,
        name: str,
        attempt: Callable[[], T],
        cancel: CancelToken,
        progress: Callable[[], int] = int,
        *,
        was_there: bool = False,
    ) -> T:
        deadline, pause, reached = 0.0, 0.0, -1
        while True:
            try:
                return attempt()
            except StorageError:
                raise
            except OSError as error:
                # While a mount is being restarted, its mount point is an empty folder.
                is_missing = isinstance(error, FileNotFoundError) and was_there
                if isinstance(error, _USER_MISTAKES) and not is_missing:
                    raise
                path = str(error.filename or name)
                if error.errno not in _TRANSIENT and not is_missing:
                    raise StorageError(error.errno, error.strerror, path) from error
                now = time.monotonic()
                if progress() > reached:
                    deadline = now + self._seconds
                    pause = _FIRST_PAUSE
                    reached = progress()
                if now >= deadline:
                    reason = f"{error.strerror}, still after trying for retry_seconds={self._seconds:g}"
                    raise Outage(error.errno, reason, path) from error
                if now >= self._quiet_until:
                    self._quiet_until = now + _QUIET_SECONDS
                    _log.warning("%s: %s; retrying for up to %.3g s", path, error.strerror, deadline - now)
            self._retries += 1
            cancel.sleep(min(pause * _jitter.uniform(0.5, 1.5), deadline - now))
            pause = min(2 * pause, _LONGEST_PAUSE)


def changed(name: str, how: str) -> StorageError:
    reason = f"the file changed while it was being read: {how}. Make a new reader to read the new version"
    return StorageError(errno.ESTALE, reason, name)


def require_same_version(first: FileInfo, now: FileInfo) -> None:
    if not first.matches(now):
        resized = f"it had {first.size:,} bytes and now has {now.size:,}"
        raise changed(first.name, resized if first.size != now.size else "it was rewritten or replaced")
