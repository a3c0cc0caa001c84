"""Mix the parts of a `concat` in given shares."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, digest
from aioiter._order.groups import group_by
from aioiter._order.randomness import key_for, permute_each, words_for
from aioiter._readers.selection import Selection
from aioiter._shuffles.blocks import BlockSequence, BlockShuffle
from aioiter._shuffles.drawn import DrawnOrder, as_amounts
from aioiter._shuffles.order import Epoch, EpochOrder

_BITS = 32  # Shares are fixed-point numbers, so that every platform rounds them alike.
_GOLDEN = 0x9E3779B9  # Its multiples spread evenly, so the roundings even out within a few batches.
_CELLS_AT_ONCE = 1 << 18


class MixShuffle(DrawnOrder):
    """For a `concat`: each part in its share, to within one sample in every global batch.

    Within an epoch, a part goes through all of its samples before it repeats any.

    Args:
        shares: A number for each part. They need not add up to 1, and are read again at the start of each epoch.
        samples: The draws in an epoch. By default that is the reader's length.
        within: A `BlockShuffle`, to read each part in blocks. The shares then hold for every window, and for a batch
            on average. It also resumes on any number of ranks.
    """

    depends_on: tuple[str, ...] = ("global_batch_size",)

    def __init__(self, shares: Any, samples: int | None = None, *, within: BlockShuffle | None = None) -> None:
        super().__init__(samples)
        as_amounts("shares", shares)
        if not isinstance(within, BlockShuffle | None):
            raise TypeError(f"within must be a BlockShuffle, not {within!r:.60}")
        self.shares, self.within = shares, within
        if within is not None:
            self.depends_on, self.is_elastic = (), True

    @property
    def name(self) -> str:
        return f"mix {self.samples}" if self.within is None else f"mix {self.samples} {self.within.name}"

    def arrange(self, epoch: Epoch) -> EpochOrder:
        shares = as_amounts("shares", self.shares).astype(np.float64)
        if (found := epoch.source.describe().part_numbers()) is None:
            raise ValueError("MixShuffle mixes the parts of aioiter.concat(...), but this reader is no concat")
        parts, numbers = found
        if parts != len(shares):
            raise ValueError(f"MixShuffle has {len(shares)} shares, but the concat has {parts} parts")
        groups = group_by(numbers)
        group_of = np.full(parts, -1)
        group_numbers = np.arange(len(groups.sizes))
        first_members = groups.member(group_numbers, np.zeros_like(groups.sizes))
        group_of[numbers[first_members]] = group_numbers
        if len(empty := np.flatnonzero((group_of < 0) & (shares > 0))):
            raise ValueError(f"part {empty[0]} of the concat has a share, but no sample")
        if self.within is not None:
            lineup = _MixedBlocks(self.within, shares, numbers, self.length(epoch), epoch)
            return self.within.deal(lineup, epoch.source.describe().sample_bytes, epoch)._replace(digest=digest(shares))
        pattern = _Pattern(shares, self.length(epoch), epoch)
        key = key_for("mix", epoch.seed, epoch.number)

        def positions(draws: Indices) -> Indices:
            part, turn = pattern.look_up(draws)
            chosen = group_of[part]
            laps, within = np.divmod(turn, groups.sizes[chosen])
            return groups.member(
                chosen, permute_each(within, groups.sizes[chosen], words_for(laps, words_for(part, key)))
            )

        return EpochOrder(self.length(epoch), positions, digest=digest(shares))


class _Pattern:
    """Which part each draw is from. Each batch rounds the shares at an offset of its own, and spreads them evenly."""

    def __init__(self, shares: Array, length: int, epoch: Epoch) -> None:
        self._size, self._carried = epoch.schedule.global_batch_size, epoch.carried
        totals = [Fraction(0), *accumulate(map(Fraction, shares.tolist()))]
        self._bounds = np.array([int(total / totals[-1] * (self._size << _BITS)) for total in totals])
        # A last, short batch is laid out as every first one is, so that it is whole if it rolls over.
        self._short = (length + self._carried) // self._size
        self._first_offset = int(key_for("mix offsets", epoch.seed, epoch.number)) >> _BITS
        self._stride = max(_CELLS_AT_ONCE // max(len(shares), self._size), 1)
        before_epoch = np.bincount(self._lay_out(np.zeros(1, np.int64))[0][: self._carried], minlength=len(shares))
        strides = (np.arange(at, at + self._stride) for at in range(0, self._short, self._stride))
        self._before = np.cumsum([-before_epoch, *(self._counts(batches).sum(axis=0) for batches in strides)], axis=0)

    def look_up(self, draws: Indices) -> tuple[Indices, Indices]:
        """For each draw its part, and how many earlier draws of the epoch were from that part."""
        batches, within = np.divmod(draws + self._carried, self._size)
        parts, turns = np.empty_like(draws), np.empty_like(draws)
        for stride in np.unique(batches // self._stride).tolist():
            rows, first = np.flatnonzero(batches // self._stride == stride), stride * self._stride
            counts = self._counts(np.arange(first, batches[rows].max() + 1))
            before = self._before[stride] + counts.cumsum(axis=0) - counts
            needed, which = np.unique(batches[rows], return_inverse=True)
            part, number = (each[which * self._size + within[rows]] for each in self._lay_out(needed))
            parts[rows], turns[rows] = part, before[batches[rows] - first, part] + number
        return parts, turns

    def _counts(self, batches: Indices) -> Indices:
        offsets = (self._first_offset + batches * _GOLDEN) % (1 << _BITS)
        offsets[(batches == 0) | (batches == self._short)] = 1 << (_BITS - 1)
        counts: Indices = np.diff((self._bounds + offsets[:, None]) >> _BITS)
        return counts

    def _lay_out(self, batches: Indices) -> tuple[Indices, Indices]:
        """For each row of these batches, its part and its number among that part's rows of the batch."""
        counts = self._counts(batches)
        cells = np.arange(counts.size).repeat(counts.ravel())
        numbers = np.arange(len(cells)) - (counts.cumsum() - counts.ravel())[cells]
        order = np.lexsort(((numbers + 0.5) / counts.ravel()[cells], cells // counts.shape[1]))
        return cells[order] % counts.shape[1], numbers[order]


class _MixedBlocks:
    """Interleaves the parts' block sequences finely, so that any stretch of the result holds a stretch of each."""

    def __init__(self, shuffle: BlockShuffle, shares: Array, parts: Array, count: int, epoch: Epoch) -> None:
        self.count = count
        # Each entry has a part's number, its share of the draws that the earlier parts leave, and its samples.
        self._parts: list[tuple[int, int, Selection]] = []
        left = sum(map(Fraction, shares.tolist()))
        for number in np.flatnonzero(shares).tolist():
            share, members = Fraction(shares[number]), np.flatnonzero(parts == number)
            is_run = members[-1] - members[0] + 1 == len(members)
            part = Selection(epoch.source, range(members[0], members[-1] + 1) if is_run else members)
            # Rounding down would cost a part one sample where its share of the epoch is a whole number.
            self._parts.append((number, math.ceil(share / left * (1 << _BITS)), part))
            left -= share
        self._lap = lru_cache(4 * len(self._parts) + 1)(partial(_lap, shuffle, (epoch.seed, epoch.number)))

    def positions(self, numbers: Indices, *, as_stored: bool = False) -> Indices:
        found, rows, turns = np.empty_like(numbers), np.arange(len(numbers)), numbers
        in_order = []
        for number, share, part in self._parts:
            before = _times(turns, share)
            is_own = _times(turns + 1, share) > before
            laps, within = np.divmod(before[is_own], part.known_count)
            for lap in np.unique(laps).tolist():
                own = part.in_parent(self._lap(number, lap, part).positions(within[laps == lap], as_stored=as_stored))
                found[rows[is_own][laps == lap]] = own
                in_order.append(own)
            rows, turns = rows[~is_own], (turns - before)[~is_own]
        return np.concatenate(in_order) if as_stored and in_order else found


def _lap(shuffle: BlockShuffle, key: tuple[int, int], number: int, lap: int, part: Selection) -> BlockSequence:
    return BlockSequence(shuffle, part, part.known_count, (*key, "part", number, lap))


def _times(numbers: Indices, share: int) -> Indices:
    """The whole part of each number times a fixed-point share, in two halves, as the product would overflow."""
    products: Indices = ((numbers >> 24) * share + ((numbers & 0xFFFFFF) * share >> 24)) >> (_BITS - 24)
    return products
