"""The steps that follow a cursor, over a data set that can be read at random."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from aioiter._batching.settings import Settings
from aioiter._batching.steps import Step
from aioiter._core.arrays import Indices
from aioiter._core.errors import FormatError
from aioiter._order.blocks import BlockOrder, BlockSequence, BlockShuffle
from aioiter._order.orders import Order, Unshuffled, exact_shuffle
from aioiter._order.schedule import Cursor, epochs_and_places
from aioiter._readers.dataset import NOTHING, Dataset

_PLANNED_AT_ONCE = 16384  # samples; an order is much cheaper in bulk


class EpochPlan:
    """The rest of one epoch. Making it may block, to count the samples."""

    def __init__(self, dataset: Dataset, settings: Settings, cursor: Cursor) -> None:
        self._dataset, self._settings, self._start = dataset, settings, cursor
        self._to_positions: Callable[[Indices], Indices] = lambda places: places
        self.count = dataset.count(tolerant=settings.skips) if settings.shuffle or cursor.slot < 0 else None
        self.blocks: BlockOrder | None = None
        self._order: Order = self._plain_order(cursor.epoch)
        if isinstance(self._order, BlockSequence):
            self._order = self.blocks = BlockOrder(self._order, settings.schedule, cursor)
            self._to_positions = dataset.storage_order()

    def steps(self) -> Iterator[list[Step]]:
        """The steps of each list have the same size."""
        schedule, cursor = self._settings.schedule, self._start
        while not cursor.over:
            count = self._count_from(cursor.slot)
            steps = min(schedule.steps_left(cursor.slot, count) - 1, _PLANNED_AT_ONCE // schedule.batch_size)
            cuts = [schedule.cut(cursor, count)]
            while len(cuts) < steps - 1:  # not to the very end, as `count` may be short of the truth
                cuts.append(schedule.cut(cuts[-1].after, count))
            firsts = np.array([cut.slots.start for cut in cuts])
            epochs, positions = self._locate(firsts[:, None] + np.arange(len(cuts[0].slots)), count)
            yield list(map(Step, cuts, epochs, positions))
            cursor = cuts[-1].after

    def window_members(self, window: int) -> Indices:
        assert self.blocks is not None
        return self._to_positions(self.blocks.members(self._settings.schedule.rank, window))

    def _count_from(self, slot: int) -> int:
        """A count for `Schedule.cut`, without scanning further than that needs or raising damage early."""
        if self.count is not None:
            return self.count
        stride, skips = self._settings.schedule.stride, self._settings.skips
        self._dataset.count(slot + stride, tolerant=skips)
        known = self._dataset.count(slot + 2 * stride, tolerant=True)
        try:
            return self._dataset.count(known, tolerant=skips)
        except FormatError:
            return slot + 2 * stride  # the step that reaches the damage raises it, even one that is to be discarded

    def _locate(self, slots: Indices, count: int) -> tuple[Indices, Indices]:
        if not slots.size:
            return NOTHING[None], NOTHING[None]
        epochs, places = epochs_and_places(slots.ravel(), self._start.epoch, count)
        if epochs[0] == self._start.epoch:
            found = self._order[places]
        else:
            found = np.empty_like(places)
            for rows in np.split(np.arange(len(places)), np.flatnonzero(np.diff(epochs)) + 1):
                epoch = int(epochs[rows[0]])
                found[rows] = (self._order if epoch == self._start.epoch else self._plain_order(epoch))[places[rows]]
        return epochs.reshape(slots.shape), self._to_positions(found).reshape(slots.shape)

    def _plain_order(self, epoch: int) -> Order:
        """An epoch's order as far as later epochs need it, which is for the samples that roll over."""
        shuffle, seed = self._settings.shuffle, self._settings.seed
        if not shuffle or not self.count:
            return Unshuffled()
        if isinstance(shuffle, BlockShuffle):
            return BlockSequence(shuffle, self.count, self._dataset.sample_bytes, seed, epoch)
        return exact_shuffle(self.count, seed, epoch)
