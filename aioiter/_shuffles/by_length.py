"""Batches of samples of similar length, which need little padding."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, digest
from aioiter._order.groups import one_for_each_sample
from aioiter._order.randomness import Permutation
from aioiter._shuffles.drawn import DrawnOrder, as_amounts
from aioiter._shuffles.order import Epoch, EpochOrder

_POOL_BATCHES = 256


class LengthShuffle(DrawnOrder):
    """Every sample once, in shuffled batches of similar length.

    The samples are shuffled, and each pool of a few hundred batches is then sorted by length and cut into batches.

    Args:
        lengths: A number for each sample.
    """

    depends_on = ("global_batch_size",)
    name = "lengths"

    def __init__(self, lengths: Any) -> None:
        super().__init__(None)
        self.lengths = lengths

    def arrange(self, epoch: Epoch) -> EpochOrder:
        lengths = one_for_each_sample("lengths", as_amounts("lengths", self.lengths, may_be_zero=True), epoch.count)
        return EpochOrder(
            epoch.count, _Pools(lengths.copy(), epoch).positions, digest=digest(lengths.astype(np.float64))
        )


class _Pools:
    """One epoch's pools, each sorted when it is needed. The last one takes the batches that are left over."""

    def __init__(self, lengths: Array, epoch: Epoch) -> None:
        self._lengths, self._carried, self._key = lengths, epoch.carried, (epoch.seed, epoch.number)
        self._size = epoch.schedule.global_batch_size
        self._batches = -(-(len(lengths) + self._carried) // self._size)
        self._last = max(self._batches // _POOL_BATCHES - 1, 0)
        self._shuffled = Permutation(len(lengths), "lengths", *self._key)
        self._latest: tuple[int, int, Indices] | None = None

    def positions(self, draws: Indices) -> Indices:
        pools = np.minimum((draws + self._carried) // self._size // _POOL_BATCHES, self._last)
        found = np.empty_like(draws)
        for pool in np.unique(pools).tolist():
            if (latest := self._latest) is None or latest[0] != pool:
                latest = self._latest = pool, *self._arrange(pool)
            found[pools == pool] = latest[2][draws[pools == pool] - latest[1]]
        return found

    def _arrange(self, pool: int) -> tuple[int, Indices]:
        """The pool's first draw, and the position of each of its draws."""
        batches = np.arange(
            pool * _POOL_BATCHES, (self._batches if pool == self._last else (pool + 1) * _POOL_BATCHES) + 1
        )
        edges = np.clip(batches * self._size - self._carried, 0, len(self._lengths))
        members = self._shuffled[np.arange(edges[0], edges[-1])]
        members = members[self._lengths[members].argsort(kind="stable")]
        # Each batch takes a stretch of the sorted samples, and the batches choose in a random order.
        sizes = np.diff(edges)
        turns = Permutation(len(sizes), "length batches", *self._key, pool)[np.arange(len(sizes))]
        starts = np.empty_like(sizes)
        starts[turns] = sizes[turns].cumsum() - sizes[turns]
        return int(edges[0]), members[np.arange(len(members)) + (starts - (edges[:-1] - edges[0])).repeat(sizes)]
