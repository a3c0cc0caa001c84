"""A batcher with the manners of a DataLoader."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, DistributedSampler

from aioiter._batching.batcher import Batcher
from aioiter._core.arguments import integer
from aioiter._readers.reader import Reader
from aioiter._streams.stream import Stream
from aioiter._threads.turns import UserFunction
from aioiter.torch._accelerate import Accelerated
from aioiter.torch._batch import CollateFn
from aioiter.torch._frameworks import OwnSampler, Tickets, own_sampler_in
from aioiter.torch._place import Loop, Place
from aioiter.torch._transfer import Transfer
from aioiter.torch._workers import TorchLauncher

_OF_WORKERS = "multiprocessing_context", "worker_init_fn", "persistent_workers"
_OUR_SPELLINGS = {
    "sampler": "pass an order as shuffle=, such as WeightedShuffle(weights). Ranks need no sampler",
    "batch_sampler": "pass an order as shuffle=, such as GroupShuffle(4) or LengthShuffle(lengths)",
    "prefetch_factor": "pass prefetch_bytes=",
    "timeout": "put a timeout around `async for`",
}


class Loader(DataLoader[Any]):
    """A `DataLoader` that is a `Batcher` inside, for PyTorch, Lightning, Accelerate and Transformers.

    Each `iter()` starts an epoch afresh, except that after `load_state_dict` it goes on from the state. A loader has
    one place, so an older iterator raises `RuntimeError` once there is a newer one. Its batches have what a
    `DataBatch` has, and `to(device)` and `pin_memory()`. A batch of dicts with no label is a dict.

    Args:
        source: What a `Batcher` takes, or a finished `Batcher`.
        batch_size: The rows of a batch, on this rank.
        shuffle: As for `Batcher`.
        num_workers: As for a `DataLoader`, with its `worker_init_fn`, `multiprocessing_context` and
            `persistent_workers`: so many processes start in PyTorch's way, and call the data set and the transform.
        collate_fn: As for a `DataLoader`. What it returns is the batch.
        drop_last: True is `last_batch="discard"`.
        device: Workers copy each batch there ahead of time: to a GPU through pinned memory, on a side stream. With a
            finished `Batcher`, the copy is made when the batch is taken.
        pin_memory: Whether workers pin batches that stay on the CPU. Without a GPU, this does nothing.
        split: Whether the ranks share the source. False says that each has its own part already. An iterable on
            several ranks needs this, and for True it must give every rank the same samples in the same order.
        **options: The batcher's arguments. `rank` and `world_size` default to those of the framework or of
            torch.distributed, even if its process group is made after the loader. A `DistributedSampler` as `sampler`
            gives its ranks, shuffle and seed, and a `generator` its seed.
    """

    def __init__(
        self,
        source: Any = None,
        batch_size: int | None = None,
        shuffle: Any = None,
        *,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        split: bool | None = None,
        **options: Any,
    ) -> None:
        holders = options.get("batch_sampler"), getattr(collate_fn, "__self__", None)
        samplers = [options.get("sampler"), *(getattr(each, "sampler", None) for each in holders)]
        sampler = next((each for each in samplers if own_sampler_in(each) is not None), None)
        if (own := own_sampler_in(sampler)) is not None:  # Lightning makes a loader again to give it a sampler.
            self._place = own.place
            if isinstance(sampler, DistributedSampler):
                self._place.framework = {"rank": sampler.rank, "world_size": sampler.num_replicas}
        else:
            source = options.pop("dataset", source)
            options = _batcher_options(source, shuffle, collate_fn, drop_last, options)
            context, init, is_persistent = (options.pop(name, None) for name in _OF_WORKERS)
            if integer("num_workers", num_workers):
                launcher = TorchLauncher(source, num_workers, context, init, bool(is_persistent))
                options |= {"workers": num_workers, "processes": launcher}
            transfer = Transfer(None if device is None else torch.device(device), pin_memory)
            self._place = Place(source, batch_size, options, transfer, split)

        # These are what frameworks read from a DataLoader. Given a data set of its own, PyTorch would refuse some.
        own = OwnSampler(self._place)
        tickets = Tickets(own, self._place.batch_size)
        super().__init__([], batch_sampler=tickets, collate_fn=tickets.redeem)  # type: ignore[arg-type]
        vars(self).update(
            dataset=self._place.source, sampler=own, batch_size=self._place.batch_size, drop_last=drop_last
        )

    def __repr__(self) -> str:
        return f"<Loader of {self._place.batcher!r}>"

    @property
    def batcher(self) -> Batcher:
        """The batcher inside. It is made again, at the same place, when the ranks become known."""
        return self._place.batcher

    @property
    def epoch(self) -> int:
        """The epoch that the loader is in, or will start next."""
        return self._place.epochs.upcoming(self.batcher)

    def __len__(self) -> int:
        return self._place.length()

    def __iter__(self) -> Any:
        return Loop(self._place)

    def __aiter__(self) -> AsyncIterator[Any]:
        return Loop(self._place)

    def set_epoch(self, epoch: int) -> None:
        """Run `epoch` next, from its start, unless a state that was just loaded lies within it."""
        self._place.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place, which is the same on every rank, and the source's own state if it has one."""
        return self._place.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. An iterable starts its epoch again, and passes over what it had given."""
        self._place.load_state_dict(state_dict)

    def close(self) -> None:
        """Stop reading ahead, and end any worker processes."""
        self._place.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    use_stateful_dataloader = True  # Accelerate's `save_state` then saves this loader's.

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Asking this is all that `Accelerator.prepare` lets a loader notice, so its settings come from its frame."""
        caller = sys._getframe(1).f_locals
        if hasattr(accelerator := caller.get("self"), "gradient_state") and "device_placement" in caller:
            places = accelerator.device_placement if caller["device_placement"] is None else caller["device_placement"]  # type: ignore[union-attr]
            self._place.accelerate(Accelerated(accelerator, places=places))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass


def _batcher_options(
    source: Any, shuffle: Any, collate_fn: Any, drop_last: bool, options: dict[str, Any]
) -> dict[str, Any]:
    """From a DataLoader's arguments."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(options.get("sampler"), DistributedSampler):
        sampler = options.pop("sampler")
        shuffle = sampler.shuffle
        options |= {"rank": sampler.rank, "world_size": sampler.num_replicas, "seed": sampler.seed}
    if "generator" in options:
        options["seed"] = options.pop("generator").initial_seed()
    if advice := [f"no {name}: {_OUR_SPELLINGS[name]}" for name in options if name in _OUR_SPELLINGS]:
        raise TypeError(f"Loader has {'; and '.join(advice)}")
    if drop_last and options.setdefault("last_batch", "discard") != "discard":
        raise TypeError("pass either drop_last=True or last_batch")
    if collate_fn is not None:
        if "collate" in options:
            raise TypeError("pass either collate_fn or collate")
        options["collate"] = CollateFn(UserFunction(collate_fn), takes_samples=isinstance(source, Reader | Stream))
    return options if shuffle is None else options | {"shuffle": shuffle}
