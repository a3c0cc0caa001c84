"""What the orders that draw a given number of samples share."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Array
from aioiter._core.protocols import Epoch, Order
from aioiter._order.randomness import random_words


class DrawnOrder(Order):
    """An epoch has `samples` draws, or by default as many as there are samples."""

    repeats = has_digest = True

    def __init__(self, samples: int | None) -> None:
        self.samples = None if samples is None else integer("samples", samples, 1)

    def length(self, epoch: Epoch) -> int:
        return self.samples or epoch.count


def key_for(purpose: str, seed: int, epoch: int) -> np.uint64:
    return np.uint64(random_words(1, purpose, seed, epoch)[0])


def as_amounts(name: str, values: Any, *, may_be_zero: bool = False) -> Array:
    """Check weights, shares or lengths."""
    amounts = np.asarray(values)
    if amounts.ndim != 1 or amounts.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a sequence of numbers, not {values!r:.60}")
    if len(amounts) and not 0 <= amounts.min() <= amounts.max() < np.inf:
        at = int(((amounts >= 0) & (amounts < np.inf)).argmin())
        raise ValueError(f"{name} must be finite and not negative, but number {at} is {amounts[at]}")
    if not may_be_zero and not amounts.any():
        raise ValueError(f"{name} must not all be 0")
    return amounts
