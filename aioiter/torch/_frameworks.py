"""What Lightning, Accelerate and Transformers expect of a DataLoader, beyond iterating."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from torch.utils.data import DistributedSampler, SequentialSampler, default_collate

from aioiter.torch._loop import Loop
from aioiter.torch._place import Place


class OwnSampler:
    """The sampler on which frameworks call `set_epoch`."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def set_epoch(self, epoch: int) -> None:
        self.place.epochs.announced = epoch

    def __len__(self) -> int:
        source = self.place.source
        return len(source) if hasattr(source, "__len__") else 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class _BatchSize(int):
    """A batch size that carries the loader's place.

    Lightning rebuilds a batch sampler from only a new sampler and the batch size, so nothing else would survive.
    """

    place: Place


class Tickets:
    """A `batch_sampler` and a `collate_fn` with which a plain DataLoader gives the loader's own batches.

    Accelerate's `skip_first_batches` builds one, and passes over the first tickets. A ticket is an empty list of
    positions, so the data set is not asked for anything.
    """

    def __init__(self, sampler: Any, batch_size: _BatchSize, drop_last: bool = False) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._loop: Iterator[Any] | None = None
        self._step = 0

    @classmethod
    def of(cls, place: Place) -> Tickets:
        size = _BatchSize(place.batch_size)
        size.place = place
        return cls(OwnSampler(place), size)

    def set_epoch(self, epoch: int) -> None:
        self.batch_size.place.set_epoch(epoch)

    def __len__(self) -> int:
        return self.batch_size.place.length()

    def __iter__(self) -> Iterator[list[int]]:
        self._loop = None
        try:
            steps: Iterable[int] = range(len(self) + 2)  # There is one to spare for a roll-over, and one for the end.
        except TypeError:
            steps = itertools.count()
        for self._step in steps:
            yield []

    def redeem(self, items: list[Any]) -> Any:
        """At the end this raises `StopIteration`, which the DataLoader passes on."""
        if len(items):  # Another loader has borrowed this as its `collate_fn`.
            return (self.batch_size.place.arguments.collate_fn or default_collate)(items)
        if self._loop is None:
            self._loop = Loop(self.batch_size.place, from_step=self._step)
        return next(self._loop)


def place_of_copy(source: Any, keywords: dict[str, Any]) -> Place | None:
    """Lightning makes a loader again to give it a sampler. For such arguments, this gives the new loader's place."""
    batch_sampler = keywords.get("batch_sampler")
    tickets = getattr(batch_sampler, "_batch_sampler", batch_sampler)  # Prediction wraps it, to note the positions.
    if not isinstance(tickets, Tickets):
        owner = getattr(keywords.get("collate_fn"), "__self__", None)  # A copy over an iterable has only this.
        if isinstance(owner, Tickets) and "batch_sampler" in keywords and source is owner.batch_size.place.source:
            return owner.batch_size.place
        return None
    place, sampler = tickets.batch_size.place, tickets.sampler
    if source is not place.source and source is not place.arguments.source:
        raise TypeError("a Loader's batch_sampler serves only that loader. Give this one a batch_sampler of its own")
    is_new = sampler is not place.arguments.sampler
    if not place.is_users_batcher and tickets is not batch_sampler:
        return _for_prediction(place, sampler if is_new and isinstance(sampler, DistributedSampler) else None)
    if not place.is_users_batcher and is_new and isinstance(sampler, SequentialSampler):  # For `overfit_batches`.
        place = Place(place.arguments.changed(shuffle=False))
    if is_new and isinstance(sampler, DistributedSampler):
        place.framework, place.shared_seed = {"rank": sampler.rank, "world_size": sampler.num_replicas}, sampler.seed
    return place


def _for_prediction(place: Place, ranks: DistributedSampler[Any] | None) -> Place:
    """Every row comes once, with no filler. The ranks need not keep in step, so each takes every so many."""
    given = place.arguments
    own = given.changed(given.sampler, last_batch="keep")
    if ranks is None or given.split is False or given.is_one_pass or "world_size" in given.options:
        return Place(own)
    draws = range(len(place.source)) if given.sampler is None else list(given.sampler)
    share = draws[ranks.rank :: ranks.num_replicas]
    return Place(replace(own, sampler=share, split=False))
