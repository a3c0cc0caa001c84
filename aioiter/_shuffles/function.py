"""An order that the user's own function gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.arrays import digest
from aioiter._core.errors import PositionError
from aioiter._shuffles.order import Epoch, EpochOrder, Order


@dataclass(frozen=True)
class FunctionOrder(Order):
    """`function(count, seed, epoch)` returns the epoch's positions, and the same ones whenever it is called."""

    function: Callable[[int, int, int], Any]

    name = "function"
    repeats = has_digest = True

    def length(self, epoch: Epoch) -> int:
        return self.arrange(epoch).length

    def arrange(self, epoch: Epoch) -> EpochOrder:
        result = self.function(epoch.count, epoch.seed, epoch.number)
        positions = np.asarray(list(result) if isinstance(result, Iterator) else result)
        if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise TypeError(f"the shuffle function must return a sequence of integers, not {result!r:.60}")
        if positions.size and not 0 <= positions.min() <= positions.max() < epoch.count:
            wrong = positions.min() if positions.min() < 0 else positions.max()
            raise PositionError(
                f"the shuffle function gave position {wrong}, which is out of range for {epoch.count} samples"
            )
        positions = positions.astype(np.int64)
        return EpochOrder(len(positions), positions.take, digest=digest(positions))
