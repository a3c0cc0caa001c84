"""Find the records of a file that has no index, a piece at a time."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan
from aioiter._formats.scanning import ScannedRecords, Scanner
from aioiter._storage.derived import recall, remember
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo
from aioiter._storage.zeros import past_zeros
from aioiter._threads.forks import ProcessLocal, process_lock

_HEADER_BYTES = 8192


def _worth_skipping(plan: ReadPlan) -> int:
    """The size of record from which one more read is cheaper than its bytes."""
    return 1 << 20 if plan.has_latency else 128 << 10


class _CurrentCaller(CancelToken):
    """Reading ahead outlives one call, so it must heed whoever is calling now."""

    __slots__ = ("caller",)
    caller: CancelToken

    def __reduce__(self) -> tuple[Any, ...]:
        return _CurrentCaller, ()

    def raise_if_cancelled(self) -> None:
        self.caller.raise_if_cancelled()


class ShardScan:
    """One file's scan. A failure or a cancellation loses nothing, and a finished scan is kept in the cache."""

    def __init__(self, files: Files, file: FileInfo, format_name: str, scanner: Scanner) -> None:
        self._files, self._file, self._scanner = files, file, scanner
        self._cache_key = f"records of {format_name} {scanner.variant}"
        self._chunks: ProcessLocal[list[Iterator[bytes]]] = ProcessLocal(list)  # At most one, while it runs.
        self._caller, self._lock = _CurrentCaller(), process_lock()
        self._all_found: list[ScannedRecords] = []
        self.found: list[ScannedRecords] = []  # What `take_found` has not taken yet.
        self.has_damage = self.is_finished = False
        self._count = 0
        self._skips = False  # Where records are large, only their headers are read.

    @property
    def share_done(self) -> float:
        return self._scanner.fed / max(self._file.size, 1)

    def advance(self, cancel: CancelToken, *, jobs: int | None = None, keep_bytes: bool = False) -> None:
        """Scan one more chunk. `keep_bytes` says that its records are about to be read."""
        with self._lock():
            if self.is_finished or (not self._scanner.fed and self._recall()):
                return
            offset, plan = self._scanner.fed, self._files.plan
            wanted = min(self._scanner.next_needed, self._file.size)
            self._skips |= not keep_bytes and wanted > offset and offset >= self._count * _worth_skipping(plan)
            self._skips &= not keep_bytes and wanted >= self._count * _worth_skipping(plan) // 2
            if self._skips:
                self._chunks().clear()
                offset = self._scanner.fed = wanted
                chunk = self._files.read_at(self._file, offset, _HEADER_BYTES, cancel)
            else:
                chunk = self._next_chunk(offset, cancel, jobs)
            chunk, scanner, found = past_zeros(partial(self._feed, offset, chunk, cancel))
            if keep_bytes and plan.has_latency:
                self._files.recent.add(self._file, offset, chunk, 3 * plan.job_bytes + (16 << 20))
            self._scanner, self.is_finished = scanner, not chunk
            self.has_damage |= bool(found.damage)
            self._count += len(found.starts)
            self.found.append(found._replace(sizes=found.sizes.astype(np.uint32)))
            if self._files.options.cache_dir is not None:
                self._all_found.append(found)
            if self.is_finished and not self.has_damage:
                remember(self._files, self._cache_key, [self._file], self._encode)

    def _feed(self, offset: int, chunk: bytes, cancel: CancelToken, fresh: bool) -> tuple[Any, list[bytes]]:
        """A copy of the scanner is fed, so that the chunk can be fed again."""
        if fresh:
            chunk = self._files.read_at(self._file, offset, len(chunk), cancel, fresh=True)
        scanner = copy.copy(self._scanner)
        found = scanner.feed(chunk)
        return (chunk, scanner, found), [chunk] if found.damage else []

    def take_found(self) -> tuple[bool, ScannedRecords]:
        """Whether the scan is finished, and the records that it has found since the last call."""
        with self._lock():
            found, self.found = self.found, []
            return self.is_finished, _joined(found)

    def _next_chunk(self, offset: int, cancel: CancelToken, jobs: int | None) -> bytes:
        running, self._caller.caller = self._chunks(), cancel
        # If this fails, the iterator is gone, and the next call starts another.
        chunks = running.pop() if running else self._files.chunks(self._file, self._caller, offset, jobs=jobs)
        if chunk := next(chunks, b""):
            running.append(chunks)
        return chunk

    def _encode(self) -> bytes:
        found, self._all_found = self._all_found, []
        return np.array(_joined(found)[:2], "<i8").tobytes()

    def _recall(self) -> bool:
        if (stored := recall(self._files, self._cache_key, [self._file])) is not None:
            starts, sizes = np.frombuffer(stored, "<i8").reshape(2, -1)
            self.found, self.is_finished = [ScannedRecords(starts, sizes, {})], True
        return self.is_finished


def _joined(found: list[ScannedRecords]) -> ScannedRecords:
    starts = np.concatenate([NO_POSITIONS, *(each.starts for each in found)])
    sizes = np.concatenate([np.empty(0, np.uint32), *(each.sizes for each in found)])
    return ScannedRecords(starts, sizes, {at: reason for each in found for at, reason in each.damage.items()})
