"""Some blocks of a catalog, as a `Format` is given them to decode."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.format import Block
from aioiter._readers.catalog import Catalog
from aioiter._readers.open_file import OpenFile
from aioiter._storage.ranges import file_and_offset


class ChosenBlocks:
    """A `Chosen`. `first_read` bounds what is fetched of each block, and the `flags` are those of `Files.read`."""

    def __init__(
        self, catalog: Catalog, numbers: Indices, cancel: CancelToken, first_read: int | None = None, **flags: bool
    ) -> None:
        self._catalog, self._cancel, self._flags = catalog, cancel, flags
        self._numbers = numbers
        self.entries = catalog.take(numbers, cancel)
        self._sizes = np.minimum(self.entries.sizes, first_read or 2**62, dtype=np.int64)
        self._fetched: tuple[Array, Indices, Indices] | None = None
        self._fetches: list[tuple[Indices, Array, Indices, Indices]] = []  # Shared with its parts, which add theirs.
        self._among: tuple[ChosenBlocks, int] | None = None  # The blocks that this one is fetched with, and its place.
        self._fetching = threading.Lock()

    @property
    def keys(self) -> Indices:
        if (edges := self._catalog.edges) is None:
            return self.entries.keys_at()
        spans = (np.arange(edges[number], edges[number + 1]) for number in self._numbers.tolist())
        return np.concatenate([NO_POSITIONS, *spans])

    @property
    def blocks(self) -> Sequence[Block]:
        catalog, blocks = self._catalog, []
        places = zip(self._numbers.tolist(), self.entries.addresses.tolist(), self.entries.sizes.tolist(), strict=True)
        for number, at, size in places:
            shard, offset = file_and_offset(at)
            file = OpenFile(catalog.shards.files, catalog.shards.infos[shard], self._cancel)
            rows = 1 if catalog.edges is None else int(catalog.edges[number + 1] - catalog.edges[number])
            blocks.append(
                Block(file, number - int(catalog.firsts[shard]), offset, size, rows, catalog.facts(shard).about)
            )
        return blocks

    @property
    def about(self) -> Any:
        return self._catalog.facts(
            file_and_offset(int(self.entries.addresses[0]))[0] if len(self._sizes) else None
        ).about

    def fetch(self) -> tuple[Array, Indices, Indices]:
        if self._among is not None:
            whole, row = self._among
            buffer, starts, sizes = whole.fetch()
            return buffer, starts[row : row + 1], sizes[row : row + 1]
        with self._fetching:
            if self._fetched is None:
                shards = self._catalog.shards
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
        other._fetched = other._among = None
        other._fetching = threading.Lock()
        return other

    def each_alone(self) -> list[ChosenBlocks]:
        """A part for each block. The first that is fetched brings the others along."""
        self._fetches = []  # Nothing else may keep these bytes.
        parts = [self.part([row]) for row in range(len(self._numbers))]
        for row, part in enumerate(parts):
            part._among = self, row
        return parts

    def warn(self, which: int, flaw: str) -> None:
        (block,) = self.part([which]).blocks
        error = FormatError(flaw, path=block.file.name, offset=block.offset, key=int(self.keys[which]))
        self._catalog.shards.warnings.add(error)

    def narrow(self, starts: Indices, sizes: Indices) -> None:
        """Let each block be only a stretch of itself."""
        self.entries = self.entries._replace(addresses=self.entries.addresses + starts, sizes=sizes)
        self._sizes = sizes

    def fetched_of(self, which: Sequence[int]) -> Iterator[bytes]:
        """All that has been read of these blocks."""
        for numbers, buffer, starts, sizes in self._fetches:
            for row in np.flatnonzero(np.isin(numbers, self._numbers[which])).tolist():
                yield buffer[starts[row] : starts[row] + sizes[row]].tobytes()
