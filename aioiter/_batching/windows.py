"""Hold the windows of a block shuffle in memory, and pick samples from them."""

from __future__ import annotations

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.buffers import return_free_memory
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.read_plan import samples_in_job
from aioiter._readers.source import Source
from aioiter._shuffles.order import Windows
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future
from aioiter._threads.prefetcher import Prefetcher

_SLACK = 1.25  # Windows are cut by the mean size of a sample, so each is a little larger or smaller.
_LAST_PARTS = 4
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
        self._facts = source.describe()
        self._prefetcher: Prefetcher[HeldWindow] = Prefetcher(2)
        # Requests in flight share the link, and the first batch waits for the first window. So the second keeps off the
        # link until that is nearly read.
        self._holds_second_back = self._facts.plan.method == "requests"
        self._most_of_first: list[Future[Any]] = []

    def get(self, needed: Indices) -> dict[int, Future[HeldWindow]]:
        """The windows with these numbers, which must not fall from one call to the next."""
        needed = needed[needed >= 0]
        numbers = range(int(needed.min()), int(needed.max()) + 1) if len(needed) else ()
        found = {number: self._prefetcher.get(number, self._size, self._start) for number in numbers}
        return {number: future for number, future in found.items() if future is not None}

    def _size(self, window: int) -> int | None:
        return self._windows.length(window) or None

    def _start(self, window: int) -> Future[HeldWindow]:
        # A window is read in parts, so that the link stays busy while some are decoded.
        length = samples_in_job(self._facts.plan, self._facts.sample_bytes, _PART_SAMPLES)
        count = -(-self._windows.length(window) // length)
        # This is one job that waits for no other. If it did, it would be held behind the end of the window before.
        cut = self._planner.submit(_cut, self._source, self._windows, window, length, count)
        after = [cut, *self._most_of_first]
        parts = [self._readers.submit(_read_part, self._source, cut, number, after=after) for number in range(count)]
        self._most_of_first = parts[:-_LAST_PARTS] if self._holds_second_back else []
        self._holds_second_back = False
        return self._planner.submit(_join, cut, parts, after=parts)


def _members(source: Source, windows: Windows, window: int) -> Indices:
    """The window's positions to hold. If not all fit, the largest are left out, as reading those alone costs least."""
    members = windows.members(window)
    sizes = source.sizes(members)
    if sizes.sum() <= _SLACK * windows.max_bytes:
        return members
    by_size = sizes.argsort(kind="stable")
    return members[np.sort(by_size[sizes[by_size].cumsum() <= windows.max_bytes])]


def _cut(source: Source, windows: Windows, window: int, length: int, count: int, cancel: CancelToken) -> list[Indices]:
    """The positions of each part. One starts with a block if that is near, or two jobs would wait for one decoder."""
    members, cuts = _members(source, windows, window), length * np.arange(1, count)
    if (edges := source.describe().block_edges()) is not None:
        starts = np.append(0, np.flatnonzero(np.diff(edges.searchsorted(members, "right"))) + 1)
        earlier = starts[starts.searchsorted(cuts, "right") - 1]
        cuts = np.where(cuts - earlier <= 8 * length, earlier, cuts)
    return np.split(members, cuts)


def _read_part(source: Source, cut: Future[list[Indices]], number: int, cancel: CancelToken) -> tuple[Columns, float]:
    started = perf_counter()
    return source.read(cut.result()[number], cancel), perf_counter() - started


def _join(cut: Future[list[Indices]], parts: list[Future[tuple[Columns, float]]], cancel: CancelToken) -> HeldWindow:
    columns, seconds = zip(*(part.result() for part in parts), strict=True)
    return_free_memory()  # Each thread has a heap of its own, which would keep its share of earlier windows.
    members = np.concatenate(cut.result())
    rows = members.argsort()
    return HeldWindow(Columns.join(columns), members[rows], rows, sum(seconds) / max(len(rows), 1))


def pick(
    source: Source, positions: Indices, windows: Indices, held: dict[int, Future[HeldWindow]], cancel: CancelToken
) -> tuple[Columns, float]:
    """The samples, and the time that reading them took. Those that no window holds are read now."""
    parts, rows, seconds = [], [], 0.0
    is_held = np.zeros(len(positions), bool)
    for number in np.unique(windows[windows >= 0]).tolist():
        window, wanted = held[number].result(), np.flatnonzero(windows == number)
        if len(window.positions):
            places = np.minimum(window.positions.searchsorted(positions[wanted]), len(window.positions) - 1)
            is_held[wanted] = found = window.positions[places] == positions[wanted]
            rows.append(wanted[found])
            parts.append(window.columns.take(window.rows[places[found]]))
            seconds += window.seconds_a_row * len(rows[-1])
    if not is_held.all():
        rows.append(np.flatnonzero(~is_held))
        parts.append(source.read(positions[rows[-1]], cancel))
    return parts[0] if len(parts) == 1 else Columns.join(parts).take(np.concatenate(rows).argsort()), seconds
