"""A batcher whose batches count as delivered only once MXNet's iterator has converted them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import aioiter

T = TypeVar("T")


class ConvertingBatcher(aioiter.Batcher):
    """If `convert` fails or is interrupted, the position goes back."""

    def next_as(self, convert: Callable[[aioiter.DataBatch], T]) -> T:
        before = self._tally
        try:
            return convert(next(self))
        except StopIteration:
            raise
        except BaseException:
            self._tally = before
            raise

    async def anext_as(self, convert: Callable[[aioiter.DataBatch], T]) -> T:
        before = self._tally
        batch = await anext(self)
        try:
            return convert(batch)
        except BaseException:
            self._tally = before
            raise
