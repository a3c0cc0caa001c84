"""A DataLoader's `sampler` or `batch_sampler` as an order."""

from __future__ import annotations

import array
import contextlib
import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from aioiter._core.arrays import Indices, digest
from aioiter._core.errors import PositionError
from aioiter._order.schedule import Schedule
from aioiter._shuffles.order import Epoch, EpochOrder, Order
from aioiter._threads.forks import process_lock
from aioiter.torch._generators import GLOBAL, generators_of, restore, states_of

_ENDLESS = 2**60
_FEWEST_DRAWS_IF_ENDLESS = 1 << 20


def draw_seed(generator: torch.Generator | None) -> int:
    """A DataLoader draws this as each loop begins. Drawing it too leaves the generator as that would."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


class SamplerOrder(Order):
    """An epoch is drawn once, on the thread that begins its loop, since a sampler may use the global generators."""

    name = "sampler"
    repeats, remembers = True, False

    def __init__(self, sampler: Any, count: int, generator: torch.Generator | None, *, has_batches: bool) -> None:
        self.sampler, self.has_batches = sampler, has_batches
        self._count, self._generator = count, generator
        self._draws: _Draws | None = None
        self._epoch = -1  # The one that `_draws` are of.
        self._start: dict[str, Any] = {}  # What it takes to draw them again.

    @property
    def _chain(self) -> list[Any]:
        """The sampler, and those that it wraps."""
        chain = [self.sampler]
        while (inner := getattr(chain[-1], "sampler", None)) is not None and not any(inner is each for each in chain):
            chain.append(inner)
        return chain

    @property
    def is_distributed(self) -> bool:
        return any(isinstance(each, DistributedSampler) for each in self._chain)

    def set_epoch(self, epoch: int) -> None:
        for each in self._chain:
            if hasattr(each, "set_epoch"):
                each.set_epoch(epoch)

    def check(self, schedule: Schedule) -> None:
        if self.has_batches and schedule.last_batch == "roll_over":
            raise ValueError(
                'a batch_sampler has no last samples to roll over, so it cannot have last_batch="roll_over"'
            )

    def length(self, epoch: Epoch) -> int:
        if self._draws is not None and self._epoch == epoch.number:
            return self._draws.length
        return self._stated_length() or _ENDLESS

    def arrange(self, epoch: Epoch) -> EpochOrder:
        if self._epoch != epoch.number:
            self.draw(epoch.number)
        assert self._draws is not None
        return EpochOrder(
            self._draws.length, self._draws.positions, edges=self._draws.edges if self.has_batches else None
        )

    def _generators(self) -> dict[str, Any]:
        return generators_of([*self._chain, self]) | GLOBAL

    def draw(self, epoch: int, states: Mapping[str, str] | None = None, *, draws_seed: bool = True) -> int:
        """Go through the sampler as a DataLoader does, and return the seed that it draws.

        With `states` the generators start from those. The global ones are then put back, as they are not the sampler's.
        """
        generators, shared = self._generators(), states_of(GLOBAL)
        restore(generators, states or {})
        before = states_of(generators)
        try:
            # A `BatchSampler` asks its sampler only for the first batch, which comes after the seed.
            items = iter(self.sampler) if self.has_batches else _lazily(self.sampler)
            seed = draw_seed(self._generator) if draws_seed else 0
            between = states_of(generators)
            self._draws = _Draws(items, self._count, self._stated_length(), has_batches=self.has_batches)
            self._epoch = epoch
            after = states_of(generators)
        finally:
            restore(GLOBAL, shared if states else {})
        self._start = {
            "states": {name: state for name, state in before.items() if state != after[name]},
            "is_random": between != after,
            "draws_seed": draws_seed,
            "epochs": [own if type(own := getattr(each, "epoch", None)) is int else None for each in self._chain],
            "length": self._draws.length,
            "digest": self._draws.digest,
        }
        return seed

    def _stated_length(self) -> int:
        with contextlib.suppress(TypeError):
            if len(self.sampler) < 2**32:
                return len(self.sampler)
        return 0

    def state(self, *, is_part_way: bool) -> dict[str, Any]:
        """Between epochs, the next one starts from the sampler's own generators as they are."""
        return self._start if is_part_way else {"states": states_of(generators_of([*self._chain, self]))}

    def resume(self, state: Mapping[str, Any], epoch: int, *, is_of_this_rank: bool) -> None:
        """Start the epoch again. A state from a rank with other samples serves only a sampler that is not random."""
        if "digest" not in state:
            restore(self._generators(), state["states"] if is_of_this_rank else {})
            self._epoch = -1
            return
        if state["is_random"] and not is_of_this_rank:
            raise ValueError("each rank has a random sampler of its own, so each must load the state that it saved")
        for sampler, own in zip(self._chain, state["epochs"], strict=False):
            if own is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(own)
        self.draw(epoch, state["states"], draws_seed=state["draws_seed"])
        has_other_positions = is_of_this_rank and self._start["digest"] != state["digest"]
        if has_other_positions or self._start["length"] != state["length"]:
            self._epoch = -1
            raise ValueError(
                "the sampler does not give the positions that it gave when the state was saved. It has other "
                "arguments or ranks, or it is random in a way that neither set_epoch nor a generator of its own decides"
            )


