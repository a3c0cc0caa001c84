"""Inflated copies of compressed shards, which all the processes of a machine share.

Where room runs out, the copies that were read longest ago are removed, and are made again if they are needed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import StorageError
from aioiter._storage.local import system
from aioiter._storage.local.page_cache import BulkReader
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo, Reads
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import ProcessLocal

_ADVICE = "Set TMPDIR to a folder with room, or raise scratch_bytes if that is set"
_SMALL_BYTES = 1 << 20
_CANCEL_SECONDS = 0.05


class SharedCopy(FileInfo):
    """It has the original's name. Its stamp holds a name for the original's version, and its kind of compression."""


class SharedCopies:
    """The copies of one data set, which `name` tells from others. The last process to use them removes them."""

    def __init__(self, name: str, limit: int | None) -> None:
        self._scratch = Scratch(name, None, limit, f"Shards are inflated here. {_ADVICE}")
        self._turns = ProcessLocal(lambda: threading.Semaphore(max(usable_cores(), 2)))
        self._reader = BulkReader(waits=True)
        self._is_closed = False

    def require_room(self, nbytes: int) -> None:
        """For reads that jump between the copies, and would otherwise inflate a whole shard for every few records."""
        if nbytes > (room := self._scratch.room()):
            reason = (
                f"shuffling compressed shards needs all of them inflated, which takes {nbytes / 1e6:,.0f} MB, but "
                f"there is room for {room / 1e6:,.0f}. {_ADVICE}. Or use shuffle=BufferShuffle(size), which reads "
                "them in turn"
            )
            raise StorageError(errno.ENOSPC, reason, self._scratch.folder)

    @contextlib.contextmanager
    def opened(
        self, original: FileInfo, version: str, pieces: Callable[[], Iterable[bytes]], cancel: CancelToken
    ) -> Iterator[int]:
        """A descriptor of the copy. It is not kept, as it would hold on to the room of a copy that was removed."""
        descriptor = None
        while descriptor is None:
            if self._is_closed:
                raise ValueError("the reader is closed")
            path = self._scratch.obtain(version, partial(self._write, original, pieces, cancel), cancel)
            with contextlib.suppress(FileNotFoundError):  # Another writer has needed its room already.
                descriptor = system.open_for_reading(path)
        try:
            os.utime(descriptor)
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, descriptor: int, reads: Reads) -> None:
        missing = self._reader.read(np.full(len(reads.sizes), descriptor), reads)
        for file, offset, into in reads.take(missing):
            if system.read_into(descriptor, into, offset) < len(into):
                raise StorageError(errno.EIO, f"the inflated copy of {file.name} was cut off", self._scratch.folder)

    def close(self) -> None:
        self._is_closed = True
        self._scratch.close()

    def _write(
        self, original: FileInfo, pieces: Callable[[], Iterable[bytes]], cancel: CancelToken, file: IO[bytes]
    ) -> None:
        while True:
            with self._turn(cancel) if original.size > _SMALL_BYTES else contextlib.nullcontext():
                for piece in pieces():
                    if (in_the_way := self._scratch.append(file, piece)) is not None:
                        break
                else:
                    return
            self._scratch.wait_for(in_the_way, cancel)

    @contextlib.contextmanager
    def _turn(self, cancel: CancelToken) -> Iterator[None]:
        """A copy that is still growing cannot be removed, so only a few large ones grow at once."""
        turns = self._turns()
        while not turns.acquire(timeout=_CANCEL_SECONDS):
            cancel.raise_if_cancelled()
        try:
            yield
        finally:
            turns.release()
