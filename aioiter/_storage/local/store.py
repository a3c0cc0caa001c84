"""The `Store` for paths."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan
from aioiter._storage.local import system
from aioiter._storage.local.descriptors import close_all
from aioiter._storage.local.locks import folder_lock
from aioiter._storage.local.methods import RangeReader
from aioiter._storage.local.mounts import choose_plan, file_system
from aioiter._storage.local.open_files import OpenFiles, closing_on_error, open_named, regular_file
from aioiter._storage.options import ReadOptions
from aioiter._storage.store import FileInfo, FolderEntry, Reads, Store
from aioiter._threads.forks import Lazy

_PUBLISHING_SECONDS = 2.0


class _Mount(NamedTuple):
    """The file system of the store's first file, which decides how all of its files are read."""

    device: int
    folder: str
    reader: RangeReader


class LocalStore(Store):
    """Files on a disk or a mount. Relative names start from `folder`."""

    def __init__(self, folder: str, options: ReadOptions) -> None:
        self._folder, self._options = folder, options
        self._files = OpenFiles(folder)
        self._mount: Lazy[_Mount] = Lazy()

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        try:
            descriptor = open_named(self._folder, name)
        except FileNotFoundError:
            self._require_mount()
            # A writer takes an index away for the instant in which it swaps the records.
            parent = os.path.dirname(os.path.join(self._folder, name))
            with folder_lock(parent, exclusive=False, seconds=_PUBLISHING_SECONDS):
                descriptor = open_named(self._folder, name)
        with closing_on_error(descriptor):
            status = system.fresh_stat(descriptor)
            file = regular_file(name, status)
            reader = self._mount.get(lambda: self._examine(name, status.st_dev, descriptor)).reader
        self._files.keep(file, descriptor, streams=reader.plan.method == "streams")
        return file

    def list(self, folder: str, cancel: CancelToken) -> Sequence[FolderEntry]:
        with os.scandir(os.path.join(self._folder, folder)) as entries:
            return [FolderEntry(entry.name, _kind(entry)) for entry in entries]

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        return self._reader(name).plan

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        self._reader(reads.first_file.name).read(reads, cancel)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        if not names:
            return []
        reader = self._reader(os.path.dirname(names[0]))
        return reader.each(lambda number: self._read_whole(names[number]), len(names), cancel)

    def location(self, name: str) -> str:
        mount = path = os.path.realpath(os.path.join(self._folder, name))
        while not os.path.ismount(mount):
            mount = os.path.dirname(mount)
        return os.path.relpath(path, mount)

    def release(self, file: FileInfo) -> None:
        self._files.descriptors.drop(file)

    def close(self) -> None:
        self._files.descriptors.close()

    def _reader(self, name: str) -> RangeReader:
        return self._mount.get(lambda: self._examine(name, _device(os.path.join(self._folder, name)), None)).reader

    def _examine(self, name: str, device: int, descriptor: int | None) -> _Mount:
        kind, path = file_system(device), os.path.join(self._folder, name)
        reader = RangeReader(self._files, choose_plan(kind, descriptor, self._options), kind, self._options, device)
        return _Mount(device, path if descriptor is None else os.path.dirname(os.path.realpath(path)), reader)

    def _require_mount(self) -> None:
        """While a daemon restarts, its mount point is an empty folder, and every file looks absent."""
        if (mount := self._mount.value) and mount.reader.plan.has_latency:
            device = _device(mount.folder)
            if device != mount.device and file_system(device) != mount.reader.file_system:
                raise OSError(errno.ENOTCONN, "the mount is gone")

    def _read_whole(self, name: str) -> bytes:
        try:
            descriptor = open_named(self._folder, name)
        except FileNotFoundError:
            self._require_mount()
            raise
        try:
            size = regular_file(name, os.fstat(descriptor)).size
            content = os.read(descriptor, size + 1)
            if len(content) != size:
                with open(descriptor, "rb", buffering=0, closefd=False) as file:
                    content += file.readall()
                if len(content) < system.fresh_stat(descriptor).st_size:
                    raise OSError(errno.EIO, "a read ended before the file does")
            return content
        except OSError as error:
            raise type(error)(error.errno, error.strerror, name) from None
        finally:
            close_all([descriptor])


def _kind(entry: os.DirEntry[str]) -> str:
    with contextlib.suppress(OSError):  # A link may lead in a circle.
        if entry.is_dir():
            return "linked folder" if entry.is_symlink() else "folder"
        if entry.is_file():
            return "file"
    return "other"


def _device(path: str) -> int:
    """The device of the path, or of its nearest ancestor that exists."""
    while True:
        try:
            return os.stat(path or ".").st_dev
        except (FileNotFoundError, NotADirectoryError):
            if path == (path := os.path.dirname(path)):
                raise
