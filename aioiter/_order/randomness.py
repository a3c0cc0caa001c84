"""Random numbers that depend on their arguments alone: not on the platform, nor on NumPy's version."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence
from numpy.typing import DTypeLike, NDArray

from aioiter._core.arrays import Array, Indices

Words: TypeAlias = NDArray[np.uint64]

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


def as_fractions(words: Words) -> Array:
    fractions: Array = (words >> np.uint64(11)) * 2.0**-53
    return fractions


def below(words: Words, limits: Indices | int) -> Indices:
    """A number below its limit from each word. The bias is under `limit / 2**63`."""
    numbers: Indices = (words >> np.uint64(1)).astype(np.int64) % limits
    return numbers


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
            seed_sequence: Any = _Seed(state := self._states[row])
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
    """Several times quicker to make than NumPy's SeedSequence, which it becomes only to spawn."""

    def __init__(self, words: Words) -> None:
        self._words = words
        self._sequence: SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return self._words[:n_words].astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        self._sequence = self._sequence or SeedSequence(self._words.tolist())
        return self._sequence.spawn(n_children)
