"""Bytes that are written once and then read at random: in memory, or in a nameless temporary file."""

from __future__ import annotations

import tempfile
import weakref
from typing import IO

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import StorageError
from aioiter._storage import system
from aioiter._storage.ranges import plan_reads
from aioiter._threads.forks import process_lock
from aioiter._threads.pool import in_background


class Spool:
    def __init__(self, memory_bytes: int) -> None:
        self.size = 0
        self.memory: bytearray | None = bytearray()
        self._memory_bytes = memory_bytes
        self._file: IO[bytes] | None = None
        self._lock = process_lock()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.memory is not None and self.size <= self._memory_bytes:
            self.memory += data
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="aioiter-")  # noqa: SIM115
                weakref.finalize(self, in_background, self._file.close)  # which frees all its blocks
                self._file.write(self.memory or b"")
                self.memory = None
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            reason = f"{error.strerror}, while inflating a large file here; set TMPDIR to a folder with room"
            raise StorageError(error.errno, reason, tempfile.gettempdir()) from error

    def read(self, offsets: Indices, sizes: Indices) -> tuple[Array, Indices]:
        """As `Source.read`, for bytes that have left memory."""
        assert self._file is not None
        plan, starts = plan_reads(offsets, sizes)
        with self._lock():  # for platforms where reading moves the file's position
            spans = plan.spans()
            for offset, target in zip(spans.offsets, spans.targets, strict=True):
                system.read_into(self._file.fileno(), target, offset)
        return plan.buffer, starts
