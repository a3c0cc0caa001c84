"""Finish an epoch that was begun by 0.2.0 or earlier, which read the range `{0..11}` as 0, 1, 10, 11, 2, ..."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._readers.description import Description
from aioiter._readers.selection import Selection
from aioiter._shuffles.order import Epoch, EpochOrder, Order, Windows


class FormerOrder(Order):
    """Up to `last_epoch`, it arranges the samples as they were numbered then, and gives their positions of today."""

    def __init__(self, order: Order, positions: Indices, last_epoch: int) -> None:
        self.order, self._positions, self.last_epoch = order, positions, last_epoch
        self.repeats, self.has_digest, self.depends_on = order.repeats, order.has_digest, order.depends_on
        self.is_elastic = order.is_elastic

    @property
    def name(self) -> str:
        return self.order.name

    def length(self, epoch: Epoch) -> int:
        return self.order.length(epoch)

    def arrange(self, epoch: Epoch) -> EpochOrder:
        if epoch.number > self.last_epoch:
            return self.order.arrange(epoch)
        former = self.order.arrange(replace(epoch, source=_Renumbered(epoch.source, self._positions)))
        windows = former.windows
        if windows is not None:
            windows = Windows(windows.max_bytes, windows.of, windows.length, self._renumbered(windows.members))
        return former._replace(positions=self._renumbered(former.positions), windows=windows)

    def _renumbered(self, find: Callable[[Any], Indices]) -> Callable[[Any], Indices]:
        return lambda wanted: self._positions[find(wanted)]


class _Renumbered(Selection):
    """A source whose shards have changed places, so that their new order counts as the one in storage."""

    def _sort_as_stored(self, parent: Description) -> Indices | None:
        order, positions = parent.storage_order(), self.all_in_parent()
        return None if order is None else np.argsort(positions)[order[positions]]
