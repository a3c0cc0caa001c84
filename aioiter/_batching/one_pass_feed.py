"""The feed for a source that cannot be rewound. What was taken from it is never dropped, and its error is final."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from aioiter._batching.one_pass import NumberedSample, OnePass
from aioiter._batching.one_pass_source import Pass, is_async, spent
from aioiter._batching.steps import EpochRows, Group, Read, Settings, StepRows, single_step
from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._items.samples import columns_of
from aioiter._order.schedule import BatchSlice, Cursor
from aioiter._shuffles.buffer import ShuffleBuffer
from aioiter._streams.stream import Stream
from aioiter._threads.executor import JobQueue, OneThread
from aioiter._threads.forks import generation
from aioiter._threads.future import Future
from aioiter._threads.iterators import refuse_after_fork

T = TypeVar("T")

_STEPS_AHEAD = 2
_CANCEL_SECONDS = 0.1


class SpentIn:
    """Outlives a fork, so that a child can tell that its parent had begun a source that cannot start again."""

    generation: int | None = None


class OnePassFeed:
    """One thread drives the source. A run that is dropped leaves its steps here, for the next."""

    def __init__(self, source: Any, settings: Settings, loop: EventLoop, spent_in: SpentIn) -> None:
        self._source, self._settings, self._loop, self._spent_in = source, settings, loop, spent_in
        self._driver = _Driver()
        self._steps: OnePass | None = None
        self._carried: list[NumberedSample] = []
        self._has_delivered = self._has_jumped = self._is_draining = False
        self.close = weakref.finalize(self, self._driver.close)

    def rows_from(self, cursor: Cursor) -> EpochRows:
        if self._steps is None or self._has_jumped or self._steps.epoch != cursor.epoch:
            self._begin(cursor)
        assert self._steps is not None and self._driver.current is not None
        return _OnePassRows(self._source, self._driver.queue, self._driver.current, self._steps, cursor, self._settings)

    def delivered(self, cursor: Cursor) -> None:
        if cursor.steps and self._steps is not None and self._driver.current is not None:
            self._has_delivered = True
            self._driver.current.stop_keeping()
            self._steps.forget_before(cursor.steps)

    def jump(self, *, has_delivered: bool) -> None:
        self._has_jumped, self._has_delivered = True, self._has_delivered or has_delivered

    def drain(self) -> None:
        self._is_draining = True
        if self._driver.current is not None:
            self._driver.current.drain()

    def _begin(self, cursor: Cursor) -> None:
        """After a jump with nothing delivered, the pass under way is cut into steps again."""
        earlier, current = self._steps, self._driver.current
        if earlier is None and (cursor.steps or cursor.slot or self._spent_in.generation is not None):
            refuse_after_fork(-1 if self._spent_in.generation is None else self._spent_in.generation)
        has_run = earlier is not None and (self._has_delivered or not self._has_jumped)
        if current is None or has_run:  # Ctrl-C may have come after a pass was made.
            if current is not None and not current.can_start_again:
                raise spent()
            self._driver.finish_pass()
            must_have_samples = bool(earlier and earlier.count)
            current = self._driver.current = Pass(
                self._source,
                self._loop,
                must_have_samples=must_have_samples,
                is_timed=self._settings.max_wait is not None,
            )
            if self._is_draining:
                current.drain()
            self._carried = earlier.waiting if earlier else []
            self._spent_in.generation = None if current.can_start_again else generation()
        settings = self._settings
        size = settings.buffer_size
        carried = self._carried if cursor.slot < 0 else []
        buffer = ShuffleBuffer[NumberedSample](size, settings.recipe.seed, cursor.epoch) if size else None
        self._steps = OnePass(settings.schedule, cursor, carried, buffer, skips=settings.recipe.skips)
        self._has_delivered = self._has_jumped = False


class _Driver:
    """The thread that drives the source, and the pass that is under way on it."""

    def __init__(self) -> None:
        self.queue = OneThread()
        self.current: Pass | None = None

    def finish_pass(self) -> Future[None] | None:
        current, self.current = self.current, None
        if current is None:
            return None
        current.stop()
        return self.queue.submit(current.finish)

    def close(self) -> None:
        if finishing := self.finish_pass():
            finishing.add_done_callback(self.queue.close)


class _OnePassRows:
    """Each group is one step."""

    jobs = _STEPS_AHEAD
    has_news = False

    def __init__(
        self, source: Any, driver: JobQueue, current: Pass, steps: OnePass, cursor: Cursor, settings: Settings
    ) -> None:
        self._driver, self._pass, self._steps, self._first = driver, current, steps, cursor.steps
        self._most_probed = settings.max_skipped // settings.schedule.batch_size + 2
        self._place = {"path": source._names[0]} if isinstance(source, Stream) else {}
        self._max_wait = settings.max_wait
        self._asked = -1, 0.0  # The step that the consumer has last asked for, and since when.
        self._news: Future[None] = Future()
        self.trickles = is_async(source)

    def plan(self, current: int, ahead: int) -> None:
        if self._asked[0] != self._first + current:
            self._asked = self._first + current, time.monotonic()
            self._news.set_result(None)

    def group(self, number: int) -> Group:
        return Group(range(self._first + number, self._first + number + 1), None)

    def start(self, number: int, job: Callable[[Read, CancelToken], T]) -> Future[T]:
        return self._driver.submit(job, partial(self._read, self._first + number))

    def _read(self, number: int, cancel: CancelToken) -> list[StepRows]:
        steps = self._steps
        while (found := steps.step(number)) is None and not steps.is_over:
            cancel.raise_if_cancelled()
            if self._max_wait is None or self._wait_for_block(number, self._max_wait):
                steps.add(self._pass.block(steps.blocks_added, steps.lacking))
        if found is None:  # This step lies past the end, so it is never delivered.
            return [StepRows(single_step(0, 0)._replace(slice=BatchSlice(range(0), 0, 0, Cursor())), Columns({}, []))]
        return [StepRows(found.step, columns_of(found.items, self._pass.like, keeps_types=True))]

    def _wait_for_block(self, number: int, max_wait: float) -> bool:
        """Whether a block has come. A step is cut short only once it is asked for, as it may fill up until then."""
        steps = self._steps
        self._news = Future()  # This is replaced before `_asked` is read, so that no signal from `plan` is missed.
        arrival = self._pass.arrival(steps.blocks_added, steps.lacking)
        asked, since = self._asked
        if arrival is None or arrival.done():
            return True
        seconds = _CANCEL_SECONDS
        if asked >= number:
            left = steps.seconds_left(max_wait, since)
            if left <= 0:
                steps.cut_short()
                return False
            seconds = min(seconds, left)
        wake = partial(self._news.set_result, None)
        arrival.add_done_callback(wake)
        self._news.wait(seconds)
        arrival.remove_done_callback(wake)
        return arrival.done()

    def locate(self, position: int) -> dict[str, Any]:
        return self._place

    def examples(self, cancel: CancelToken) -> Iterator[StepRows]:
        """The samples that opened the epoch, and then those of the steps to come."""
        for epoch, position, item in self._steps.opening:
            yield StepRows(single_step(epoch, position), columns_of([item], self._pass.like, keeps_types=True))
        for number in range(self._asked[0], self._asked[0] + self._most_probed):
            ((step, columns, _),) = self._driver.submit(self._read, number).result(cancel)
            assert isinstance(columns, Columns)
            for row in range(len(columns)):
                yield StepRows(single_step(step.epochs[row], step.positions[row]), columns.take(slice(row, row + 1)))

    def close(self) -> None:
        pass
