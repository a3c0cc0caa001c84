"""The contract between the batcher and a transform that works on a whole batch at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.columns import Columns


class Workshop(Protocol):
    """What the batcher lends to a transform for one batch."""

    def rng(self, row: int) -> np.random.Generator:
        """The generator that belongs to this row's seed, epoch and position."""

    def first_draws(self) -> list[float]:
        """What each row's generator would give first from `random()`, at a fraction of the cost."""

    def for_each(self, work: Callable[[range], None]) -> None:
        """Call `work` on consecutive pieces of the rows, perhaps from several threads."""

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """An uninitialised array that nothing else refers to."""


class BatchTransform(ABC):
    @abstractmethod
    def _apply(self, rows: Columns, workshop: Workshop) -> Columns:
        """Transform one or more sound rows. Those that turn out to be bad are listed in the result's `errors`."""
