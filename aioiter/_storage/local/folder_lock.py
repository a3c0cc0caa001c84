"""Keep readers and other writers out of a folder while a writer swaps a file and its index."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

_POLL_SECONDS = 0.002


@contextlib.contextmanager
def folder_lock(folder: str, *, exclusive: bool, seconds: float) -> Iterator[None]:
    """Go on without the lock after `seconds`, or where the file system has none. It reaches only this machine."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                deadline = time.monotonic() + seconds
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may have a copy.
                        break
                    time.sleep(_POLL_SECONDS)
        yield


def require_locks(path: str) -> None:
    """Raise `OSError` if the file system of this file has no locks."""
    if sys.platform != "win32":
        import fcntl

        with open(path, "ab") as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)


def is_at(descriptor: int, path: str) -> bool:
    """Whether an open file still has this name. A lock on one that has been removed keeps nobody out."""
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False
