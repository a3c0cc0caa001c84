"""A batcher's checked arguments. Workers hold these, and never the batcher."""

from __future__ import annotations

from dataclasses import dataclass

from aioiter._batching.making import Recipe
from aioiter._core.cancel import EventLoop
from aioiter._core.protocols import Order
from aioiter._order.schedule import Schedule
from aioiter._threads.executor import JobQueue, executor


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
    processes: bool = False

    def transformers(self, event_loop: EventLoop | None = None) -> JobQueue:
        """A queue for transforms. Two threads wait on each process, so that its next batch is always at hand."""
        if self.processes:
            return JobQueue(executor().waiting, 2 * self.workers, None, event_loop)
        return JobQueue(executor().transforming, self.workers, None, event_loop)

    @property
    def batches_ahead(self) -> int:
        """The most batches that are transformed ahead."""
        return max(8, (2 + self.processes) * self.workers)
