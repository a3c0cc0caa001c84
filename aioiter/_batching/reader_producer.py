"""Batches from a reader. What is made ahead is only ever a guess: after a jump or an error, it is dropped."""

from __future__ import annotations

import weakref
from typing import Any

from aioiter._batching import reader_jobs
from aioiter._batching.finishing import BatchMaker
from aioiter._batching.planning import EpochPlan, Group
from aioiter._batching.settings import Settings
from aioiter._batching.steps import BatchResult
from aioiter._batching.windows import WindowCache
from aioiter._core.protocols import EpochOrder
from aioiter._order.schedule import Cursor
from aioiter._readers.handle import SourceHandle
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future
from aioiter._threads.prefetcher import Prefetcher


class ReaderProducer:
    """The `Producer` for a reader. It runs one epoch at a time, and never looks into the next."""

    def __init__(self, handle: SourceHandle, settings: Settings, maker: BatchMaker) -> None:
        self._handle, self._settings, self._maker = handle, settings, maker
        self._loop = LoopCalls()
        self._run: _EpochRun | None = None
        self._awaited: Future[Any] = Future()

    def order_in_use(self, cursor: Cursor) -> EpochOrder | None:
        run = self._run
        return run.plan.order if run and run.plan and run.epoch == cursor.epoch and cursor.steps else None

    def poll(self, cursor: Cursor) -> BatchResult | None:
        try:
            if self._run is None or self._run.epoch != cursor.epoch:
                self.close()
                self._run = _EpochRun(self._handle, self._settings, self._maker, self._loop, cursor)
            found = self._run.poll(cursor.steps)
        except BaseException:  # After an error the next call tries again, and Ctrl-C may have left a step half done.
            self.close()
            raise
        if isinstance(found, Future):
            self._awaited = found
            return None
        self._awaited = _NOTHING
        return found

    def wait(self) -> None:
        self._awaited.wait()

    async def await_progress(self) -> None:
        await self._loop.serve_until(self._awaited)

    def restart(self, *, has_delivered: bool) -> None:
        self.close()

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.close()


_NOTHING: Future[None] = Future()
_NOTHING.set_result(None)


