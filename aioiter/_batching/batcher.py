"""The batcher: one position, which only the delivery of a batch moves."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Self

import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._batching import state
from aioiter._batching.awaited import Awaited
from aioiter._batching.making import BatchMaker
from aioiter._batching.one_pass_feed import OnePassFeed, SpentIn
from aioiter._batching.one_pass_source import check_one_pass, is_async
from aioiter._batching.pipeline import Pipeline
from aioiter._batching.planning import cursor_after, epoch_at
from aioiter._batching.process_maker import ProcessBatchMaker
from aioiter._batching.reader_feed import ReaderFeed, examples_of
from aioiter._batching.statistics import Statistics, Tally
from aioiter._batching.steps import BatchResult, Recipe, Settings
from aioiter._core.arguments import choice, integer, number, shown
from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import CancelToken
from aioiter._items.assembly import Assembly, Collate, Finish, Rows
from aioiter._items.batch import DataBatch, DataDesc
from aioiter._items.padding import PadToLongest
from aioiter._items.transforms import BatchTransform, Transform, as_batch_transform, is_awaited, listed
from aioiter._order.schedule import Cursor, Schedule
from aioiter._processes.pool import Launcher
from aioiter._readers.handle import SourceHandle
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.sequence import SequenceReader, is_sequence
from aioiter._readers.source import Source
from aioiter._shuffles.buffer import BufferShuffle
from aioiter._shuffles.function import FunctionOrder
from aioiter._shuffles.order import ExactShuffle, Order, Unshuffled
from aioiter._streams.stream import Stream
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.future import Future

_MOST_USEFUL_THREADS = 4  # More would mostly wait for the GIL between their images.


def _new_pipeline(source: Any, handle: SourceHandle | None, settings: Settings, spent_in: SpentIn) -> Pipeline:
    """This is called once in each process, so a forked child gets a pipeline of its own."""
    loop = LoopCalls()
    maker = BatchMaker(settings) if settings.processes is False else ProcessBatchMaker(settings)
    feed = OnePassFeed(source, settings, loop, spent_in) if handle is None else ReaderFeed(handle, maker, loop)
    return Pipeline(feed, maker, loop)


class Batcher:
    """Batches from a reader, or from any sync or async iterable of samples, for `async for` and for `for`.

    A loop runs from the batcher's position to the end of the epoch, and nothing of an epoch is read before its loop
    begins. Constructing a batcher does no I/O, and closing one leaves its source open. It serves one task or thread at
    a time: a second one that waits for a batch gets a `RuntimeError`.

    Args:
        source: A reader, a stream, anything with `len()` and `[]`, an iterable of items, or an `asyncio.Queue`.
        batch_size: The rows of a batch, on this rank.
        shuffle: True for an exact shuffle that is new each epoch, an order such as `BlockShuffle()`, or a function of
            `(count, seed, epoch)` that returns the epoch's positions.
        seed: With the epoch, it decides the order and every `rng`.
        last_batch: What becomes of the samples left at the end: "keep", "pad", "discard" or "roll_over".
        rank: Which slice of each global batch this process takes.
        world_size: How many processes share the epoch.
        transform: `transform(sample, rng)` returns a `Sample` or any other item. A list of such runs in turn.
            One that is `async` is awaited on the caller's loop, for up to `workers` samples at once.
        collate: `collate(samples, rng)` returns `(data, label)` or a dict, in place of stacking the samples.
        on_error: "raise", or "skip" to leave out bad records, or "report" to leave out any sample whose reading,
            transform or stacking fails, and list it in `batch.errors`.
        max_skipped: More bad records than this in one epoch are an error.
        workers: How many batches are transformed at once. By default there is one for each core, within cgroup quotas
            and shared among the ranks on the machine. Only if it is given are the functions of `map` called at once.
        processes: Whether the workers are processes, which also read local files and sequences for themselves. By
            default, `DecodeImage` over files moves to processes if there are more than four workers, and your own code
            stays on threads.
        prefetch_bytes: The most memory for what is read and made ahead. The next batch is made even if it is larger.
        finish: A worker thread calls this with each batch ahead of time, and loops give the result in its place.
        max_wait: Over a one-pass source, give a short batch once its oldest sample has waited so many seconds.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        shuffle: Any = False,
        seed: int = 0,
        last_batch: str = "keep",
        rank: int = 0,
        world_size: int = 1,
        transform: Transform | Sequence[Transform] | None = None,
        collate: Collate | None = None,
        on_error: str = "raise",
        max_skipped: int = 1000,
        workers: int | None = None,
        processes: bool | Launcher | None = None,
        prefetch_bytes: int = 256 << 20,
        finish: Callable[[DataBatch], Any] | None = None,
        max_wait: float | None = None,
    ) -> None:
        if collate is not None and not callable(collate):
            raise TypeError(f"collate must be a function of (samples, rng), not {collate!r}")
        order, buffer_size = _choose_order(shuffle)
        schedule = Schedule(batch_size, last_batch, rank, world_size)
        self._given, self._source = source, _choose_source(source, order)
        asked_workers = None if workers is None else integer("workers", workers, 1)
        workers = asked_workers or (handle_of(source).usual_workers() if isinstance(source, Reader) else usable_cores())
        reports = choice("on_error", on_error, ("raise", "skip", "report")) == "report"
        stages = as_batch_transform(
            transform, reports=reports, awaiting=partial(Awaited, workers=workers, reports=reports)
        )
        awaits = any(map(is_awaited, listed(transform)))
        if awaits and processes:
            raise ValueError("an async transform runs on the caller's event loop, so it cannot go with processes=True")
        if max_wait is not None:
            _check_max_wait(max_wait, self._source, schedule, buffer_size)
        suits_processes = None if stages is None else stages.suits_processes
        is_mapped = isinstance(source, Reader) and bool(handle_of(source).maps)
        if is_mapped or (collate is not None and type(collate) is not PadToLongest):
            suits_processes = False
        if processes is None:
            has_files = isinstance(source, Reader) and isinstance(handle_of(source).name, str)
            processes = None if suits_processes and has_files and workers > _MOST_USEFUL_THREADS else False
        elif not isinstance(processes, Launcher):
            processes = choice("processes", processes, (True, False))
        if asked_workers is None and not processes and _all_take_turns(source, stages, collate):
            workers = 1  # More would only wait, and let later batches go first.
        runs_user_code = stages is not None or collate is not None or is_mapped
        runs_user_code |= bool(processes) and isinstance(self._source, SequenceReader)
        self._settings = Settings(
            schedule=schedule,
            order=order,
            buffer_size=buffer_size,
            recipe=Recipe(
                seed=integer("seed", seed, -(2**64)),
                transform=stages,
                assemble=Assembly(collate),
                runs_user_code=runs_user_code,
                suits_processes=suits_processes,
                on_error=on_error,
                has_filler=schedule.has_filler,
            ),
            max_skipped=integer("max_skipped", max_skipped),
            workers=workers,
            asked_workers=asked_workers,
            prefetch_bytes=integer("prefetch_bytes", prefetch_bytes),
            processes=processes if runs_user_code else False,
            finish=Finish(finish, schedule.batch_size),
            max_wait=max_wait,
        )
        order.check(schedule)
        self._is_async = awaits or is_async(self._source)
        self._is_drained = False
        self._handle = handle_of(self._source) if isinstance(self._source, Reader) and buffer_size is None else None
        self._contents: str | None = None
        self._tally = Tally()
        self._wait_seconds = 0.0
        self._closed = False
        self._began_at = Cursor()
        self._pipeline = ProcessLocal(partial(_new_pipeline, self._source, self._handle, self._settings, SpentIn()))

    def __repr__(self) -> str:
        schedule, cursor = self._settings.schedule, self._tally.cursor
        source = repr(self._source) if isinstance(self._source, Reader | Stream) else type(self._source).__name__
        shuffle = self._settings.order.name if self._settings.buffer_size is None else "buffer"
        ranks = f", rank {schedule.rank} of {schedule.world_size}" if schedule.world_size > 1 else ""
        return (
            f"<Batcher of {source}, batches of {schedule.batch_size}, shuffle {shuffle}{ranks}, "
            f"at step {cursor.steps} of epoch {cursor.epoch}>"
        )

    @property
    def source(self) -> Any:
        """The source, as it was given."""
        return self._given

    @property
    def world_size(self) -> int:
        """How many processes share the epoch."""
        return self._settings.schedule.world_size

    @property
    def batch_size(self) -> int:
        """The rows of a batch, on this rank."""
        return self._settings.schedule.batch_size

    @property
    def epoch(self) -> int:
        """The epoch that the next loop would run."""
        return self._tally.cursor.epoch

    @property
    def step(self) -> int:
        """How many steps of `epoch` lie behind."""
        return self._tally.cursor.steps

    def __len__(self) -> int:
        """The number of batches in the whole of `epoch`."""
        return next(self._epoch_lengths())

    def _epoch_lengths(self) -> Iterator[int]:
        """The number of batches in `epoch` and in each later one, assuming that all have as many draws.

        The numbers differ only where samples roll over.
        """
        handle = self._random_access("has no length; count its batches as they come")
        cursor, settings = self._tally.cursor, self._settings
        length = handle.count(allow_damage=settings.recipe.skips)
        if length and settings.order.repeats:
            length = settings.order.length(epoch_at(cursor, handle.wait_until_open(), settings, CancelToken()))
        steps, slot, schedule = cursor.steps, cursor.slot, settings.schedule
        while True:
            left = schedule.steps_left(slot, length)
            yield steps + left
            steps, slot = 0, schedule.first_slot_after(slot + left * schedule.global_batch_size, length)

    def __bool__(self) -> bool:
        return True  # Testing an optional batcher must not open its files.

    @property
    def provide_data(self) -> list[DataDesc]:
        """A descriptor for each field of the data. With a transform, finding them runs it on one sample."""
        return list(self._descriptors()[0])

    @property
    def provide_label(self) -> list[DataDesc]:
        """As `provide_data`, for the labels."""
        return list(self._descriptors()[1])

    def statistics(self) -> Statistics:
        """What the batcher has delivered so far, and where the time went."""
        totals = self._tally._asdict()
        del totals["cursor"], totals["skipped_in_epoch"]
        if isinstance(self._source, Reader) and (source := handle_of(self._source).opened) is not None:
            facts, of_reader = source.describe(), self._source.statistics()
            is_copied = any(files.copies.mirror and files.copies.mirror.is_on for files in facts.storages)
            totals.update(
                read_plan=replace(facts.plan, local_copy=is_copied),
                requests=of_reader.requests,
                too_long=of_reader.too_long,
            )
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
        pipeline, started = self._claim(), perf_counter()
        try:
            pipeline.is_waited_for = True
            while isinstance(ready := self._poll(pipeline), Future):
                self._wait(ready, started)
        finally:
            pipeline.is_waited_for = False
            self._wait_seconds += perf_counter() - started
        # Python handles Ctrl-C only around calls and loops, and there are none from here on.
        result, self._tally = ready
        if not result.has_batch:
            raise StopIteration
        return result.batch  # type: ignore[no-any-return]

    def _wait(self, future: Future[Any], started: float) -> None:
        future.wait()

    async def __anext__(self) -> DataBatch:
        pipeline, started = self._claim(), perf_counter()
        try:
            pipeline.is_waited_for = True
            await checkpoint()
            while isinstance(ready := self._poll(pipeline), Future):
                await pipeline.loop.serve_until(ready)
            pipeline.loop.start_tasks()
        finally:
            pipeline.is_waited_for = False
            self._wait_seconds += perf_counter() - started
        result, self._tally = ready  # There is no await from here on, so a cancellation cannot lose the batch.
        if not result.has_batch:
            raise StopAsyncIteration
        return result.batch  # type: ignore[no-any-return]

    def peek(self) -> DataBatch | None:
        """What `next` would give, or None at the end of an epoch. The position stays where it is."""
        before = self._tally
        try:
            return next(self, None)
        finally:
            self._tally = before

    def _claim(self) -> Pipeline:
        pipeline = self._pipeline()
        if pipeline.is_waited_for:
            raise RuntimeError(
                "another task or thread is already waiting for this batcher's next batch. A batcher has one "
                "position: give each consumer its own batcher over the shared reader"
            )
        return pipeline

    def _poll(self, pipeline: Pipeline) -> tuple[BatchResult, Tally] | Future[Any]:
        """The next batch or the end of the epoch, and the tally after it. Otherwise what to wait for."""
        while True:
            if self._closed:
                raise ValueError("the batcher is closed")
            tally = self._tally
            if tally.cursor.epoch_ended or (self._is_drained and self._handle is not None):
                return BatchResult(tally.cursor), tally
            result = pipeline.poll(tally.cursor)
            if isinstance(result, Future):
                return result
            tally = tally.after(result, self._settings.max_skipped)
            if result.has_batch or result.after.epoch_ended:
                return result, tally
            self._tally = tally  # The step has lost every row.

    def reset(self) -> None:
        """Go to the start of the next epoch, unless at the start of one. Only a finished epoch rolls samples over."""
        if self._tally.cursor.steps:
            self._jump(Cursor(self.epoch + 1))
        self._start_epoch()

    def hard_reset(self) -> None:
        """Go to the start of epoch 0, with nothing carried."""
        self._jump(Cursor())

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. This does nothing if `epoch` is that already, so it cannot undo a resume."""
        if (epoch := integer("epoch", epoch)) != self.epoch:
            self._jump(Cursor(epoch))

    def rewind(self) -> None:
        """Go back to where the epoch began or, if a state was loaded since, to that."""
        self._jump(self._began_at)

    def skip(self, steps: int) -> None:
        """Pass over some `steps` of this epoch. From a reader, their samples are not read."""
        self._start_epoch()
        if self._handle is None:
            for _ in range(steps):
                next(self, None)
        elif integer("steps", steps):
            self._jump(self._handle.call(partial(cursor_after, self._tally.cursor, steps, self._settings)))

    def drain(self) -> None:
        """Take nothing more from the source. The loop gives what was taken from a one-pass source, and then ends."""
        self._is_drained = True
        self._pipeline().feed.drain()

    def _start_epoch(self) -> None:
        if self._tally.cursor.epoch_ended and not self._is_drained:
            self._jump(self._tally.cursor._replace(epoch_ended=False))

    def _jump(self, cursor: Cursor) -> None:
        now = self._tally.cursor
        if cursor != now:
            self._pipeline().jump(has_delivered=bool(now.steps or now.epoch_ended))
        self._tally = self._tally._replace(cursor=cursor, skipped_in_epoch=0)
        self._began_at = cursor

    def state_dict(self) -> dict[str, Any]:
        """The position, ready for JSON and the same on every rank."""
        handle = self._random_access("cannot be resumed, so it has no state")
        cursor, settings = self._tally.cursor, self._settings
        feed = self._pipeline().feed
        digest = ""
        if settings.order.has_digest:
            order = feed.order_in_use(cursor) if isinstance(feed, ReaderFeed) else None
            digest = order.digest if order else handle.call(partial(state.order_digest, cursor, settings))
        self._contents = self._contents or handle.call(state.contents_digest)
        return state.save(cursor, settings, handle.wait_until_open().describe().fingerprint(), digest, self._contents)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. A state from other data, another seed or order is a `ValueError`."""
        handle = self._random_access("cannot be resumed, so it cannot load a state")
        state_dict = state.unfolded(state_dict)
        load = partial(state.load, state_dict, self._settings, self._contents)
        source = handle.wait_until_open()
        may_block = self._contents is None or state.needs_reading(state_dict, self._settings, source)
        cursor, order = handle.call(load) if may_block else load(source, CancelToken())
        if order is not self._settings.order:
            self._pipeline().close()
            self._settings = replace(self._settings, order=order)
            self._pipeline = ProcessLocal(partial(_new_pipeline, self._source, handle, self._settings, SpentIn()))
        self._jump(cursor)

    def __enter__(self) -> Self:
        if self._handle is not None:
            self._handle.call(partial(_describe_if_sound, self._pipeline().maker))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await checkpoint()
        if self._handle is not None:
            await self._handle.await_call(partial(_describe_if_sound, self._pipeline().maker))
            self._contents = self._contents or await self._handle.await_call(state.contents_digest)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Stop reading ahead, at once. The source stays open."""
        self._closed = True
        self._pipeline().close()

    async def aclose(self) -> None:
        """As `close`, for async code."""
        self.close()
        await checkpoint()

    def _descriptors(self) -> tuple[list[DataDesc], list[DataDesc]]:
        if self._settings.finish.descriptors is None:
            if self._handle is not None:
                self._handle.call(partial(_describe, self._pipeline().maker))
            elif not self._is_async and not self._closed:
                self._start_epoch()
                self.peek()
        if self._settings.finish.descriptors is None:
            raise ValueError("the descriptors are not known until a sound sample has been read")
        return self._settings.finish.descriptors

    def _random_access(self, complaint: str) -> SourceHandle:
        if self._handle is None:
            raise TypeError(
                f"a batcher over a one-pass source {complaint}. Use a reader, such as RecordReader, IdxReader, "
                "ArrayReader or SequenceReader, and no BufferShuffle"
            )
        return self._handle

    def _require_plain_source(self) -> None:
        if self._is_async:
            raise TypeError(
                "the source or a transform is async, so the batcher cannot be used from plain code; use `async for`"
            )


def epoch_lengths(batcher: Batcher) -> Iterator[int]:
    return batcher._epoch_lengths()


def _all_take_turns(source: Any, stages: BatchTransform | None, collate: Any) -> bool:
    """Whether there is code of the user's, and none of it may be called on several threads at once."""
    maps = handle_of(source).maps if isinstance(source, Reader) else ()
    takes_turns = getattr(collate, "takes_turns", False)
    if any(each.function.workers not in (None, 1) for each in maps) or (stages and stages.suits_processes is not None):
        return False
    return takes_turns or (bool(maps) and collate is None)


