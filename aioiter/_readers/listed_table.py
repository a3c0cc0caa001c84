"""Where each record of a set is, when a manifest gives the counts. A shard is opened when it is first read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._formats.records import RecordFormat, RecordIndex
from aioiter._readers.entries import CountedTable, Entries
from aioiter._readers.record_table import RecordTable
from aioiter._readers.shards import Shards


class ListedTable(CountedTable):
    """It stands in for a `RecordTable`."""

    is_complete = is_indexed = True
    first_damaged = None

    def __init__(self, shards: Shards, record_format: RecordFormat) -> None:
        super().__init__(shards, [listing.shard.records for listing in shards.listings], None)
        self._format, self.count = record_format, int(self.firsts[-1])

    @property
    def entries(self) -> Entries:
        """All of them, which opens every shard."""
        self.open(np.arange(len(self.shards)), CancelToken())
        return self._entries

    def storage_order(self) -> None:
        return None

    def damage_at(self, shard: int, offset: int) -> str | None:
        return None

    def extend(self, limit: int | None, cancel: CancelToken, *, allow_damage: bool) -> None:
        return None

    def _room(self, count: int) -> Entries:
        return Entries.empty(count)

    def _read_index(self, number: int, cancel: CancelToken) -> RecordIndex:
        listing, shard = self.shards.listings[number], self.shards.open(number, cancel)
        table = RecordTable(Shards(self.shards.files, [replace(shard, deferred=None)]), self._format)
        shard.index = None
        table.extend(None, cancel, allow_damage=True)
        if table.count != listing.shard.records:
            raise listing.misfit(f"it or its index has {table.count:,} records in place of {listing.shard.records:,}")
        if table.storage_order() is not None:
            raise listing.misfit("its index is in another order")
        addresses, sizes, keys = table.entries
        return RecordIndex(addresses, sizes, keys if table.is_indexed else None)
