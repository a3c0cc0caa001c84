"""What a batcher has done so far."""

from __future__ import annotations

from dataclasses import dataclass

from aioiter._batching.steps import Delivery


@dataclass(frozen=True)
class Statistics:
    """Totals over the batches that were delivered. Whatever was only read ahead is not in them.

    samples: rows that are not filler.
    bytes: the size of the batches.
    skipped: bad records that `on_error="skip"` left out.
    wait_seconds: how long the consumer waited for batches.
    read_seconds, transform_seconds: the workers' time in each stage. Workers overlap, so these can exceed the clock.
    """

    batches: int = 0
    samples: int = 0
    bytes: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    read_seconds: float = 0.0
    transform_seconds: float = 0.0


class Tally:
    def __init__(self) -> None:
        self.batches = self.samples = self.bytes = self.skipped = 0
        self.wait_seconds = self.read_seconds = self.transform_seconds = 0.0

    def add(self, delivery: Delivery) -> None:
        self.batches += delivery.batch is not None
        self.samples += delivery.samples
        self.bytes += delivery.batch_bytes
        self.skipped += len(delivery.skipped)
        self.read_seconds += delivery.read_seconds
        self.transform_seconds += delivery.transform_seconds

    def snapshot(self) -> Statistics:
        return Statistics(**vars(self))
