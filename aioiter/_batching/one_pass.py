"""Cut one epoch of a source of unknown length into steps, as its samples arrive. Nothing here does I/O."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aioiter._batching.steps import Step
from aioiter._core.errors import FormatError
from aioiter._items.samples import SampleOrError
from aioiter._order.schedule import BatchSlice, Cursor, Schedule
from aioiter._shuffles.buffer import ShuffleBuffer

_GRACE_SECONDS = 0.001  # What has come while the consumer kept the event loop busy gets this long to be taken.


class NumberedSample(NamedTuple):
    """A sample, with the epoch and the position at which it arrived."""

    epoch: int
    position: int
    item: SampleOrError


class StepSamples(NamedTuple):
    """A step, and the samples of its rows."""

    slice: BatchSlice
    rows: list[NumberedSample]

    @property
    def step(self) -> Step:
        epochs, positions = (np.array([row[field] for row in self.rows], np.int64) for field in (0, 1))
        return Step(self.slice, epochs, positions, positions)

    @property
    def items(self) -> list[SampleOrError]:
        return [row.item for row in self.rows]


class OnePass:
    """The steps of one epoch, by number. Each is kept until it is forgotten, so asking twice is harmless."""

    def __init__(
        self,
        schedule: Schedule,
        cursor: Cursor,
        carried: Sequence[NumberedSample] = (),
        buffer: ShuffleBuffer[NumberedSample] | None = None,
        *,
        skips: bool = False,
    ) -> None:
        self.epoch = cursor.epoch
        self.waiting = list(carried)  # From the cursor's slot on. Once the epoch is over, this is what is left.
        self.count = 0
        self.blocks_added = 0
        self._schedule, self._skips, self._cursor, self._buffer = schedule, skips, cursor, buffer
        self.opening: list[NumberedSample] = []  # The start of the order, which filler comes from.
        self._at = 0  # Where the cursor is in `waiting`, which is trimmed only now and then.
        self._steps: dict[int, StepSamples] = {}
        self._has_ended = False
        self._oldest_arrival = self._latest_arrival = 0.0  # When the first and the last of the waiting samples came.
        self._failure: FormatError | None = None

    @property
    def is_over(self) -> bool:
        return self._cursor.epoch_ended

    @property
    def lacking(self) -> int:
        """How many more samples the next step needs at least."""
        return self._schedule.look_ahead - (len(self.waiting) - self._at)

    @property
    def has_samples(self) -> bool:
        """Whether any wait for the next step."""
        return len(self.waiting) > self._at

    def seconds_left(self, max_wait: float, asked_at: float) -> float:
        """The time until the next step must be cut short, if the consumer asked for it at `asked_at`."""
        if not self.has_samples:
            return math.inf
        return max(self._oldest_arrival + max_wait, asked_at + _GRACE_SECONDS) - time.monotonic()

    def add(self, items: list[Any], arrived_at: float | None = None) -> None:
        """Add samples from the source. An empty list means that the source has ended."""
        self._latest_arrival = arrived_at or time.monotonic()
        if not self.has_samples:
            self._oldest_arrival = self._latest_arrival
        del self.waiting[: self._at]
        self._at = 0
        self.blocks_added += 1
        samples = []
        for item in items:
            if isinstance(item, FormatError) and not self._skips:
                self._failure = item  # This counts even where the policy would have dropped the sample.
                break
            samples.append(NumberedSample(self.epoch, self.count, item))
            self.count += 1
        self._append([out for each in samples for out in self._buffer.push(each)] if self._buffer else samples)
        if not items:
            self._append(self._buffer.drain() if self._buffer else [])
            self._has_ended = True

    def step(self, number: int) -> StepSamples | None:
        """None means that it needs more samples, or lies past the end. A failure comes after the steps before it."""
        while number not in self._steps and not self.is_over:
            if not self._has_ended and self.lacking > 0:
                if self._failure:
                    raise self._failure
                break
            self._cut()
        return self._steps.get(number)

    def forget_before(self, number: int) -> None:
        for earlier in [each for each in self._steps.copy() if each < number]:
            del self._steps[earlier]

    def _append(self, samples: list[NumberedSample]) -> None:
        self.waiting += samples
        self.opening += samples[: self._schedule.global_batch_size - len(self.opening)]

    def _cut(self) -> None:
        cursor, size = self._cursor, self._schedule.global_batch_size
        count = self.count if self._has_ended else max(cursor.slot, 0) + 2 * size
        if not self._schedule.has_filler and 0 < count - cursor.slot < self._schedule.world_size:
            raise self._schedule.cannot_spread()
        cut = self._schedule.cut(cursor, count)
        self._keep(cut, count, size - cut.after.short if cut.slots else 0)

    def cut_short(self) -> None:
        """Make the next step of the samples that wait. This is for one rank."""
        cursor, count = self._cursor, len(self.waiting) - self._at
        cut = self._schedule.cut(cursor, cursor.slot + count)
        self._keep(
            cut._replace(after=Cursor(cursor.epoch, cursor.slot + count, cursor.steps + 1)), cursor.slot + count, count
        )

    def _keep(self, cut: BatchSlice, count: int, used: int) -> None:
        cursor = self._cursor
        self._oldest_arrival = self._latest_arrival
        shift = self._at - cursor.slot
        rows = [
            self.waiting[slot + shift] if slot < count else self.opening[slot % count % len(self.opening)]
            for slot in cut.slots
        ]
        self._steps[cursor.steps] = StepSamples(cut, rows)
        self._cursor, self._at = cut.after, self._at + used
        if self.is_over:
            del self.waiting[: self._at]
