"""The orders behind `shuffle=False` and `shuffle=True`."""

from __future__ import annotations

from aioiter._core.protocols import Epoch, EpochOrder, Order
from aioiter._order.permutation import Permutation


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
