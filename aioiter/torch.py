"""PyTorch support. A reader needs none to be a map-style Dataset; this turns a batcher's batches into tensors."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from aioiter._batching.batcher import Batcher
from aioiter._core.batch import DataBatch

try:
    import torch
    import torch.distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("aioiter.torch needs PyTorch: pip install torch", name=error.name) from error

__all__ = ["Loader"]


class Loader:
    """A `Batcher` whose batches hold tensors, which share the arrays' memory. It takes the batcher's arguments.

    `rank` and `world_size` default to torch.distributed's. Each `iter()` starts an epoch afresh, except the first
    after `load_state_dict`, which goes on from the state.
    """

    def __init__(self, source: Any, batch_size: int | None = None, **options: Any) -> None:
        if isinstance(source, Batcher):
            if batch_size is not None or options:
                raise TypeError("pass either a finished Batcher, or a source with the Batcher's arguments")
            self.batcher = source
        else:
            if batch_size is None:
                raise TypeError("a Loader over a reader needs a batch_size")
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                options = {
                    "rank": torch.distributed.get_rank(),
                    "world_size": torch.distributed.get_world_size(),
                    **options,
                }
            self.batcher = Batcher(source, batch_size, **options)
        self._resuming = True  # a batcher that was handed over may have loaded a state

    @property
    def epoch(self) -> int:
        return self.batcher.epoch

    def __len__(self) -> int:
        return len(self.batcher)

    def __iter__(self) -> Iterator[DataBatch]:
        self._begin()
        iter(self.batcher)
        return iter(partial(self.batcher._next_as, _with_tensors), None)

    def __aiter__(self) -> AsyncIterator[DataBatch]:
        self._begin()
        return _AsyncLoop(aiter(self.batcher))

    def _begin(self) -> None:
        if not self._resuming:
            self.batcher.reset()
        self._resuming = False

    def set_epoch(self, epoch: int) -> None:
        """The next `iter()` runs this epoch from its start, unless it resumes that epoch from a state."""
        if not self._resuming and epoch == self.epoch:
            self.batcher.reset()  # out of it, if it was left part-way
        self.batcher.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.batcher.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.batcher.load_state_dict(state_dict)
        self._resuming = True

    def close(self) -> None:
        self.batcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class _AsyncLoop:
    def __init__(self, batches: AsyncIterator[DataBatch]) -> None:
        self._batches = batches

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DataBatch:
        return _with_tensors(await anext(self._batches))


def _with_tensors(batch: DataBatch) -> DataBatch:
    batch = copy.copy(batch)
    batch.data, batch.label = ([_tensor(entry) for entry in entries] for entries in (batch.data, batch.label))
    return batch


def _tensor(entry: Any) -> Any:
    return torch.from_numpy(entry) if isinstance(entry, np.ndarray) and entry.dtype.kind in "biufc" else entry
