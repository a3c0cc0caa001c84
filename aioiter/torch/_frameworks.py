"""What Lightning, Accelerate and Transformers expect of a DataLoader, beyond iterating."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from aioiter.torch._place import Loop, Place


class OwnSampler:
    """A loader's `sampler`, on which frameworks call `set_epoch`.

    Lightning wraps it in a distributed sampler and builds a new loader with that. The new loader reads its rank from
    the wrapper, and finds the old loader's place through this.
    """

    def __init__(self, place: Place) -> None:
        self.place = place

    def set_epoch(self, epoch: int) -> None:
        self.place.epochs.announced = epoch

    def __len__(self) -> int:
        source = self.place.source
        return len(source) if hasattr(source, "__len__") else 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


def own_sampler_in(sampler: Any) -> OwnSampler | None:
    inner = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)  # Lightning's wrappers keep it there.
    return inner if isinstance(inner, OwnSampler) else None


class Tickets:
    """A `batch_sampler` and a `collate_fn` with which a plain DataLoader gives the loader's own batches.

    Accelerate's `skip_first_batches` builds one, and passes over the first tickets. A ticket is an empty list of
    positions, so the data set is not asked for anything.
    """

    def __init__(self, sampler: Any, batch_size: int = 1, drop_last: bool = False) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._loop: Iterator[Any] | None = None
        self._step = 0

    def set_epoch(self, epoch: int) -> None:
        self.sampler.place.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler.place.batcher)

    def __iter__(self) -> Iterator[list[int]]:
        self._loop = None
        for self._step in itertools.count():
            yield []

    def redeem(self, nothing: list[Any]) -> Any:
        """At the end this raises `StopIteration`, which the DataLoader passes on."""
        if self._loop is None:
            self._loop = Loop(self.sampler.place, from_step=self._step)
        return next(self._loop)
