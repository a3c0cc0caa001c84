"""Inflated copies of compressed files, end to end in one nameless temporary file."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._storage.local import system
from aioiter._storage.store import FileInfo, Reads
from aioiter._threads.executor import in_background
from aioiter._threads.forks import ProcessLocal, process_lock


class Spilled(FileInfo):
    """A copy. Its stamp holds a descriptor, and the offset at which it starts."""


class SpillFile:
    """Holds the copies until it is closed. A forked child can read its parent's, and writes a file of its own."""

    def __init__(self) -> None:
        self._own: ProcessLocal[list[IO[bytes]]] = ProcessLocal(list)
        self._lock = process_lock()
        self.is_used = self._is_closed = False
        self._files: list[IO[bytes]] = []  # Those of the parent process too.
        weakref.finalize(self, _close_later, self._files)

    def add(self, name: str, pieces: Iterable[bytes]) -> FileInfo:
        with self._lock():
            if not self._own():
                self._own().append(tempfile.TemporaryFile(prefix="aioiter-"))  # noqa: SIM115
                self._files += self._own()
            file, self.is_used = self._own()[0], True
            start = file.seek(0, os.SEEK_END)
            for piece in pieces:
                try:
                    file.write(piece)
                    file.flush()
                except OSError as error:
                    reason = f"{error.strerror}, while inflating {name} here; set TMPDIR to a folder with room"
                    raise StorageError(error.errno, reason, tempfile.gettempdir()) from error
            return Spilled(name, file.tell() - start, (file.fileno(), start))

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        with self._lock():  # On some platforms reading moves the file's position.
            if self._is_closed:
                raise ValueError("the reader is closed")
            for file, offset, into in reads:
                descriptor, first = file.stamp
                system.read_into(descriptor, into, first + offset)

    def close(self) -> None:
        with self._lock():
            self._is_closed = True
            while self._files:
                self._files.pop().close()


def _close_later(files: list[IO[bytes]]) -> None:
    for file in files:
        in_background(file.close)  # Freeing many blocks takes a while.
