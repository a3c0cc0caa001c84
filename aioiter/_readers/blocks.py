"""The `Source` for files of any `Format`: it turns positions into blocks, and has the format decode those."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields
from aioiter._core.errors import FormatError, errors_in
from aioiter._core.read_plan import ReadPlan
from aioiter._formats.format import Block, Blocks, Format
from aioiter._readers.shards import OpenFile, Shard, digest_of, require_within
from aioiter._readers.source import Fingerprint, Source
from aioiter._storage.files import Files
from aioiter._storage.ranges import address, file_and_offset
from aioiter._threads.forks import Lazy

_RECENT_BYTES = 64 << 20


class BlockTable:
    """The blocks of all files, end to end."""

    def __init__(self, shards: list[Shard], indexes: list[Blocks]) -> None:
        self.shards, self.abouts = shards, [index.about for index in indexes]
        self.firsts = np.cumsum([0, *(len(index.offsets) for index in indexes)])  # The first block of each file.
        offsets, sizes = ([np.asarray(index[at], np.int64) for index in indexes] for at in (0, 1))
        for shard, own_offsets, own_sizes in zip(shards, offsets, sizes, strict=True):
            require_within(own_offsets, own_sizes, shard.file)
        self.addresses = np.concatenate([each + address(number) for number, each in enumerate(offsets)])
        self.sizes = np.concatenate(sizes)
        self.edges: Indices | None = None  # The first position of each block, and the count, unless all have one row.
        self.row_bytes = self.sizes
        if any(index.rows is not None for index in indexes):
            rows = [np.ones(len(each.offsets), np.int64) if each.rows is None else each.rows for each in indexes]
            self.edges = np.append(0, np.concatenate(rows).cumsum()).astype(np.int64)
            stated = np.repeat([index.row_bytes or 0 for index in indexes], np.diff(self.firsts))
            self.row_bytes = np.where(stated, stated, self.sizes // np.maximum(np.diff(self.edges), 1) + 1)
        self.count = len(self.sizes) if self.edges is None else int(self.edges[-1])

    def blocks_of(self, positions: Indices) -> Indices:
        return positions if self.edges is None else self.edges.searchsorted(positions, "right") - 1

    def positions_in(self, blocks: Indices) -> Indices:
        if self.edges is None or not len(blocks):
            return blocks
        return np.concatenate([np.arange(*self.edges[block : block + 2]) for block in blocks.tolist()])


class ChosenBlocks:
    """Some blocks of a table, as a format is given them."""

    def __init__(self, files: Files, table: BlockTable, numbers: Indices, cancel: CancelToken) -> None:
        self._files, self._table, self._numbers, self._cancel = files, table, numbers, cancel
        self._fetched: tuple[Array, Indices, Indices] | None = None

    @property
    def keys(self) -> Indices:
        return self._table.positions_in(self._numbers).copy()

    @property
    def blocks(self) -> Sequence[Block]:
        table, blocks = self._table, []
        for number in self._numbers.tolist():
            shard, offset = file_and_offset(int(table.addresses[number]))
            file = OpenFile(self._files, table.shards[shard].file, self._cancel)
            rows = 1 if table.edges is None else int(table.edges[number + 1] - table.edges[number])
            own_number = number - int(table.firsts[shard])
            blocks.append(Block(file, own_number, offset, int(table.sizes[number]), rows, table.abouts[shard]))
        return blocks

    def fetch(self) -> tuple[Array, Indices, Indices]:
        if self._fetched is None:
            infos, sizes = [shard.file for shard in self._table.shards], self._table.sizes[self._numbers]
            self._fetched = *self._files.read(infos, self._table.addresses[self._numbers], sizes, self._cancel), sizes
        return self._fetched

    def __iter__(self) -> Iterator[memoryview]:
        buffer, starts, sizes = self.fetch()
        return (buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))


class BlockSource(Source):
    """Blocks of one row are decoded many at a time. Larger ones are decoded alone, and the latest are kept."""

    def __init__(self, files: Files, shards: list[Shard], stored: Format, cancel: CancelToken) -> None:
        def index(number: int) -> Blocks:
            with errors_in(shards[number].file.name):
                return stored.index(OpenFile(files, shards[number].file, cancel))

        self.files, self.format = files, stored
        self.table = BlockTable(shards, files.each(index, len(shards), cancel))
        self._recent: dict[int, Lazy[Columns]] = {}

    def only(self, fields: Fields) -> Source:
        other = copy.copy(self)
        other.format, other._recent = self.format.only(fields), {}
        return other

    @property
    def known_count(self) -> int:
        return self.table.count

    @property
    def sample_bytes(self) -> int:
        table = self.table
        total = table.sizes.sum() if table.edges is None else (table.row_bytes * np.diff(table.edges)).sum()
        return max(int(total) // max(table.count, 1), 1)

    def sizes(self, positions: Indices) -> Array:
        return self.table.row_bytes[self.table.blocks_of(positions)]

    @property
    def plan(self) -> ReadPlan:
        return self.files.plan

    @property
    def requests(self) -> int:
        return self.files.requests

    @property
    def is_portable(self) -> bool:
        return self.files.is_portable and self.table.edges is None

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.table.count, [shard.file.size for shard in self.table.shards])

    def contents(self, cancel: CancelToken) -> list[str]:
        shards = self.table.shards
        return self.files.each(lambda at: digest_of(self.files, shards[at], cancel), len(shards), cancel)

    def locate(self, position: int) -> dict[str, Any]:
        shard, offset = file_and_offset(int(self.table.addresses[self.table.blocks_of(np.array(position))]))
        return {"path": self.table.shards[shard].file.name, "offset": offset}

    def close(self) -> None:
        self.files.close()

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if self.table.edges is None or not len(positions):
            return self._decode(positions, cancel)
        order = positions.argsort(kind="stable")
        ascending, parts = positions[order], []
        blocks = self.table.blocks_of(ascending)
        for run in equal_runs(blocks):
            block = int(blocks[run.start])
            parts.append(self._block(block, cancel).take(ascending[run] - self.table.edges[block]))
        return Columns.join(parts).take(order.argsort())

    def _block(self, number: int, cancel: CancelToken) -> Columns:
        slot = self._recent.setdefault(number, Lazy())
        for oldest in list(self._recent)[: -max(_RECENT_BYTES // (int(self.table.sizes[number]) + 1), 2)]:
            self._recent.pop(oldest, None)
        return slot.get(lambda: self._decode(np.array([number]), cancel))

    def _decode(self, blocks: Indices, cancel: CancelToken) -> Columns:
        """A format may raise for one block. That is found by halving, and its rows then carry the error."""
        chosen = ChosenBlocks(self.files, self.table, blocks, cancel)
        try:
            columns = self.format.decode(chosen)
        except FormatError as error:
            if len(blocks) > 1:
                return Columns.join([self._decode(half, cancel) for half in np.array_split(blocks, 2)])
            return Columns({}, chosen.keys, {row: copy.copy(error) for row in range(len(chosen.keys))})
        if len(columns) != len(chosen.keys) or any(len(each) != len(columns) for each in columns.fields.values()):
            raise ValueError(f"{self.format.name}.decode must give {len(chosen.keys)} rows in each field")
        return columns
