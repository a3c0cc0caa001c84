"""The seam for orders, and the two behind `shuffle=False` and `shuffle=True`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._order.randomness import Permutation
from aioiter._order.schedule import Layout, Schedule
from aioiter._readers.source import Source


@dataclass(frozen=True)
class Epoch:
    """All that the order of one epoch may depend on: above all the samples' `count`, the `seed` and its `number`."""

    source: Source
    count: int
    seed: int
    number: int
    schedule: Schedule
    carried: int  # How many rolled-over samples open the epoch's first global batch.
    cancel: CancelToken = field(compare=False)
    layouts: tuple[Layout, ...] = ()  # For an order that `is_elastic`.
    finished: bool = False  # Only its last draws are wanted, as they have rolled over.


class Windows(NamedTuple):
    """For an order that mixes one stretch of the data at a time: the stretches of this rank, numbered from 0."""

    max_bytes: int  # About how much of one window may be held in memory.
    of: Callable[[Indices], Indices]  # The window that holds each draw's sample, or -1.
    length: Callable[[int], int]  # How many samples a window has. There are none past the last one.
    members: Callable[[int], Indices]  # The positions in a window, in the order in which they are stored.


class EpochOrder(NamedTuple):
    """One epoch: `positions` maps draws, which are numbered from 0 to below `length`, to positions.

    With `edges`, the order has batches of its own, and goes with a batch size of 1. `length` then counts those, and
    `edges` maps their numbers, up to `length` itself, to their first draws.
    """

    length: int
    positions: Callable[[Indices], Indices]
    windows: Windows | None = None
    digest: str = ""  # A checksum of the user's values that the order was made from.
    edges: Callable[[Indices], Indices] | None = None


class Order(ABC):
    """Which sample comes when. The result depends on the `Epoch` alone, and is the same on every rank."""

    sequential: bool = False  # Draws are positions, so an epoch can begin before the samples are counted.
    repeats: bool = False  # A sample may come twice, so its generator is seeded by its draw.
    has_digest: bool = False
    remembers: bool = True  # It can arrange an earlier epoch again. Otherwise a state lists what has rolled over.
    is_elastic: bool = False  # It depends on the ranks, but can go on from `Epoch.layouts` when those change.
    depends_on: tuple[str, ...] = ()  # The attributes of `Schedule` that cannot change within an epoch.

    @property
    def name(self) -> str:
        """The kind and its arguments, as saved states hold them."""
        return type(self).__qualname__

    def check(self, schedule: Schedule) -> None:
        """Raise if the order cannot work with these batches."""
        return None

    def length(self, epoch: Epoch) -> int:
        """How many draws the epoch has. An order that changes this also sets `repeats`."""
        return epoch.count

    @abstractmethod
    def arrange(self, epoch: Epoch) -> EpochOrder:
        """The order of one epoch that has samples."""


class Unshuffled(Order):
    """The samples by position."""

    name = "none"
    sequential = True

    def arrange(self, epoch: Epoch) -> EpochOrder:
        return EpochOrder(epoch.count, lambda draws: draws)


class ExactShuffle(Order):
    """Every sample once, in an order that is new each epoch."""

    name = "exact"

    def arrange(self, epoch: Epoch) -> EpochOrder:
        return EpochOrder(epoch.count, Permutation(epoch.count, "exact", epoch.seed, epoch.number).__getitem__)
