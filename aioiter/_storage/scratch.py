"""Local files that are worked out from some data, once for all the processes of a machine.

They are entries of the cache if there is a private one that has locks. Otherwise they lie in a `SharedFolder`.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._storage.cache_folder import ENTRY_SUFFIX, CacheFolder
from aioiter._storage.local.locks import has_locks, is_at, locked
from aioiter._storage.shared_folder import SharedFolder
from aioiter._threads.forks import ProcessLocal

Content: TypeAlias = Callable[[], Generator[bytes | memoryview, None, None]]

_CREATING = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)


class _Entry(NamedTuple):
    used_at: int
    size: int
    path: str


class Scratch:
    """`name` tells this data from any other, and `advice` is for a full disk. Making one does I/O."""

    def __init__(self, name: str, cache: CacheFolder | None, limit: int | None, advice: str) -> None:
        self._name, self._advice = name, advice
        self._cache = cache if cache is not None and has_locks(cache.prepare(name)) else None
        self._limit = limit if self._cache is None else self._cache.limit
        self._thread_locks: ProcessLocal[dict[str, threading.Lock]] = ProcessLocal(dict)
        if self._cache is None:
            self._shared = SharedFolder(name)
            weakref.finalize(self, self._shared.leave)

    @property
    def folder(self) -> str:
        return self._shared.path if self._cache is None else self._cache.folder

    @property
    def is_kept(self) -> bool:
        """Whether its files stay for later runs."""
        return self._cache is not None

    def room(self) -> int:
        """How many bytes of this data fit, counting those that are there."""
        self._restore()
        return self._room_with(self.used())

    def used(self) -> int:
        """The bytes of this data that are there, whichever process has written them."""
        return sum(entry.size for entry in self._entries())

    def _append(self, file: IO[bytes], piece: bytes | memoryview, cancel: CancelToken) -> list[str] | None:
        """Add to a file that `obtain` is making, and remove the oldest ones if that needs their room.

        If unfinished files hold the room, this empties `file`, and returns their paths for `_wait_for`. A writer that
        waits thus holds no room, so two writers never wait for each other.
        """
        path = os.path.join(self.folder, "total" if self._cache is None else f"total-{self._name}")
        with self._locked(path, cancel), open(os.open(path, _CREATING, 0o600), "r+b") as total:
            # The total is raised before a file grows, so a kill leaves it too high, which only brings a recount.
            used = int.from_bytes(total.read(8))
            if used + len(piece) > self._room_with(used):
                used = self._evict(len(piece), file.tell())
                if used + len(piece) > self._room_with(used):
                    file.truncate(file.seek(0))
                    return [entry.path for entry in self._entries() if entry.path.endswith(".part")]
            total.seek(0)
            total.write((used + len(piece)).to_bytes(8))
            file.truncate(file.tell() + len(piece))
        file.write(piece)
        return None

    def _wait_for(self, unfinished: list[str], cancel: CancelToken) -> None:
        """Wait for other writers to finish these files, and remove any that a killed process has left."""
        for path in unfinished:
            with self._locked(path, cancel):
                Path(path).unlink(missing_ok=True)

    def _evict(self, nbytes: int, written: int) -> int:
        """Make room for more of a file that has `written` bytes, and return what is then in use."""
        entries = self._entries()
        used = sum(entry.size for entry in entries)
        room = self._room_with(used)
        if written + nbytes > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if used + nbytes <= room:
            return used
        for entry in sorted(entry for entry in entries if entry.path.endswith(ENTRY_SUFFIX)):
            if used + nbytes <= room - room // 8:  # Freeing more than is needed saves doing it again at once.
                break
            with contextlib.suppress(PermissionError):  # Windows cannot remove a file that is being read.
                Path(entry.path).unlink(missing_ok=True)
                used -= entry.size
        return used

    def _room_with(self, used: int) -> int:
        """A tenth of the disk is left to others. A disk that is nearly that full still lends a hundredth."""
        disk = shutil.disk_usage(self.folder)
        room = max(disk.free + used - disk.total // 10, min((disk.free + used) // 2, disk.total // 100))
        return room if self._limit is None else min(room, self._limit)

    def _entries(self) -> list[_Entry]:
        """The folder is listed twice, since one listing can miss a file that is renamed while it runs."""
        listed = os.listdir(self.folder) + os.listdir(self.folder)
        entries = []
        for name in {each.removesuffix(".part") for each in listed if each.startswith(self._name)}:
            for path in os.path.join(self.folder, f"{name}.part"), os.path.join(self.folder, name):
                with contextlib.suppress(FileNotFoundError):
                    if (status := os.stat(path)).st_size:
                        entries.append(_Entry(status.st_mtime_ns, status.st_size, path))
                        break
        return entries

    def obtain(self, number: int | str, content: Content, cancel: CancelToken) -> str:
        """The path of one file. Unless another thread or process has made it, it is made of `content`."""
        name = f"{self._name}-{number}{ENTRY_SUFFIX}"
        while not os.path.exists(path := os.path.join(self.folder, name)):
            self._restore()
            try:
                self._make(os.path.join(self.folder, name), content, cancel)
            except FileNotFoundError as error:  # Someone may be removing the folder, but `content` has its own errors.
                if not str(error.filename).startswith(self.folder):
                    raise
        return path

    def _restore(self) -> None:
        if self._cache is None:
            self._shared.restore()
        else:
            self._cache.prepare(self._name)

    def _make(self, path: str, content: Content, cancel: CancelToken) -> None:
        part = f"{path}.part"
        with self._locked(part, cancel), contextlib.ExitStack() as unless_done:
            unless_done.callback(Path(part).unlink, missing_ok=True)
            if not os.path.exists(path):
                self._fill(part, content, path, cancel)
                unless_done.pop_all()  # The name may be another writer's by now.

    def _fill(self, part: str, content: Content, path: str, cancel: CancelToken) -> None:
        try:
            with open(os.open(part, _CREATING | os.O_TRUNC, 0o600), "wb") as file:
                while (in_the_way := self._write(file, content, cancel)) is not None:
                    self._wait_for(in_the_way, cancel)
            if self._cache is not None and not self._cache.count_in(path, os.path.getsize(part)):
                raise OSError(errno.ENOSPC, "the cache is full")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or isinstance(error, StorageError):
                raise
            raise StorageError(error.errno, f"{error.strerror}. {self._advice}", self.folder) from error
        os.replace(part, path)

    def _write(self, file: IO[bytes], content: Content, cancel: CancelToken) -> list[str] | None:
        with contextlib.closing(content()) as pieces:
            for piece in filter(len, pieces):
                if (in_the_way := self._append(file, piece, cancel)) is not None:
                    return in_the_way
        return None

    @contextlib.contextmanager
    def _locked(self, path: str, cancel: CancelToken) -> Iterator[None]:
        """Keep other threads and processes from a file, which the lock may create."""
        with cancel.holding(self._thread_locks().setdefault(path, threading.Lock())):
            while self._cache is not None or self._shared.has_locks:
                with locked(path, _CREATING, cancel) as descriptor:
                    if is_at(descriptor, path):  # Otherwise the last holder has renamed or removed it.
                        yield
                        return
            yield

    def close(self) -> None:
        if self._cache is None:
            self._shared.leave()
