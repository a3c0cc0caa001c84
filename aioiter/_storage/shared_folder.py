"""A temporary folder that the processes of a machine share, and that its last user removes.

Every user holds a shared lock on the folder, so the next one can tell what a killed process has left. Where there are
no such locks, as on Windows, each user has a folder of its own, and keeps a file in it open.
"""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable

from aioiter._storage.cache_folder import private_folder
from aioiter._storage.local.locks import has_locks, is_at, try_lock, wait_for_shared_lock
from aioiter._threads.forks import ProcessLocal, process_lock

_REMOVAL_ATTEMPTS = 100

_in_use: ProcessLocal[set[SharedFolder]] = ProcessLocal(set)  # This process uses these, so they are not abandoned.


class SharedFolder:
    """One use of the folder of this name. It lasts until `leave`, or else until the process exits."""

    _descriptor: int | None

    def __init__(self, name: str) -> None:
        self._name = name
        self._restoring = process_lock()
        self._root = private_folder(os.path.join(tempfile.gettempdir(), "aioiter-scratch"))
        os.makedirs(self._root, 0o700, exist_ok=True)
        self.has_locks = has_locks(self._root)
        for other in set(os.listdir(self._root)) - {os.path.basename(each.path) for each in _in_use().copy()}:
            with contextlib.suppress(OSError):
                self._remove_if_abandoned(os.path.join(self._root, other))
        self._enter()

    def restore(self) -> None:
        """Make the folder again if it has vanished. Without locks, a forked child must not write to its parent's."""
        with self._restoring():
            if os.path.isdir(self.path) and (self.has_locks or os.getpid() == self._owner):
                return
            if self._descriptor is None:
                raise ValueError("the reader is closed")
            self.leave()
            self._enter()

    def leave(self) -> None:
        """Remove the folder unless another user has it. If another thread is removing it, wait for that."""
        is_owner = os.getpid() == self._owner
        with self._lock if is_owner else contextlib.nullcontext():  # A fork may have copied the lock while it was held.
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None and is_owner and self.has_locks:
                _remove_if_unlocked(descriptor, self.path)
            elif descriptor is not None:
                os.close(descriptor)
                if is_owner:
                    shutil.rmtree(self.path, ignore_errors=True)
            _in_use().discard(self)
            self._cancel_exit_hook()

    def _enter(self) -> None:
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self.path = os.path.join(self._root, self._name if self.has_locks else secrets.token_hex(16))
        self._descriptor = _hold(self.path, self.has_locks)
        _in_use().add(self)
        # A reader closes on a daemon thread, and removing gigabytes takes a while. So an exit hook also calls
        # `leave`, which waits for that thread. A child of `multiprocessing` may skip the usual hooks, and has its own.
        if multiprocessing.parent_process() is None:
            self._cancel_exit_hook: Callable[[], object] = weakref.finalize(self, self.leave).detach
        else:
            self._cancel_exit_hook = multiprocessing.util.Finalize(None, self.leave, exitpriority=0).cancel

    def _remove_if_abandoned(self, folder: str) -> None:
        if self.has_locks:
            _remove_if_unlocked(os.open(folder, os.O_RDONLY), folder)
        elif sys.platform == "win32":  # Windows refuses to rename a folder in which a file is open.
            renamed = os.path.join(self._root, secrets.token_hex(16))
            os.rename(folder, renamed)
            shutil.rmtree(renamed)


def _hold(folder: str, with_lock: bool) -> int:
    """Make the folder if need be, and return a descriptor that keeps others from removing it."""
    while True:
        os.makedirs(folder, 0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Another user has just removed it.
            if not with_lock:
                return os.open(os.path.join(folder, "owner"), os.O_WRONLY | os.O_CREAT, 0o600)
            descriptor = os.open(folder, os.O_RDONLY)
            wait_for_shared_lock(descriptor)
            if is_at(descriptor, folder):
                return descriptor
            os.close(descriptor)


def _remove_if_unlocked(descriptor: int, folder: str) -> None:
    """This closes the descriptor."""
    if try_lock(descriptor):
        # Closing does not wait for the jobs that are under way, and they can add files until the folder is gone.
        for _ in range(_REMOVAL_ATTEMPTS):
            if not is_at(descriptor, folder):
                break
            shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)
