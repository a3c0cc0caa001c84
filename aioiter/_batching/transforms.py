"""Run a transform over a batch's rows, on no more threads than the batcher has workers."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioiter._batching.buffers import Buffers
from aioiter._core.arrays import Array, Indices
from aioiter._core.batch import Sample
from aioiter._core.columns import Columns, SampleOrError
from aioiter._core.errors import FormatError
from aioiter._core.transform import BatchTransform, Workshop
from aioiter._order.randomness import SampleRandomness
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.lane import stop_if_closed
from aioiter._threads.pool import Pool
from aioiter._threads.promise import Abandoned
from aioiter._threads.spread import spread

Transform: TypeAlias = Callable[[Sample, np.random.Generator], Sample]

_PIECE_ROWS = 32
_EXIT_SECONDS = 1.0

_exiting = threading.Event()
_at_work: ProcessLocal[set[int]] = ProcessLocal(set)


@atexit.register
def _wait_for_transforms() -> None:
    """A daemon thread that is still inside a C++ library when the interpreter stops can abort the process."""
    _exiting.set()
    deadline = time.monotonic() + _EXIT_SECONDS
    while _at_work() and time.monotonic() < deadline:
        time.sleep(0.002)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Transformer:
    def __init__(self, transform: Transform, seed: int, workers: int, prefetch_bytes: int) -> None:
        self._transform = transform if _has_batch_path(transform) else _EachSample(transform)
        self.seed, self.buffers = seed, Buffers()
        self.permits, self.helpers = threading.Semaphore(workers), Pool(workers)
        self._workers, self._prefetch_bytes = workers, prefetch_bytes
        self._batches_at_once = 1

    def apply(self, rows: Columns, epochs: Indices, positions: Indices, *, alone: bool) -> Columns:
        """Workers take a batch each. They share one only if it is `alone`, or too few batches fit in memory."""
        threads = self._workers if alone else -(-self._workers // self._batches_at_once)
        assert isinstance(self._transform, BatchTransform)
        result = self._transform._apply(rows, _Bench(self, epochs, positions, threads))
        self._batches_at_once = max(self._prefetch_bytes // max(result.nbytes, rows.nbytes, 1) - 1, 1)
        return result


def _has_batch_path(transform: Transform) -> bool:
    """A subclass that overrides `__call__` alone expects it to be called."""
    owners = [
        next((kind for kind in type(transform).__mro__ if name in vars(kind)), None) for name in ("__call__", "_apply")
    ]
    return isinstance(transform, BatchTransform) and owners[0] is owners[1]


class _Bench(SampleRandomness):
    """The `Workshop` for one batch."""

    def __init__(self, owner: Transformer, epochs: Indices, positions: Indices, threads: int) -> None:
        super().__init__(owner.seed, epochs, positions)
        self._owner, self._count, self._threads = owner, len(positions), threads

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return self._owner.buffers.empty(shape, dtype)

    def for_each(self, work: Callable[[range], None]) -> None:
        rows = range(self._count)
        length = min(_PIECE_ROWS, -(-len(rows) // self._threads))
        pieces = [rows[at : at + length] for at in rows[::length]]
        shares = [pieces] if self._threads == 1 else [[piece] for piece in pieces]
        spread(lambda share: self._work_on(shares[share], work), len(shares), self._owner.helpers, self._threads)

    def _work_on(self, pieces: list[range], work: Callable[[range], None]) -> None:
        with self._owner.permits:
            try:
                _at_work().add(threading.get_ident())
                for piece in pieces:
                    stop_if_closed()
                    if _exiting.is_set():
                        raise Abandoned
                    work(piece)
            finally:
                _at_work().discard(threading.get_ident())


class _EachSample(BatchTransform):
    def __init__(self, transform: Transform) -> None:
        self._transform = transform

    def _apply(self, rows: Columns, workshop: Workshop) -> Columns:
        samples = rows.samples()
        items: list[SampleOrError] = [*samples]

        def work(piece: range) -> None:
            for row in piece:
                items[row] = self._call(samples[row], workshop.rng(row))

        workshop.for_each(work)
        result = Columns.stack(items)
        return Columns(result.data, result.label, rows.keys, result.errors, _surviving_layouts(rows, result))

    def _call(self, sample: Sample, rng: np.random.Generator) -> SampleOrError:
        try:
            result = self._transform(sample, rng)
        except (StopIteration, StopAsyncIteration) as error:  # it would look like the end of the epoch
            raise RuntimeError(f"the transform raised {type(error).__name__} on key {sample.key}") from error
        except FormatError as error:
            return error
        except Exception as error:
            error.add_note(f"The transform was given the sample with key {sample.key}.")
            raise
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise TypeError(f"a transform must return a Sample or a (data, label) pair, not {type(result).__name__}")
        return Sample(result[0], result[1], sample.key)


def _surviving_layouts(before: Columns, after: Columns) -> dict[str, str | None]:
    """A layout outlives a transform if the shape does, or if the rank does and it moves the batch axis."""
    shapes_before, shapes_after = (
        {name: getattr(column, "shape", (0,))[1:] for name, column in (rows.data | rows.label).items()}
        for rows in (before, after)
    )
    return {
        name: layout
        for name, layout in before.layouts.items()
        if layout and name in shapes_after and len(shapes_after[name]) == len(layout) - 1
        if shapes_after[name] == shapes_before.get(name) or not layout.startswith("N")
    }
