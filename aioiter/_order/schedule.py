"""Cut epochs into batches: the last-batch policies and the ranks' slices.

The epochs' orders form one line of slots. Slot 0 is the current epoch's first sample. Negative slots are the
ends of earlier epochs, which have rolled over, and slots past the epoch's end are filler.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from aioiter._core.arguments import choice, integer

POLICIES = ("pad", "discard", "roll_over", "keep")


class Cursor(NamedTuple):
    """A batcher's position, which is the same on every rank."""

    epoch: int = 0
    slot: int = 0  # Where the next global batch starts.
    steps: int = 0  # The batches delivered in this epoch.
    epoch_ended: bool = False  # The previous epoch is over, and no new loop has begun this one.

    def start_epoch(self) -> Cursor:
        return Cursor(self.epoch, self.slot, self.steps)


class BatchSlice(NamedTuple):
    """One rank's next batch. With no slots, it is the end of an epoch that has no batch left."""

    slots: range
    pad: int
    carried: int
    after: Cursor


@dataclass(frozen=True)
class Schedule:
    """How an epoch is cut into steps, and a step into the batches of the ranks."""

    batch_size: int
    last_batch: str
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        choice("last_batch", self.last_batch, POLICIES)
        for name, minimum in ("batch_size", 1), ("rank", 0), ("world_size", 1):
            object.__setattr__(self, name, integer(name, getattr(self, name), minimum))
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size={self.world_size}, not {self.rank}")
        if self.last_batch == "keep" and self.world_size > 1:
            raise ValueError(
                "last_batch='keep' could leave a rank an empty batch; with several ranks use 'pad', 'discard' "
                "or 'roll_over'"
            )

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    @property
    def drops_remainder(self) -> bool:
        return self.last_batch in ("discard", "roll_over")

    def steps_left(self, slot: int, count: int) -> int:
        left = max(count - slot, 0)
        return left // self.global_batch_size if self.drops_remainder else -(-left // self.global_batch_size)

    def cut(self, cursor: Cursor, count: int) -> BatchSlice:
        """This rank's batch at the cursor.

        `count`, the epoch's length, is used only to detect its last batch. If it is not known yet, pass any number
        that is at least two global batches past the cursor.
        """
        steps_left = self.steps_left(cursor.slot, count)
        if not steps_left:
            return BatchSlice(range(0), 0, 0, self._end(cursor.epoch, cursor.slot, count))
        first, slot = cursor.slot + self.rank * self.batch_size, cursor.slot + self.global_batch_size
        slots = range(first, min(slot, count) if self.last_batch == "keep" else first + self.batch_size)
        after = Cursor(cursor.epoch, slot, cursor.steps + 1) if steps_left > 1 else self._end(cursor.epoch, slot, count)
        return BatchSlice(
            slots, len(range(max(first, count), slots.stop)), len(range(first, min(slots.stop, 0))), after
        )

    def _end(self, epoch: int, slot: int, count: int) -> Cursor:
        return Cursor(epoch + 1, slot - count if self.last_batch == "roll_over" else 0, epoch_ended=True)
