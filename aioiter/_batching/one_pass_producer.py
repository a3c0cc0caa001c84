"""Batches from a source that cannot be rewound. What was taken from it is never dropped, and its error is final."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from aioiter._batching.finishing import BatchMaker, Origin
from aioiter._batching.one_pass import NumberedSample, OnePass, StepSamples
from aioiter._batching.one_pass_source import Pass, is_pulled_on_the_loop, spent
from aioiter._batching.settings import Settings
from aioiter._batching.steps import BatchResult
from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._order.schedule import Cursor
from aioiter._readers.reader import Reader, handle_of
from aioiter._streams.stream import Stream
from aioiter._threads.bridge import LoopCalls, checkpoint
from aioiter._threads.executor import JobQueue, OneThread
from aioiter._threads.forks import generation
from aioiter._threads.future import Future
from aioiter._threads.iterators import refuse_after_fork
from aioiter._threads.prefetcher import Prefetcher

_PULLS_A_TURN = 64  # An async source need not ever let other tasks in.


class _NoSchemaYet(Exception):
    """A batch has no sound row, and no batch before it showed what its filler should look like."""


class OnePassProducer:
    """The `Producer` for a one-pass source. A plain source is driven by one thread, and an async one by the caller."""

    def __init__(self, source: Any, settings: Settings, maker: BatchMaker, began_in: list[int]) -> None:
        """`began_in` outlives a fork, and notes the generation in which a spent source was read."""
        self._source, self._settings, self._maker, self._began_in = source, settings, maker, began_in
        self._is_pulled = is_pulled_on_the_loop(source)
        self._loop = LoopCalls()
        self._driver = OneThread()
        self._transformers = settings.transformers()
        self._passes: list[Pass] = []  # The one under way, if any.
        self._steps: OnePass | None = None
        self._carried: list[NumberedSample] = []
        self._has_delivered = self._must_restart = False
        self._batches: Prefetcher[BatchResult] = Prefetcher(settings.batches_ahead, settings.prefetch_bytes)
        self._probes: Prefetcher[BatchResult] = Prefetcher(1)
        self._probe: int | None = None  # The step in which a sound sample is being looked for.
        self._awaited: Future[Any] | int = 0  # A job, or the step for which an async source must give more.
        self.close = weakref.finalize(self, _close, self._passes, self._driver, self._transformers)

    def poll(self, cursor: Cursor) -> BatchResult | None:
        if self._steps is None or self._must_restart or self._steps.epoch != cursor.epoch:
            self._begin(cursor)
        assert self._steps is not None
        if cursor.steps:
            self._has_delivered = True
            self._passes[0].stop_keeping()
            self._steps.forget_before(cursor.steps)
        try:
            return self._result(cursor.steps) if self._probe is None else self._find_schema(cursor.steps)
        except _NoSchemaYet:
            self._probe = cursor.steps + 1
            self._batches.clear()
            return self.poll(cursor)
        except Exception:
            self._probe = None
            self._batches.clear()  # The samples are kept, so the next call makes their batch again.
            self._probes.clear()
            raise

    def wait(self) -> None:
        assert isinstance(self._awaited, Future)
        self._awaited.wait()

    async def await_progress(self) -> None:
        if isinstance(self._awaited, Future):
            return await self._loop.serve_until(self._awaited)
        assert self._steps is not None
        await checkpoint()
        for _ in range(_PULLS_A_TURN):
            if self._steps.step(self._awaited) or self._steps.is_over:
                break
            self._steps.add(await self._passes[0].await_block(self._steps.blocks_added))

    def restart(self, *, has_delivered: bool) -> None:
        self._must_restart, self._has_delivered = True, self._has_delivered or has_delivered
        self._batches.clear()

    def _begin(self, cursor: Cursor) -> None:
        self._maker.begin_epoch()
        earlier = self._steps
        has_run = earlier is not None and (self._has_delivered or not self._must_restart)
        if earlier is None and (cursor.steps or cursor.slot or self._began_in):
            refuse_after_fork(self._began_in[0] if self._began_in else -1)
        if not self._passes or has_run:  # Ctrl-C may have come after a pass was made.
            if self._passes and not self._passes[0].can_start_again:
                raise spent()
            _finish_pass(self._passes, self._driver)
            self._passes.append(Pass(self._source, self._loop, must_have_samples=bool(earlier and earlier.count)))
            self._carried = earlier.waiting if earlier else []
            self._began_in[:] = [] if self._passes[0].can_start_again else [generation()]
        self._batches.clear()
        self._probes.clear()
        self._steps, self._probe = OnePass(self._settings, cursor, self._carried if cursor.slot < 0 else []), None
        self._has_delivered = self._must_restart = False

    def _result(self, number: int, prefetcher: Prefetcher[BatchResult] | None = None) -> BatchResult | None:
        assert self._steps is not None
        if self._is_pulled and self._steps.step(number) is None:
            self._awaited = number
            return None
        making = (prefetcher or self._batches).get(number, self._batch_bytes, self._start)
        assert making is not None
        self._awaited = making
        return making.result() if making.done() else None

    def _find_schema(self, step: int) -> BatchResult | None:
        """Make the following batches until one has a sound row, and then make this step's again."""
        assert self._probe is not None and self._steps is not None
        while self._maker.schema is None:
            if self._steps.is_over and self._steps.step(self._probe) is None:
                break
            try:
                if self._result(self._probe, self._probes) is None:
                    return None
            except _NoSchemaYet:
                if (self._probe - step) * self._settings.schedule.batch_size > self._settings.max_skipped:
                    break
            self._probe += 1
        if self._maker.schema is None:
            assert self._maker.first_failure is not None
            raise self._maker.first_failure
        self._probe = None
        return self._result(step)

    def _batch_bytes(self, number: int) -> int | None:
        assert self._steps is not None
        with contextlib.suppress(FormatError):  # It is raised when its step is due.
            if not self._is_pulled or self._steps.step(number):
                return max(
                    self._maker.latest_bytes or self._settings.prefetch_bytes + 1, self._maker.latest_input_bytes
                )
        return None

    def _start(self, number: int) -> Future[BatchResult]:
        assert self._steps is not None
        taking: Future[StepSamples | None] = Future()
        if self._is_pulled:
            taking.set_result(self._steps.step(number))
        else:
            taking = self._driver.submit(_take_step, self._passes[0], self._steps, number)
        too_large = (self._batch_bytes(number) or 0) * self._settings.workers > self._settings.prefetch_bytes
        helpers = self._transformers if self._is_pulled or too_large else None
        making = self._transformers.submit(_make, self._maker, self._source, taking, helpers, after=[taking])
        making.add_done_callback(taking.cancel)
        return making


