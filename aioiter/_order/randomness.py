"""Random numbers that depend on their arguments alone: not on the platform, nor on NumPy's version."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence, SeedSequence
from numpy.typing import DTypeLike, NDArray

from aioiter._types.arrays import Array


def _hash(key: tuple[int | str, ...], size: int) -> bytes:
    return hashlib.shake_128("/".join(map(str, key)).encode()).digest(size)


def random_words(count: int, *key: int | str) -> NDArray[np.uint64]:
    return np.frombuffer(_hash(key, 8 * count), "<u8").astype(np.uint64, copy=False)


class _HashedSeed(ISpawnableSeedSequence):
    """Seeds a generator several times faster than NumPy's own SeedSequence, which counts for small images."""

    def __init__(self, *key: int | str) -> None:
        self._key = key
        self._spawned = 0

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        word = np.dtype(dtype)
        return np.frombuffer(_hash(self._key, n_words * word.itemsize), word.newbyteorder("<")).astype(word)

    def spawn(self, n_children: int) -> list[Any]:
        self._spawned += 1
        return SeedSequence(random_words(4, *self._key, self._spawned).tolist()).spawn(n_children)


def sample_rng(seed: int, epoch: int, position: int) -> np.random.Generator:
    seed_sequence: Any = _HashedSeed("sample", seed, epoch, position)
    return np.random.Generator(np.random.PCG64(seed_sequence))
