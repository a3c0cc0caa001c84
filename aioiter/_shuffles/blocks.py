"""A shuffle that needs only large reads.

The samples, in the order they are stored, are cut into blocks at a random shift, and the blocks are shuffled.
Each rank owns one stretch of the resulting sequence, cuts it into windows, and mixes each window exactly.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Indices
from aioiter._order.randomness import Permutation, random_words
from aioiter._shuffles.order import Epoch, EpochOrder, Order


@dataclass(frozen=True)
class BlockShuffle(Order):
    """A shuffle for storage that serves few, slow requests: it reads blocks from all over the data, and mixes those.

    Args:
        block_bytes: About how much is read from one place.
        window_bytes: How much is mixed at a time. A batcher holds the window in use and the next one. Where
            a window's samples are larger than the mean, the largest are read only when they are due.
    """

    depends_on = "batch_size", "world_size", "drops_remainder"

    block_bytes: int = 512 << 10
    window_bytes: int = 128 << 20

    def __post_init__(self) -> None:
        for name in "block_bytes", "window_bytes":
            object.__setattr__(self, name, integer(name, getattr(self, name), 1))

    @property
    def name(self) -> str:
        return f"blocks {self.block_bytes} {self.window_bytes}"

    def arrange(self, epoch: Epoch) -> EpochOrder:
        sequence = _BlockSequence(self, epoch)
        if epoch.finished:  # Samples that roll over were in no window.
            return EpochOrder(epoch.count, sequence.positions)
        windows = _BlockWindows(sequence, epoch, self.window_bytes)
        return EpochOrder(epoch.count, windows.positions, windows)


class _BlockSequence:
    """One epoch's blocks, end to end. It is the same for any batch size and number of ranks."""

    def __init__(self, shuffle: BlockShuffle, epoch: Epoch) -> None:
        count, sample_bytes = epoch.count, epoch.source.sample_bytes
        self._count, self._storage_order = count, epoch.source.storage_order()
        self.window_length = max(shuffle.window_bytes // sample_bytes, 1)
        # A window always mixes many blocks, however small it or the data is.
        self._length = max(min(shuffle.block_bytes // sample_bytes, min(self.window_length, count) // 16), 1)
        self._whole_blocks = count // self._length
        self._blocks = Permutation(self._whole_blocks, "blocks", epoch.seed, epoch.number)
        self._shift = int(random_words(1, "shift", epoch.seed, epoch.number)[0]) % count

    def positions(self, numbers: Indices, *, as_stored: bool = False) -> Indices:
        """The samples with these numbers in the sequence."""
        blocks, within = np.divmod(numbers, self._length)
        whole = blocks < self._whole_blocks  # A last, short block stays last.
        blocks[whole] = self._blocks[blocks[whole]]
        stored: Indices = (blocks * self._length + within + self._shift) % self._count
        if as_stored:
            stored.sort()
        return stored if self._storage_order is None else self._storage_order[stored]


class _BlockWindows:
    """Deals the sequence to the ranks, and mixes their windows. Samples that the policy leaves over stay unmixed."""

    def __init__(self, sequence: _BlockSequence, epoch: Epoch, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._sequence, self._schedule, self._carried = sequence, epoch.schedule, epoch.carried
        self._key = epoch.seed, epoch.number
        left_over = (epoch.count + epoch.carried) % self._schedule.global_batch_size
        self._dealt = max(epoch.count - left_over * self._schedule.drops_remainder, 0)
        self._shares = self._dealt_before(np.int64(self._dealt), np.arange(self._schedule.world_size))
        self._share_starts = np.cumsum(self._shares) - self._shares
        windows = np.maximum(-(-self._shares // sequence.window_length), 1)
        self._window_lengths = np.maximum(-(-self._shares // windows), 1)  # All are alike, so none is ill mixed.

    def positions(self, draws: Indices) -> Indices:
        mixed = draws.copy()
        ranks, windows, within = self._locate(draws)
        for rank, window in set(zip(ranks.tolist(), windows.tolist(), strict=True)):
            if window >= 0:
                chosen, stretch = (ranks == rank) & (windows == window), self._stretch(rank, window)
                mixing = Permutation(len(stretch), "window", *self._key, rank, window)
                mixed[chosen] = stretch.start + mixing[within[chosen]]
        return self._sequence.positions(mixed)

    def of(self, draws: Indices) -> Indices:
        ranks, windows, _ = self._locate(draws)
        return np.where(ranks == self._schedule.rank, windows, -1)  # The last samples may be spread in another way.

    def length(self, window: int) -> int:
        return len(self._stretch(self._schedule.rank, window))

    def members(self, window: int) -> Indices:
        stretch = self._stretch(self._schedule.rank, window)
        return self._sequence.positions(np.arange(stretch.start, stretch.stop), as_stored=True)

    def _stretch(self, rank: int, window: int) -> range:
        start, length = int(self._share_starts[rank]), int(self._window_lengths[rank])
        return range(start, start + int(self._shares[rank]))[window * length : (window + 1) * length]

    def _locate(self, draws: Indices) -> tuple[Indices, Indices, Indices]:
        """For each draw its rank, its window, and its number in that window."""
        ranks = (draws + self._carried) % self._schedule.global_batch_size // self._schedule.batch_size
        windows, within = np.divmod(self._dealt_before(draws, ranks), self._window_lengths[ranks])
        return ranks, np.where(draws < self._dealt, windows, -1), within

    def _dealt_before(self, draws: Indices | np.int64, ranks: Indices) -> Indices:
        """How many of the epoch's samples each rank gets before each draw."""
        size, global_size = self._schedule.batch_size, self._schedule.global_batch_size

        def slots_before(slot: Indices | np.int64) -> Indices:
            return np.asarray(slot // global_size * size + np.clip(slot % global_size - ranks * size, 0, size))

        return slots_before(draws + self._carried) - slots_before(np.int64(self._carried))
