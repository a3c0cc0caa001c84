"""The cache's folder, which processes share: it keeps within its size limit.

A process evicts only entries of other data that were there before it started. So data that does not fit is cached
in part, and is never evicted to make room for itself, which would fetch a whole block for every record.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import re
import shutil
import time
import zlib
from typing import BinaryIO

from filelock import FileLock

from aioiter._storage.cache_entries import encode_entry, read_entry
from aioiter._storage.local.locks import require_locks
from aioiter._threads.forks import process_lock

ENTRY_SUFFIX = ".block"
_SUBFOLDER = "aioiter-cache-1"
_ENTRY = re.compile(r"([0-9a-f]{32})-\d+\.block")
_LOCK_SECONDS = 5
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_DISABLED_SECONDS = 10  # A cache that was full or failing is tried again after this long.

_log = logging.getLogger("aioiter")


class CacheFolder:
    """Stores entries, and makes room for them."""

    def __init__(self, parent: str, limit: int | None, *, shared: bool = False) -> None:
        folder = os.path.join(os.path.abspath(os.path.expanduser(parent)), _SUBFOLDER)
        self.folder = f"{folder}-shared" if shared else private_folder(folder)
        self._folder_mode, self._file_mode = (0o777, 0o666) if shared else (0o700, 0o600)
        self.limit = limit
        self._own: set[str] = set()
        self._started = time.time_ns()
        self._evictable: list[tuple[int, str, str]] | None = None  # The newest comes first.
        self._disabled_until = 0.0
        self._unwritten: dict[str, int] = {}  # These sizes are reserved, but not yet taken from the disk.
        self._warned = False
        self._lock = process_lock()

    @property
    def has_room(self) -> bool:
        return time.monotonic() >= self._disabled_until

    def path(self, name: str, block: int) -> str:
        return f"{self.folder}{os.sep}{name}-{block}{ENTRY_SUFFIX}"

    def protect(self, name: str) -> str:
        """Never evict the entries of this name, which belong to the data that is being read."""
        self._own.add(name)
        return name

    def save_value(self, name: str, value: bytes) -> None:
        path = self.path(self.protect(name), 0)
        self.store(path, encode_entry(path, len(value).to_bytes(8) + value))

    def load_value(self, name: str) -> bytes | None:
        path, length = self.path(self.protect(name), 0), bytearray(8)
        if not read_entry(path, [(0, memoryview(length))]):
            return None
        value = bytearray(int.from_bytes(length))
        return bytes(value) if read_entry(path, [(8, memoryview(value))]) else None

    def store(self, path: str, entry: bytes) -> None:
        """A cache that fails only makes reading slower. An entry that is half written fails its checksums."""
        try:
            self._make_folder()
            if self._evictable is None:
                self._create(self._file("lock")).close()
                require_locks(self._file("lock"))  # filelock would fall back on a marker file, which a kill leaves.
            with self._lock(), FileLock(self._file("lock"), _LOCK_SECONDS, self._file_mode):
                if not self._reserve(path, len(entry)):
                    self._disabled_until = time.monotonic() + _DISABLED_SECONDS
                    self._evictable = None
                    return
            with (
                contextlib.suppress(FileNotFoundError),  # It may be evicted already.
                open(os.open(path, os.O_WRONLY | _NO_LINKS), "wb") as file,
            ):
                file.write(entry)
        except OSError as error:
            if path in self._unwritten:
                with contextlib.suppress(OSError):
                    os.remove(path)
            self._disabled_until = time.monotonic() + _DISABLED_SECONDS
            if not self._warned:
                self._warned = True
                _log.warning("cannot write to the cache in %s, so reading goes on without it: %s", self.folder, error)
        finally:
            self._unwritten.pop(path, None)

    def prepare(self, name: str) -> str:
        """The folder, for a caller that writes the entries of this name itself."""
        self.protect(name)
        self._make_folder()
        return self.folder

    def count_in(self, path: str, size: int) -> bool:
        """Make room for an entry that a caller of `prepare` is about to add, and return whether it fits."""
        with self._lock(), FileLock(self._file("lock"), _LOCK_SECONDS, self._file_mode):
            return self._make_room(path, size)

    def _make_folder(self) -> None:
        with contextlib.suppress(FileExistsError):
            os.makedirs(self.folder, self._folder_mode)
            os.chmod(self.folder, self._folder_mode)  # The umask may have narrowed it.

    def _create(self, path: str) -> BinaryIO:
        """Open a file for writing, and keep what it holds. A link that another user has planted is not followed."""
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _NO_LINKS, self._file_mode)
        with contextlib.suppress(OSError):  # It may be another user's.
            os.chmod(path, self._file_mode)
        return open(descriptor, "wb")

    def _make_room(self, path: str, size: int) -> bool:
        # The total is raised before an entry appears and lowered after one goes, so a kill leaves it too high.
        used = self._read_total() if self._evictable is not None else None
        if used is None:
            used = self._scan_folder()
        used -= _remove(path)
        while not self._fits(used, size) and self._evictable:
            _, name, victim = self._evictable.pop()
            if name not in self._own:
                used -= _remove(victim)
        fits = self._fits(used, size)
        self._write_total(used + size if fits else used)
        return fits

    def _reserve(self, path: str, size: int) -> bool:
        fits = self._make_room(path, size)
        if fits:
            self._unwritten[path] = size
            with self._create(path) as file:
                file.truncate(size)
        return fits

    def _fits(self, used: int, size: int) -> bool:
        if self.limit is not None:
            return used + _TOTAL_BYTES + size <= self.limit
        disk = shutil.disk_usage(self.folder)
        return disk.free - sum(self._unwritten.copy().values()) - size >= disk.total // 10

    def _scan_folder(self) -> int:
        used, victims = 0, []
        with os.scandir(self.folder) as entries:
            for entry in entries:
                if (match := _ENTRY.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                    status = entry.stat()
                    used += status.st_size
                    if status.st_mtime_ns < self._started:
                        victims.append((status.st_mtime_ns, match[1], entry.path))
        self._evictable = sorted(victims, reverse=True)
        return used

    def _read_total(self) -> int | None:
        with contextlib.suppress(FileNotFoundError), open(self._file("total"), "rb") as file:
            stored = file.read(_TOTAL_BYTES)
            used = int.from_bytes(stored[:8])
            return used if stored == _encode_total(used) else None
        return None

    def _write_total(self, used: int) -> None:
        # Overwritten in place: some file systems flush a file to the disk whenever it is truncated.
        with self._create(self._file("total")) as file:
            file.write(_encode_total(max(used, 0)))

    def _file(self, name: str) -> str:
        return os.path.join(self.folder, name)


def private_folder(folder: str) -> str:
    """This folder, closed to other users. If it belongs to one of them, this user gets a folder beside it."""
    if not hasattr(os, "getuid"):
        return folder
    for candidate in folder, f"{folder}-{os.getuid()}":
        try:
            status = os.lstat(candidate)
        except OSError:
            return candidate
        if status.st_uid == os.getuid():
            with contextlib.suppress(OSError):
                os.chmod(candidate, 0o700)
            return candidate
    raise PermissionError(errno.EACCES, "this cache belongs to another user; choose another cache_dir", candidate)


def _encode_total(used: int) -> bytes:
    return used.to_bytes(8) + zlib.crc32(used.to_bytes(8)).to_bytes(4)


_TOTAL_BYTES = len(_encode_total(0))


def _remove(path: str) -> int:
    """Return the bytes freed."""
    try:
        size = os.stat(path).st_size
        os.remove(path)
    except FileNotFoundError:
        return 0
    return size
