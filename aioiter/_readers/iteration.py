"""`for` and `async for` over a reader's samples, which are read ahead in runs."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, Outage
from aioiter._items.samples import Sample, SampleOrError, items_of, kept, samples_or_errors
from aioiter._readers.handle import SourceHandle
from aioiter._readers.source import Source, located
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.future import Future
from aioiter._threads.iterators import closing_generator
from aioiter._threads.prefetcher import Prefetcher
from aioiter._threads.turns import Consumer

_FIRST_RUN_SAMPLES, _LOCAL_RUN_SAMPLES, _REMOTE_RUN_SAMPLES = 16, 1024, 16384
_CALLS_IN_ORDER, _RUNS_BEFORE_OVERLAP = 4, 5


class _Run(NamedTuple):
    """Consecutive samples, and the failure of the storage that cut them short, if any. With neither, it is the end."""

    rows: Columns
    failure: OSError | None = None


class _Runs:
    """The samples of an opened source from `start` on, in numbered runs that grow to the size of a job."""

    def __init__(
        self,
        handle: SourceHandle,
        source: Source,
        start: int,
        event_loop: EventLoop | None,
        *,
        completes: bool = True,
        most: int | None = None,
    ) -> None:
        self._completes = completes
        self._consumer = Consumer()
        self._source = source
        self._edges = [start]
        facts = source.describe()
        plan = self._plan = facts.plan
        self._most = most or (_REMOTE_RUN_SAMPLES if plan.has_latency else _LOCAL_RUN_SAMPLES)
        jobs = plan.jobs_of(self._most * facts.sample_bytes)
        self._queue = handle.queue(jobs, event_loop)
        self._prefetcher: Prefetcher[_Run] = Prefetcher(jobs + 1, (jobs + 1) * plan.job_bytes)
        self._sizes: list[int] = []
        # A walk that begins part way may soon jump, as a DataLoader's worker does, so it reads further only slowly.
        self._is_tentative = start > 0
        self._most_jobs = jobs + 1
        self.close = weakref.finalize(self, self._queue.close)

    def get(self, number: int) -> Future[_Run]:
        if self._is_tentative:
            self._prefetcher.max_jobs = min(max(number - _RUNS_BEFORE_OVERLAP, 1), self._most_jobs)
        future = self._prefetcher.get(number, self._size, self._start)
        assert future is not None
        return future

    def _size(self, number: int) -> int:
        while len(self._sizes) <= number:
            start, source = self._edges[-1], self._source
            doublings = len(self._sizes) * (1 if self._is_tentative else 2)
            length = min(_FIRST_RUN_SAMPLES << min(doublings, 20), self._most)
            sizes = np.full(length, source.describe().sample_bytes)
            if start < (source.known_count or 0):
                sizes = source.sizes(np.arange(start, min(start + length, source.known_count or 0)))
            totals = sizes.cumsum(dtype=np.int64)
            length = max(int(totals.searchsorted(self._plan.job_bytes, "right")), 1)
            self._edges.append(start + length)
            self._sizes.append(int(totals[length - 1]))
        return self._sizes[number]

    def _start(self, number: int) -> Future[_Run]:
        run = range(*self._edges[number : number + 2])
        return self._queue.submit(self._consumer.serve, partial(_read_run, self._source, run, self._completes))


def _read_run(source: Source, run: range, completes: bool, cancel: CancelToken) -> _Run:
    run = range(run.start, min(run.stop, source.count(cancel, run.stop, allow_damage=True)))
    if not run:
        return _Run(Columns({}, []))
    try:
        columns = source.read(np.arange(run.start, run.stop), cancel)
        columns = columns.completed() if completes else columns
    except OSError as error:
        if len(run) == 1 or isinstance(error, Outage):
            return _Run(Columns({}, []), error)
    else:
        return _Run(located(columns, source, run))
    # The samples before the failure come first.
    first = _read_run(source, run[: len(run) // 2], completes, cancel)
    if first.failure:
        return first
    second = _read_run(source, run[len(run) // 2 :], completes, cancel)
    return _Run(Columns.join([first.rows, second.rows]), second.failure)


def pieces_of(
    handle: SourceHandle, cancel: CancelToken, *, completes: bool = True, most: int | None = None
) -> Iterator[Columns]:
    """For a worker thread: all rows in order, with the bad ones among them. No piece has more than `most` rows."""
    runs = _Runs(handle, handle.open(cancel), 0, cancel.event_loop, completes=completes, most=most)
    for number in itertools.count():
        rows, failure = runs.get(number).result(cancel)
        if len(rows):
            yield rows
        if failure:
            raise failure
        if not len(rows):
            return


class _ReadAhead:
    """How far one process has got with reading ahead."""

    def __init__(self) -> None:
        self.loop = LoopCalls()
        self.opening: Future[Source] | None = None
        self.runs: _Runs | None = None
        # The run in use, with its number and the position of its first sample.
        self.current: tuple[list[SampleOrError | OSError], int, int] = [], -1, 0


class SampleIterator:
    """Only delivering a sample moves the position, so a cancellation or an error loses nothing."""

    def __init__(self, handle: SourceHandle, start: int = 0) -> None:
        self._handle = handle
        self._position = start
        self._ahead = ProcessLocal(_ReadAhead)

    def __iter__(self) -> Self:
        self._handle.require_plain_reads()
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        self._handle.require_plain_reads()
        while isinstance(found := self._poll(), Future):
            found.wait()
        if found is None:
            raise StopIteration
        self._position += 1
        return found

    async def __anext__(self) -> Sample:
        await checkpoint()
        while isinstance(found := self._poll(), Future):
            await self._ahead().loop.serve_until(found)
        if found is None:
            raise StopAsyncIteration
        self._position += 1
        return found

    def _poll(self) -> Sample | Future[Any] | None:
        """The next sample, what to wait for first, or None at the end."""
        ahead = self._ahead()
        try:
            if ahead.runs is None:
                ahead.opening = ahead.opening or self._handle.queue(1, ahead.loop).submit(self._handle.open)
                if not ahead.opening.done():
                    return ahead.opening
                ahead.current = [], -1, self._position
                ahead.runs = _Runs(self._handle, ahead.opening.result(), self._position, ahead.loop)
            run, number, first = ahead.current
            if self._position == first + len(run):
                if not (future := ahead.runs.get(number + 1)).done():
                    return future
                rows, failure = future.result()
                run = [*samples_or_errors(rows, items_of), *([failure] if failure else [])]
                if not run:
                    return None
                ahead.current = run, number + 1, self._position
                first = self._position
            if isinstance(item := run[self._position - first], FormatError | OSError):
                raise item
        except Exception:
            ahead.opening = ahead.runs = None  # The next call tries again.
            raise
        return item


class Followed:
    """Reads ahead of calls such as `reader[i]` that go through slow storage in order, as a wrapped data set's do."""

    def __init__(self, handle: SourceHandle) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self._next = self._run = 0  # The position that would continue the latest calls, and how many did.
        self._samples: SampleIterator | None = None

    def sample_at(self, position: int) -> Sample | None:
        """The sample from the read-ahead. After None, the caller must read it, and so gets any error itself."""
        source = self._handle.opened
        if source is None or not source.describe().plan.has_latency or self._handle.maps:
            return None
        if not self._lock.acquire(blocking=False):  # Calls from several threads are in no order.
            return None
        samples, self._samples = self._samples, None
        try:
            self._run = self._run + 1 if position == self._next >= 0 else 0
            self._next = position + 1
            # A source without files is the user's own, which must be asked for nothing more than they ask.
            if self._run < _CALLS_IN_ORDER or not (samples or source.describe().storages):
                return None
            samples = samples or SampleIterator(self._handle, position)
            with contextlib.suppress(StopIteration, FormatError):
                sample, self._samples = next(samples), samples
                return sample
            self._run = 0
            return None
        finally:
            self._lock.release()


async def async_samples(source: AsyncIterable[Any]) -> AsyncIterator[SampleOrError]:
    """The items of the user's async iterable, each as a sample that is safe to keep."""
    async with closing_generator(aiter(source)) as items:
        position = 0
        async for item in items:
            yield kept(item, position)
            position += 1
