"""Some blocks of a table, as a `Format` is given them to decode."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.format import Block
from aioiter._readers.block_table import BlockTable
from aioiter._readers.open_file import OpenFile
from aioiter._storage.ranges import file_and_offset


class ChosenBlocks:
    """A `Chosen`. `first_read` bounds what is fetched of each block, and the `flags` are those of `Files.read`."""

    def __init__(
        self, table: BlockTable, numbers: Indices, cancel: CancelToken, first_read: int | None = None, **flags: bool
    ) -> None:
        self._table, self._cancel, self._flags = table, cancel, flags
        self._numbers = numbers
        self.entries = table.take(numbers, cancel)
        self._sizes = np.minimum(self.entries.sizes, first_read or 2**62, dtype=np.int64)
        self._fetched: tuple[Array, Indices, Indices] | None = None
        self._fetches: list[tuple[Indices, Array, Indices, Indices]] = []  # Its parts add theirs.

    @property
    def keys(self) -> Indices:
        if (edges := self._table.edges) is None:
            return self.entries.keys_at()
        spans = (np.arange(edges[number], edges[number + 1]) for number in self._numbers.tolist())
        return np.concatenate([NO_POSITIONS, *spans])

    @property
    def blocks(self) -> Sequence[Block]:
        table, blocks = self._table, []
        places = zip(self._numbers.tolist(), self.entries.addresses.tolist(), self.entries.sizes.tolist(), strict=True)
        for number, at, size in places:
            shard, offset = file_and_offset(at)
            file = OpenFile(table.shards.files, table.shards.infos[shard], self._cancel)
            rows = 1 if table.edges is None else int(table.edges[number + 1] - table.edges[number])
            blocks.append(Block(file, number - int(table.firsts[shard]), offset, size, rows, table.facts(shard).about))
        return blocks

    @property
    def about(self) -> Any:
        return self._table.facts(file_and_offset(int(self.entries.addresses[0]))[0] if len(self._sizes) else None).about

    def fetch(self) -> tuple[Array, Indices, Indices]:
        if self._fetched is None:
            shards = self._table.shards
            read = shards.files.read(shards.infos, self.entries.addresses, self._sizes, self._cancel, **self._flags)
            self._fetched = *read, self._sizes
            self._fetches.append((self._numbers, *self._fetched))
        return self._fetched

    def __iter__(self) -> Iterator[memoryview]:
        buffer, starts, sizes = self.fetch()
        return (buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))

    def part(self, which: Sequence[int], sizes: Sequence[int] | None = None) -> ChosenBlocks:
        other, rows = copy.copy(self), np.array(which, np.int64)
        other._numbers = self._numbers[rows]
        other.entries = self.entries.take(rows)
        other._sizes = self._sizes[rows] if sizes is None else np.array(sizes, np.int64)
        other._fetched = None
        return other

    def warn(self, which: int, flaw: str) -> None:
        (block,) = self.part([which]).blocks
        error = FormatError(flaw, path=block.file.name, offset=block.offset, key=int(self.keys[which]))
        self._table.shards.warnings.add(error)

    def narrow(self, starts: Indices, sizes: Indices) -> None:
        """Let each block be only a stretch of itself."""
        self.entries = self.entries._replace(addresses=self.entries.addresses + starts, sizes=sizes)
        self._sizes = sizes

    def fetched_of(self, which: Sequence[int]) -> Iterator[bytes]:
        """All that has been read of these blocks."""
        for numbers, buffer, starts, sizes in self._fetches:
            for row in np.flatnonzero(np.isin(numbers, self._numbers[which])).tolist():
                yield buffer[starts[row] : starts[row] + sizes[row]].tobytes()
