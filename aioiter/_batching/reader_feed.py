"""Deliveries from a reader. What was read ahead is only ever a guess: if the cursor is elsewhere, it is dropped."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np

from aioiter._batching.planning import EpochPlan
from aioiter._batching.requests import Requests
from aioiter._batching.settings import Settings
from aioiter._batching.shelf import PARTS_AT_ONCE, Shelf
from aioiter._batching.steps import Delivery, Step
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._order.schedule import Cursor
from aioiter._readers.dataset import NOTHING
from aioiter._readers.reader import Reader
from aioiter._threads.lane import Lane
from aioiter._threads.promise import Promise
from aioiter._threads.window import Window

_STEPS_A_JOB = 32
_READING_THREADS = 2  # one copies without the GIL while the other holds it
_PROBED_SAMPLES = 64


class _Planned(NamedTuple):
    step: Step
    pick: Callable[[], Columns]


class ReaderFeed:
    def __init__(self, reader: Reader, settings: Settings) -> None:
        self._reader, self._settings = reader, settings
        self.loader = Loader(reader, settings)
        self._window: Window[_Planned, Delivery] | None = None
        self._cursor: Cursor | None = None  # what the window's first result follows

    def ready(self, cursor: Cursor) -> Promise[None] | bool:
        if self._window is None or cursor != self._cursor:
            self.close()
            self._window, self._cursor = self._open_window(cursor), cursor
        return self._window.pending() or True

    async def pull(self) -> None:
        raise AssertionError("a reader is never awaited directly")

    def peek(self) -> Delivery:
        assert self._window is not None
        try:
            delivery = self._window.peek()
        except BaseException:
            self.close()  # so that the next call tries again
            raise
        assert delivery is not None
        return delivery

    def pop(self, delivery: Delivery) -> None:
        assert self._window is not None
        self._cursor = None
        self._window.pop()
        if not (delivery.after.over and self.loader.stops_at_end):
            self._cursor = delivery.after.begun()

    def close(self) -> None:
        window, self._window = self._window, None
        if window is not None:
            window.close()

    def template(self) -> Columns | None:
        return self.loader.assembler.template

    def _open_window(self, cursor: Cursor) -> Window[_Planned, Delivery]:
        settings, transforms = self._settings, self._settings.transform is not None
        lane = self._reader._new_lane(settings.workers if transforms else min(settings.workers, _READING_THREADS))
        plans = self.loader.plan(cursor, lane.branch(PARTS_AT_ONCE))
        group = 1 if transforms else _STEPS_A_JOB
        return Window(lane, plans, self.loader.load, settings.prefetch_bytes, jobs=settings.jobs, group=group)


class Loader:
    """The workers' side."""

    def __init__(self, reader: Reader, settings: Settings) -> None:
        self._reader, self._settings = reader, settings
        self.assembler = settings.new_assembler()
        # Each epoch gives a rank other blocks, so reading across the end could double what a last epoch moves.
        self.stops_at_end = settings.schedule.world_size > 1 and not isinstance(settings.shuffle, bool)

    def plan(self, cursor: Cursor, shelf_lane: Lane) -> Iterator[_Planned]:
        dataset, settings = self._reader._dataset(), self._settings
        fetch = dataset.fetch_share if settings.schedule.world_size > 1 else dataset.fetch
        requests = Requests(dataset, settings)
        while True:
            plan = EpochPlan(dataset, settings, cursor)
            shelf = Shelf(plan, fetch, shelf_lane, dataset.sample_bytes) if plan.blocks else None
            for steps in plan.steps():
                yield from map(_Planned, steps, map(shelf.reserve, steps) if shelf else requests.reserve(steps))
            if self.stops_at_end:
                return
            cursor = steps[-1].cut.after.begun()

    def load(self, plans: list[_Planned]) -> Iterator[Delivery]:
        dataset = self._reader._dataset()
        for step, pick in plans:
            if step.cut.slots:
                started = perf_counter()
                rows = dataset.convert(pick())
                read_seconds = perf_counter() - started
                delivery = self.assembler.assemble(step, rows, dataset.place, self.find_template)
                delivery.read_seconds = read_seconds
                yield delivery
            else:
                yield Delivery(step.cut.after)

    def prepare(self) -> None:
        """Open the reader, and do what it takes to make the descriptors free."""
        self._reader._dataset()
        with contextlib.suppress(Exception):  # a sample's error belongs to its batch
            self.find_template()

    def find_template(self) -> Columns | None:
        """With a transform, this runs it on a sound sample. None if it finds no such sample."""
        dataset, transformer = self._reader._dataset(), self.assembler.transformer
        if self.assembler.template is None and transformer is None:
            self.assembler.template = dataset.read(NOTHING)
        # The first few, and then some from all over, since damage tends to come in stretches.
        step = max((dataset.known_count or 0) // _PROBED_SAMPLES, 1)
        for position in sorted({*range(_PROBED_SAMPLES), *range(0, step * _PROBED_SAMPLES, step)}):
            if self.assembler.template is not None or dataset.count(position + 1, tolerant=True) <= position:
                break
            positions = np.array([position])
            with contextlib.suppress(FormatError):
                if not (rows := dataset.read(positions)).errors and transformer:
                    rows = transformer.apply(rows, np.zeros_like(positions), positions, alone=True)
                if not rows.errors:
                    self.assembler.template = rows.blanks(0)
        return self.assembler.template
