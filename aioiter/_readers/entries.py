"""The arrays that say where blocks are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.buffers import return_free_memory
from aioiter._formats.format import Blocks
from aioiter._storage.ranges import address

_JOINED_BETWEEN_TRIMS = 1 << 20


class Entries(NamedTuple):
    """Blocks by their number. Each has the size and the key that its `Blocks` gave it."""

    addresses: Indices
    sizes: Array
    keys: Indices | None  # None where they are the positions, which saves a third of the memory.

    @classmethod
    def empty(cls, count: int, sizes: Any = np.uint32, *, has_keys: bool = True) -> Entries:
        """It takes memory only where it is written to."""
        keys = np.empty(count, np.int64) if has_keys else None
        return cls(np.empty(count, np.int64), np.empty(count, sizes), keys)

    @classmethod
    def joined(cls, indexes: list[Blocks]) -> Entries:
        """Join the indexes of the first shards. This empties the list as it goes, so that little is ever held twice."""
        if len(indexes) == 1:
            only = indexes.pop()
            return cls(np.asarray(only.offsets), np.asarray(only.sizes), only.keys)
        end = trimmed_at = sum(len(index.sizes) for index in indexes)
        sizes = np.result_type(np.uint32, *{np.asarray(index.sizes).dtype for index in indexes})
        entries = cls.empty(end, sizes, has_keys=any(index.keys is not None for index in indexes))
        while indexes:
            end -= len(indexes[-1].sizes)
            entries.put(end, len(indexes) - 1, indexes.pop())
            if trimmed_at - end > _JOINED_BETWEEN_TRIMS:
                trimmed_at = end
                return_free_memory()
        return entries

    def put(self, first: int, shard: int, index: Blocks) -> None:
        rows = slice(first, first + len(index.sizes))
        np.add(index.offsets, address(shard), out=self.addresses[rows])
        self.sizes[rows] = index.sizes
        if self.keys is not None:
            self.keys[rows] = np.arange(rows.start, rows.stop) if index.keys is None else index.keys

    def take(self, rows: Indices | slice) -> Entries:
        return Entries(self.addresses[rows], self.sizes[rows], self.keys_at(rows))

    def first(self, count: int) -> Entries:
        return Entries(self.addresses[:count], self.sizes[:count], None if self.keys is None else self.keys[:count])

    def keys_at(self, rows: Indices | slice = slice(None)) -> Indices:
        if self.keys is not None:
            return self.keys[rows]
        return np.arange(*rows.indices(len(self.sizes))) if isinstance(rows, slice) else rows.copy()


def size_type(largest: int) -> type:
    return np.uint32 if largest < 2**32 else np.int64
