"""The feed for a reader: plan the steps of an epoch, and read each group of them in one call."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from aioiter._batching.making import BatchMaker
from aioiter._batching.mirroring import LOOK_STEPS, plan_mirroring
from aioiter._batching.planning import EpochPlan, PlannedGroup
from aioiter._batching.steps import EpochRows, Group, Read, Recipe, Settings, StepRows, single_step
from aioiter._batching.windows import HeldWindow, WindowCache, pick
from aioiter._core.arrays import Indices
from aioiter._core.cancel import Cancelled, CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, Outage
from aioiter._items.transforms import row_by_row
from aioiter._order.schedule import Cursor
from aioiter._readers.handle import SourceHandle
from aioiter._readers.source import Source, find_types
from aioiter._shuffles.order import EpochOrder
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future

T = TypeVar("T")

_PROBED_SAMPLES = 64


class ReaderFeed:
    """Any epoch can be planned from any cursor, so nothing lasts from one run to the next."""

    def __init__(self, handle: SourceHandle, maker: BatchMaker, loop: EventLoop) -> None:
        self._arguments = handle, maker, loop
        self._latest: weakref.ref[_ReaderRows] | None = None

    def rows_from(self, cursor: Cursor) -> EpochRows:
        rows = _ReaderRows(*self._arguments, cursor)
        self._latest = weakref.ref(rows)
        return rows

    def order_in_use(self, cursor: Cursor) -> EpochOrder | None:
        rows = self._latest and self._latest()
        is_current = rows and rows.epoch == cursor.epoch and cursor.steps
        return rows.epoch_plan.order if rows and rows.epoch_plan and is_current else None

    def delivered(self, cursor: Cursor) -> None:
        if rows := self._latest and self._latest():
            rows.delivered(cursor)

    def drain(self) -> None:
        pass

    def jump(self, *, has_delivered: bool) -> None:
        self._latest = None

    def close(self) -> None:
        pass


class _ReaderRows:
    """Planning runs ahead of reading, on a worker, as it may have to scan files or read labels."""

    trickles = False

    def __init__(self, handle: SourceHandle, maker: BatchMaker, loop: EventLoop, cursor: Cursor) -> None:
        self._maker, settings = maker, maker.settings
        self.epoch, self._first_step = cursor.epoch, cursor.steps
        self.jobs = 1
        self.epoch_plan: EpochPlan | None = None
        self._handle, self._loop, self._recipe = handle, loop, settings.recipe
        self._queues: list[JobQueue] = []
        self._planning: Future[tuple[EpochPlan, list[PlannedGroup]]] | None
        self._planning = self._queue(1).submit(_open_epoch, handle, settings, cursor)
        self._next_cursor = cursor  # Where planning goes on.
        self._groups: dict[int, PlannedGroup] = {}
        self._windows: WindowCache | None = None

    @property
    def has_news(self) -> bool:
        return self._planning is not None and self._planning.done()

    def delivered(self, cursor: Cursor) -> None:
        plan = self.epoch_plan
        if plan is not None and plan.mirroring is not None:
            steps = cursor.steps - self._first_step
            self.jobs = plan.jobs if steps >= LOOK_STEPS else 1  # What is read ahead directly is fetched twice.
            if steps >= plan.mirroring.after_steps:
                plan.mirroring.begin()
                plan.mirroring = None

    def plan(self, current: int, ahead: int) -> Future[Any] | None:
        self._groups.pop(current - 1, None)
        planning = self._planning
        # A failure to plan comes after the steps that were planned.
        if planning is not None and planning.done() and not (planning.failed() and self._groups):
            plan, groups = planning.result()
            is_first = self.epoch_plan is None
            self._groups |= dict(enumerate(groups, current + len(self._groups)))
            self._planning, self._next_cursor = None, groups[-1].steps[-1].slice.after
            if is_first:
                self._set_up_reading(plan)
                return planning  # The caller asks again, now that `jobs` is known.
        if self._planning is None and not self._next_cursor.epoch_ended:
            is_scanning = self._source.known_count is None
            if len(self._groups) < (ahead + 1 if is_scanning else 2 * ahead):
                self._planning = self._planner.submit(_plan_more, self.epoch_plan, self._next_cursor)
        return None if current in self._groups else self._planning

    def _set_up_reading(self, plan: EpochPlan) -> None:
        self.jobs = plan.jobs if plan.mirroring is None else 1
        self._source = plan.source
        self.epoch_plan = plan
        self._planner, self._readers = self._queue(1), self._queue(plan.jobs)
        self._is_read_later = (
            plan.windows is None and self._recipe.on_error != "report" and self._maker.will_read(plan.source)
        )
        if plan.windows is not None:
            self._windows = WindowCache(plan.source, plan.windows, self._queue(plan.facts.plan.jobs), self._queue(1))

    def group(self, number: int) -> Group | None:
        planned = self._groups.get(number)
        return planned and planned.group

    def start(self, number: int, job: Callable[[Read, CancelToken], T]) -> Future[T]:
        planned = self._groups[number]
        if self._is_read_later:
            return self._readers.submit(job, lambda cancel: [StepRows(step, self._source) for step in planned.steps])
        held = {} if self._windows is None or planned.windows is None else self._windows.get(planned.windows)
        read = partial(_read_group, self._source, planned, held, self._recipe)
        return self._readers.submit(job, read, after=[*held.values()])

    def locate(self, position: int) -> dict[str, Any]:
        return self._source.locate(position)

    def examples(self, cancel: CancelToken) -> Iterator[StepRows]:
        return examples_of(self._source, cancel)

    def close(self) -> None:
        for queue in reversed(self._queues):
            queue.close()
        self._windows = None

    def _queue(self, limit: int) -> JobQueue:
        self._queues.append(self._handle.queue(limit, self._loop))
        return self._queues[-1]


def _open_epoch(
    handle: SourceHandle, settings: Settings, cursor: Cursor, cancel: CancelToken
) -> tuple[EpochPlan, list[PlannedGroup]]:
    plan = EpochPlan(handle.open(cancel), settings, cursor, cancel)
    is_shuffled = plan.order is not None and not settings.order.sequential
    has_windows = plan.order is not None and plan.order.windows is not None
    has_blocks = is_shuffled and plan.facts.block_edges() is not None
    if is_shuffled and not (has_windows and has_blocks):
        plan.source.expect_scattered_reads(cancel)
    if is_shuffled and plan.order is not None and not has_windows:
        mirroring = plan_mirroring(handle, plan.facts.storages, plan.order, cursor.slot, settings.schedule, cancel)
        if mirroring is not None and not mirroring.after_steps:
            mirroring.begin()
        else:
            plan.mirroring = mirroring
    return _plan_more(plan, cursor, cancel)


def _plan_more(plan: EpochPlan, cursor: Cursor, cancel: CancelToken) -> tuple[EpochPlan, list[PlannedGroup]]:
    return plan, plan.plan_steps(cursor, cancel)


def _read_group(
    source: Source, planned: PlannedGroup, held: dict[int, Future[HeldWindow]], recipe: Recipe, cancel: CancelToken
) -> list[StepRows]:
    """Without user code, the columns are completed here for the whole group, as each call must win the GIL back."""
    started, steps = perf_counter(), planned.steps
    positions = np.concatenate([step.positions for step in steps])
    try:
        if planned.windows is not None and len(positions):
            columns, waited = pick(source, positions, planned.windows, held, cancel)
        else:
            columns, waited = source.read(positions, cancel), 0.0
    except Cancelled:
        raise
    except Exception as error:
        if recipe.on_error == "report":
            return [StepRows(step, _with_errors(source, step.positions, error, cancel)) for step in steps]
        if len(steps) == 1 or isinstance(error, Outage) or planned.windows is not None:
            return [StepRows(step, error) for step in steps]
        # The failure may belong to one step, and those before it must come first.
        return [_read_group(source, planned._replace(steps=[step]), held, recipe, cancel)[0] for step in steps]
    if not recipe.runs_user_code:
        columns = columns.completed()
    seconds = (perf_counter() - started + waited) / len(steps)
    ends = itertools.accumulate(len(step.positions) for step in steps)
    return [
        StepRows(step, columns.take(slice(end - len(step.positions), end)), seconds)
        for step, end in zip(steps, ends, strict=True)
    ]


def _with_errors(source: Source, positions: Indices, error: Exception, cancel: CancelToken) -> Columns:
    """After an outage, trying each sample alone would take as long again for each."""
    if isinstance(error, Outage):
        return Columns({}, positions, dict.fromkeys(range(len(positions)), error))
    return row_by_row(lambda row: source.read(positions[row], cancel), positions.tolist(), cancel)


def examples_of(source: Source, cancel: CancelToken) -> Iterator[StepRows]:
    """The first few samples, and then some from all over, since damage tends to come in stretches."""
    find_types(source, cancel)
    spacing = max((source.known_count or 0) // _PROBED_SAMPLES, 1)
    for position in sorted({*range(_PROBED_SAMPLES), *range(0, spacing * _PROBED_SAMPLES, spacing)}):
        if source.count(cancel, position + 1, allow_damage=True) <= position:
            return
        with contextlib.suppress(FormatError):
            yield StepRows(single_step(0, position), source.read(np.array([position]), cancel))
