"""The seam for data sets: samples by position."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, LABELS, Column, Columns, Fields, Types
from aioiter._core.errors import with_location
from aioiter._core.read_plan import samples_in_job
from aioiter._items.samples import only
from aioiter._items.stacking import compact
from aioiter._readers.description import Description, Fingerprint
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy
from aioiter._threads.parallel import parallel_map

_SAMPLES_AT_ONCE = 16384
_FACTS = set(Description._fields) - {"sequences", "former", "find_types", "schema", "too_long"}


class Source(ABC):
    """An opened data set. Any thread may call any method, and those that take a `CancelToken` may block."""

    _kept: dict[Fields, Lazy[Columns]]  # All labels, and all keys.

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        source = super().__new__(cls)
        object.__setattr__(source, "_kept", {})  # A subclass need not call `__init__`, and may be frozen.
        return source

    def __init_subclass__(cls) -> None:
        """Refuse facts given as attributes. Nothing reads those, and an ignored fingerprint lets a wrong state load."""
        if ignored := vars(cls).keys() & _FACTS:
            raise TypeError(f"nothing reads {cls.__name__}.{min(ignored)}; give it as a field of `describe()`")

    @property
    @abstractmethod
    def known_count(self) -> int | None:
        """The number of samples, damaged ones included. If finding that out takes a scan, override `count`."""

    @abstractmethod
    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        """The samples at these positions, in new arrays. With no positions it does no I/O."""

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        """The number of samples, or any number from `limit` up if there are that many.

        Damage that puts the number in doubt is raised. With `allow_damage` it counts as samples, which `read` reports.
        """
        assert self.known_count is not None
        return self.known_count

    def describe(self) -> Description:
        """Its facts. This does no I/O. To give some of your own, return `super().describe()._replace(...)`."""
        return Description(lambda: Fingerprint(self.known_count, []))

    def only(self, fields: Fields) -> Source:
        """The same samples with at least these fields, and as little else as can be."""
        return self

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        """A few fields of many samples, or of all. Labels and keys are kept, once most of them have been asked for."""
        return kept_fields(self, fields, positions, cancel)

    def excerpt(self, positions: Indices) -> Callable[[], Iterator[Columns]] | None:
        """A function with which another machine reads these samples, or None to send the samples. This does no I/O."""
        return None

    def contents(self, cancel: CancelToken) -> list[str]:
        """A digest of each of its files, in their order. They tell apart data whose sizes agree."""
        return []

    def sizes(self, positions: Indices) -> Array:
        """About how many bytes reading each of these samples takes."""
        return np.full(len(positions), self.describe().sample_bytes)

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        """An epoch is about to read all over the data, with no regard to `block_edges`. Raise if that cannot work."""
        return None

    def locate(self, position: int) -> dict[str, Any]:
        """Where a sample is: its `path`, and its `offset` or `line`."""
        return {}

    def close(self) -> None:
        """Free the files. This may block."""
        return None


def find_types(source: Source, cancel: CancelToken) -> Types | None:
    """Call this before reading rows that will be stacked."""
    find = source.describe().find_types
    return None if find is None else find(cancel)


def or_all(positions: Indices | None, source: Source, cancel: CancelToken) -> Indices:
    return np.arange(source.count(cancel, allow_damage=True)) if positions is None else positions


def kept_fields(
    source: Source,
    fields: Fields,
    positions: Indices | None,
    cancel: CancelToken,
    through_cache: Callable[[Callable[[], Columns]], Columns] = operator.call,
) -> Columns:
    """`Source.read_fields`. Where all labels or keys are read, `through_cache` may have them from an earlier run."""

    def read(wanted: Indices | None = None) -> Columns:
        return read_in_parts(source.only(fields), fields, or_all(wanted, source, cancel), cancel)

    if fields.names:
        return read(positions)
    kept = source._kept.setdefault(fields, Lazy())
    count = source.count(cancel, allow_damage=True)
    are_few = positions is not None and len(positions) < count // 16
    if are_few and kept.value is None:
        return read(positions)
    every = kept.get(partial(through_cache, read))
    return every if positions is None else every.take(positions)


def read_in_parts(source: Source, fields: Fields, positions: Indices, cancel: CancelToken) -> Columns:
    """A job's worth at a time, so that the other fields are never held for long."""
    plan = source.describe().plan
    some = positions[:: len(positions) // 1000 + 1]
    each_bytes = int(source.sizes(some).mean()) + 1 if len(some) else 1
    length = samples_in_job(plan, each_bytes, _SAMPLES_AT_ONCE)

    def read(number: int) -> Columns:
        part = only(source.read(positions[number * length : (number + 1) * length], cancel), fields)
        return compact(part) if part.roles.types is None else part  # A table's column is stacked as a whole.

    threads = plan.jobs if plan.has_latency else 1
    queue = JobQueue(executor().waiting, threads)
    joined = Columns.join(parallel_map(read, max(-(-len(positions) // length), 1), queue, threads, cancel))
    return joined if joined.roles.types is None else compact(joined)


def located(columns: Columns, source: Source, positions: Sequence[int] | Indices) -> Columns:
    """With each error saying where its sample is stored."""
    for row, error in columns.errors.items():
        with_location(error, key=columns.key(row), **source.locate(int(positions[row])))
    return columns


def require_sound(columns: Columns, source: Source, positions: Indices | None = None) -> Columns:
    """Raise the error of the first bad row. Without `positions`, the rows are all of the source's."""
    if columns.errors:
        row = min(columns.errors)
        place = source.locate(row if positions is None else int(positions[row]))
        raise with_location(columns.errors[row].with_traceback(None), key=columns.key(row), **place)
    return columns


def require_field(source: Source, name: str, cancel: CancelToken) -> None:
    """Raise if the source cannot give this field for its first row. JSON can if any row has it."""
    first = np.zeros(1, np.int64)
    require_sound(source.read_fields(Fields((name,)), first, cancel), source, first)


def read_sound(source: Source, positions: Indices, cancel: CancelToken) -> Columns:
    return require_sound(source.read(positions, cancel).completed(), source, positions)


def labels_of(source: Source, cancel: CancelToken) -> dict[str, Array]:
    """Every label, by field. A bad sample is an error."""
    source.count(cancel)
    columns = require_sound(source.read_fields(LABELS, None, cancel), source)
    return {name: as_array(column) for name, column in columns.fields.items()}


def keys_of(source: Source, cancel: CancelToken) -> Array:
    keys = require_sound(source.read_fields(KEYS, None, cancel), source).keys
    if isinstance(keys, list) and set(map(type, keys)) in ({str}, {int}):
        return np.array(keys)
    return as_array(keys)


def as_array(column: Column) -> Array:
    """Values that cannot be stacked, such as bytes, become an array of objects."""
    return np.fromiter(column, object, len(column)) if isinstance(column, list) else column
