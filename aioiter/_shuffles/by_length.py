"""Batches of samples of similar length, which need little padding."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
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
        return EpochOrder(epoch.count, _in_pools(lengths.copy(), epoch), digest=digest(lengths.astype(np.float64)))


def _in_pools(lengths: Array, epoch: Epoch) -> Callable[[Indices], Indices]:
    """Each of the epoch's pools is sorted when it is needed. The last one takes the batches that are left over."""
    size = epoch.schedule.global_batch_size
    all_batches = -(-(len(lengths) + epoch.carried) // size)
    last = max(all_batches // _POOL_BATCHES - 1, 0)
    shuffled = Permutation(len(lengths), "lengths", epoch.seed, epoch.number)

    @lru_cache(1)
    def arrange(pool: int) -> tuple[int, Indices]:
        """The pool's first draw, and the position of each of its draws."""
        batches = np.arange(pool * _POOL_BATCHES, (all_batches if pool == last else (pool + 1) * _POOL_BATCHES) + 1)
        edges = np.clip(batches * size - epoch.carried, 0, len(lengths))
        members = shuffled[np.arange(edges[0], edges[-1])]
        members = members[lengths[members].argsort(kind="stable")]
        # Each batch takes a stretch of the sorted samples, and the batches choose in a random order.
        sizes = np.diff(edges)
        turns = Permutation(len(sizes), "length batches", epoch.seed, epoch.number, pool)[np.arange(len(sizes))]
        starts = np.empty_like(sizes)
        starts[turns] = sizes[turns].cumsum() - sizes[turns]
        return int(edges[0]), members[np.arange(len(members)) + (starts - (edges[:-1] - edges[0])).repeat(sizes)]

    def positions(draws: Indices) -> Indices:
        pools = np.minimum((draws + epoch.carried) // size // _POOL_BATCHES, last)
        found = np.empty_like(draws)
        for pool in np.unique(pools).tolist():
            first, members = arrange(pool)
            found[pools == pool] = members[draws[pools == pool] - first]
        return found

    return positions
