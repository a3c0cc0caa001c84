"""A temporary folder that the processes of a machine share, and that its last user removes.

Every user holds a shared lock on the folder, so the next one can tell what a killed process has left.
"""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable

from aioiter._storage.cache_folder import private_folder
from aioiter._storage.local.folder_lock import is_at

if sys.platform != "win32":
    import fcntl

_REMOVAL_ATTEMPTS = 100


class SharedFolder:
    """One use of the folder of this name. It lasts until `leave`, or else until the process exits."""

    def __init__(self, name: str) -> None:
        root = private_folder(os.path.join(tempfile.gettempdir(), "aioiter-scratch"))
        os.makedirs(root, 0o700, exist_ok=True)
        for other in os.listdir(root):
            with contextlib.suppress(OSError):
                _leave(os.open(os.path.join(root, other), os.O_RDONLY), os.path.join(root, other))
        self.path = os.path.join(root, name)
        self._descriptor: int | None = _enter(self.path)
        self._owner, self._lock = os.getpid(), threading.RLock()
        # A reader closes on a daemon thread, and removing gigabytes takes a while. So the exit leaves too, which makes
        # it wait for that thread. A child of `multiprocessing` may skip the usual hooks, and has its own.
        if multiprocessing.parent_process() is None:
            self._cancel_exit_hook: Callable[[], object] = weakref.finalize(self, self.leave).detach
        else:
            self._cancel_exit_hook = multiprocessing.util.Finalize(None, self.leave, exitpriority=0).cancel

    def leave(self) -> None:
        """Remove the folder unless another user has it. If another thread is at that, wait for it."""
        is_owner = os.getpid() == self._owner
        with self._lock if is_owner else contextlib.nullcontext():  # A fork may have copied the lock while it was held.
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None and is_owner:
                _leave(descriptor, self.path)
            elif descriptor is not None:
                os.close(descriptor)
            self._cancel_exit_hook()


def try_lock(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _enter(folder: str) -> int:
    while True:
        os.makedirs(folder, 0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Its last user has just removed it.
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if is_at(descriptor, folder):
                return descriptor
            os.close(descriptor)


def _leave(descriptor: int, folder: str) -> None:
    if try_lock(descriptor):
        # Closing does not wait for the jobs that are under way, and they can add files until the folder is gone.
        for _ in range(_REMOVAL_ATTEMPTS):
            if not is_at(descriptor, folder):
                break
            shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)
