"""A batcher with the manners of a DataLoader."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Self

import torch
from torch.utils.data import DataLoader

from aioiter._batching.batcher import Batcher
from aioiter.torch._accelerate import Accelerated
from aioiter.torch._arguments import checked_arguments
from aioiter.torch._frameworks import Tickets, place_of_copy
from aioiter.torch._loop import Loop
from aioiter.torch._place import Place

P = ParamSpec("P")


def _unless_copied(initialise: Callable[Concatenate[Loader, P], None]) -> Callable[Concatenate[Loader, P], None]:
    """Lightning repeats a loader's positional arguments and adds keywords, which may name the same ones again."""

    @functools.wraps(initialise)
    def initialise_or_share(self: Loader, /, *arguments: P.args, **keywords: P.kwargs) -> None:
        batch_sampler = keywords.get("batch_sampler")
        source = arguments[0] if arguments else keywords.get("dataset", keywords.get("source"))
        if (place := place_of_copy(source, keywords)) is None:
            initialise(self, *arguments, **keywords)
        else:
            self._take(place, batch_sampler if hasattr(batch_sampler, "_batch_sampler") else None)

    return initialise_or_share


class Loader(DataLoader[Any]):
    """A `DataLoader` that is a `Batcher` inside, for PyTorch, Lightning, Accelerate and Transformers.

    Each `iter()` starts an epoch afresh, except that after `load_state_dict` it goes on from the state. A loader has
    one place, so an older iterator raises `RuntimeError` once there is a newer one. Its batches have what a
    `DataBatch` has, and `to(device)` and `pin_memory()`. A batch of dicts with no label is a dict.

    It takes every argument of a `DataLoader`, in the same places: `batch_size`, `sampler`, `batch_sampler`,
    `collate_fn`, `pin_memory`, `drop_last`, `timeout`, `generator`, `pin_memory_device` and `in_order`, and
    `num_workers` with its `worker_init_fn`, `multiprocessing_context`, `prefetch_factor` and `persistent_workers`.

    Args:
        source: What a `Batcher` takes, or a finished `Batcher`.
        shuffle: As for `Batcher`.
        device: Workers copy each batch there ahead of time: to a GPU through pinned memory, on a side stream. With a
            finished `Batcher`, or a batch that has a `to` of its own, the copy is made when the batch is taken.
        split: Whether the ranks share the source. False says that each has its own part already. An iterable on
            several ranks needs this, and for True it must give every rank the same samples in the same order. What a
            sampler gives is shared only with True, or under Lightning or Accelerate.
        **options: The batcher's arguments. `rank` and `world_size` default to those of the framework or of
            torch.distributed, even if its process group is made after the loader. `seed` defaults to that of a loaded
            state. Otherwise it comes from `generator`, or one rank follows `torch.manual_seed`, and several follow
            Lightning's or Trainer's seed, or else 0.
    """

    @_unless_copied
    def __init__(
        self,
        /,
        source: Any = None,
        batch_size: int | None = 1,
        shuffle: Any = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: torch.device | str | int | None = None,
        split: bool | None = None,
        **options: Any,
    ) -> None:
        # PyTorch ignores `pin_memory_device` too, and batches that come in order suit `in_order=False` as well.
        if isinstance(lender := getattr(collate_fn, "__self__", None), Tickets):  # It is another loader's attribute.
            collate_fn = lender.batch_size.place.arguments.collate_fn
        theirs = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "sampler": sampler,
            "batch_sampler": batch_sampler,
            "num_workers": num_workers,
            "collate_fn": collate_fn,
            "pin_memory": pin_memory,
            "drop_last": drop_last,
            "timeout": timeout,
            "worker_init_fn": worker_init_fn,
            "multiprocessing_context": multiprocessing_context,
            "generator": generator,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
        }
        source = options.pop("dataset", source)
        self._take(Place(checked_arguments(source, theirs, options, device, split)))

    def _take(self, place: Place, noting: Any = None) -> None:
        """Set what frameworks read from a DataLoader. Lightning's `noting` batch sampler is told each batch's rows."""
        self._place, self._noting = place, noting
        tickets, given = Tickets.of(place), place.arguments
        # Given the data set or its workers, PyTorch would refuse some, and Accelerate would start workers of its own.
        super().__init__([], batch_sampler=tickets, collate_fn=tickets.redeem)  # type: ignore[arg-type]
        vars(self).update(
            dataset=place.source,
            sampler=tickets.sampler if given.sampler is None or given.has_batches else given.sampler,
            batch_sampler=tickets if noting is None else noting,
            batch_size=None if given.has_batches else place.batch_size,
            drop_last=given.options.get("last_batch") == "discard",
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "collate_fn" and "collate_fn" in vars(self):
            self._place.change(replace(self._place.arguments, collate_fn=value))
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Loader of {self._place.batcher!r}>"

    @property
    def batcher(self) -> Batcher:
        """The batcher inside. It is made again, at the same place, when the ranks become known."""
        self._place.settle_seed(draws=True)
        return self._place.batcher

    @property
    def epoch(self) -> int:
        """The epoch that the loader is in, or will start next."""
        return self._place.epochs.upcoming(self.batcher)

    def __len__(self) -> int:
        return self._place.length()

    def __iter__(self) -> Any:
        if self._noting is None:
            return Loop(self._place)
        self._noting.seen_batch_indices = []
        return Loop(self._place, seen=self._noting.seen_batch_indices)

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


def place_of(loader: Loader) -> Place:
    return loader._place


def loader_at(place: Place) -> Loader:
    loader = Loader.__new__(Loader)
    loader._take(place)
    return loader
