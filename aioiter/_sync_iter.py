"""The classic `next()`/`reset()` interface."""

from __future__ import annotations

from typing import Any, Self

from aioiter._batching.batcher import Batcher
from aioiter._core.arguments import shown
from aioiter._items.batch import DataBatch, DataDesc


class DataIter:
    """The base of the classic iterators. Override `next()`, or else `iter_next()` and the getters, and `reset()`.

    Iterating does not reset: call `reset()` between epochs. Subclasses also give `provide_data` and `provide_label`.

    Args:
        batch_size: The rows of a batch.
    """

    _batch_type: type[DataBatch] = DataBatch

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """The next batch. At the end of an epoch it raises `StopIteration`, until `reset()`."""
        if not self.iter_next():
            raise StopIteration
        return self._batch_type(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Go to the start of the next epoch."""

    def iter_next(self) -> bool | None:
        """Move to the next batch, and say whether there is one."""

    def getdata(self) -> Any:
        """The current batch's list of data."""

    def getlabel(self) -> Any:
        """The current batch's list of labels."""

    def getpad(self) -> Any:
        """How many of the current batch's last rows are filler."""

    def getindex(self) -> Any:
        """The positions of the current batch's rows."""


class WholeBatchIter(DataIter):
    """For iterators that make a batch in one go, in `_next_batch`. The hooks then agree with `next()`."""

    _current: DataBatch | None = None

    def _next_batch(self) -> DataBatch:
        raise NotImplementedError

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        # A call here would give Ctrl-C a chance to land after the batch has been taken.
        return self._current  # type: ignore[return-value]

    def iter_next(self) -> bool:
        self._current = None
        try:
            self._current = self._next_batch()
        except StopIteration:
            return False
        return True

    def getdata(self) -> Any:
        return self._batch().data

    def getlabel(self) -> Any:
        return self._batch().label

    def getpad(self) -> Any:
        return self._batch().pad

    def getindex(self) -> Any:
        return self._batch().index

    def _batch(self) -> DataBatch:
        if self._current is None:
            raise RuntimeError("there is no current batch; call iter_next() or next() first")
        return self._current


class SyncIter(WholeBatchIter):
    """A batcher with the classic `next()` and `reset()`. It needs no event loop, and also works inside a running one.

    Args:
        batcher: A batcher whose source is not async.
    """

    def __init__(self, batcher: Batcher) -> None:
        if not isinstance(batcher, Batcher):
            raise TypeError(f"SyncIter wraps a Batcher, as in SyncIter(Batcher(reader, 64)), not {shown(batcher)}")
        batcher._require_plain_source()
        super().__init__(batcher.batch_size)
        self.batcher = batcher

    @property
    def provide_data(self) -> list[DataDesc]:
        """The batcher's descriptors of the data."""
        return self.batcher.provide_data

    @property
    def provide_label(self) -> list[DataDesc]:
        """The batcher's descriptors of the labels."""
        return self.batcher.provide_label

    def _next_batch(self) -> DataBatch:
        return self.batcher.__next__()  # The built-in `next()` checks for Ctrl-C, which could lose the batch.

    def reset(self) -> None:
        self.batcher.reset()

    def hard_reset(self) -> None:
        """Go to the start of epoch 0, dropping rolled-over samples."""
        self.batcher.hard_reset()

    def close(self) -> None:
        """Close the batcher."""
        self.batcher.close()

    def __enter__(self) -> Self:
        self.batcher.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
