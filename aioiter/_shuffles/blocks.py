"""A shuffle that needs only large reads.

The samples, in the order they are stored, are cut into blocks at a random shift, and the blocks are shuffled.
Each rank owns one stretch of the resulting sequence, cuts it into windows, and mixes each window exactly. After a
resume on other ranks, what is left of all the stretches is a new sequence, which is dealt in the same way.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Indices
from aioiter._order.randomness import Permutation, random_words
from aioiter._order.schedule import Layout
from aioiter._readers.source import Source
from aioiter._shuffles.order import Epoch, EpochOrder, Order, Windows


@dataclass(frozen=True)
class BlockShuffle(Order):
    """A shuffle for storage that serves few, slow requests: it reads blocks from all over the data, and mixes those.

    Args:
        block_bytes: About how much is read from one place.
        window_bytes: How much is mixed at a time. A batcher holds the window in use and the next one. Where
            a window's samples are larger than the mean, the largest are read only when they are due.
    """

    is_elastic = True

    block_bytes: int = 512 << 10
    window_bytes: int = 128 << 20

    def __post_init__(self) -> None:
        for name in "block_bytes", "window_bytes":
            object.__setattr__(self, name, integer(name, getattr(self, name), 1))

    @property
    def name(self) -> str:
        return f"blocks {self.block_bytes} {self.window_bytes}"

    def arrange(self, epoch: Epoch) -> EpochOrder:
        sequence = BlockSequence(self, epoch.source, epoch.count, (epoch.seed, epoch.number))
        return self.deal(sequence, epoch.source.describe().sample_bytes, epoch)

    def deal(self, sequence: Lineup, sample_bytes: int, epoch: Epoch) -> EpochOrder:
        length = sequence.count
        if epoch.finished:  # Samples that roll over were in no window.
            return EpochOrder(length, sequence.positions)
        window_length = max(self.window_bytes // sample_bytes, 1)
        first = 0
        for number, layout in enumerate(epoch.layouts):
            dealt = _Dealt(sequence, window_length, layout, _key(epoch, number))
            sequence, first = _Rest(dealt, layout.end - first), layout.end
        schedule = epoch.schedule
        carried = 0 if epoch.layouts else epoch.carried
        layout = Layout(schedule.batch_size, schedule.world_size, schedule.drops_remainder, carried, length)
        dealt = _Dealt(sequence, window_length, layout, _key(epoch, len(epoch.layouts)))
        return _own_order(dealt, schedule.rank, first, self.window_bytes)


def _key(epoch: Epoch, layout: int) -> tuple[int | str, ...]:
    return (epoch.seed, epoch.number, f"layout {layout}") if layout else (epoch.seed, epoch.number)


class Lineup(Protocol):
    """Samples in a row, in which neighbours mostly lie together in storage."""

    @property
    def count(self) -> int: ...

    def positions(self, numbers: Indices, *, as_stored: bool = False) -> Indices:
        """The samples with these numbers in the sequence or, with `as_stored`, in the order of their storage."""


class BlockSequence:
    """One epoch's blocks, end to end. It is the same for any batch size and number of ranks."""

    def __init__(self, shuffle: BlockShuffle, source: Source, count: int, key: tuple[int | str, ...]) -> None:
        facts = source.describe()
        sample_bytes, edges = facts.sample_bytes, facts.block_edges()
        self.count = count
        self._storage_order = facts.storage_order()
        # A window always mixes many blocks, however small it or the data is.
        window_length = max(shuffle.window_bytes // sample_bytes, 1)
        self._length = max(min(shuffle.block_bytes // sample_bytes, min(window_length, count) // 16), 1)
        self._stored = self._by_length if edges is None else self._by_edges
        if edges is None:
            self._whole_blocks = count // self._length
            self._blocks = Permutation(self._whole_blocks, "blocks", *key)
            self._shift = int(random_words(1, "shift", *key)[0]) % count
        else:  # The source's own blocks are never cut, and small ones are joined.
            firsts = edges[np.unique(edges[:-1] // self._length, return_index=True)[1]]
            order = Permutation(len(firsts), "blocks", *key)[np.arange(len(firsts))]
            sizes = np.diff(firsts, append=count)[order]
            self._ends, self._stored_ends = sizes.cumsum(), firsts[order] + sizes

    def positions(self, numbers: Indices, *, as_stored: bool = False) -> Indices:
        stored = self._stored(numbers)
        if as_stored:
            stored.sort()
        return stored if self._storage_order is None else self._storage_order[stored]

    def _by_length(self, numbers: Indices) -> Indices:
        blocks, within = np.divmod(numbers, self._length)
        whole = blocks < self._whole_blocks  # A last, short block stays last.
        blocks[whole] = self._blocks[blocks[whole]]
        stored: Indices = (blocks * self._length + within + self._shift) % self.count
        return stored

    def _by_edges(self, numbers: Indices) -> Indices:
        blocks = self._ends.searchsorted(numbers, "right")
        stored: Indices = numbers - self._ends[blocks] + self._stored_ends[blocks]
        return stored


class _Dealt:
    """A sequence, dealt to the ranks of one layout. Samples that the policy leaves over stay unmixed."""

    def __init__(self, sequence: Lineup, window_length: int, layout: Layout, key: tuple[int | str, ...]) -> None:
        self.sequence, self._layout, self._key = sequence, layout, key
        left_over = (sequence.count + layout.carried) % (layout.batch_size * layout.world_size)
        self.dealt = max(sequence.count - left_over, 0) if layout.drops_remainder else sequence.count
        self.shares = self.dealt_before(np.int64(self.dealt), np.arange(layout.world_size))
        self.share_starts = np.cumsum(self.shares) - self.shares
        windows = np.maximum(-(-self.shares // window_length), 1)
        # A rank's windows are about equally long, since a short last one would be poorly mixed.
        self.window_lengths = np.maximum(-(-self.shares // windows), 1)

    def positions(self, draws: Indices) -> Indices:
        mixed = draws.copy()
        ranks, windows, within = self.locate(draws)
        for rank, window in set(zip(ranks.tolist(), windows.tolist(), strict=True)):
            if window >= 0:
                chosen = (ranks == rank) & (windows == window)
                mixed[chosen] = self.mixed(rank, window, within[chosen])
        return self.sequence.positions(mixed)

    def mixed(self, rank: int, window: int, turns: Indices) -> Indices:
        """The numbers in the sequence that come at these turns of a window."""
        stretch = self.stretch(rank, window)
        return stretch.start + Permutation(len(stretch), "window", *self._key, rank, window)[turns]

    def stretch(self, rank: int, window: int) -> range:
        start, length = int(self.share_starts[rank]), int(self.window_lengths[rank])
        return range(start, start + int(self.shares[rank]))[window * length : (window + 1) * length]

    def locate(self, draws: Indices) -> tuple[Indices, Indices, Indices]:
        """For each draw its rank, its window, and its turn in that window."""
        size, world_size, _, carried, _ = self._layout
        ranks = (draws + carried) % (size * world_size) // size
        windows, within = np.divmod(self.dealt_before(draws, ranks), self.window_lengths[ranks])
        return ranks, np.where(draws < self.dealt, windows, -1), within

    def dealt_before(self, draws: Indices | np.int64, ranks: Indices) -> Indices:
        """How many of the sequence's samples each rank gets before each draw."""
        size, world_size, _, carried, _ = self._layout
        global_size = size * world_size

        def slots_before(slot: Indices | np.int64) -> Indices:
            return np.asarray(slot // global_size * size + np.clip(slot % global_size - ranks * size, 0, size))

        return slots_before(draws + carried) - slots_before(np.int64(carried))


class _Rest:
    """The samples that a layout has left after `draws` draws: each rank's unfinished window and its later ones."""

    def __init__(self, dealt: _Dealt, draws: int) -> None:
        self._dealt = dealt
        self.count = dealt.sequence.count - draws
        self._given = dealt.dealt_before(np.int64(draws), np.arange(len(dealt.shares)))
        left = dealt.shares - self._given
        self._ends = left.cumsum()
        self._starts = self._ends - left
        self._unfinished = lru_cache(4)(partial(_unfinished, dealt, self._given))

    def positions(self, numbers: Indices, *, as_stored: bool = False) -> Indices:
        earlier = numbers + (self._dealt.sequence.count - self.count)  # This holds for those that were never dealt.
        ranks = self._ends.searchsorted(numbers, "right")
        for rank in np.unique(ranks[ranks < len(self._ends)]).tolist():
            rows = np.flatnonzero(ranks == rank)
            turns, unfinished = numbers[rows] - self._starts[rank], self._unfinished(rank)
            earlier[rows] = self._dealt.share_starts[rank] + self._given[rank] + turns
            earlier[rows[turns < len(unfinished)]] = unfinished[turns[turns < len(unfinished)]]
        return self._dealt.sequence.positions(earlier, as_stored=as_stored)


def _unfinished(dealt: _Dealt, given: Indices, rank: int) -> Indices:
    """What is left of the window that a rank had begun."""
    window, turn = divmod(int(given[rank]), int(dealt.window_lengths[rank]))
    turns = np.arange(turn, len(dealt.stretch(rank, window)) if turn else 0)
    return np.sort(dealt.mixed(rank, window, turns))


def _own_order(dealt: _Dealt, rank: int, first: int, max_bytes: int) -> EpochOrder:
    """One rank's view of the layout in use, which began at the draw `first`."""

    def positions(draws: Indices) -> Indices:
        # Filler starts the order again, and here that is the order of what was left.
        return dealt.positions((draws - first) % max(dealt.sequence.count, 1))

    def window_of(draws: Indices) -> Indices:
        ranks, windows, _ = dealt.locate(draws - first)
        return np.where(ranks == rank, windows, -1)  # The last samples may be spread in another way.

    def length(window: int) -> int:
        return len(dealt.stretch(rank, window))

    def members(window: int) -> Indices:
        stretch = dealt.stretch(rank, window)
        return dealt.sequence.positions(np.arange(stretch.start, stretch.stop), as_stored=True)

    return EpochOrder(first + dealt.sequence.count, positions, Windows(max_bytes, window_of, length, members))