class _EpochRun:
    """Three stages, each running ahead of the next: planning groups, reading them, and transforming their steps."""

    def __init__(
        self, handle: SourceHandle, settings: Settings, maker: BatchMaker, loop: LoopCalls, cursor: Cursor
    ) -> None:
        maker.begin_epoch()
        self.epoch = cursor.epoch
        self.plan: EpochPlan | None = None
        self._handle, self._settings, self._maker, self._loop = handle, settings, maker, loop
        self._transforms = settings.recipe.runs_user_code
        self._queues: list[JobQueue] = []
        self.close = weakref.finalize(self, _close_all, self._queues)
        self._planner = self._own(handle.queue(1, loop))
        self._planning: Future[tuple[EpochPlan, list[Group]]] | None
        self._planning = self._planner.submit(reader_jobs.open_epoch, handle, settings, cursor)
        self._next_cursor = cursor  # Where planning goes on.
        self._groups: dict[int, Group] = {}
        self._current = 0  # The group that holds the step last asked for.
        self._finished: list[BatchResult | Exception] = []  # That group's results, if there is no transform.
        self._windows: WindowCache | None = None

    def poll(self, step: int) -> BatchResult | Future[Any]:
        """The result of this step of the epoch, or what to wait for first."""
        group = self._groups.get(self._current)
        if group is not None and step >= group.first + len(group.steps):
            del self._groups[self._current]
            self._current, self._finished = self._current + 1, []
        if not self._finished or (self._planning is not None and self._planning.done()):
            self._plan_ahead()
            if self._current not in self._groups:
                assert self._planning is not None
                return self._planning
            reading = self._reads.get(self._current, self._group_bytes, self._start_reading)
            assert reading is not None
            if self._transforms:
                making = self._batches.get(step, self._batch_bytes, self._start_transforming)
                assert making is not None
                return making.result() if making.done() else making
            if not reading.done():
                return reading
            self._finished = reading.result()
        result = self._finished[step - self._groups[self._current].first]
        if isinstance(result, Exception):
            raise result
        return result

    def _plan_ahead(self) -> None:
        planning = self._planning
        # A failure to plan comes after the steps that were planned.
        if planning is not None and planning.done() and not (planning.failed() and self._groups):
            plan, groups = planning.result()
            if self.plan is None:
                self._set_up_reading(plan)
            self._groups |= dict(enumerate(groups, self._current + len(self._groups)))
            self._planning, self._next_cursor = None, groups[-1].steps[-1].slice.after
        if (
            self._planning is None
            and not self._next_cursor.epoch_ended
            and len(self._groups) < 2 * self._reads.max_jobs
        ):
            is_scanning = self.plan is not None and self.plan.source.known_count is None
            if not is_scanning or len(self._groups) <= self._reads.max_jobs:
                self._planning = self._planner.submit(reader_jobs.plan_more, self.plan, self._next_cursor)

    def _set_up_reading(self, plan: EpochPlan) -> None:
        settings, self.plan = self._settings, plan
        self._planner = self._own(self._handle.queue(1, self._loop))
        self._readers = self._own(self._handle.queue(plan.jobs, self._loop))
        self._transformers = self._own(settings.transformers(self._loop))
        self._budget = settings.prefetch_bytes // (2 if self._transforms else 1)
        groups_ahead = max(plan.jobs, settings.workers if self._transforms else 0) + 2  # A group may be one batch.
        self._reads: Prefetcher[list[Any]] = Prefetcher(groups_ahead, self._budget)
        self._batches: Prefetcher[BatchResult] = Prefetcher(settings.batches_ahead, self._budget)
        if plan.order is not None and plan.order.windows is not None:
            queue = self._own(self._handle.queue(plan.source.plan.jobs, self._loop))
            self._windows = WindowCache(
                plan.source, plan.order.windows, queue, self._own(self._handle.queue(1, self._loop))
            )

    def _group_bytes(self, number: int) -> int | None:
        if (group := self._groups.get(number)) is None:
            return None
        if self._transforms:
            return group.nbytes
        if self._maker.latest_bytes is None:  # A cast can make the batches larger than what is read.
            return 8 * group.nbytes
        return max(group.nbytes, len(group.steps) * self._maker.latest_bytes)

    def _start_reading(self, number: int) -> Future[list[Any]]:
        assert self.plan is not None
        group, source = self._groups[number], self.plan.source
        held = {} if self._windows is None or group.windows is None else self._windows.get(group.windows)
        if self._transforms:
            return self._readers.submit(reader_jobs.read_group, source, group, held, after=[*held.values()])
        return self._readers.submit(
            reader_jobs.read_and_finish, self._maker, source, group, held, after=[*held.values()]
        )

    def _group_of(self, step: int) -> int | None:
        """The number of the group that holds the step, if that is being read."""
        number = self._current
        while (group := self._groups.get(number)) and step >= group.first + len(group.steps):
            number += 1
        return number if self._reads.started(number) else None

    def _batch_bytes(self, step: int) -> int | None:
        if (number := self._group_of(step)) is None:
            return None
        group = self._groups[number]
        # Until a batch has been made, its size is unknown, and could be all that is allowed.
        return max(self._maker.latest_bytes or self._budget + 1, group.nbytes // len(group.steps))

    def _start_transforming(self, step: int) -> Future[BatchResult]:
        number = self._group_of(step)
        assert self.plan is not None and number is not None
        group, reading = self._groups[number], self._reads.started(number)
        assert reading is not None
        # Workers take a batch each, unless too few batches fit in memory for that.
        is_shared = (self._batch_bytes(step) or 0) * self._settings.workers > self._budget
        arguments = (
            group.steps[step - group.first],
            reading,
            step - group.first,
            self._transformers if is_shared else None,
        )
        return self._transformers.submit(
            reader_jobs.transform_step, self._maker, self.plan.source, *arguments, after=[reading]
        )

    def _own(self, queue: JobQueue) -> JobQueue:
        self._queues.append(queue)
        return queue


def _close_all(queues: list[JobQueue]) -> None:
    for queue in reversed(queues):
        queue.close()
