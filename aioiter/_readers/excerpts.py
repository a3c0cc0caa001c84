"""Some of a source's samples, packed for another machine, which reads them without opening the whole data set."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Indices, equal_runs
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import Columns
from aioiter._readers.source import Source, read_sound

# It can be pickled. Each call yields the same samples in pieces, and raises the error of a bad one.
Excerpt: TypeAlias = Callable[[], Iterator[Columns]]


def excerpt_of(source: Source, positions: Indices) -> Excerpt:
    """It is cheapest for positions in storage order."""
    return source.excerpt(positions) or Copied(source, positions)


def reopened(open_source: Callable[[CancelToken], Source], positions: Indices) -> Excerpt:
    """The excerpt of a source that is cheap to open again."""
    return partial(_open_and_read, open_source, positions)


def _open_and_read(open_source: Callable[[CancelToken], Source], positions: Indices) -> Iterator[Columns]:
    with contextlib.closing(open_source(NEVER_CANCELLED)) as source:
        yield from _pieces(source, positions)


def _pieces(source: Source, positions: Indices) -> Iterator[Columns]:
    for run in equal_runs(source.sizes(positions).cumsum(dtype=np.int64) // source.describe().plan.job_bytes):
        yield read_sound(source, positions[run], NEVER_CANCELLED)


class Copied:
    """The excerpt that carries the samples themselves. They are read only when it is pickled or called."""

    def __init__(self, source: Source, positions: Indices) -> None:
        self._source, self._positions = source, positions

    def __call__(self) -> Iterator[Columns]:
        return _pieces(self._source, self._positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (iter, list(self()))
