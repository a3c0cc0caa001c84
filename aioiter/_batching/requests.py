"""Fetch several small steps in one request, which makes for fewer and deeper reads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from aioiter._batching.settings import Settings
from aioiter._batching.steps import Step
from aioiter._core.arrays import Indices
from aioiter._core.columns import Columns
from aioiter._readers.dataset import Dataset
from aioiter._storage.retry import gave_up
from aioiter._threads.lane import stepping_aside

_REQUEST_BYTES, _REQUEST_SAMPLES = 3 << 20, 2048
_BRIEF_SECONDS = 0.005


class Requests:
    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._dataset, self._batch_size = dataset, settings.schedule.batch_size
        self._bytes = min(_REQUEST_BYTES, settings.prefetch_bytes // 8)
        self._steps = 1  # it grows, so that the first batch waits for no other

    def reserve(self, steps: list[Step]) -> Iterator[Callable[[], Columns]]:
        """For each step, a function that gives its rows. The first to be called fetches for its neighbours too."""
        most = max(min(self._bytes // self._dataset.sample_bytes, _REQUEST_SAMPLES) // self._batch_size, 1)
        while steps:
            together, steps = steps[: self._steps], steps[self._steps :]
            self._steps = min(2 * self._steps, most)
            if len(together) == 1:
                yield partial(self._dataset.fetch, together[0].positions)
            else:
                request = _Request(self._dataset, np.concatenate([step.positions for step in together]))
                size = len(together[0].positions)
                yield from (partial(request.pick, slice(at * size, (at + 1) * size)) for at in range(len(together)))


class _Request:
    def __init__(self, dataset: Dataset, positions: Indices) -> None:
        self._dataset, self._positions = dataset, positions
        self._lock = threading.Lock()
        self._outcome: Columns | Exception | None = None

    def pick(self, rows: slice) -> Columns:
        if not self._lock.acquire(timeout=_BRIEF_SECONDS):
            with stepping_aside():
                self._lock.acquire()
        try:
            if self._outcome is None:
                self._outcome = self._dataset.fetch(self._positions)
        except Exception as error:
            self._outcome = error
        finally:
            self._lock.release()
        if isinstance(self._outcome, Columns):
            return self._outcome.take(rows)
        if gave_up(self._outcome):
            raise self._outcome
        return self._dataset.fetch(self._positions[rows])  # the failure may belong to another step
