"""Hold the windows of a block shuffle in memory, and pick samples from them."""

from __future__ import annotations

from time import perf_counter
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.buffers import return_free_memory
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.protocols import Source, Windows
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future
from aioiter._threads.prefetcher import Prefetcher

_PART_SAMPLES = 1 << 17  # With more, a single call over the rows could hold the GIL for long.


class HeldWindow(NamedTuple):
    """The samples of one window."""

    columns: Columns
    positions: Indices  # These are sorted, and `rows` says where each is in the columns.
    rows: Indices
    seconds_a_row: float


class WindowCache:
    """Reads the window in use and the next one. A window is freed once no job refers to it."""

    def __init__(self, source: Source, windows: Windows, readers: JobQueue, planner: JobQueue) -> None:
        """`planner` runs one job at a time. On `readers`, finishing a window would wait behind reading the next."""
        self._source, self._windows, self._readers, self._planner = source, windows, readers, planner
        self._prefetcher: Prefetcher[HeldWindow] = Prefetcher(2)

    def get(self, needed: Indices) -> dict[int, Future[HeldWindow]]:
        """The windows with these numbers, which must not fall from one call to the next."""
        numbers = range(int(needed[needed >= 0].min()), int(needed.max()) + 1) if needed.max(initial=-1) >= 0 else ()
        found = {number: self._prefetcher.get(number, self._size, self._start) for number in numbers}
        return {number: future for number, future in found.items() if future is not None}

    def _size(self, window: int) -> int | None:
        return self._windows.length(window) or None

    def _start(self, window: int) -> Future[HeldWindow]:
        # A window is read in parts, so that the link stays busy while some are decoded.
        length = min(max(self._source.plan.job_bytes // self._source.sample_bytes, 1), _PART_SAMPLES)
        members = self._planner.submit(_members, self._windows, window)
        parts = [
            self._readers.submit(_read_part, self._source, members, slice(at, at + length), after=[members])
            for at in range(0, self._windows.length(window), length)
        ]
        return self._planner.submit(_join, members, parts, after=parts)


def _members(windows: Windows, window: int, cancel: CancelToken) -> Indices:
    return windows.members(window)


def _read_part(source: Source, members: Future[Indices], part: slice, cancel: CancelToken) -> tuple[Columns, float]:
    started = perf_counter()
    return source.read(members.result()[part], cancel), perf_counter() - started


def _join(members: Future[Indices], parts: list[Future[tuple[Columns, float]]], cancel: CancelToken) -> HeldWindow:
    columns, seconds = zip(*(part.result() for part in parts), strict=True)
    return_free_memory()  # Each thread has a heap of its own, which would keep its share of earlier windows.
    rows = members.result().argsort()
    return HeldWindow(Columns.join(columns), members.result()[rows], rows, sum(seconds) / len(rows))


def pick(
    source: Source, positions: Indices, windows: Indices, held: dict[int, Future[HeldWindow]], cancel: CancelToken
) -> tuple[Columns, float]:
    """The samples, and the time that reading them took. Filler and rolled-over ones are in no window."""
    parts, rows, seconds = [], [], 0.0
    for number in np.unique(windows).tolist():
        rows.append(np.flatnonzero(windows == number))
        if number < 0:
            parts.append(source.read(positions[rows[-1]], cancel))
        else:
            window = held[number].result()
            parts.append(window.columns.take(window.rows[window.positions.searchsorted(positions[rows[-1]])]))
            seconds += window.seconds_a_row * len(rows[-1])
    return parts[0] if len(parts) == 1 else Columns.join(parts).take(np.concatenate(rows).argsort()), seconds
