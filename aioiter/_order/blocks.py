"""A shuffle that needs only large reads.

The samples, in the order they are stored, are cut into blocks at a random shift, and the blocks are shuffled.
Each rank owns one stretch of the resulting sequence, cuts it into windows, and mixes each window exactly.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Indices
from aioiter._order.permutation import Permutation
from aioiter._order.randomness import random_words
from aioiter._order.schedule import Cursor, Schedule


@dataclass(frozen=True)
class BlockShuffle:
    """Read blocks of about `block_bytes` from all over the data, and mix `window_bytes` of them at a time.

    For storage that serves few, slow requests. A batcher holds the window in use and the next one.
    """

    block_bytes: int = 512 << 10
    window_bytes: int = 128 << 20

    def __post_init__(self) -> None:
        for name in "block_bytes", "window_bytes":
            object.__setattr__(self, name, integer(name, getattr(self, name), 1))


class BlockSequence:
    """One epoch's blocks, end to end. It is the same for any batch size and number of ranks."""

    def __init__(self, shuffle: BlockShuffle, count: int, sample_bytes: int, seed: int, epoch: int) -> None:
        self.count = count
        self.key = (seed, epoch)
        self.window_length = max(shuffle.window_bytes // sample_bytes, 1)
        # A window always mixes many blocks, however small it or the data is.
        self._length = max(min(shuffle.block_bytes // sample_bytes, min(self.window_length, count) // 16), 1)
        self._whole_blocks = count // self._length
        self._blocks = Permutation(self._whole_blocks, "blocks", seed, epoch)
        self._shift = int(random_words(1, "shift", seed, epoch)[0]) % count

    def __getitem__(self, places: Indices) -> Indices:
        blocks, within = np.divmod(places, self._length)
        whole = blocks < self._whole_blocks  # a last, short block stays last
        blocks[whole] = self._blocks[blocks[whole]]
        positions: Indices = (blocks * self._length + within + self._shift) % self.count
        return positions


class BlockOrder:
    """One epoch's order. Samples that the policy leaves over are in no window: they keep their places."""

    def __init__(self, sequence: BlockSequence, schedule: Schedule, cursor: Cursor) -> None:
        self._sequence = sequence
        self._batch_size, self._stride = schedule.batch_size, schedule.stride
        self._carry = -cursor.slot % self._stride
        left_over = (sequence.count + self._carry) % self._stride if schedule.drops_remainder else 0
        self._dealt = max(sequence.count - left_over, 0)
        ranks = np.arange(schedule.world_size)
        self._shares = self._dealt_before(np.int64(self._dealt), ranks)
        self._share_starts = np.cumsum(self._shares) - self._shares
        windows = np.maximum(-(-self._shares // sequence.window_length), 1)
        self._window_lengths = np.maximum(-(-self._shares // windows), 1)  # all alike, so none is small and ill mixed

    def __getitem__(self, places: Indices) -> Indices:
        mixed = places.copy()
        ranks, windows, within = self._locate(places)
        for rank, window in set(zip(ranks.tolist(), windows.tolist(), strict=True)):
            if window >= 0:
                chosen, stretch = (ranks == rank) & (windows == window), self._stretch(rank, window)
                mixing = Permutation(len(stretch), "window", *self._sequence.key, rank, window)
                mixed[chosen] = stretch.start + mixing[within[chosen]]
        return self._sequence[mixed]

    def windows(self, places: Indices) -> Indices:
        """For each place, which of its rank's windows holds the sample, or -1."""
        return self._locate(places)[1]

    def members(self, rank: int, window: int) -> Indices:
        """The samples of a window, block by block. There are none past the rank's last window."""
        stretch = self._stretch(rank, window)
        return self._sequence[np.arange(stretch.start, stretch.stop)]

    def _stretch(self, rank: int, window: int) -> range:
        start, length = int(self._share_starts[rank]), int(self._window_lengths[rank])
        return range(start, start + int(self._shares[rank]))[window * length : (window + 1) * length]

    def _locate(self, places: Indices) -> tuple[Indices, Indices, Indices]:
        ranks = (places + self._carry) % self._stride // self._batch_size
        windows, within = np.divmod(self._dealt_before(places, ranks), self._window_lengths[ranks])
        return ranks, np.where(places < self._dealt, windows, -1), within

    def _dealt_before(self, places: Indices | np.int64, ranks: Indices) -> Indices:
        """How many of the epoch's samples each rank gets before each place."""

        def slots_before(slot: Indices | np.int64) -> Indices:
            partly = np.clip(slot % self._stride - ranks * self._batch_size, 0, self._batch_size)
            return np.asarray(slot // self._stride * self._batch_size + partly)

        return slots_before(places + self._carry) - slots_before(np.int64(self._carry))
