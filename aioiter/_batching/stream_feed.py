"""Deliveries from a source that cannot be rewound. What was taken from it is never dropped, and an error is final."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from typing import Any

from anyio.lowlevel import checkpoint

from aioiter._batching.assembly import Assembler
from aioiter._batching.one_pass import Arrival, Bundle, OnePass
from aioiter._batching.settings import Settings
from aioiter._batching.steps import Delivery
from aioiter._core.columns import Columns
from aioiter._order.buffer import BufferShuffle
from aioiter._order.schedule import Cursor
from aioiter._readers.dataset import NOTHING
from aioiter._readers.iteration import items_in_blocks
from aioiter._readers.reader import Reader
from aioiter._readers.stream import Stream
from aioiter._threads.inlets import AsyncInlet, Interrupted
from aioiter._threads.lane import Lane, stop_if_closed
from aioiter._threads.pool import Pool
from aioiter._threads.promise import Promise
from aioiter._threads.window import Window

_END = object()
_PULLS_A_TURN = 64  # an async source need not ever let other tasks in


def is_sync(source: object) -> bool:
    return not source._is_async if isinstance(source, Stream) else isinstance(source, Iterable)


def check_one_pass(source: object, shuffle: object) -> None:
    if not isinstance(source, Iterable | AsyncIterable) or isinstance(source, str | bytes | PathLike | Mapping):
        raise TypeError(
            "source must be a reader (IdxReader, RecordReader, ArrayReader or ImageListReader) or an iterable of "
            f"samples, not {type(source).__name__}"
        )
    if shuffle and not isinstance(shuffle, BufferShuffle):
        raise ValueError("a one-pass source can only be shuffled by BufferShuffle(size); other shuffles need a reader")


class StreamFeed:
    def __init__(self, source: Any, settings: Settings) -> None:
        self._source, self._settings = source, settings
        self._assembler = settings.new_assembler()
        self._pool = Pool(settings.jobs)
        self._pass: OnePass | None = None
        self._ahead: Window[Bundle, Delivery] | _Awaited | None = None
        self._cursor: Cursor | None = None  # what the next delivery follows

    def ready(self, cursor: Cursor) -> Promise[Any] | bool:
        if self._ahead is None or cursor != self._cursor:
            self._begin(cursor)
        assert self._ahead is not None
        pending = self._ahead.pending()
        return True if pending is None else pending

    async def pull(self) -> None:
        assert isinstance(self._ahead, _Awaited)
        await self._ahead.pull()

    def peek(self) -> Delivery:
        assert self._ahead is not None
        delivery = self._ahead.peek()
        assert delivery is not None
        return delivery

    def pop(self, delivery: Delivery) -> None:
        assert self._ahead is not None
        self._cursor = None
        self._ahead.pop()
        if not delivery.after.over:
            self._cursor = delivery.after

    def close(self) -> None:
        if self._ahead is not None:
            self._ahead.close()

    def template(self) -> Columns | None:
        return self._assembler.template

    def _begin(self, cursor: Cursor) -> None:
        if cursor.steps:  # after a fork, or Ctrl-C in the instant of a delivery
            raise Interrupted
        earlier, settings = self._pass, self._settings
        if earlier is not None and isinstance(self._source, Iterator | AsyncIterator):
            raise _spent()
        carried: list[Arrival] = earlier.waiting if earlier and cursor.slot < 0 else []
        self.close()
        self._pass, self._cursor = OnePass(settings, cursor, carried), cursor
        had_samples = bool(earlier and earlier.count)
        lane = Lane(self._pool, settings.workers + 1)  # one of them may be waiting for the source
        load = partial(_load, self._source, self._assembler)
        if is_sync(self._source):
            bundles = _bundles(self._pass, _blocks(self._source), had_samples)
            self._ahead = Window(lane, bundles, lambda one: [load(*one)], settings.prefetch_bytes, jobs=settings.jobs)
        else:
            self._ahead = _Awaited(lane, self._pass, _receiver(self._source), load, settings.workers, had_samples)


def _spent() -> RuntimeError:
    return RuntimeError(
        "the source is spent: a one-pass source has only one epoch. For more, make a new stream and batcher, or use "
        "a reader, such as RecordReader, IdxReader or ArrayReader"
    )


def _add(one_pass: OnePass, things: list[Any], had_samples: bool) -> None:
    if had_samples and not things and not one_pass.count:
        raise _spent()
    one_pass.add(things)


def _blocks(source: Any) -> Iterator[list[Any]]:
    if isinstance(source, Reader):
        yield from items_in_blocks(source._dataset)
    elif isinstance(source, Stream):
        while source._wait():
            yield source._pop_all()
    else:
        yield from ([thing] for thing in source)


def _bundles(one_pass: OnePass, blocks: Iterator[list[Any]], had_samples: bool) -> Iterator[Bundle]:
    while not one_pass.over:
        if bundle := one_pass.cut():
            yield bundle
        else:
            stop_if_closed()
            _add(one_pass, next(blocks, []), had_samples)


def _receiver(source: Any) -> Callable[[], Awaitable[list[Any]]]:
    async def from_stream() -> list[Any]:
        return source._pop_all() if await source._settle() else []

    if isinstance(source, Stream):
        return from_stream
    inlet = AsyncInlet.over(source, _END)

    async def from_iterable() -> list[Any]:
        await inlet.settle()
        return [] if (thing := inlet.pop()) is _END else [thing]

    return from_iterable


def _load(source: Any, assembler: Assembler, bundle: Bundle) -> Delivery:
    if not bundle.items:
        return Delivery(bundle.step.cut.after)
    rows = Columns.stack(bundle.items)
    place = {"path": source._names[0]} if isinstance(source, Stream) else {}
    if isinstance(source, Stream | Reader):
        rows.layouts = source._layouts if isinstance(source, Stream) else source._dataset().read(NOTHING).layouts
    return assembler.assemble(bundle.step, rows, lambda _: place, lambda: assembler.template, alone=not is_sync(source))


class _Awaited:
    """Like a window, but with no task of its own, an async source can be read only while the consumer waits."""

    def __init__(
        self,
        lane: Lane,
        one_pass: OnePass,
        receive: Callable[[], Awaitable[list[Any]]],
        load: Callable[[Bundle], Delivery],
        jobs: int,
        had_samples: bool,
    ) -> None:
        self._lane, self._pass, self._receive, self._load = lane, one_pass, receive, load
        self._jobs, self._had_samples = jobs, had_samples
        self._promises: deque[Promise[Delivery]] = deque()
        self.close = lane.close

    def pending(self) -> Promise[Delivery] | bool | None:
        """As `Window.pending`, or False if `pull` is needed."""
        try:
            while len(self._promises) < self._jobs and not self._pass.over and (bundle := self._pass.cut()):
                self._promises.append(self._lane.submit(partial(self._load, bundle)))
        except Exception:
            if not self._promises:
                raise
        if not self._promises:
            return False
        return None if self._promises[0].done else self._promises[0]

    async def pull(self) -> None:
        await checkpoint()
        for _ in range(_PULLS_A_TURN):
            try:
                _add(self._pass, await self._receive(), self._had_samples)
            except Exception as error:
                self._pass.fail(error)
            if self.pending() is not False:
                return

    def peek(self) -> Delivery:
        return self._promises[0].result()

    def pop(self) -> None:
        self._promises.popleft()
