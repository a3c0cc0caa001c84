"""Draw samples with replacement."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arrays import Indices, digest
from aioiter._order.groups import group_by, one_for_each_sample
from aioiter._order.randomness import as_fractions, below, key_for, words_for
from aioiter._shuffles.drawn import DrawnOrder, as_amounts, labels_for
from aioiter._shuffles.order import Epoch, EpochOrder


class WeightedShuffle(DrawnOrder):
    """Draws samples at random, with replacement.

    Args:
        weights: A number for each sample, which is read again at the start of each epoch. Or "balanced", which makes
            every label equally likely.
        samples: The draws in an epoch. By default that is the reader's length.
    """

    def __init__(self, weights: Any, samples: int | None = None) -> None:
        super().__init__(samples)
        if isinstance(weights, str) and weights != "balanced":
            raise ValueError(f'weights must be numbers or "balanced", not {weights!r}')
        self.weights = weights

    @property
    def name(self) -> str:
        return f"{'balanced' if isinstance(self.weights, str) else 'weighted'} {self.samples}"

    def arrange(self, epoch: Epoch) -> EpochOrder:
        key = key_for("weighted", epoch.seed, epoch.number)
        if isinstance(self.weights, str):
            labels = labels_for(epoch, 'WeightedShuffle("balanced")')
            groups = group_by(labels)

            def balanced(draws: Indices) -> Indices:
                chosen = below(words_for(2 * draws, key), len(groups.sizes))
                return groups.member(chosen, below(words_for(2 * draws + 1, key), groups.sizes[chosen]))

            return EpochOrder(self.length(epoch), balanced, digest=digest(labels))
        totals = one_for_each_sample("weights", as_amounts("weights", self.weights), epoch.count).astype(np.float64)
        checksum = digest(totals)
        totals /= totals.max()  # This keeps the sum finite.
        np.cumsum(totals, out=totals)
        last = int(totals.searchsorted(totals[-1]))  # Rounding must not reach the samples after it, which weigh 0.

        def weighted(draws: Indices) -> Indices:
            found: Indices = totals.searchsorted(as_fractions(words_for(draws, key)) * totals[-1], "right")
            return np.minimum(found, last)

        return EpochOrder(self.length(epoch), weighted, digest=checksum)
