"""The orders of an epoch that need no knowledge of the storage: as stored, and shuffled exactly."""

from __future__ import annotations

from typing import Protocol

from aioiter._core.arrays import Indices
from aioiter._order.permutation import Permutation


class Order(Protocol):
    def __getitem__(self, places: Indices) -> Indices:
        """The positions of the samples at these places of the epoch."""


class Unshuffled:
    def __getitem__(self, places: Indices) -> Indices:
        return places


def exact_shuffle(count: int, seed: int, epoch: int) -> Order:
    return Permutation(count, "exact", seed, epoch)
