"""Temporary files, and their removal: a writer's own, and those that a killed writer has left."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import sys

from aioiter._core.urls import SIDE_FOLDER
from aioiter._storage.local.locks import is_at, try_lock, wait_for_shared_lock
from aioiter._writers.interrupts import uninterrupted

_MARKING_ATTEMPTS = 20
_NAME_BYTES = 100  # Most file systems allow 255, and a temporary name adds to the real one.


class Claim:
    """Marks a name as being written, by a hidden file on which every live writer of that name holds a shared lock.

    A mark that nobody holds is a killed writer's. Only then is the folder listed, for the files to remove.

    The claim owns each file from before it is made, so an interrupt at any moment leaves none that is unknown.
    With `clears=False`, a killed writer's files and mark stay until `clear` is called, so that a write can resume.
    """

    def __init__(self, path: str, *, clears: bool = True) -> None:
        self.folder, name = _shown_folder(path), os.path.basename(path)
        self._clears = clears
        self.is_shared = False  # Whether another writer was at work when this one began.
        self.leaves_files = False  # If so, the mark stays, for the next writer to find them by.
        self._prefix = "." + os.fsencode(name)[:_NAME_BYTES].decode(errors="ignore")
        self._mark = os.path.join(self.folder, f"{self._prefix}.writing")
        self._descriptor: int | None = None
        self._owner = os.getpid()
        self._owned: set[str] = set()
        try:
            # If the mark cannot be made, nothing is cleared, and the write itself will report the cause.
            with uninterrupted(), contextlib.suppress(OSError):
                self._hold_mark()
        except BaseException:
            self.release()
            raise

    def fixed_name(self) -> str:
        """A temporary name that the next writer can find."""
        return os.path.join(self.folder, f"{self._prefix}.00000000.part")

    def is_temporary(self, name: str) -> bool:
        return bool(re.fullmatch(re.escape(self._prefix) + r"\.[0-9a-f]{8}\.part", name))

    def temporary_name(self, beside: str) -> str:
        """The name for a file that this claim owns."""
        self.own(name := self.hidden_name(beside, "part"))
        return name

    def hidden_name(self, beside: str, suffix: str) -> str:
        return os.path.join(_shown_folder(beside), f"{self._prefix}.{secrets.token_hex(4)}.{suffix}")

    def own(self, name: str) -> None:
        """`release` removes this file, unless it is disowned by then."""
        self._owned.add(name)

    def disown(self, name: str) -> None:
        self._owned.discard(name)

    def remove(self, name: str) -> None:
        """Remove a file now, if it is still owned. A forked child owns nothing."""
        if name in self._owned and os.getpid() == self._owner:
            with contextlib.suppress(OSError):
                os.remove(name)
            if os.path.basename(folder := os.path.dirname(name)) == SIDE_FOLDER:
                with contextlib.suppress(OSError):  # It was made for this file, unless it holds others.
                    os.rmdir(folder)
        self.disown(name)

    def release(self) -> None:
        with uninterrupted():
            try:
                self._remove_files_and_mark()
            finally:
                self._close()

    def _hold_mark(self) -> None:
        for _ in range(_MARKING_ATTEMPTS):
            self._close()
            was_marked = os.path.lexists(self._mark)
            self._descriptor = os.open(self._mark, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
            is_stale = was_marked and self._is_alone()
            self.is_shared = was_marked and not is_stale and sys.platform != "win32"
            self.leaves_files = was_marked and not self._clears
            if is_stale and self._clears:
                self.clear()
            if sys.platform != "win32":
                with contextlib.suppress(OSError):  # The file system may have no such locks.
                    wait_for_shared_lock(self._descriptor)  # This waits only while another writer clears the folder.
            if is_at(self._descriptor, self._mark):  # Otherwise the last writer has just removed it.
                return

    def _remove_files_and_mark(self) -> None:
        for name in list(self._owned):
            self.remove(name)
        if self._descriptor is None or os.getpid() != self._owner or self.leaves_files:
            return
        with contextlib.suppress(OSError):
            if sys.platform == "win32" or self._is_alone():
                # The mark goes while it is locked, so that no new writer can have begun to rely on it.
                try:
                    os.remove(self._mark)
                except OSError:  # Windows and some mounts cannot remove an open file.
                    self._close()
                    os.remove(self._mark)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _is_alone(self) -> bool:
        """Try to lock the mark exclusively. After a success, other writers wait until the lock is shared or freed."""
        assert self._descriptor is not None
        if sys.platform == "win32":
            return False
        with contextlib.suppress(OSError):  # Without such locks, the best guess is that no other writer is at work.
            if not try_lock(self._descriptor):
                return False
        return is_at(self._descriptor, self._mark)

    def clear(self) -> None:
        """Remove the temporary files that this claim does not own. No other writer may be at work."""
        for name in filter(self.is_temporary, os.listdir(self.folder or ".")):
            with contextlib.suppress(OSError):
                if (path := os.path.join(self.folder, name)) not in self._owned:
                    os.remove(path)
        self.leaves_files = False


def _shown_folder(path: str) -> str:
    """The hidden folder of side files is made only when a file gets its name there, so none is left by a failure."""
    folder = os.path.dirname(path)
    return os.path.dirname(folder) if os.path.basename(folder) == SIDE_FOLDER else folder