def _take_step(source: Pass, steps: OnePass, number: int, cancel: CancelToken) -> StepSamples | None:
    while (found := steps.step(number)) is None and not steps.is_over:
        cancel.raise_if_cancelled()
        steps.add(source.block(steps.blocks_added))
    return found


def _make(
    maker: BatchMaker, source: Any, taking: Future[StepSamples | None], helpers: JobQueue | None, cancel: CancelToken
) -> BatchResult:
    if (taken := taking.result()) is None:  # This step lies past the end, so it is never delivered.
        return BatchResult(Cursor())
    columns = Columns.from_samples(taken.items).stacked(allow_ragged=maker.recipe.runs_user_code)
    maker.latest_input_bytes = columns.nbytes
    place = {"path": source._names[0]} if isinstance(source, Stream) else {}
    if isinstance(source, Stream):
        columns.layouts = source._layouts
    elif isinstance(source, Reader):
        columns.layouts = handle_of(source).open(cancel).read(NO_POSITIONS, cancel).layouts
    return maker.make(columns, taken.step, Origin(lambda position: place, _ask_for_schema), cancel, helpers)


def _ask_for_schema(cancel: CancelToken) -> Columns | None:
    raise _NoSchemaYet


def _finish_pass(passes: list[Pass], driver: JobQueue) -> Future[None] | None:
    if not passes:
        return None
    passes[0].closing.cancelled = True
    return driver.submit(passes.pop().finish)


def _close(passes: list[Pass], driver: JobQueue, transformers: JobQueue) -> None:
    transformers.close()
    if finishing := _finish_pass(passes, driver):
        finishing.add_done_callback(driver.close)
