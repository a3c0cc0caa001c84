"""The base of the iterators that MXNet implements in Python, whose position programs read, assign and override.

A batcher cannot serve these, as it decides its batches ahead. Here a batch's rows are taken only when it is asked for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._core.arguments import choice
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._order.randomness import Permutation
from aioiter._order.schedule import Cursor, Schedule
from aioiter._threads.bridge import wait_for
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.future import Future
from aioiter.mx._protocol import DataBatch, WholeBatches

Row = TypeVar("Row")
T = TypeVar("T")


class Overridable(Generic[T]):
    """Like `property`, but assigning to it replaces it for that instance."""

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self if instance is None else self._getter(instance)  # type: ignore[return-value]


class RowIter(WholeBatches, Generic[Row]):
    """Applies the last-batch policy to a subclass's rows, and counts the epochs."""

    _position: Any  # Subclasses make this a property. Setting it back undoes `_take`.

    def __init__(self, batch_size: int, shuffle: bool, last_batch_handle: str) -> None:
        choice("last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        super().__init__(Schedule(batch_size, last_batch_handle, 0, 1).batch_size)
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self._seed = self._draw_seed() if shuffle else None
        self._epoch = 0
        self._carried: list[Row] = []
        self._opening: list[Row] = []  # The epoch's first rows, which filler comes from.
        self._began_at: Any = None  # These two are positions.
        self._ended_at: Any = None
        self._job: Future[DataBatch | None] | None = None

    def _begin(self) -> None:
        """The constructor's last step. As in MXNet, it calls a subclass's `reset`, if that can run so early."""
        self._start(0)
        with contextlib.suppress(AttributeError):
            self.reset()

    def _draw_seed(self) -> int:
        raise NotImplementedError

    def _take(self, count: int) -> list[Row]:
        """The next rows, which are fewer only at the end of the epoch."""
        raise NotImplementedError

    def _assemble(self, rows: list[Row], pad: int, carried: int) -> DataBatch:
        raise NotImplementedError

    def _rewind(self) -> None:
        """Go to the start of `_epoch`."""
        raise NotImplementedError

    async def _await_rows(self) -> None:
        """Wait for the storage, so that `_take` does not have to."""
        await checkpoint()

    def _shuffled(self, count: int) -> Indices:
        """The order that a batcher with `shuffle=True` has in this epoch."""
        assert self._seed is not None
        return Permutation(count, "exact", self._seed, self._epoch)[np.arange(count)]

    def _make_batch(self, cancel: CancelToken | None = None) -> DataBatch | None:
        """After an error or Ctrl-C, the position is as before."""
        before, size, carried = self._position, self.batch_size, self._carried
        if before == self._ended_at:
            return None
        try:
            fresh = self._take(size - len(carried))
            rows = carried + fresh
            opening = fresh if before == self._began_at else self._opening or fresh
            cut = Schedule(size, self.last_batch_handle, 0, 1).cut(Cursor(), len(rows))
            filler = [opening[at % len(opening)] for at in range(cut.pad)]
            batch = self._assemble(rows + filler, cut.pad, len(carried)) if cut.slots else None
            self._ended_at = self._position if len(rows) < size else None
        except BaseException:
            self._position = before
            raise
        self._opening, self._carried = opening, rows if cut.after.slot < 0 else []
        return batch

    def _next_batch(self) -> DataBatch:
        job = self._job
        self._settle()
        batch = self._make_batch() if job is None else job.result()
        if batch is None:
            raise StopIteration
        return batch

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DataBatch:
        # The job goes on after a timeout, and the next call takes its batch.
        if self._job is None:
            await self._await_rows()
            self._job = self._job or JobQueue(executor().transforming, 1).submit(self._make_batch)
        await wait_for(self._job)
        if not self.iter_next():
            raise StopAsyncIteration
        return self._current  # type: ignore[return-value]

    def reset(self) -> None:
        """Go to the start of the next epoch, unless at the start of one. `shuffle` takes effect here."""
        self._settle()
        has_begun = self._opening or self._ended_at is not None or self._position != self._began_at
        self._start(self._epoch + 1 if has_begun else self._epoch)

    def hard_reset(self) -> None:
        """Start a new epoch, dropping rolled-over samples."""
        self._settle()
        self._carried = []
        self._start(self._epoch + 1)

    def _settle(self) -> None:
        """Let a batch that a timeout left behind finish, since making it moves the position."""
        if self._job is not None:
            self._job.wait()
            self._job = None

    def _start(self, epoch: int) -> None:
        if self.shuffle and self._seed is None:
            self._seed = self._draw_seed()
        self._epoch, self._opening, self._ended_at = epoch, [], None
        self._rewind()
        self._began_at = self._position
