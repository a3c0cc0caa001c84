"""Cut epochs into batches: the last-batch policies and the ranks' slices.

The epochs' orders form one line of slots. Slot 0 is the current epoch's first sample. Negative slots are the
ends of earlier epochs, which have rolled over, and slots past the epoch's end are filler.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from aioiter._core.arguments import choice, integer

POLICIES = ("pad", "discard", "roll_over", "keep")


class Layout(NamedTuple):
    """How an earlier stretch of an epoch was dealt to the ranks, before a resume changed that."""

    batch_size: int
    world_size: int
    drops_remainder: int
    carried: int
    end: int  # The slot that it reached.


class Cursor(NamedTuple):
    """A batcher's position, which is the same on every rank."""

    epoch: int = 0
    slot: int = 0  # Where the next global batch starts.
    steps: int = 0  # The batches delivered in this epoch.
    epoch_ended: bool = False  # The previous epoch is over, and no new loop has begun this one.

    short: int = 0  # By how many slots the latest step fell short of a whole one, so that the last has enough.
    left_over: tuple[int, ...] = ()  # The positions of the negative slots, if it was not the policy that left them.
    layouts: tuple[Layout, ...] = ()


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

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    @property
    def drops_remainder(self) -> bool:
        return self.last_batch in ("discard", "roll_over")

    @property
    def has_filler(self) -> bool:
        """Whether every batch has `batch_size` rows, even one that loses a bad record."""
        return self.last_batch != "keep"

    @property
    def needs_length(self) -> bool:
        """Whether the epoch's length must be known in advance, to check that its samples spread over the ranks."""
        return self.last_batch == "keep" and self.batch_size == 1 < self.world_size

    @property
    def look_ahead(self) -> int:
        """How many samples must follow a cursor for its step to be a whole one."""
        may_shorten = self.last_batch == "keep" and self.batch_size > 1 and self.world_size > 1
        return self.global_batch_size + (self.world_size if may_shorten else 0)

    def steps_left(self, slot: int, count: int) -> int:
        left = max(count - slot, 0)
        if self.drops_remainder:
            return left // self.global_batch_size
        if self.last_batch == "keep":
            if left < self.world_size and (slot > 0 or not left):
                return 0  # Only a resume on more ranks leaves so few.
            if left < self.world_size or (self.batch_size == 1 and left % self.world_size):
                raise self.cannot_spread()
        return -(-left // self.global_batch_size)

    def cannot_spread(self) -> ValueError:
        return ValueError(
            f"the last samples cannot be spread over {self.world_size} ranks in batches of at most {self.batch_size} "
            'so that all make the same steps and no batch is empty. Pass last_batch="pad" or "discard"'
        )

    def cut(self, cursor: Cursor, count: int) -> BatchSlice:
        """This rank's batch at the cursor.

        `count`, the epoch's length, is used only to detect its last batches. If it is not known yet, pass any number
        that is at least two global batches past the cursor, or exactly that if the schedule `needs_length`.
        """
        steps_left = self.steps_left(cursor.slot, count)
        if not steps_left:
            return BatchSlice(range(0), 0, 0, self._end(cursor.epoch, cursor.slot, count))
        size = self.global_batch_size
        if self.last_batch == "keep":  # The last step must have a sample for each rank.
            size = min(size, count - cursor.slot - (self.world_size if steps_left > 1 else 0))
        each, larger = divmod(size, self.world_size)
        first = cursor.slot + self.rank * each + min(self.rank, larger)
        slots = range(first, first + each + (self.rank < larger))
        slot = cursor.slot + size
        if steps_left == 1:
            after = self._end(cursor.epoch, slot, count)
        else:
            left_over = cursor.left_over if slot < 0 else ()
            after = Cursor(
                cursor.epoch, slot, cursor.steps + 1, False, self.global_batch_size - size, left_over, cursor.layouts
            )
        pad = len(range(max(first, count), slots.stop))
        carried = len(range(first, min(slots.stop, 0)))
        return BatchSlice(slots, pad, carried, after)

    def _end(self, epoch: int, slot: int, count: int) -> Cursor:
        return Cursor(epoch + 1, self.first_slot_after(slot, count), epoch_ended=True)

    def first_slot_after(self, slot: int, count: int) -> int:
        """Where the next epoch starts, if this one's last step has reached `slot`."""
        return min(slot - count, 0) if self.last_batch in ("roll_over", "keep") else 0
