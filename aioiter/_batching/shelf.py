"""Hold the windows of a block shuffle, and pick batches from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from aioiter._batching.planning import EpochPlan
from aioiter._batching.steps import Step
from aioiter._core.arrays import Indices
from aioiter._core.columns import Columns
from aioiter._threads.lane import Lane
from aioiter._threads.once import Lazy
from aioiter._threads.promise import Promise

# A window is fetched in parts, so that the link stays busy while some are decoded.
_PART_BYTES = 8 << 20
PARTS_AT_ONCE = 4


@dataclass
class _Held:
    positions: Indices  # sorted
    parts: list[Promise[Columns]]
    joined: Lazy[Columns] = field(default_factory=Lazy)

    def rows(self) -> Columns:
        return self.joined.get(self._join)

    def _join(self) -> Columns:
        rows = Columns.join([part.result() for part in self.parts])
        self.parts = []
        return rows


class Shelf:
    """The windows of one epoch. A window's memory is freed once no planned step refers to it."""

    def __init__(self, plan: EpochPlan, fetch: Callable[[Indices], Columns], lane: Lane, sample_bytes: int) -> None:
        self._plan, self._fetch, self._lane = plan, fetch, lane
        self._part_length = max(_PART_BYTES // sample_bytes, 1)
        self._held: dict[int, _Held] = {}

    def reserve(self, step: Step) -> Callable[[], Columns]:
        """Start fetching the step's windows and the one after. Steps must come in order."""
        assert self._plan.blocks is not None
        slots = np.arange(step.cut.slots.start, step.cut.slots.stop)
        windows = np.where(slots < 0, -1, self._plan.blocks.windows(slots))
        if needed := sorted(set(windows.tolist()) - {-1}):
            self._held = {window: self._held.get(window) or self._start(window) for window in [*needed, needed[-1] + 1]}
        parts = [(np.flatnonzero(windows == window), self._held.get(window)) for window in set(windows.tolist())]
        return partial(self._pick, self._fetch, step.positions, parts)

    def _start(self, window: int) -> _Held:
        positions = np.sort(self._plan.window_members(window))
        parts = [positions[at : at + self._part_length] for at in range(0, len(positions), self._part_length)]
        return _Held(positions, [self._lane.submit(partial(self._fetch, part)) for part in parts])

    @staticmethod
    def _pick(
        fetch: Callable[[Indices], Columns], positions: Indices, parts: list[tuple[Indices, _Held | None]]
    ) -> Columns:
        """Filler and rolled-over samples are in no window, and are fetched one by one."""
        picked = [
            held.rows().take(held.positions.searchsorted(positions[rows])) if held else fetch(positions[rows])
            for rows, held in parts
        ]
        return Columns.join(picked).take(np.concatenate([rows for rows, _ in parts]).argsort())
