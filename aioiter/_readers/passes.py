"""One parallel pass over all of a source's samples, with the results in order."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import Array
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._core.read_plan import IN_MEMORY, samples_in_job
from aioiter._items.samples import SampleOrError, items_of, samples_or_errors, without_errors
from aioiter._items.stacking import are_numeric
from aioiter._items.transforms import blamed
from aioiter._items.values import exact_array
from aioiter._processes.pool import Launcher, Shipment, WorkerProcesses
from aioiter._readers.handle import SourceHandle
from aioiter._readers.iteration import pieces_of
from aioiter._readers.source import as_array
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.future import Future
from aioiter._threads.turns import Consumer, UserFunction

T = TypeVar("T")

_MOST_SAMPLES = 512
_BATCHED_BYTES = 16 << 20


@dataclass(frozen=True)
class Workers:
    """The checked arguments that say who does a pass."""

    count: int | None
    processes: bool

    def __post_init__(self) -> None:
        choice("processes", self.processes, (True, False))
        if self.count is not None:
            integer("workers", self.count, 1)


def every_sample(handle: SourceHandle, what: str) -> Iterator[SampleOrError]:
    """For plain code: all samples in order, with the bad ones as errors that name their places."""
    handle.count(allow_damage=True)  # On a hung mount, only this way of opening lets Ctrl-C through.
    pieces = _each_table(handle, samples_or_errors, Workers(None, False), what, NEVER_CANCELLED)
    for position, sample in enumerate(itertools.chain.from_iterable(pieces)):
        if isinstance(sample, FormatError):
            with_location(sample, **handle.wait_until_open().locate(position))
        yield sample


def each_piece(
    handle: SourceHandle,
    work: Callable[[Columns], T],
    workers: Workers,
    what: str,
    cancel: CancelToken,
    most_bytes: int | None = None,
) -> Generator[T, None, None]:
    """`work` for each run of samples. A bad sample is an error. About `most_bytes` of them are worked on ahead."""
    handle.open(cancel).count(cancel)
    return _each_table(handle, partial(_work_on, work), workers, what, cancel, most_bytes)


def _each_table(
    handle: SourceHandle,
    job: Callable[[Columns], T],
    workers: Workers,
    what: str,
    cancel: CancelToken,
    most_bytes: int | None = None,
) -> Generator[T, None, None]:
    """On a terminal, a long pass shows a bar."""
    from tqdm import tqdm

    source, threads = handle.open(cancel), workers.count or handle.usual_workers()
    count, consumer = source.count(cancel, allow_damage=True), Consumer(workers.count)
    piece_bytes = _BATCHED_BYTES if most_bytes is None else min(most_bytes // (2 * threads), _BATCHED_BYTES)
    runs = pieces_of(handle, cancel, completes=False)
    if any(each.is_batched for each in handle.maps):
        pieces = _filled(runs, piece_bytes)
    else:
        sample_bytes = source.describe().sample_bytes
        most = min(_MOST_SAMPLES, count // (4 * threads), piece_bytes // sample_bytes)
        length = samples_in_job(IN_MEMORY, sample_bytes, most)
        pieces = (rows.take(slice(at, at + length)) for rows in runs for at in range(0, len(rows), length))
    with contextlib.ExitStack() as stack:
        run: Callable[[Columns, CancelToken], Any] = partial(_run_here, consumer, job)
        if workers.processes:
            processes = WorkerProcesses(threads, Launcher())
            stack.callback(processes.close)
            run, threads = partial(processes.call, Shipment(job, pickles=True)), 2 * threads
        queue = stack.enter_context(contextlib.closing(JobQueue(executor().transforming, threads)))
        bar = stack.enter_context(tqdm(desc=what, total=count, unit=" samples", disable=None, leave=False, delay=1))
        running: deque[tuple[Future[Any], int]] = deque()
        while True:
            for piece in itertools.islice(pieces, 2 * threads - len(running)):
                running.append((queue.submit(run, piece), len(piece)))
            if not running:
                return
            future, size = running.popleft()
            yield future.result(cancel)
            cancel.raise_if_cancelled()
            bar.update(size)


def _filled(runs: Iterator[Columns], most_bytes: int) -> Iterator[Columns]:
    """Runs are as long as suits the storage. A batched function wants hundreds of rows, if they are not too large."""
    held: list[Columns] = []
    room, bytes_left = _MOST_SAMPLES, most_bytes
    for rows in runs:
        if held and rows.pending != held[0].pending:  # Joining these would call the functions here.
            yield Columns.join(held)
            held, room, bytes_left = [], _MOST_SAMPLES, most_bytes
        each_bytes = rows.nbytes // len(rows) + 1
        while len(rows):
            taken = min(len(rows), room, max(bytes_left // each_bytes, 1))
            held.append(rows.take(slice(taken)))
            rows = rows.take(slice(taken, None))
            room -= taken
            bytes_left -= taken * each_bytes
            if not room or bytes_left < each_bytes:
                yield Columns.join(held)
                held, room, bytes_left = [], _MOST_SAMPLES, most_bytes
    if held:
        yield Columns.join(held)


def _run_here(consumer: Consumer, job: Callable[[Columns], T], columns: Columns, cancel: CancelToken) -> T:
    return consumer.serve(lambda cancel: job(columns), cancel)


def _work_on(work: Callable[[Columns], T], columns: Columns) -> T:
    return work(without_errors(columns.completed()))


def compute(
    handle: SourceHandle,
    function: UserFunction,
    workers: Workers,
    cancel: CancelToken,
    convert: Callable[[Any], Any] | None = None,
) -> Array:
    pieces = list(each_piece(handle, partial(_computed, function, convert), workers, "computing", cancel))
    if not pieces:
        return np.empty(0)
    if len({each.dtype for each in pieces}) > 1 and {each.dtype.kind for each in pieces} <= set("biuf"):
        return exact_array([value for each in pieces for value in each.tolist()])
    return as_array(Columns.join([Columns({"value": each}, each) for each in pieces]).fields["value"])


def _computed(function: UserFunction, convert: Callable[[Any], Any] | None, columns: Columns) -> Array:
    items, values = items_of(columns), []
    with function.turn() as call:
        for row, item in enumerate(items):
            try:
                values.append(call(item) if convert is None else convert(call(item)))
            except Exception as error:
                raise blamed(error, columns.key(row))  # noqa: B904
    with contextlib.suppress(ValueError):
        if are_numeric(values):
            return exact_array(values)
    return as_array(values)
