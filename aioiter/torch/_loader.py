"""A batcher with the manners of a DataLoader."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Self

import torch
import torch.distributed

from aioiter._batching.batcher import Batcher
from aioiter.torch._batch import TensorBatch, Transfer, with_tensors

_OUR_SPELLINGS = {
    "drop_last": 'pass last_batch="discard", or "keep" for a short batch. The default is "pad"',
    "num_workers": "pass workers=, and processes=True if they are to be processes",
    "collate_fn": "pass collate=, a function of (samples, rng)",
    "sampler": "pass an order as shuffle=, such as WeightedShuffle(weights). Ranks need no sampler",
    "batch_sampler": "pass an order as shuffle=, such as GroupShuffle(4) or LengthShuffle(lengths)",
    "generator": "pass seed=",
    "prefetch_factor": "pass prefetch_bytes=",
    "persistent_workers": "workers always last across epochs",
    "worker_init_fn": "a transform's rng is seeded for each sample",
}


class Loader:
    """A `Batcher` whose batches hold tensors, for PyTorch, Lightning and Accelerate.

    Each `iter()` starts an epoch afresh, except that after `load_state_dict` it goes on from the state. A loader has
    one position, so an older iterator raises `RuntimeError` once there is a newer one. Its batches are `DataBatch`es
    that also have `to(device)` and `pin_memory()`.

    Args:
        source: What a `Batcher` takes, or a finished `Batcher`.
        batch_size: The rows of a batch, on this rank.
        device: Workers copy each batch there ahead of time: to a GPU through pinned memory, on a side stream.
        pin_memory: Whether workers pin batches that stay on the CPU. Without a GPU, this does nothing.
        **options: The batcher's arguments. `rank` and `world_size` default to those of torch.distributed, even if
            its process group is made after the loader.
    """

    batch_sampler = None  # Lightning reads this from whatever has a `sampler`.

    def __init__(
        self,
        source: Any,
        batch_size: int | None = None,
        *,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        **options: Any,
    ) -> None:
        if advice := [f"no {name}: {_OUR_SPELLINGS[name]}" for name in options if name in _OUR_SPELLINGS]:
            raise TypeError(f"Loader has {'; and '.join(advice)}")
        self._device, self._pins = None if device is None else torch.device(device), pin_memory
        self._options: dict[str, Any] | None = None  # None if the batcher is the user's, and so is never made again.
        self._ranks: dict[str, Any] = {}
        if isinstance(source, Batcher):
            if batch_size is not None or options:
                raise TypeError("pass either a finished Batcher, or a source with the Batcher's arguments")
            self._batcher = source
        elif batch_size is None:
            raise TypeError("a Loader over a reader needs a batch_size")
        else:
            self._options, self._ranks = options, _ranks_of_the_group()
            self._batcher = Batcher(source, batch_size, **self._ranks | options)
        self._dataset = source._source if isinstance(source, Batcher) else source
        self._resuming = True  # A batcher that was handed over may have loaded a state.
        self._loops = 0

    @property
    def batcher(self) -> Batcher:
        """The batcher inside. It is made again, at the same position, when a process group appears."""
        if self._options is not None and (ranks := _ranks_of_the_group()) and ranks != self._ranks:
            if ranks | self._options != self._ranks | self._options:
                new = Batcher(self._dataset, self.batch_size, **ranks | self._options)
                new._take_over(self._batcher)
                self._batcher = new
            self._ranks = ranks
        return self._batcher

    @batcher.setter
    def batcher(self, batcher: Batcher) -> None:
        self._batcher, self._options = batcher, None

    @property
    def dataset(self) -> Any:
        """The source."""
        return self._dataset

    @property
    def batch_size(self) -> int:
        """The rows of a batch, on this rank."""
        return self._batcher.batch_size

    @property
    def sampler(self) -> Self:
        """The loader itself, since Lightning and many scripts call `loader.sampler.set_epoch`."""
        return self

    @property
    def epoch(self) -> int:
        """The epoch that the loader is in, or will start next."""
        return self._batcher.epoch

    def __len__(self) -> int:
        return len(self.batcher)

    def __iter__(self) -> Iterator[TensorBatch]:
        self.batcher._require_plain_source()
        return _Loop(self)

    def __aiter__(self) -> AsyncIterator[TensorBatch]:
        return _Loop(self)

    def set_epoch(self, epoch: int) -> None:
        """Run `epoch` next, from its start, unless a state that was just loaded lies within it."""
        if not self._resuming and epoch == self.epoch:
            self._batcher.reset()  # This leaves the epoch, if it was given up part-way.
        self._batcher.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position, which is the same on every rank."""
        return self.batcher.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        self.batcher.load_state_dict(state_dict)
        self._resuming = True

    def close(self) -> None:
        """Stop reading ahead, and end any worker processes."""
        self._batcher.close()
        self._options = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _ranks_of_the_group() -> dict[str, Any]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()}
    return {}


class _Loop:
    """One loop over a loader. Lightning makes it first, and only then loads a state and sets the epoch."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._batcher = loader, loader.batcher
        self._number = loader._loops = loader._loops + 1
        self._has_begun = self._has_ended = False
        self._deliver = with_tensors
        if loader._device is not None or loader._pins:
            transfer = Transfer(loader._device, loader._pins)
            self._batcher._finish_on_workers(transfer.start)
            self._deliver = transfer.finish  # type: ignore[assignment]
        if loader._resuming:
            self._batcher._start_epoch()
        else:
            self._batcher.reset()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> TensorBatch:
        if self._may_go_on():
            try:
                return self._batcher._next_as(self._deliver)
            except StopIteration:
                self._has_ended = True
        raise StopIteration

    async def __anext__(self) -> TensorBatch:
        if self._may_go_on():
            try:
                return await self._batcher._anext_as(self._await_delivery)
            except StopAsyncIteration:
                self._has_ended = True
        raise StopAsyncIteration

    async def _await_delivery(self, batch: Any) -> TensorBatch:
        return self._deliver(batch)

    def _may_go_on(self) -> bool:
        if self._has_ended:
            return False
        if self._number != self._loader._loops:
            raise RuntimeError(
                "a newer loop over this Loader has taken its position. For two loops at once, as in "
                "zip(loader, loader), make a Loader for each: they can share the reader"
            )
        if not self._has_begun:
            self._batcher._start_epoch()
            self._has_begun, self._loader._resuming = True, False
        return True
