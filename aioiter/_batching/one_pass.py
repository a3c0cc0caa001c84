"""Cut one epoch of a source of unknown length into steps, as its samples arrive. Nothing here does I/O."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from aioiter._batching.settings import Settings
from aioiter._batching.steps import Step
from aioiter._core.batch import Sample
from aioiter._core.columns import SampleOrError
from aioiter._core.errors import FormatError
from aioiter._order.buffer import BufferShuffle, Mixer
from aioiter._order.schedule import Cursor


class Arrival(NamedTuple):
    epoch: int
    position: int
    item: SampleOrError


class Bundle(NamedTuple):
    step: Step
    items: list[SampleOrError]


class OnePass:
    def __init__(self, settings: Settings, cursor: Cursor, carried: list[Arrival]) -> None:
        self.waiting = list(carried)  # from the cursor's slot on; once the epoch is over, what is left
        self.count = 0
        self._schedule, self._skips, self._cursor, self._epoch = settings.schedule, settings.skips, cursor, cursor.epoch
        size = settings.shuffle.size if isinstance(settings.shuffle, BufferShuffle) else None
        self._mixer: Mixer[Arrival] | None = Mixer(size, settings.seed, cursor.epoch) if size else None
        self._opening: list[Arrival] = []  # the start of the order, which filler comes from
        self._at = 0  # in `waiting`, which is trimmed only now and then
        self._ended = False
        self._failure: Exception | None = None

    @property
    def over(self) -> bool:
        return self._cursor.over

    def add(self, things: list[Any]) -> None:
        """What the source gave. Nothing marks its end."""
        del self.waiting[: self._at]
        self._at = 0
        for thing in things:
            item = _as_item(thing, self.count)
            if isinstance(item, FormatError) and not self._skips:
                self._failure = item  # even where the policy would have dropped it
                return
            arrival = Arrival(self._epoch, self.count, item)
            self.count += 1
            self._append(self._mixer.push(arrival) if self._mixer else [arrival])
        if not things:
            self._append(self._mixer.drain() if self._mixer else [])
            self._ended = True

    def fail(self, error: Exception) -> None:
        self._failure = error

    def _append(self, arrivals: list[Arrival]) -> None:
        self.waiting += arrivals
        self._opening += arrivals[: self._schedule.stride - len(self._opening)]

    def cut(self) -> Bundle | None:
        """The next step, or None if that needs more samples. A failure comes after the whole steps before it."""
        cursor, stride = self._cursor, self._schedule.stride
        if not self._ended and len(self.waiting) - self._at < stride:
            if self._failure:
                raise self._failure
            return None
        count = self.count if self._ended else max(cursor.slot, 0) + 2 * stride
        cut = self._schedule.cut(cursor, count)
        shift = self._at - cursor.slot
        rows = [self.waiting[slot + shift] if slot < count else self._opening[slot % count] for slot in cut.slots]
        self._cursor, self._at = cut.after, self._at + (stride if cut.slots else 0)
        if self.over:
            del self.waiting[: self._at]
        epochs, positions = (np.array([row[field] for row in rows], np.int64) for field in (0, 1))
        return Bundle(Step(cut, epochs, positions), [row.item for row in rows])


def _as_item(thing: Any, position: int) -> SampleOrError:
    if isinstance(thing, FormatError):
        return thing
    if isinstance(thing, tuple) and len(thing) not in (2, 3):
        raise TypeError(f"a source must give samples or (data, label) pairs, not a tuple of {len(thing)}")
    sample = Sample(*thing) if isinstance(thing, tuple) else Sample(thing)
    return Sample(sample.data, sample.label, position) if sample.key is None else sample
