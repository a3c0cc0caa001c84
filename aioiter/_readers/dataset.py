"""An opened data set: what each format provides, for readers and batchers to build on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from aioiter._core.arguments import layout_of
from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._threads.promise import Promise

EVERYTHING = 1 << 62
NOTHING: Indices = np.empty(0, np.int64)


class Dataset(ABC):
    """Methods may block, and any thread may call them."""

    label_dtype: np.dtype[Any] | None = None

    @property
    @abstractmethod
    def known_count(self) -> int | None:
        """The number of samples, damaged ones included, unless finding that out takes a scan."""

    def count(self, limit: int = EVERYTHING, *, tolerant: bool = False) -> int:
        """The number of samples, or any number from `limit` up if there are that many.

        Damage that puts this number in doubt is raised, unless `tolerant`: then it takes the place of samples,
        and `fetch` reports it for them.
        """
        assert self.known_count is not None
        return self.known_count

    @property
    @abstractmethod
    def sample_bytes(self) -> int:
        """The mean stored size of a sample, at least 1. It may be a guess while the count is unknown."""

    @abstractmethod
    def fingerprint(self) -> tuple[int | None, list[int]]:
        """The count, if opening alone tells it, and sizes that tell this data from other data wherever it is stored."""

    @abstractmethod
    def fetch(self, positions: Indices) -> Columns:
        """Samples as they are stored. With no positions this does no I/O, and shows the shapes and types."""

    def fetch_share(self, positions: Indices) -> Columns:
        """As `fetch`, for one of several ranks, which must not read what the others will."""
        return self.fetch(positions)

    def convert(self, rows: Columns) -> Columns:
        """Give fetched rows the types that the user asked for."""
        return cast_labels(rows, self.label_dtype)

    def keys(self) -> Indices:
        return np.arange(self.count(), dtype=np.int64)

    def storage_order(self) -> Callable[[Indices], Indices]:
        """A function from places in the order of storage to positions."""
        return lambda places: places

    @abstractmethod
    def place(self, position: int) -> dict[str, Any]:
        """Where a sample is, as keywords for `FormatError`."""

    def close(self) -> Promise[None] | None:
        """Start to release what the data set holds, without blocking."""
        return None

    def read(self, positions: Indices) -> Columns:
        rows = self.convert(self.fetch(positions))
        for row, error in rows.errors.items():
            with_location(error, key=rows.key(row), **self.place(int(positions[row])))
        return rows


def check_layouts(rows: Columns) -> None:
    for keyword, columns in ("layout", rows.data), ("label_layout", rows.label):
        for name, column in columns.items():
            layout_of(keyword, rows.layouts.get(name), 1 if isinstance(column, list) else column.ndim)


def cast_labels(rows: Columns, dtype: np.dtype[Any] | None) -> Columns:
    if dtype is not None:
        for name, column in rows.label.items():
            rows.label[name] = cast_exactly(np.asarray(column), dtype, "label_dtype", rows.errors)
    return rows


def cast_exactly(values: Array, dtype: np.dtype[Any], keyword: str, errors: dict[int, FormatError]) -> Array:
    """Columns in which the cast changes a value are added to `errors`."""
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        # Both ways, as each misses something: comparing rounds large integers, and casting back undoes a wrap.
        changed = ((cast != values) | (cast.astype(values.dtype) != values)) & ((values == values) | (cast == cast))
    for row in np.flatnonzero(changed.any(axis=tuple(range(1, values.ndim)))).tolist():
        value = values[row][changed[row]].flat[0]
        errors.setdefault(row, FormatError(f"{keyword}={dtype.name!r} cannot hold the value {value} exactly"))
    return cast
