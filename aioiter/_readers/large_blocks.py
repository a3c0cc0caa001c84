"""Samples from blocks of many rows. Each block is decoded alone, about once, and its rows are kept."""

from __future__ import annotations

import copy
import errno
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from aioiter._core.arrays import Indices, equal_runs, is_ascending, sorted_with_places
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, StorageError
from aioiter._formats.format import Format
from aioiter._items.samples import snapshot
from aioiter._readers.catalog import Catalog
from aioiter._readers.chosen import ChosenBlocks
from aioiter._readers.recent_rows import RecentRows
from aioiter._readers.stored_rows import StoredRows
from aioiter._threads.forks import Lazy, ProcessLocal

_MISSES_BEFORE_STORING = 8
_BLOCKS_AT_ONCE = 4
_FETCHED_TOGETHER_BYTES = 1 << 20


class LargeBlocks:
    """Rows wait in `RecentRows` for reads in order, and in `StoredRows` for scattered ones."""

    def __init__(self, catalog: Catalog, stored: Format, closing: CancelToken) -> None:
        assert catalog.edges is not None
        self._catalog, self._format, self._closing = catalog, stored, closing
        self._edges = catalog.edges
        self._recent = ProcessLocal(RecentRows)
        self._stored: Lazy[StoredRows] = Lazy()
        self._uses_store = False
        self._has_room = True
        self._misses = 0  # How many scattered reads in a row have each had to begin a block.

    def close(self) -> None:
        self._recent().clear()
        if self._stored.value is not None:
            self._stored.value.close()

    def expect_scattered_reads(self) -> None:
        self._store().require_room()
        self._store().must_fit = self._uses_store = self._has_room = True

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if self._closing.cancelled:
            raise ValueError("the reader is closed")
        jumps = not self._uses_store and np.count_nonzero(np.diff(positions) < 0) > 4
        is_scattered = jumps and len(np.unique(self._catalog.blocks_of(positions))) > 4
        if self._has_room and (self._uses_store or is_scattered or self._misses > _MISSES_BEFORE_STORING):
            columns = self._from_store(positions, cancel)
        else:
            restarts = self._recent().restarts
            columns = self._from_recent(positions, cancel)
            is_miss = (jumps or len(positions) <= 2) and self._recent().restarts > restarts
            self._misses = self._misses + 1 if is_miss else 0
        errors = {row: copy.copy(error) for row, error in columns.errors.items()}
        if not self._format.stores_keys or len(errors) == len(columns):
            return replace(columns, keys=positions.copy(), errors=errors)
        for row in errors:  # A bad row has no key of its own.
            columns.keys[row] = int(positions[row])
        return replace(columns, errors=errors)

    def _store(self) -> StoredRows:
        decode = partial(_all_pieces, self._catalog, self._format, self._closing)
        return self._stored.get(partial(StoredRows, self._catalog, self._format, decode))

    def _from_store(self, positions: Indices, cancel: CancelToken) -> Columns:
        """Without a call of `expect_scattered_reads`, rows are decoded to the disk only if all of them fit there.

        The exception is data that is larger in memory than its files say. A block shuffle's windows then cannot be
        held, and their blocks pass through the disk.
        """
        stored = self._store()
        try:
            if not self._uses_store:
                if self._catalog.growth == 1:
                    stored.require_room()
                self._uses_store = True
                self._recent().clear()  # Later reads do not use those rows.
            return stored.read(positions, cancel)
        except StorageError as error:
            # A read in order needs no disk. It belongs to a later epoch than the one that announced scattered reads.
            if error.errno != errno.ENOSPC or (stored.must_fit and not is_ascending(positions)):
                raise
        self._has_room = False  # Such reads are then only slow.
        return self._from_recent(positions, cancel)

    def _from_recent(self, positions: Indices, cancel: CancelToken) -> Columns:
        catalog, recent = self._catalog, self._recent()
        ascending, places = (positions, None) if is_ascending(positions) else sorted_with_places(positions)
        blocks = catalog.blocks_of(ascending)
        runs = equal_runs(blocks)
        numbers = blocks[[run.start for run in runs]]
        chosen = _each_alone(catalog, numbers, self._closing, recent.lacks(numbers.tolist()))

        def read_run(at: int) -> list[Columns]:
            number = int(numbers[at])
            decode = partial(_pieces, catalog, self._format, chosen[at], number)
            count = int(self._edges[number + 1] - self._edges[number])
            return list(recent.read(number, count, decode, ascending[runs[at]] - self._edges[number], cancel))

        # On slow storage, small blocks would each wait out a round trip in turn.
        files = catalog.shards.files
        found = files.each(read_run, len(runs), cancel, threads=min(files.plan.concurrency, _BLOCKS_AT_ONCE))
        columns = Columns.join(list(itertools.chain.from_iterable(found)))
        if places is not None:
            columns = columns.take(places)
        # The lists hold values that later reads may be given too.
        fields = {
            name: list(map(snapshot, each)) if _holds_containers(each) else each
            for name, each in columns.fields.items()
        }
        return replace(columns, fields=fields)


def _each_alone(catalog: Catalog, numbers: Indices, closing: CancelToken, wanted: list[bool]) -> list[ChosenBlocks]:
    """For each block, what to decode it from. Small ones that are `wanted` are fetched together."""
    every = ChosenBlocks(catalog, numbers, closing)
    sizes = every.entries.sizes.astype(np.int64)
    is_shared = (sizes <= _FETCHED_TOGETHER_BYTES) & wanted
    groups = np.where(is_shared, sizes.cumsum() // _FETCHED_TOGETHER_BYTES, -1 - np.arange(len(sizes)))
    return [alone for run in equal_runs(groups) for alone in every.part(range(run.start, run.stop)).each_alone()]


def _all_pieces(catalog: Catalog, stored: Format, closing: CancelToken, numbers: Indices) -> Iterator[Columns]:
    chosen = _each_alone(catalog, numbers, closing, [True] * len(numbers))[::-1]
    for number in numbers.tolist():
        yield from _pieces(catalog, stored, chosen.pop(), number)


def _pieces(catalog: Catalog, stored: Format, chosen: ChosenBlocks, number: int) -> Iterator[Columns]:
    """All rows of a block. After damage, the rest carry its error. Reads share this, so only closing cancels it."""
    assert catalog.edges is not None
    first, end = catalog.edges[number : number + 2].tolist()
    try:
        for piece in stored.decode_in_pieces(chosen) if first < end else ():
            if len(piece) > end - first:
                break
            catalog.note_decoded(first, len(piece), piece.nbytes)
            first += len(piece)
            yield piece
        if first < end:
            raise FormatError("the file is damaged: this block has another number of rows than it says")
    except FormatError as error:
        for at in range(first, end, 1 << 16):
            rows = range(min(end - at, 1 << 16))
            yield Columns({}, np.zeros(len(rows), np.int64), dict.fromkeys(rows, FormatError(error.reason)))


def _holds_containers(column: Column) -> bool:
    return isinstance(column, list) and bool({np.ndarray, dict, list} & set(map(type, column)))
