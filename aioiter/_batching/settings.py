"""A batcher's checked arguments. Workers hold these, and never the batcher."""

from __future__ import annotations

from dataclasses import dataclass

from aioiter._batching.assembly import Assembler
from aioiter._batching.transforms import Transform, Transformer
from aioiter._order.blocks import BlockShuffle
from aioiter._order.buffer import BufferShuffle
from aioiter._order.schedule import Schedule
from aioiter._threads.window import JOBS


@dataclass(frozen=True)
class Settings:
    schedule: Schedule
    shuffle: bool | BlockShuffle | BufferShuffle
    seed: int
    transform: Transform | None
    skips: bool
    workers: int
    prefetch_bytes: int

    @property
    def jobs(self) -> int:
        return max(JOBS, 2 * self.workers)

    def new_assembler(self) -> Assembler:
        if self.transform is None:
            return Assembler(None, self.skips)
        return Assembler(Transformer(self.transform, self.seed, self.workers, self.prefetch_bytes), self.skips)
