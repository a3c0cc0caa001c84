"""Where the blocks of a data set are, in any `Format`, and which rows each holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.format import Blocks, Format
from aioiter._formats.manifest import ListedShard, in_runs
from aioiter._formats.records import RecordIndex
from aioiter._readers.entries import CountedTable, Entries
from aioiter._readers.open_file import OpenFile, require_within
from aioiter._readers.shards import Shards

_CHECKED_AT_ONCE = 1 << 20


class _Facts(NamedTuple):
    """What a shard's index says, apart from where its blocks are."""

    about: Any
    row_bytes: int  # 0 if the format does not say.
    token_bytes: int | None
    decoded_bytes: int
    records: int
    rows: Indices | None
    tokens: int | None


class BlockTable(CountedTable):
    """The blocks of all shards, end to end. With a manifest, a shard is opened when it is first read."""

    def __init__(self, shards: Shards, stored: Format, cancel: CancelToken) -> None:
        self._format = stored
        self._facts: list[_Facts | None] = [None] * len(shards)
        self._schema: dict[str, tuple[str, str]] = {}  # Each field's type, and the shard that showed it.
        if shards.listings:
            rows = [_listed_rows(listing.shard) for listing in shards.listings]
            records = [listing.shard.records for listing in shards.listings]
            counts = [count if own is None else len(own) for own, count in zip(rows, records, strict=True)]
            super().__init__(shards, counts, None)
        else:
            self.shards = shards
            indexes = shards.files.each(lambda number: self._read_index(number, cancel), len(shards), cancel)
            counts, rows = [len(index.sizes) for index in indexes], [facts and facts.rows for facts in self._facts]
            super().__init__(shards, counts, Entries.joined(indexes))

        self.edges: Indices | None = None  # The first position of each block, and the count, unless all have one row.
        if any(own is not None for own in rows):
            every = [np.ones(count, np.int64) if own is None else own for own, count in zip(rows, counts, strict=True)]
            self.edges = np.append(0, np.concatenate(every).cumsum())
        self.count = int(self.firsts[-1] if self.edges is None else self.edges[-1])

        # Orders rest on `total_bytes`, so it must not depend on a manifest. The largest shard stands for the others.
        self._largest = int(shards.sizes.argmax())
        self.open(np.array([self._largest]), cancel)
        model = self.facts(self._largest)
        self.token_bytes = model.token_bytes
        self.total_bytes = model.decoded_bytes * int(shards.sizes.sum()) // max(shards.infos[self._largest].size, 1)

    def facts(self, shard: int | None) -> _Facts:
        """Those of the largest shard stand in for those of one that is not open."""
        found = (None if shard is None else self._facts[shard]) or self._facts[self._largest]
        assert found is not None
        return found

    def blocks_of(self, positions: Indices) -> Indices:
        return positions if self.edges is None else self.edges.searchsorted(positions, "right") - 1

    def positions_in(self, blocks: Indices) -> Indices:
        if self.edges is None or not len(blocks):
            return blocks
        return np.concatenate([np.arange(*self.edges[block : block + 2]) for block in blocks.tolist()])

    def row_bytes(self, positions: Indices) -> Array:
        """About how much memory each of these samples takes. This does no I/O."""
        blocks = self.blocks_of(positions)
        if self.edges is None:
            return self.sizes(blocks)
        numbers, which = np.unique(self.shards_of(blocks), return_inverse=True)
        stated = np.array([self.facts(number).row_bytes for number in numbers.tolist()], np.int64)[which]
        return np.where(stated, stated, self.sizes(blocks) // (self.edges[blocks + 1] - self.edges[blocks]) + 1)

    def described(self, listed: ListedShard, number: int) -> ListedShard:
        """A manifest's entry, with what the index of an opened shard says."""
        facts = self.facts(number)
        blocks = None if facts.rows is None else in_runs(facts.rows.tolist())
        return listed._replace(records=facts.records, blocks=blocks, tokens=facts.tokens)

    def _room(self, count: int) -> Entries:
        return Entries.empty(count, _size_type(self.shards.sizes.max()), has_keys=False)

    def _read_index(self, number: int, cancel: CancelToken) -> RecordIndex:
        file = self.shards.open(number, cancel).file
        with errors_in(file.name):
            index = self._format.index(OpenFile(self.shards.files, file, cancel))
        offsets, sizes = np.asarray(index.offsets, np.int64), np.asarray(index.sizes)
        for at in range(0, len(sizes), _CHECKED_AT_ONCE):
            part = slice(at, at + _CHECKED_AT_ONCE)
            require_within(offsets[part], sizes[part].astype(np.int64), file)
        self._require_one_schema(index.schema, file.name)
        self._facts[number] = _facts_of(index, int(sizes.sum(dtype=np.int64)))
        for listing in self.shards.listings[number : number + 1]:
            if self.described(listing.shard, number) != listing.shard:
                raise listing.misfit("it has another number of rows, blocks or tokens")
        return RecordIndex(offsets, sizes.astype(_size_type(sizes.max(initial=0)), copy=False))

    def _require_one_schema(self, schema: Mapping[str, str], name: str) -> None:
        for field, kind in schema.items():
            other_kind, other_name = self._schema.setdefault(field, (kind, name))
            if kind != other_kind:
                reason = f"the shards differ in {field}: {kind} here, and {other_kind} in {other_name}"
                raise FormatError(f"{reason}. Name the fields that they share with data=", path=name)


def _facts_of(index: Blocks, stored_bytes: int) -> _Facts:
    rows = None if index.rows is None else np.asarray(index.rows, np.int64)
    records = len(index.sizes) if rows is None else int(rows.sum())
    row_bytes = 0 if rows is None else index.row_bytes or 0
    tokens = stored_bytes // index.token_bytes if index.token_bytes else None
    return _Facts(index.about, row_bytes, index.token_bytes, row_bytes * records or stored_bytes, records, rows, tokens)


def _listed_rows(listed: ListedShard) -> Indices | None:
    if listed.blocks is None:
        return None
    rows, repeats = np.array(listed.blocks, np.int64).reshape(-1, 2).T
    return np.repeat(rows, repeats)


def _size_type(largest: int) -> type:
    return np.uint32 if largest < 2**32 else np.int64
