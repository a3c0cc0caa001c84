"""Local files that are worked out from some data, once for all the processes of a machine.

They are entries of the cache if there is a private one. Otherwise they lie in a `SharedFolder`.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.local.folder_lock import is_at
from aioiter._storage.shared_folder import SharedFolder, try_lock

if sys.platform != "win32":
    import fcntl

_LOCK_SECONDS = 0.02


class _Entry(NamedTuple):
    used_at: int
    size: int
    path: str


class Scratch:
    """`name` tells this data from any other, and `advice` is for a full disk. Making one does I/O."""

    def __init__(self, name: str, cache: CacheFolder | None, limit: int | None, advice: str) -> None:
        if sys.platform == "win32":
            raise StorageError(errno.ENOTSUP, f"local copies cannot be shared on Windows. {advice}", name)
        self._name, self._cache, self._advice = name, cache, advice
        self._limit = limit if cache is None else cache.limit
        if cache is not None:
            self.folder = cache.prepare(name)
            return
        self._shared = SharedFolder(name)
        self.folder = self._shared.path
        weakref.finalize(self, self._shared.leave)

    def room(self) -> int:
        """How many bytes of this data fit, counting those that are there."""
        return self._room_with(sum(entry.size for entry in self._entries()))

    def append(self, file: IO[bytes], piece: bytes) -> list[str] | None:
        """Add to a file that `obtain` is making, and remove the oldest ones if that needs their room.

        If unfinished files hold the room, this empties `file`, and returns the others for `wait_for`. So nobody waits
        for one who is waiting already.
        """
        with _lockable(os.path.join(self.folder, "total")) as total:
            fcntl.flock(total, fcntl.LOCK_EX)
            # The total is raised before a file grows, so a kill leaves it too high, which only brings a recount.
            used = int.from_bytes(total.read(8))
            if used + len(piece) > self._room_with(used):
                used = self._evict(len(piece), file.tell())
                if used + len(piece) > self._room_with(used):
                    file.truncate(file.seek(0))
                    return [entry.path for entry in self._entries() if entry.path.endswith(".part")]
            os.pwrite(total.fileno(), (used + len(piece)).to_bytes(8), 0)
            file.truncate(file.tell() + len(piece))
        file.write(piece)
        return None

    def wait_for(self, unfinished: list[str], cancel: CancelToken) -> None:
        """Those that a killed process has left are removed."""
        for path in unfinished:
            with _locked(path, cancel) as file:
                if file is not None:
                    os.remove(path)

    def _evict(self, nbytes: int, written: int) -> int:
        """Make room for more of a file that has `written` bytes, and return what is then in use."""
        entries = self._entries()
        used = sum(entry.size for entry in entries)
        room = self._room_with(used)
        if written + nbytes > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if used + nbytes <= room:
            return used
        for entry in sorted(entry for entry in entries if entry.path.endswith(".block")):
            if used + nbytes <= room - room // 8:  # Freeing more than is needed saves doing it again at once.
                break
            with contextlib.suppress(FileNotFoundError):
                os.remove(entry.path)
            used -= entry.size
        return used

    def _room_with(self, used: int) -> int:
        """A tenth of the disk is left to others, or half of what is free if that is less."""
        disk = shutil.disk_usage(self.folder)
        room = max(disk.free + used - disk.total // 10, (disk.free + used) // 2)
        return room if self._limit is None else min(room, self._limit)

    def _entries(self) -> list[_Entry]:
        """A listing can miss a file that gets its final name meanwhile, but then the next one cannot."""
        listed = os.listdir(self.folder) + os.listdir(self.folder)
        entries = []
        for name in {each.removesuffix(".part") for each in listed if each.startswith(self._name)}:
            # While a file has both names, removing the final one would free nothing.
            for path in os.path.join(self.folder, f"{name}.part"), os.path.join(self.folder, name):
                with contextlib.suppress(FileNotFoundError):
                    if (status := os.stat(path)).st_size:
                        entries.append(_Entry(status.st_mtime_ns, status.st_size, path))
                        break
        return entries

    def obtain(self, number: int | str, write: Callable[[IO[bytes]], None], cancel: CancelToken) -> str:
        """The path of one file. Unless another thread or process has made it, `write` does."""
        path = os.path.join(self.folder, f"{self._name}-{number}.block")
        while not os.path.exists(path):
            with _locked(f"{path}.part", cancel) as file:
                if file is None:
                    continue
                try:
                    if not os.path.exists(path):
                        self._fill(file, write, path)
                finally:
                    with contextlib.suppress(FileNotFoundError):
                        os.remove(f"{path}.part")
        return path

    def _fill(self, file: IO[bytes], write: Callable[[IO[bytes]], None], path: str) -> None:
        try:
            file.truncate(0)
            write(file)
            file.flush()
            if self._cache is not None and not self._cache.count_in(path, file.tell()):
                raise OSError(errno.ENOSPC, "the cache is full")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or isinstance(error, StorageError):
                raise
            raise StorageError(error.errno, f"{error.strerror}. {self._advice}", self.folder) from error
        os.link(f"{path}.part", path)

    def close(self) -> None:
        if self._cache is None:
            self._shared.leave()


@contextlib.contextmanager
def _lockable(path: str) -> Iterator[IO[bytes]]:
    """A file, made if need be. Any lock on it is released at the end, though a forked child may still have it open."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


@contextlib.contextmanager
def _locked(path: str, cancel: CancelToken) -> Iterator[IO[bytes] | None]:
    """None if the file was removed while this waited for it."""
    with _lockable(path) as file:
        while not try_lock(file.fileno()):
            cancel.sleep(_LOCK_SECONDS)
        yield file if is_at(file.fileno(), path) else None
