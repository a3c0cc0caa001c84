"""The shuffle for sources that can only be read once."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Generic, TypeVar

from aioiter._core.arguments import integer
from aioiter._order.randomness import random_words

T = TypeVar("T")


@dataclass(frozen=True)
class BufferShuffle:
    """A shuffle for sources that can be read only once: each new sample pushes a random one out of a buffer.

    Args:
        size: How many samples the buffer holds. No sample comes more than this many places early.
    """

    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", integer("size", self.size, 1))


class ShuffleBuffer(Generic[T]):
    """The samples that a `BufferShuffle` holds in one epoch."""

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        self._size = size
        self._held: list[T] = []
        self._draws = (
            draw for page in itertools.count() for draw in random_words(1024, "buffer", seed, epoch, page).tolist()
        )

    def push(self, item: T) -> list[T]:
        """Add an item. Once the buffer is full, a random one comes out; until then, the list is empty."""
        self._held.append(item)
        return [self._draw()] if len(self._held) >= self._size else []

    def drain(self) -> list[T]:
        return [self._draw() for _ in range(len(self._held))]

    def _draw(self) -> T:
        held, at = self._held, next(self._draws) % len(self._held)
        held[at], held[-1] = held[-1], held[at]
        return held.pop()
