"""Locks on files and folders, which keep out the other processes of this machine. Windows has none of this kind."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from aioiter._core.cancel import NEVER_CANCELLED, CancelToken

if sys.platform != "win32":
    import fcntl

_POLL_SECONDS = 0.002


def try_lock(descriptor: int, *, exclusive: bool = True) -> bool:
    """False if another holder is in the way. Raises `OSError` if the file system has no locks."""
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        return True
    return False


def wait_for_shared_lock(descriptor: int) -> None:
    """Raises `OSError` if the file system has no locks."""
    fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextlib.contextmanager
def locked(
    path: str, flags: int, cancel: CancelToken, *, exclusive: bool = True, seconds: float = float("inf")
) -> Iterator[int]:
    """Open a path, wait for its lock for up to `seconds`, and give its descriptor."""
    descriptor = os.open(path, flags, 0o600)
    try:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor, exclusive=exclusive) and time.monotonic() < deadline:
            cancel.sleep(_POLL_SECONDS)
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough, as a forked child may have a copy.
        os.close(descriptor)


@contextlib.contextmanager
def folder_lock(folder: str, *, exclusive: bool, seconds: float) -> Iterator[bool]:
    """The block runs without the lock after `seconds`, or where there are no locks. It is told whether there are."""
    with contextlib.ExitStack() as stack:
        exists = False
        if sys.platform != "win32":
            flags = os.O_RDONLY | os.O_DIRECTORY
            with contextlib.suppress(OSError):
                stack.enter_context(locked(folder or ".", flags, NEVER_CANCELLED, exclusive=exclusive, seconds=seconds))
                exists = True
        yield exists


def has_locks(folder: str) -> bool:
    with folder_lock(folder, exclusive=False, seconds=0) as exists:
        return exists


def require_locks(path: str) -> None:
    """Raise `OSError` if the file system of this file has no locks. On Windows, filelock has its own."""
    if sys.platform != "win32":
        with locked(path, os.O_RDWR, NEVER_CANCELLED, exclusive=False, seconds=0):
            pass


def is_at(descriptor: int, path: str) -> bool:
    """Whether an open file still has this name. A lock on one that has been removed keeps nobody out."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False
