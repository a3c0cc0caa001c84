"""Where each record of a large set is, when a manifest gives the counts. A shard is opened when it is first read."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.records import RecordFormat
from aioiter._readers.record_table import Entries, RecordTable
from aioiter._readers.shard_sets import HOW_TO_MEND
from aioiter._readers.shards import Shard
from aioiter._storage.files import Files
from aioiter._storage.ranges import address
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import Lazy


class ListedTable:
    """It stands in for a `RecordTable`, and puts each shard that it opens into `shards` and `infos`."""

    is_complete = is_indexed = True
    first_damaged = None

    def __init__(self, files: Files, shards: list[Shard], infos: list[FileInfo], record_format: RecordFormat) -> None:
        self._files, self._shards, self._infos, self._format = files, shards, infos, record_format
        counts = np.array([shard.deferred.listing.shard.records for shard in shards if shard.deferred], np.int64)
        self._edges, self.count = np.append(0, counts.cumsum()), int(counts.sum())
        self._mean_sizes = np.array([file.size for file in infos]) // np.maximum(counts, 1)
        # These take memory only where they are written to.
        self._addresses, self._sizes = np.empty(self.count, np.int64), np.empty(self.count, np.uint32)
        self._keys = np.empty(self.count, np.int64)
        self._is_open = np.zeros(len(shards), bool)
        self._openings: dict[int, Lazy[bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ListedTable, (self._files, self._shards, self._infos, self._format)

    @property
    def entries(self) -> Entries:
        """All of them, which opens every shard."""
        self.open(np.arange(len(self._shards)), CancelToken())
        return Entries(self._addresses, self._sizes, self._keys)

    def take(self, positions: Indices, cancel: CancelToken) -> Entries:
        self.open(self._shards_of(positions), cancel)
        return Entries(self._addresses[positions], self._sizes[positions], self._keys[positions])

    def sizes(self, positions: Indices) -> Array:
        numbers = self._shards_of(positions)
        sizes: Indices = self._mean_sizes[numbers]
        are_known = self._is_open[numbers]
        sizes[are_known] = self._sizes[positions[are_known]]
        return sizes

    def storage_order(self) -> None:
        return None

    def damage_at(self, shard: int, offset: int) -> str | None:
        return None

    def extend(self, limit: int | None, cancel: CancelToken, *, allow_damage: bool) -> None:
        return None

    def open(self, numbers: Indices, cancel: CancelToken) -> None:
        wanted = np.unique(numbers[~self._is_open[numbers]]).tolist()

        def open_once(at: int) -> None:
            self._openings.setdefault(wanted[at], Lazy()).get(partial(self._open, wanted[at], cancel))

        if wanted:
            self._files.each(open_once, len(wanted), cancel)

    def _shards_of(self, positions: Indices) -> Indices:
        return self._edges.searchsorted(positions, "right") - 1

    def _open(self, number: int, cancel: CancelToken) -> bool:
        deferred, rows = self._shards[number].deferred, slice(*self._edges[number : number + 2].tolist())
        assert deferred is not None
        shard = deferred.open(self._files, cancel)
        table = RecordTable(self._files, [shard], self._format)
        table.extend(None, cancel, allow_damage=True)
        if table.count != rows.stop - rows.start or table.storage_order() is not None:
            raise FormatError(
                f"the shard or its index is damaged or was replaced: its {table.count:,} records are not the "
                f"{rows.stop - rows.start:,} that {deferred.listing.manifest} says. {HOW_TO_MEND}",
                path=shard.file.name,
            )
        addresses, sizes, keys = table.entries
        self._addresses[rows], self._sizes[rows] = addresses + address(number), sizes
        self._keys[rows] = keys if keys is not None and table.is_indexed else np.arange(rows.start, rows.stop)
        self._shards[number], self._infos[number] = replace(shard, deferred=deferred), shard.file
        self._is_open[number] = True
        return True
