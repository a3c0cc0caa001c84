"""The batcher: one position, which only the delivery of a batch moves."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from time import perf_counter
from typing import Any, Self

from anyio.lowlevel import checkpoint

from aioiter._batching import state
from aioiter._batching.assembly import describe
from aioiter._batching.buffers import keep_freed_memory
from aioiter._batching.reader_feed import Loader, ReaderFeed
from aioiter._batching.settings import Settings
from aioiter._batching.statistics import Statistics, Tally
from aioiter._batching.steps import Delivery, Feed
from aioiter._batching.stream_feed import StreamFeed, check_one_pass, is_sync
from aioiter._batching.transforms import Transform, usable_cores
from aioiter._core.arguments import choice, integer
from aioiter._core.batch import DataBatch, DataDesc
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._order.blocks import BlockShuffle
from aioiter._order.buffer import BufferShuffle
from aioiter._order.schedule import Cursor, Schedule
from aioiter._readers.reader import Reader
from aioiter._threads.bridge import outcome, settled
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.promise import Promise


class _Consumer:
    """What a forked child must not share with its parent."""

    def __init__(self, source: Any, settings: Settings, random_access: bool) -> None:
        self.feed: Feed = ReaderFeed(source, settings) if random_access else StreamFeed(source, settings)
        self.busy = False
        keep_freed_memory()

    def refuse_if_busy(self) -> None:
        if self.busy:
            raise RuntimeError(
                "another task or thread is already waiting for this batcher's next batch. A batcher has one "
                "position: give each consumer its own batcher over the shared reader"
            )


class Batcher:
    """Batches from a reader, or from any sync or async iterable of samples, for `async for` and for `for`.

    shuffle: True for an exact shuffle that is new each epoch, or a `BlockShuffle` or a `BufferShuffle`.
    last_batch: "pad", "discard", "roll_over" or "keep", applied to the global batch of all ranks.
    transform: `transform(sample, rng)` returns a `Sample`. It runs on up to `workers` threads, by default one a core.
    on_error: "raise", or "skip" to leave out up to `max_skipped` bad records in each epoch.
    prefetch_bytes: bounds the batches that are made ahead, though one always is.
    """

    def __init__(
        self,
        source: Reader | Iterable[Any] | AsyncIterable[Any],
        batch_size: int,
        *,
        shuffle: bool | BlockShuffle | BufferShuffle = False,
        seed: int = 0,
        last_batch: str = "pad",
        rank: int = 0,
        world_size: int = 1,
        transform: Transform | None = None,
        on_error: str = "raise",
        max_skipped: int = 1000,
        workers: int | None = None,
        prefetch_bytes: int = 256 << 20,
    ) -> None:
        if not isinstance(shuffle, BlockShuffle | BufferShuffle):
            if shuffle not in (True, False):
                raise ValueError(
                    f"shuffle must be True, False, BlockShuffle(...) or BufferShuffle(size), not {shuffle!r}"
                )
            shuffle = bool(shuffle)
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of (sample, rng), not {transform!r}")
        self._settings = Settings(
            Schedule(batch_size, last_batch, rank, world_size),
            shuffle,
            integer("seed", seed, -(2**64)),
            transform,
            choice("on_error", on_error, ("raise", "skip")) == "skip",
            usable_cores() if workers is None else integer("workers", workers, 1),
            integer("prefetch_bytes", prefetch_bytes),
        )
        self._max_skipped = integer("max_skipped", max_skipped)
        self._source = source
        self._reader = source if isinstance(source, Reader) and not isinstance(shuffle, BufferShuffle) else None
        if self._reader is None:
            check_one_pass(source, shuffle)
        self._cursor = Cursor()
        self._tally = Tally()
        self._skipped_in_epoch = 0
        self._closed = False
        self._consumer = ProcessLocal(partial(_Consumer, source, self._settings, self._reader is not None))

    @property
    def batch_size(self) -> int:
        return self._settings.schedule.batch_size

    @property
    def epoch(self) -> int:
        """The epoch that the next loop would run."""
        return self._cursor.epoch

    def __len__(self) -> int:
        """The number of batches in the whole of `epoch`."""
        reader = self._random_access("has no length; count its batches as they come")
        count = reader._count(tolerant=self._settings.skips)
        return self._cursor.steps + self._settings.schedule.steps_left(self._cursor.slot, count)

    def __bool__(self) -> bool:
        return True  # testing an optional batcher must not open its files

    @property
    def provide_data(self) -> list[DataDesc]:
        template = self._template()
        return describe(template.data, template, self.batch_size)

    @property
    def provide_label(self) -> list[DataDesc]:
        template = self._template()
        return describe(template.label, template, self.batch_size)

    def statistics(self) -> Statistics:
        return self._tally.snapshot()

    def __iter__(self) -> Iterator[DataBatch]:
        self._require_sync_source()
        self._cursor = self._cursor.begun()
        return _Loop(self)

    def __aiter__(self) -> AsyncIterator[DataBatch]:
        self._cursor = self._cursor.begun()
        return _Loop(self)

    def __next__(self) -> DataBatch:
        self._require_sync_source()
        consumer, started = self._consumer(), perf_counter()
        consumer.refuse_if_busy()
        try:
            consumer.busy = True
            while isinstance(waiting := self._ready(consumer.feed), Promise):
                waiting.wait()
            batch = self._deliver(consumer.feed)
        finally:
            consumer.busy = False
            self._tally.wait_seconds += perf_counter() - started
        if batch is None:
            raise StopIteration
        return batch

    async def __anext__(self) -> DataBatch:
        consumer, started = self._consumer(), perf_counter()
        consumer.refuse_if_busy()
        try:
            consumer.busy = True
            await checkpoint()
            while (waiting := self._ready(consumer.feed)) is not True:
                await (settled(waiting) if waiting else consumer.feed.pull())
            batch = self._deliver(consumer.feed)  # no await from here on, so a cancellation cannot lose it
        finally:
            consumer.busy = False
            self._tally.wait_seconds += perf_counter() - started
        if batch is None:
            raise StopAsyncIteration
        return batch

    def _ready(self, feed: Feed) -> Promise[None] | bool:
        if self._closed:
            raise ValueError("the batcher is closed")
        return self._cursor.over or feed.ready(self._cursor)

    def _deliver(self, feed: Feed) -> DataBatch | None:
        if self._cursor.over:
            return None
        delivery = feed.peek()
        skipped = self._count_skipped(delivery)
        self._tally.add(delivery)
        feed.pop(delivery)
        self._cursor, self._skipped_in_epoch = delivery.after, skipped
        return delivery.batch

    def _count_skipped(self, delivery: Delivery) -> int:
        before = self._skipped_in_epoch if self._cursor.steps else 0
        if before + len(delivery.skipped) > self._max_skipped:
            last = delivery.skipped[self._max_skipped - before]
            reason = f"{last.reason} (and max_skipped={self._max_skipped} bad records were already skipped this epoch)"
            raise FormatError(reason, path=last.path, offset=last.offset, line=last.line, key=last.key) from last
        return before + len(delivery.skipped)

    def reset(self) -> None:
        """Go to the start of the next epoch, unless at the start of one. Only a finished epoch rolls samples over."""
        self._cursor = Cursor(self.epoch + 1) if self._cursor.steps else self._cursor.begun()

    def hard_reset(self) -> None:
        """Go to the start of epoch 0, with nothing carried."""
        self._cursor = Cursor()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. This does nothing if `epoch` is that already, so it cannot undo a resume."""
        if (epoch := integer("epoch", epoch)) != self.epoch:
            self._cursor = Cursor(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, ready for JSON and the same on every rank."""
        reader = self._random_access("cannot be resumed, so it has no state")
        return state.save(self._cursor, reader._wait_for_dataset(), self._settings)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        reader = self._random_access("cannot be resumed, so it cannot load a state")
        self._cursor = state.load(state_dict, reader._wait_for_dataset(), self._settings)
        self._skipped_in_epoch = 0

    def __enter__(self) -> Self:
        if self._reader is not None:
            self._reader._call(self._loader().prepare)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await (checkpoint() if self._reader is None else outcome(self._reader._submit(self._loader().prepare)))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Stop reading ahead, at once. The source stays open."""
        self._closed = True
        self._consumer().feed.close()

    async def aclose(self) -> None:
        self.close()
        await checkpoint()

    def _loader(self) -> Loader:
        feed = self._consumer().feed
        assert isinstance(feed, ReaderFeed)
        return feed.loader

    def _template(self) -> Columns:
        feed = self._consumer().feed
        if feed.template() is None:
            if self._reader is not None:
                self._reader._call(self._loader().find_template)
            elif is_sync(self._source):
                while isinstance(waiting := feed.ready(self._cursor.begun()), Promise):
                    waiting.wait()
                feed.peek()
        if (template := feed.template()) is None:
            raise ValueError("the descriptors are not known until a sound sample has been read")
        return template

    def _random_access(self, complaint: str) -> Reader:
        if self._reader is None:
            raise TypeError(
                f"a batcher over a one-pass source {complaint}. Use a reader, such as RecordReader, IdxReader or "
                "ArrayReader, and no BufferShuffle"
            )
        return self._reader

    def _require_sync_source(self) -> None:
        if self._reader is None and not is_sync(self._source):
            raise TypeError("the source is async, so the batcher cannot be used from plain code; use `async for`")


class _Loop:
    """One `for` or `async for`. Unlike the batcher, asking it for an iterator does not begin another epoch."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self._batcher.__next__()

    def __anext__(self) -> Coroutine[Any, Any, DataBatch]:
        return self._batcher.__anext__()
