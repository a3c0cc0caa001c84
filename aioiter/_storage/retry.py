"""Try again through an outage."""

from __future__ import annotations

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from aioiter._core.errors import StorageError
from aioiter._threads.lane import stop_if_unwanted

T = TypeVar("T")

TRANSIENT = frozenset({errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT})
_USER_MISTAKES = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_FIRST_PAUSE, _LONGEST_PAUSE, _NAP, _QUIET_SECONDS = 0.02, 1.0, 0.05, 5.0

_log = logging.getLogger("aioiter")


class Retrier:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._quiet_until = 0.0  # many reads fail together, and one warning speaks for them

    def call(self, path: str, attempt: Callable[[], T]) -> T:
        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except StorageError:
                raise
            except OSError as error:
                if isinstance(error, _USER_MISTAKES) and deadline is None:
                    raise
                # While a mount is being restarted, its mount point is an empty folder.
                if error.errno not in TRANSIENT and not isinstance(error, FileNotFoundError):
                    raise StorageError(error.errno, error.strerror, path) from error
                now = time.monotonic()
                deadline = now + self._seconds if deadline is None else deadline
                if now >= deadline:
                    reason = f"{error.strerror}, still after trying for retry_seconds={self._seconds:g}"
                    raise StorageError(error.errno, reason, path) from error
                if now >= self._quiet_until:
                    self._quiet_until = now + _QUIET_SECONDS
                    _log.warning("%s: %s; retrying for up to %.3g s", path, error.strerror, deadline - now)
            _sleep(min(pause, deadline - now))
            pause = min(2 * pause, _LONGEST_PAUSE)


def gave_up(error: BaseException) -> bool:
    """Whether this error came after retrying, so that trying once more would take as long again."""
    return isinstance(error, StorageError) and error.errno in TRANSIENT and error.__cause__ is not None


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        stop_if_unwanted()
        time.sleep(min(left, _NAP))
