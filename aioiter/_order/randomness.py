"""Random numbers that depend on their arguments alone: not on the platform, nor on NumPy's version.

Saved states depend on these exact numbers: any change needs a new state version.
"""

from __future__ import annotations

import functools
import hashlib
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence
from numpy.typing import DTypeLike, NDArray

from aioiter._core.arrays import Array, Indices

Words: TypeAlias = NDArray[np.uint64]

_SORTED_UP_TO = 4096  # A Feistel network mixes small ranges unevenly, and sorting them is cheap.
_ROUNDS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _hash(key: tuple[int | str, ...], size: int) -> bytes:
    return hashlib.shake_128("/".join(map(str, key)).encode()).digest(size)


def random_words(count: int, *key: int | str) -> Words:
    return np.frombuffer(_hash(key, 8 * count), "<u8").astype(np.uint64, copy=False)


@functools.lru_cache(256)
def _epoch_key(seed: int, epoch: int) -> Words:
    return random_words(4, "sample", seed, epoch)


def mix(words: Words) -> Words:
    """The finaliser of SplitMix64, which turns neighbouring numbers into unrelated ones."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    return words ^ words >> np.uint64(31)


def words_for(numbers: Indices, key: Words | np.uint64) -> Words:
    """A random word for each number, which depends on that number and the key alone."""
    return mix(key + numbers.astype(np.uint64) * _GOLDEN)


def key_for(purpose: str, seed: int, epoch: int) -> np.uint64:
    return np.uint64(random_words(1, purpose, seed, epoch)[0])


def as_fractions(words: Words) -> Array:
    fractions: Array = (words >> np.uint64(11)) * 2.0**-53
    return fractions


def below(words: Words, limits: Indices | int) -> Indices:
    """A number below its limit from each word. The bias is under `limit / 2**63`."""
    numbers: Indices = (words >> np.uint64(1)).astype(np.int64) % limits
    return numbers


class Permutation:
    """Indexing it maps numbers below `size` to numbers below `size`, in a way that the key decides.

    It is computed place by place, in memory of the order of the square root of its size.
    """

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
        while len(outside):  # Following its cycle brings each value back into range.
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
            # The minimum takes the sum modulo the side, since an unsigned difference wraps when it is negative.
            left, right = right, np.minimum(left, left - side)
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


def step_rng(seed: int, epoch: int, slot: int) -> np.random.Generator:
    """The generator of the batch that starts at this slot."""
    return SampleSeeds(random_words(4, "step", seed, epoch, slot)[None]).rng(0)


class SampleSeeds:
    """The random stream of each row of a batch. One transform goes on where the one before it stopped."""

    def __init__(self, states: Words, generators: list[np.random.Generator | None] | None = None) -> None:
        self._states = states  # For each row, the four words of an SFC64.
        self._generators = generators or [None] * len(states)

    @classmethod
    def of(cls, seed: int, epochs: Indices, numbers: Indices) -> SampleSeeds:
        """A row's number is its position or, if the order can repeat samples, its draw."""
        keys = _epoch_key(seed, int(epochs[0]))
        if (epochs != epochs[0]).any():
            keys = np.array([_epoch_key(seed, epoch) for epoch in epochs.tolist()])
        return cls(words_for(numbers[:, None], keys))

    def take(self, rows: Indices) -> SampleSeeds:
        return SampleSeeds(self._states[rows], [self._generators[row] for row in rows.tolist()])

    def rng(self, row: int) -> np.random.Generator:
        if (generator := self._generators[row]) is None:
            state = self._states[row]
            seed_sequence: Any = _Seed(state)
            bits = np.random.SFC64(seed_sequence)
            bits.state = {"bit_generator": "SFC64", "state": {"state": state}, "has_uint32": 0, "uinteger": 0}
            generator = self._generators[row] = np.random.Generator(bits)
        return generator

    def random(self) -> list[float]:
        """`rng(row).random()` for every row. It makes no generator, as that costs a tenth of decoding a small image."""
        if any(self._generators):
            return [self.rng(row).random() for row in range(len(self._states))]
        a, b, c, counter = self._states.T
        drawn = a + b + counter
        rotated = c << np.uint64(24) | c >> np.uint64(40)
        self._states = np.array([b ^ b >> np.uint64(11), c * np.uint64(9), rotated + drawn, counter + np.uint64(1)]).T
        draws: list[float] = as_fractions(drawn).tolist()
        return draws


class _Seed(ISpawnableSeedSequence):
    """A seed that is several times quicker to make than NumPy's `SeedSequence`. It makes one only to spawn."""

    def __init__(self, words: Words) -> None:
        self._words = words
        self._sequence: SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return self._words[:n_words].astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        self._sequence = self._sequence or SeedSequence(self._words.tolist())
        return self._sequence.spawn(n_children)
