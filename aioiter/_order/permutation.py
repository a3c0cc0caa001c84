"""A random permutation that is computed place by place, in memory of the order of the square root of its size.

Saved states depend on these exact orders: any change needs a new state version.
"""

from __future__ import annotations

import math

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._order.randomness import Words, below, random_words, words_for

_SORTED_UP_TO = 4096  # a Feistel network mixes small ranges unevenly, and sorting them is cheap
_ROUNDS = 8


class Permutation:
    """Indexing it maps numbers below `size` to numbers below `size`, in a way that the key decides."""

    def __init__(self, size: int, *key: int | str) -> None:
        self._size = size
        self._side = math.isqrt(size) + 1
        self._table: Indices | None = None
        if size <= _SORTED_UP_TO:
            self._table = np.argsort(random_words(size, *key), kind="stable").astype(np.int64)
        else:
            shifts = random_words(_ROUNDS * self._side, *key) % np.uint64(self._side)
            self._shifts = shifts.astype(np.uint32).reshape(_ROUNDS, self._side)

    def __getitem__(self, places: Indices) -> Indices:
        if self._table is not None:
            return self._table[places]
        values = self._scramble(places)
        outside = np.flatnonzero(values >= self._size)
        while len(outside):  # following its cycle brings each value back into range
            values[outside] = self._scramble(values[outside])
            outside = outside[values[outside] >= self._size]
        return values

    def _scramble(self, values: Indices) -> Indices:
        """A bijection of a side x side square: shift each row by a random amount, then each column, and so on."""
        side = np.uint32(self._side)
        rows = values // self._side
        left, right = rows.astype(np.uint32), (values - rows * self._side).astype(np.uint32)
        for shifts in self._shifts:
            left += shifts.take(right)
            left, right = right, np.minimum(left, left - side)  # modulo, as the difference wraps when it is negative
        return left.astype(np.int64) * self._side + right


def permute_each(numbers: Indices, sizes: Indices | int, keys: Words) -> Indices:
    """Map each number through the permutation that its own size and key decide. It needs no memory for any of them."""
    values, limits = numbers.copy(), np.broadcast_to(sizes, numbers.shape)
    sides = np.sqrt(limits).astype(np.int64) + 1
    rows = np.arange(len(values))
    while len(rows):  # Following its cycle brings each value back into range.
        side, key = sides[rows], keys[rows]
        left, right = np.divmod(values[rows], side)
        for turn in range(_ROUNDS):
            left, right = right, (left + below(words_for(right * _ROUNDS + turn, key), side)) % side
        values[rows] = left * side + right
        rows = rows[values[rows] >= limits[rows]]
    return values
