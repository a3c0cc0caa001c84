"""The one pipeline: a feed plans and reads groups of steps, and workers make each step's batch.

There is no background task. Whenever the consumer asks for a batch, each stage is topped up. What is made ahead is only
ever a guess: after a jump or an error, it is dropped.
"""

from __future__ import annotations

import contextlib
import weakref
from functools import partial
from typing import Any

from aioiter._batching.making import BatchMaker
from aioiter._batching.steps import BatchResult, EpochRows, Feed, Group, Read, StepRows
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._order.schedule import Cursor
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future
from aioiter._threads.prefetcher import Prefetcher

_FEWEST_BATCHES_AHEAD = 8


class Pipeline:
    """Makes the batches that follow a cursor, one epoch at a time. Asking for a batch does not use it up."""

    def __init__(self, feed: Feed, maker: BatchMaker, loop: LoopCalls) -> None:
        self.feed, self.maker, self.loop = feed, maker, loop
        self.is_waited_for = False
        self._run: _EpochRun | None = None

    def poll(self, cursor: Cursor) -> BatchResult | Future[Any]:
        """The step at the cursor, its error, or what to wait for before asking again."""
        try:
            if self._run is None or self._run.epoch != cursor.epoch:
                self._drop_run()
                self.maker.begin_epoch(cursor.epoch)
                self._run = _EpochRun(cursor.epoch, self.feed.rows_from(cursor), self.maker, self.loop)
            self.feed.delivered(cursor)
            return self._run.poll(cursor.steps)
        except BaseException:  # After an error the next call tries again, and Ctrl-C may have left a step half done.
            self._drop_run()
            raise

    def jump(self, *, has_delivered: bool) -> None:
        self._drop_run()
        self.feed.jump(has_delivered=has_delivered)

    def close(self) -> None:
        self._drop_run()
        self.feed.close()
        self.maker.close()

    def _drop_run(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.close()


class _EpochRun:
    """The jobs that are under way for one epoch."""

    def __init__(self, epoch: int, rows: EpochRows, maker: BatchMaker, loop: LoopCalls) -> None:
        self.epoch, self._rows, self._maker = epoch, rows, maker
        self._workers, self._transforms = maker.settings.workers, maker.settings.recipe.runs_user_code
        self._budget = maker.settings.prefetch_bytes // (2 if self._transforms else 1)
        self._queue = maker.queue(loop)
        self._reads: Prefetcher[list[StepRows | BatchResult]] = Prefetcher(1, self._budget)
        batches_ahead = maker.batches_ahead or max(_FEWEST_BATCHES_AHEAD, self._queue.limit + self._workers)
        self._batches: Prefetcher[BatchResult] = Prefetcher(batches_ahead if self._transforms else 1, self._budget)
        self._current = 0  # The group that holds the step last asked for.
        self._finished: dict[int, BatchResult] = {}  # The batches that its reading job has made, by step.
        self.close = weakref.finalize(self, _close, rows, self._queue, self._reads)

    def poll(self, step: int) -> BatchResult | Future[Any]:
        if step in self._finished and not self._rows.has_news:
            return self._finished[step]
        group = self._rows.group(self._current)
        if group is not None and step >= group.steps.stop:
            self._current, self._finished = self._current + 1, {}
        self._reads.max_jobs = max(self._rows.jobs, self._workers if self._transforms else 0) + 2
        if (planning := self._rows.plan(self._current, self._reads.max_jobs)) is not None:
            return planning
        reading = self._reads.get(self._current, self._group_bytes, self._start_reading)
        assert reading is not None
        if not self._transforms:
            if not reading.done():
                return reading
            group = self._rows.group(self._current)
            assert group is not None
            steps = zip(group.steps, reading.result(), strict=True)
            self._finished = {number: each for number, each in steps if isinstance(each, BatchResult)}
            if step in self._finished:
                return self._finished[step]
        making = self._batches.get(step, self._batch_bytes, self._start_making)
        assert making is not None
        return making.result() if making.done() else making

    def _group_bytes(self, number: int) -> int | None:
        if (group := self._rows.group(number)) is None:
            return None
        made, steps = self._maker.latest_bytes, len(group.steps)
        if group.nbytes is None:  # Until a step has been read, it could take all that is allowed.
            read = self._maker.latest_input_bytes or made
            return self._budget + 1 if read is None else read * steps
        if self._transforms:
            return group.nbytes
        return 8 * group.nbytes if made is None else max(group.nbytes, made * steps)  # A cast can make them larger.

    def _start_reading(self, number: int) -> Future[list[StepRows | BatchResult]]:
        group = self._rows.group(number)
        assert group is not None
        return self._rows.start(number, partial(_read, self._maker, self._rows, group))

    def _group_of(self, step: int) -> int:
        number = self._current
        while (group := self._rows.group(number)) and step >= group.steps.stop and self._reads.started(number):
            number += 1
        return number

    def _batch_bytes(self, step: int) -> int | None:
        number = self._group_of(step)
        if (group := self._rows.group(number)) is None or not self._reads.started(number):
            return None
        # Until a batch has been made, its size is unknown, and could be all that is allowed.
        made = self._budget + 1 if self._maker.latest_bytes is None else self._maker.latest_bytes
        return max(made, (self._group_bytes(number) or 0) // len(group.steps))

    def _start_making(self, step: int) -> Future[BatchResult]:
        number = self._group_of(step)
        group, reading = self._rows.group(number), self._reads.started(number)
        assert group is not None and reading is not None
        # Workers take a batch each, unless too few batches fit in memory for that, or they come one by one.
        is_shared = (self._batch_bytes(step) or 0) * self._workers > self._budget or self._rows.trickles
        arguments = self._maker, self._rows, reading, step - group.steps.start, self._queue if is_shared else None
        return self._queue.submit(_make, *arguments, after=[reading])


def _read(maker: BatchMaker, rows: EpochRows, group: Group, read: Read, cancel: CancelToken) -> list[Any]:
    """With no transform, making a batch is too little work to be worth another thread hop."""
    steps: list[Any] = read(cancel)
    if group.nbytes is None:
        sizes = [each.outcome.nbytes for each in steps if isinstance(each.outcome, Columns) and len(each.outcome)]
        maker.latest_input_bytes = max(sizes, default=maker.latest_input_bytes)
    if maker.settings.recipe.runs_user_code:
        return steps
    for number, each in enumerate(steps):
        if isinstance(each.outcome, Columns) and not each.outcome.errors:
            with contextlib.suppress(Exception):  # It is made again when it is due, and raises then.
                steps[number] = maker.make(each, rows, None, cancel)
    return steps


def _make(
    maker: BatchMaker,
    rows: EpochRows,
    reading: Future[list[Any]],
    number: int,
    helpers: JobQueue | None,
    cancel: CancelToken,
) -> BatchResult:
    return maker.make(reading.result()[number], rows, helpers, cancel)


def _close(rows: EpochRows, queue: JobQueue, reads: Prefetcher[Any]) -> None:
    queue.close()
    reads.clear()
    rows.close()
