"""Where the records or blocks of all shards are, in arrays that are filled at once or shard by shard."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.buffers import return_free_memory
from aioiter._core.cancel import CancelToken
from aioiter._formats.records import RecordIndex
from aioiter._readers.shards import Shards
from aioiter._storage.ranges import address
from aioiter._threads.forks import Lazy

_JOINED_BETWEEN_TRIMS = 1 << 20


class Entries(NamedTuple):
    """Records by position. A size is an upper bound, and is 0 where no sound record can be."""

    addresses: Indices
    sizes: Array
    keys: Indices | None  # None where they are the positions, which saves a third of the memory.

    @classmethod
    def empty(cls, count: int, size_type: Any = np.uint32, *, has_keys: bool = True) -> Entries:
        """It takes memory only where it is written to."""
        keys = np.empty(count, np.int64) if has_keys else None
        return cls(np.empty(count, np.int64), np.empty(count, size_type), keys)

    @classmethod
    def joined(cls, indexes: list[RecordIndex]) -> Entries:
        """Of the shards from number 0 on. This empties the list as it goes, so that little is ever held twice."""
        if len(indexes) == 1:
            return cls(*indexes.pop()[:3])
        end = trimmed_at = sum(len(index.sizes) for index in indexes)
        size_type = np.result_type(np.uint32, *{index.sizes.dtype for index in indexes})
        entries = cls.empty(end, size_type, has_keys=any(index.keys is not None for index in indexes))
        while indexes:
            end -= len(indexes[-1].sizes)
            entries.put(end, len(indexes) - 1, indexes.pop())
            if trimmed_at - end > _JOINED_BETWEEN_TRIMS:
                trimmed_at = end
                return_free_memory()
        return entries

    def put(self, first: int, shard: int, index: RecordIndex) -> None:
        rows = slice(first, first + len(index.sizes))
        np.add(index.offsets, address(shard), out=self.addresses[rows])
        self.sizes[rows] = index.sizes
        if self.keys is not None:
            self.keys[rows] = np.arange(rows.start, rows.stop) if index.keys is None else index.keys

    def take(self, rows: Indices | slice) -> Entries:
        return Entries(self.addresses[rows], self.sizes[rows], self.keys_at(rows))

    def keys_at(self, rows: Indices | slice = slice(None)) -> Indices:
        if self.keys is not None:
            return self.keys[rows]
        return np.arange(*rows.indices(len(self.sizes))) if isinstance(rows, slice) else rows.copy()


class CountedTable(ABC):
    """The entries of shards whose counts are known. Unless they are given, a shard's are read when first needed."""

    def __init__(self, shards: Shards, counts: Sequence[int], entries: Entries | None) -> None:
        self.shards, self.firsts = shards, np.cumsum([0, *counts], dtype=np.int64)
        self._mean_sizes = shards.sizes // np.maximum(np.diff(self.firsts), 1)
        self._is_open, self._are_all_open = np.full(len(shards), entries is not None), entries is not None
        self._entries = entries or self._room(int(self.firsts[-1]))
        self._openings: dict[int, Lazy[None]] = {}

    @abstractmethod
    def _room(self, count: int) -> Entries: ...

    @abstractmethod
    def _read_index(self, number: int, cancel: CancelToken) -> RecordIndex:
        """Open a shard. It is an error if that does not have its count."""

    def __getstate__(self) -> dict[str, Any]:
        """Unless all are here, a copy opens its shards for itself."""
        unopened = {} if self._are_all_open else {"_entries": None, "_is_open": np.zeros_like(self._is_open)}
        return vars(self) | {"_openings": {}} | unopened

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._entries = state["_entries"] or self._room(int(self.firsts[-1]))

    def shards_of(self, rows: Indices) -> Indices:
        return self.firsts.searchsorted(rows, "right") - 1

    def open(self, numbers: Indices, cancel: CancelToken) -> None:
        wanted = np.unique(numbers[~self._is_open[numbers]]).tolist()

        def open_once(at: int) -> None:
            self._openings.setdefault(wanted[at], Lazy()).get(partial(self._fill, wanted[at], cancel))

        if wanted:
            self.shards.files.each(open_once, len(wanted), cancel)
            self._are_all_open = bool(self._is_open.all())

    def _fill(self, number: int, cancel: CancelToken) -> None:
        self._entries.put(int(self.firsts[number]), number, self._read_index(number, cancel))
        self._is_open[number] = True

    def open_for(self, rows: Indices, cancel: CancelToken) -> None:
        """Open the shards that hold these entries."""
        if not self._are_all_open:
            self.open(self.shards_of(rows), cancel)

    def take(self, rows: Indices, cancel: CancelToken) -> Entries:
        self.open_for(rows, cancel)
        return self._entries.take(rows)

    def sizes(self, rows: Indices) -> Array:
        """This does no I/O, so in a shard that is not open yet, each has the mean size."""
        if self._are_all_open:
            return self._entries.sizes[rows]
        numbers = self.shards_of(rows)
        sizes: Indices = self._mean_sizes[numbers]
        are_known = self._is_open[numbers]
        sizes[are_known] = self._entries.sizes[rows[are_known]]
        return sizes
