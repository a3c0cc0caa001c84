"""Inflated copies of compressed shards, made once for all the processes of a machine."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import IO

from aioiter._core.cancel import CancelToken
from aioiter._storage.local.store import LocalStore
from aioiter._storage.options import ReadOptions
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo, Reads


class SharedCopy(FileInfo):
    """It has the original's name, and its stamp holds the local file."""


class SharedCopies:
    """The copies of one data set, which `name` tells from others. They last as long as any process uses one."""

    def __init__(self, name: str) -> None:
        self._scratch = Scratch(name, None, "Shards are inflated here; set TMPDIR to a folder with room")
        self._store = LocalStore("", ReadOptions(method="local"))

    def obtain(self, name: str, version: str, pieces: Callable[[], Iterable[bytes]], cancel: CancelToken) -> FileInfo:
        def write(file: IO[bytes]) -> None:
            room = self._scratch.free_bytes()
            for piece in pieces():
                if file.tell() + len(piece) > room:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                file.write(piece)

        local = self._store.stat(self._scratch.obtain(version, write, cancel), cancel)
        return SharedCopy(name, local.size, (local,))

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        for part in reads.by_file():
            numbers = part.file_numbers - part.file_numbers[0]
            self._store.read(replace(part, files=part.first_file.stamp, file_numbers=numbers), cancel)

    def close(self) -> None:
        self._store.close()
        self._scratch.close()
