"""What the orders that draw a given number of samples share."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Array
from aioiter._order.groups import class_labels
from aioiter._readers.source import labels_of
from aioiter._shuffles.order import Epoch, Order


class DrawnOrder(Order):
    """An epoch has `samples` draws, or by default as many as there are samples."""

    repeats = has_digest = True

    def __init__(self, samples: int | None) -> None:
        self.samples = None if samples is None else integer("samples", samples, 1)

    def length(self, epoch: Epoch) -> int:
        return self.samples or epoch.count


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


def labels_for(epoch: Epoch, wanted_by: str) -> Array:
    return class_labels(labels_of(epoch.source, epoch.cancel), epoch.count, wanted_by)