def _choose_order(shuffle: Any) -> tuple[Order, int | None]:
    """The order and, for a `BufferShuffle`, which mixes samples as they arrive, the size of its buffer."""
    if isinstance(shuffle, Order):
        return shuffle, None
    if isinstance(shuffle, BufferShuffle):
        return Unshuffled(), shuffle.size
    if callable(shuffle) and not isinstance(shuffle, type):
        return FunctionOrder(shuffle), None
    if hasattr(shuffle, "__len__") or shuffle not in (True, False):
        raise ValueError(
            f"shuffle must be True, False, an order such as BlockShuffle(), or a function, not {shown(shuffle)}"
        )
    return ExactShuffle() if shuffle else Unshuffled(), None


def _choose_source(source: Any, order: Order) -> Any:
    if isinstance(source, Reader):
        return source
    if is_sequence(source):
        return SequenceReader(source)
    check_one_pass(source)
    if not order.sequential:
        raise ValueError("a one-pass source can only be shuffled by BufferShuffle(size); other shuffles need a reader")
    return source


def _check_max_wait(seconds: float, source: Any, schedule: Schedule, buffer_size: int | None) -> None:
    number("max_wait", seconds)
    if isinstance(source, Reader) or buffer_size is not None:
        raise ValueError("max_wait is for samples that arrive one by one, and not for a reader or a shuffle")
    if schedule.world_size > 1 or schedule.drops_remainder:
        raise ValueError('max_wait makes short batches, so it needs one rank, and last_batch="keep" or "pad"')


def _describe(maker: BatchMaker, source: Source, cancel: CancelToken) -> None:
    """Where the source fixes its fields and nothing changes them, this reads no sample."""
    finish = maker.settings.finish
    if finish.descriptors is not None:
        return
    recipe = maker.settings.recipe
    empty = source.read(NO_POSITIONS, cancel).completed()
    can_tell = bool(empty.fields) and not recipe.runs_user_code
    is_fixed = can_tell and not any(isinstance(column, list) for column in empty.fields.values())
    if not is_fixed and (found := maker.example(examples_of(source, cancel), cancel)):
        finish.describe(found[1])
    elif can_tell:
        finish.describe(recipe.assemble(empty, Rows(NO_POSITIONS, 0, 0, True, np.random.default_rng))[0])


def _describe_if_sound(maker: BatchMaker, source: Source, cancel: CancelToken) -> None:
    with contextlib.suppress(Exception):  # A sample's error belongs to its batch.
        _describe(maker, source, cancel)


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
