"""The batcher: one position, which only the delivery of a batch moves."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar

from aioiter._batching import state
from aioiter._batching.arguments import choose_order, choose_source
from aioiter._batching.finishing import BatchMaker, describe
from aioiter._batching.in_processes import ProcessBatchMaker
from aioiter._batching.making import Collate, Recipe
from aioiter._batching.one_pass_producer import OnePassProducer
from aioiter._batching.one_pass_source import is_pulled_on_the_loop
from aioiter._batching.planning import epoch_at
from aioiter._batching.reader_jobs import find_schema
from aioiter._batching.reader_producer import ReaderProducer
from aioiter._batching.settings import Settings
from aioiter._batching.statistics import Progress, Statistics
from aioiter._batching.steps import Producer
from aioiter._batching.transforms import Transform, as_batch_transform
from aioiter._core.arguments import choice, integer
from aioiter._core.batch import DataBatch, DataDesc
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.protocols import Source
from aioiter._order.schedule import Cursor, Schedule
from aioiter._readers.handle import SourceHandle
from aioiter._readers.reader import Reader, handle_of
from aioiter._threads.bridge import checkpoint
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import ProcessLocal

T = TypeVar("T")


def _maker_for(settings: Settings) -> BatchMaker:
    return ProcessBatchMaker(settings) if settings.processes else BatchMaker(settings)


class _InThisProcess:
    """What a forked child must not share with its parent."""

    def __init__(self, source: Any, handle: SourceHandle | None, settings: Settings, began_in: list[int]) -> None:
        self.maker = _maker_for(settings)
        self.producer: Producer = (
            OnePassProducer(source, settings, self.maker, began_in)
            if handle is None
            else ReaderProducer(handle, settings, self.maker)
        )
        self.is_waited_for = False


class Batcher:
    """Batches from a reader, or from any sync or async iterable of samples, for `async for` and for `for`.

    A loop runs from the batcher's position to the end of the epoch, and nothing of an epoch is read before its loop
    begins. Constructing a batcher does no I/O, and closing one leaves its source open. It serves one task or thread at
    a time: a second one that waits for a batch gets a `RuntimeError`.

    Args:
        source: A reader, a stream, or an iterable of samples, `(data, label)` pairs or bare data.
        batch_size: The rows of a batch, on this rank.
        shuffle: True for an exact shuffle that is new each epoch, an order such as `BlockShuffle()`, or a function of
            `(count, seed, epoch)` that returns the epoch's positions.
        seed: With the epoch, it decides the order and every `rng`.
        last_batch: What becomes of the samples left at the end: "pad", "discard", "roll_over" or "keep".
        rank: Which slice of each global batch this process takes.
        world_size: How many processes share the epoch.
        transform: `transform(sample, rng)` returns a `Sample`. A list of such functions runs in turn.
        collate: `collate(samples, rng)` returns `(data, label)`, in place of stacking the samples.
        on_error: "raise", or "skip" to leave out bad records.
        max_skipped: More bad records than this in one epoch are an error.
        workers: How many batches are transformed at once. By default there is one for each core, within cgroup quotas
            and shared among the ranks on the machine.
        processes: Whether the workers are processes, for transforms that hold the GIL. These must then be importable.
        prefetch_bytes: The most memory for what is read and made ahead. The next batch is made even if it is larger.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        shuffle: Any = False,
        seed: int = 0,
        last_batch: str = "pad",
        rank: int = 0,
        world_size: int = 1,
        transform: Transform | Sequence[Transform] | None = None,
        collate: Collate | None = None,
        on_error: str = "raise",
        max_skipped: int = 1000,
        workers: int | None = None,
        processes: bool = False,
        prefetch_bytes: int = 256 << 20,
    ) -> None:
        if collate is not None and not callable(collate):
            raise TypeError(f"collate must be a function of (samples, rng), not {collate!r}")
        skips = choice("on_error", on_error, ("raise", "skip")) == "skip"
        order, buffer_size = choose_order(shuffle)
        self._settings = Settings(
            schedule=Schedule(batch_size, last_batch, rank, world_size),
            order=order,
            buffer_size=buffer_size,
            recipe=Recipe(integer("seed", seed, -(2**64)), as_batch_transform(transform), collate, skips),
            max_skipped=integer("max_skipped", max_skipped),
            workers=usable_cores() if workers is None else integer("workers", workers, 1),
            prefetch_bytes=integer("prefetch_bytes", prefetch_bytes),
            processes=choice("processes", processes, (True, False)) and (transform, collate) != (None, None),
        )
        order.check(self._settings.schedule)
        self._source = source = choose_source(source, order)
        any_handle = handle_of(source) if isinstance(source, Reader) else None
        self._is_async = any_handle.is_async if any_handle else is_pulled_on_the_loop(source)
        self._handle = any_handle if buffer_size is None else None
        self._contents: str | None = None
        self._progress, self._wait_seconds, self._closed = Progress(), 0.0, False
        self._local = ProcessLocal(partial(_InThisProcess, source, self._handle, self._settings, []))

    @property
    def batch_size(self) -> int:
        """The rows of a batch, on this rank."""
        return self._settings.schedule.batch_size

    @property
    def epoch(self) -> int:
        """The epoch that the next loop would run."""
        return self._progress.cursor.epoch

    def __len__(self) -> int:
        """The number of batches in the whole of `epoch`."""
        handle = self._random_access("has no length; count its batches as they come")
        cursor, settings = self._progress.cursor, self._settings
        length = handle.count(allow_damage=settings.recipe.skips)
        if length and settings.order.repeats:
            length = settings.order.length(epoch_at(cursor, handle.wait_until_open(), settings, CancelToken()))
        return cursor.steps + settings.schedule.steps_left(cursor.slot, length)

    def __bool__(self) -> bool:
        return True  # Testing an optional batcher must not open its files.

    @property
    def provide_data(self) -> list[DataDesc]:
        """A descriptor for each input of the data. With a transform, finding them runs it on one sample."""
        schema = self._schema()
        return describe(schema.data, schema.layouts, self.batch_size)

    @property
    def provide_label(self) -> list[DataDesc]:
        """As `provide_data`, for the labels."""
        schema = self._schema()
        return describe(schema.label, schema.layouts, self.batch_size)

    def statistics(self) -> Statistics:
        """What the batcher has delivered so far, and where the time went."""
        totals = self._progress._asdict()
        del totals["cursor"], totals["skipped_in_epoch"]
        if isinstance(self._source, Reader) and (source := handle_of(self._source).opened) is not None:
            totals |= {"read_plan": source.plan, "requests": source.requests}
        return Statistics(wait_seconds=self._wait_seconds, **totals)

    def __iter__(self) -> Iterator[DataBatch]:
        self._require_plain_source()
        self._start_epoch()
        return _Loop(self)

    def __aiter__(self) -> AsyncIterator[DataBatch]:
        self._start_epoch()
        return _Loop(self)

    def __next__(self) -> DataBatch:
        self._require_plain_source()
        local, started = self._claim(), perf_counter()
        try:
            local.is_waited_for = True
            while (ready := self._poll(local.producer)) is None:
                local.producer.wait()
        finally:
            local.is_waited_for = False
            self._wait_seconds += perf_counter() - started
        # Python handles Ctrl-C only around calls and loops, and there are none from here on.
        batch, self._progress = ready
        if batch is None:
            raise StopIteration
        return batch

    async def __anext__(self) -> DataBatch:
        local, started = self._claim(), perf_counter()
        try:
            local.is_waited_for = True
            await checkpoint()
            while (ready := self._poll(local.producer)) is None:
                await local.producer.await_progress()
        finally:
            local.is_waited_for = False
            self._wait_seconds += perf_counter() - started
        batch, self._progress = ready  # There is no await from here on, so a cancellation cannot lose the batch.
        if batch is None:
            raise StopAsyncIteration
        return batch

    def _next_as(self, convert: Callable[[DataBatch], T]) -> T:
        """For wrappers. If `convert` fails or is interrupted, the batch counts as not delivered."""
        before = self._progress
        try:
            return convert(next(self))
        except StopIteration:
            raise
        except BaseException:
            self._progress = before
            raise

    async def _anext_as(self, convert: Callable[[DataBatch], Coroutine[Any, Any, T]]) -> T:
        before = self._progress
        batch = await anext(self)
        try:
            return await convert(batch)
        except BaseException:
            self._progress = before
            raise

    def _peek(self) -> DataBatch | None:
        """For wrappers. The next batch, which does not count as delivered."""
        before = self._progress
        try:
            return next(self, None)
        finally:
            self._progress = before

    def _finish_on_workers(self, step: Callable[[DataBatch], DataBatch]) -> None:
        """For wrappers. Each batch that is made from now on goes through `step` first."""
        self._local().maker.last_step = step

    def _take_over(self, other: Batcher) -> None:
        """For wrappers. Go on from the position of a batcher that differs in its ranks, and close that one."""
        if other._progress.cursor.slot:
            self.load_state_dict(other.state_dict())
        else:
            self.set_epoch(other.epoch)
        other.close()

    def _claim(self) -> _InThisProcess:
        if (local := self._local()).is_waited_for:
            raise RuntimeError(
                "another task or thread is already waiting for this batcher's next batch. A batcher has one "
                "position: give each consumer its own batcher over the shared reader"
            )
        return local

    def _poll(self, producer: Producer) -> tuple[DataBatch | None, Progress] | None:
        """The next batch, or None for the end of the epoch, with the progress after it. None if it is not ready."""
        if self._closed:
            raise ValueError("the batcher is closed")
        progress = self._progress
        if progress.cursor.epoch_ended:
            return None, progress
        result = producer.poll(progress.cursor)
        return result and (result.batch, progress.after(result, self._settings.max_skipped))

    def reset(self) -> None:
        """Go to the start of the next epoch, unless at the start of one. Only a finished epoch rolls samples over."""
        if self._progress.cursor.steps:
            self._jump(Cursor(self.epoch + 1))
        self._start_epoch()

    def hard_reset(self) -> None:
        """Go to the start of epoch 0, with nothing carried."""
        self._jump(Cursor())

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. This does nothing if `epoch` is that already, so it cannot undo a resume."""
        if (epoch := integer("epoch", epoch)) != self.epoch:
            self._jump(Cursor(epoch))

    def _start_epoch(self) -> None:
        if self._progress.cursor.epoch_ended:
            self._jump(self._progress.cursor.start_epoch())

    def _jump(self, cursor: Cursor) -> None:
        now = self._progress.cursor
        if cursor != now:
            self._local().producer.restart(has_delivered=bool(now.steps or now.epoch_ended))
        self._progress = self._progress._replace(cursor=cursor, skipped_in_epoch=0)

    def state_dict(self) -> dict[str, Any]:
        """The position, ready for JSON and the same on every rank."""
        handle = self._random_access("cannot be resumed, so it has no state")
        cursor, settings, producer, digest = self._progress.cursor, self._settings, self._local().producer, ""
        if settings.order.has_digest:
            order = producer.order_in_use(cursor) if isinstance(producer, ReaderProducer) else None
            digest = order.digest if order else handle.call(partial(state.order_digest, cursor, settings))
        self._contents = self._contents or handle.call(state.contents_digest)
        return state.save(cursor, settings, handle.wait_until_open().fingerprint(), digest, self._contents)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. A state from other data, another seed or order is a `ValueError`."""
        handle = self._random_access("cannot be resumed, so it cannot load a state")
        load, source = partial(state.load, state_dict, self._settings, self._contents), handle.wait_until_open()
        may_block = self._contents is None or state.needs_reading(state_dict, self._settings, source)
        cursor, order = handle.call(load) if may_block else load(source, CancelToken())
        if order is not self._settings.order:
            self._local().producer.close()
            self._settings = replace(self._settings, order=order)
            self._local = ProcessLocal(partial(_InThisProcess, self._source, handle, self._settings, []))
        self._jump(cursor)

    def __enter__(self) -> Self:
        if self._handle is not None:
            self._handle.call(partial(_prepare, self._local().maker))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await checkpoint()
        if self._handle is not None:
            await self._handle.await_call(partial(_prepare, self._local().maker))
            self._contents = self._contents or await self._handle.await_call(state.contents_digest)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Stop reading ahead, at once. The source stays open."""
        self._closed = True
        self._local().producer.close()
        self._local().maker.close()

    async def aclose(self) -> None:
        """As `close`, for async code."""
        self.close()
        await checkpoint()

    def _schema(self) -> Columns:
        local = self._local()
        if local.maker.schema is None:
            if self._handle is not None:
                self._handle.call(partial(find_schema, local.maker))
            elif not self._is_async and not self._closed:
                self._start_epoch()
                while local.producer.poll(self._progress.cursor) is None:
                    local.producer.wait()
        if local.maker.schema is None:
            raise ValueError("the descriptors are not known until a sound sample has been read")
        return local.maker.schema

    def _random_access(self, complaint: str) -> SourceHandle:
        if self._handle is None:
            raise TypeError(
                f"a batcher over a one-pass source {complaint}. Use a reader, such as RecordReader, IdxReader, "
                "ArrayReader or SequenceReader, and no BufferShuffle"
            )
        return self._handle

    def _require_plain_source(self) -> None:
        if self._is_async:
            raise TypeError("the source is async, so the batcher cannot be used from plain code; use `async for`")


def _prepare(maker: BatchMaker, source: Source, cancel: CancelToken) -> None:
    """Do what it takes to make the descriptors free."""
    with contextlib.suppress(Exception):  # A sample's error belongs to its batch.
        find_schema(maker, source, cancel)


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
