"""The seam for data sets: samples by position."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, LABELS, Column, Columns, Fields
from aioiter._core.errors import with_location
from aioiter._core.read_plan import IN_MEMORY, ReadPlan
from aioiter._items.samples import only
from aioiter._items.stacking import compact
from aioiter._storage.files import Files
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy
from aioiter._threads.parallel import parallel_map

_USUAL_SAMPLE_BYTES = 100_000
_SAMPLES_AT_ONCE = 16384


class Fingerprint(NamedTuple):
    """What tells some data from other data, wherever it is stored. Saved states hold it."""

    samples: int | None  # None where only a scan can tell.
    sizes: list[int]
    digest: str = ""  # Of whatever else defines the data, such as a view's positions.


class Source(ABC):
    """An opened data set. Any thread may call any method, and those that take a `CancelToken` may block."""

    # If `sizes` is only a guess, the engine reads about this many samples at once, or one batch.
    most_samples: int | None = None
    stores_keys = True  # Whether it takes `read` to learn a key. Otherwise `keys_at` tells.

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

    def count_without_index(self, cancel: CancelToken) -> int | None:
        """What `count` would be if the files' indexes were ignored."""
        return self.known_count

    def only(self, fields: Fields) -> Source:
        """The same samples with at least these fields, and as little else as can be."""
        return self

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        """A few fields of many samples, or of all. Labels and keys are kept, once most of them have been asked for."""
        count = self.count(cancel, allow_damage=True)
        if fields == KEYS and not self.stores_keys:
            return Columns({}, self.keys_at(np.arange(count) if positions is None else positions))
        kept: Lazy[Columns] = vars(self).setdefault("_kept", {}).setdefault(fields, Lazy())
        are_few = positions is not None and len(positions) < count // 16
        if fields.names or (are_few and kept.value is None):
            return read_in_parts(
                self.only(fields), fields, np.arange(count) if positions is None else positions, cancel
            )

        def read_all() -> Columns:
            return read_in_parts(self.only(fields), fields, np.arange(count), cancel)

        every = kept.get(partial(self.through_cache, fields, read_all))
        return every if positions is None else every.take(positions)

    def keys_at(self, positions: Indices) -> Array:
        """The keys of a source that does not have to read them."""
        return positions

    def through_cache(self, fields: Fields, read: Callable[[], Columns]) -> Columns:
        """Where labels or keys can be kept for later runs, they are looked for there before `read` is called."""
        return read()

    def excerpt(self, positions: Indices) -> Callable[[], Iterator[Columns]] | None:
        """What another machine calls to read these samples, if that is less than the samples. This does no I/O."""
        return None

    @property
    def is_portable(self) -> bool:
        """Whether worker processes should each read a pickled copy of it, in place of their parent."""
        return False

    def part_numbers(self) -> tuple[int, Array] | None:
        """If it is made of parts, how many there are, and which one each sample is from."""
        return None

    def fingerprint(self) -> Fingerprint:
        """What a saved state must agree with."""
        return Fingerprint(self.known_count, [])

    def contents(self, cancel: CancelToken) -> list[str]:
        """A digest of each of its files, in their order. They tell apart data whose sizes agree."""
        return []

    def former_fingerprint(self, cancel: CancelToken) -> Fingerprint:
        """As the states of 0.2.0 and earlier hold it: with the sizes that files inflate to, in the order of then."""
        return self.fingerprint()

    def sorted_by_name(self, cancel: CancelToken) -> Indices | None:
        """Its positions in the order of 0.2.0 and earlier, which sorted a range's names, if that differs."""
        return None

    @property
    def sample_bytes(self) -> int:
        """The mean stored size of a sample, at least 1. Once the count is known, `BlockShuffle`'s order rests on it."""
        return _USUAL_SAMPLE_BYTES

    def sizes(self, positions: Indices) -> Array:
        """About how many bytes reading each of these samples takes."""
        return np.full(len(positions), self.sample_bytes)

    @property
    def plan(self) -> ReadPlan:
        """How its storage is read."""
        return IN_MEMORY

    def storage_order(self) -> Indices | None:
        """All positions in the order in which they are stored, or None if that is their own order."""
        return None

    def block_edges(self) -> Indices | None:
        """If samples lie in groups that are best read whole: where each starts in storage order, and the count."""
        return None

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        """An epoch is about to read all over the data, with no regard to `block_edges`. Raise if that cannot work."""
        return None

    def lengths(self, positions: Indices) -> Indices | None:
        """If each sample is a sequence whose length an index gives, those lengths. This may block."""
        return None

    def length_totals(self) -> tuple[Indices, Indices] | None:
        """To spare calls of `lengths`: the edges of some stretches that cover the samples, and the sum for each."""
        return None

    def read_stretches(self, positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns | None:
        """A part of each such sequence, if that can be read alone."""
        return None

    def storages(self) -> list[Files]:
        """The built-in sources' way to their files, for statistics and so that no writer replaces those."""
        return []

    def locate(self, position: int) -> dict[str, Any]:
        """Where a sample is: its `path`, and its `offset` or `line`."""
        return {}

    def close(self) -> None:
        """Free the files. This may block."""
        return None


def read_in_parts(source: Source, fields: Fields, positions: Indices, cancel: CancelToken) -> Columns:
    """A job's worth at a time, so that the other fields are never held for long."""
    some = positions[:: len(positions) // 1000 + 1]
    each_bytes = int(source.sizes(some).mean()) + 1 if len(some) else 1
    length = min(max(source.plan.job_bytes // each_bytes, 1), _SAMPLES_AT_ONCE)

    def read(number: int) -> Columns:
        return compact(only(source.read(positions[number * length : (number + 1) * length], cancel), fields))

    threads = source.plan.jobs if source.plan.has_latency else 1
    queue = JobQueue(executor().waiting, threads)
    return Columns.join(parallel_map(read, max(-(-len(positions) // length), 1), queue, threads, cancel))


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