def _lazily(sampler: Any) -> Iterator[Any]:
    yield from sampler


class _Draws:
    """What a sampler gives in one epoch. If it has no end, more is drawn as it is needed."""

    def __init__(self, items: Iterator[Any], count: int, stated: int, *, has_batches: bool) -> None:
        self._items: Iterator[Any] | None = items
        self._count, self._has_batches = count, has_batches
        self._positions, self._edges = array.array("q"), array.array("q", [0])
        self._lock = process_lock()
        # A sampler is endless if it gives far more than there are samples, and than its `len` says, if it has one.
        most = max(2 * count, _FEWEST_DRAWS_IF_ENDLESS)
        while self._items is not None and (self._drawn <= 2 * stated or len(self._positions) <= most):
            self._draw_to(self._drawn + 1024)
        self.length = self._drawn if self._items is None else _ENDLESS
        self.digest = digest(np.array(self._positions), np.array(self._edges))

    @property
    def _drawn(self) -> int:
        return len(self._edges) - 1 if self._has_batches else len(self._positions)

    def _draw_to(self, end: int) -> None:
        assert self._items is not None
        first, wanted = len(self._positions), end - self._drawn
        items = itertools.islice(self._items, wanted)
        if self._has_batches:
            for batch in items:  # Each is copied at once, as the sampler may fill the same list again.
                self._extend(batch.tolist() if hasattr(batch, "tolist") else batch)
                if len(self._positions) == self._edges[-1]:
                    raise ValueError(f"batch {self._drawn} of the batch_sampler is empty")
                self._edges.append(len(self._positions))
        else:
            self._extend(list(items))
        new = self._positions[first:]
        for extreme in (min(new), max(new)) if new else ():
            if not -self._count <= extreme < self._count:
                raise PositionError(f"the sampler gave position {extreme}, but there are {self._count} samples")
        if self._drawn < end:
            self._items = None

    def _extend(self, positions: Any) -> None:
        try:
            self._positions.extend(map(operator.index, positions))
        except TypeError as error:
            what = (
                "a batch_sampler must give lists of integers" if self._has_batches else "a sampler must give integers"
            )
            raise TypeError(
                f"{what}: {error}. Lists are for batch_sampler=, and other keys are not supported"
            ) from None

    def positions(self, draws: Indices) -> Indices:
        with self._lock():
            while len(self._positions) <= draws.max(initial=-1):
                self._draw_more()
            positions: Indices = np.frombuffer(self._positions, np.int64)[draws] % max(self._count, 1)
            return positions

    def edges(self, batches: Indices) -> Indices:
        with self._lock():
            while len(self._edges) <= batches.max(initial=-1):
                self._draw_more()
            return np.frombuffer(self._edges, np.int64)[batches]

    def _draw_more(self) -> None:
        if self._items is None:
            raise ValueError("the sampler was taken for an endless one, but has ended. Give it a true __len__")
        self._draw_to(self._drawn + 1024)
