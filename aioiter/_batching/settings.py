"""A batcher's checked arguments. Workers hold these, and never the batcher."""

from __future__ import annotations

from dataclasses import dataclass

from aioiter._batching.making import Recipe
from aioiter._core.protocols import Order
from aioiter._order.schedule import Schedule


@dataclass(frozen=True)
class Settings:
    """With a `buffer_size`, the source is read in one pass, and its `order` is the unshuffled one."""

    schedule: Schedule
    order: Order
    buffer_size: int | None
    recipe: Recipe
    max_skipped: int
    workers: int
    prefetch_bytes: int

    @property
    def batches_ahead(self) -> int:
        """The most batches that are transformed ahead."""
        return max(8, 2 * self.workers)
