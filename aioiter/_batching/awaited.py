"""An `async def` transform, which runs on the caller's event loop while a worker waits for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._items.samples import Sample, items_of
from aioiter._items.transforms import BatchTransform, blamed, result_for, transformed
from aioiter._order.randomness import SampleSeeds
from aioiter._threads.awaiting import Permits, await_each
from aioiter._threads.forks import ProcessLocal


class Awaited(BatchTransform):
    """At most `workers` samples are awaited at once, over all of a batcher's batches."""

    def __init__(
        self, function: Callable[[Sample, np.random.Generator], Awaitable[Any]], workers: int, reports: bool
    ) -> None:
        self._function = function
        self._row_errors = Exception if reports else FormatError
        self._permits = ProcessLocal(partial(Permits, workers))

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        samples = items_of(columns)

        async def call(row: int) -> Sample | Exception:
            try:
                return result_for(samples[row], await self._function(samples[row], seeds.rng(row)))
            except self._row_errors as error:
                return error
            except Exception as error:
                raise blamed(error, columns.key(row))  # noqa: B904

        return transformed(columns, await_each(call, range(len(samples)), self._permits(), cancel))
