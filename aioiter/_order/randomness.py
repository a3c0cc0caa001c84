"""Random numbers that depend on their arguments alone: not on the platform, nor on NumPy's version."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence
from numpy.typing import DTypeLike, NDArray

from aioiter._core.arrays import Array, Indices


def _hash(key: tuple[int | str, ...], size: int) -> bytes:
    return hashlib.shake_128("/".join(map(str, key)).encode()).digest(size)


def random_words(count: int, *key: int | str) -> NDArray[np.uint64]:
    return np.frombuffer(_hash(key, 8 * count), "<u8").astype(np.uint64, copy=False)


@functools.lru_cache(256)
def _epoch_key(seed: int, epoch: int) -> NDArray[np.uint64]:
    return random_words(4, "sample", seed, epoch)


class SampleRandomness:
    """A generator for each sample of a batch, from its seed, epoch and position."""

    def __init__(self, seed: int, epochs: Indices, positions: Indices) -> None:
        keys = _epoch_key(seed, int(epochs[0]))
        if (epochs != epochs[0]).any():
            keys = np.array([_epoch_key(seed, epoch) for epoch in epochs.tolist()])
        words = keys + positions.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):  # SplitMix64
            words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
        self._states = words

    def rng(self, row: int) -> np.random.Generator:
        seed_sequence: Any = _Seed(self._states[row])
        bits = np.random.SFC64(seed_sequence)
        bits.state = {"bit_generator": "SFC64", "state": {"state": self._states[row]}, "has_uint32": 0, "uinteger": 0}
        return np.random.Generator(bits)

    def first_draws(self) -> list[float]:
        """What each generator's first `random()` gives. Making generators costs a tenth of decoding small images."""
        raw = self._states[:, 0] + self._states[:, 1] + self._states[:, 3]
        draws: list[float] = ((raw >> np.uint64(11)) * 2.0**-53).tolist()
        return draws


class _Seed(ISpawnableSeedSequence):
    """Several times quicker to make than NumPy's SeedSequence, which it becomes only to spawn."""

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words
        self._sequence: SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return self._words[:n_words].astype(dtype)

    def spawn(self, n_children: int) -> list[Any]:
        self._sequence = self._sequence or SeedSequence(self._words.tolist())
        return self._sequence.spawn(n_children)
