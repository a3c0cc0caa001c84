"""Samples from blocks of many rows. Each block is decoded alone, once, and its rows are kept."""

from __future__ import annotations

import contextlib
import copy
import errno
import itertools
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from aioiter._core.arrays import Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, StorageError
from aioiter._formats.format import Format
from aioiter._items.samples import snapshot
from aioiter._readers.catalog import Catalog
from aioiter._readers.chosen import ChosenBlocks
from aioiter._readers.decoded import RECENT_BYTES, RecentRows, StoredRows
from aioiter._storage.derived import scratch_for
from aioiter._storage.ranges import MAX_FILES
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import Lazy, ProcessLocal

_MISSES_BEFORE_STORING = 8
_DECODERS, _BLOCKS_AT_ONCE = 8, 4
_ROWS_VERSION, _STORED_ROW_BYTES = 1, 40  # The second is what a row takes on the disk beyond its values.


class LargeBlocks:
    """Rows wait in memory for reads in order, and on the local disk for scattered ones."""

    def __init__(self, catalog: Catalog, stored: Format, closing: CancelToken) -> None:
        assert catalog.edges is not None
        self.catalog, self.format, self._closing = catalog, stored, closing
        self.files = catalog.shards.files
        self._edges = catalog.edges
        self._row_counts = np.diff(catalog.edges)
        self._decode_block = partial(_pieces, catalog, stored, closing)
        self._recent = ProcessLocal(partial(RecentRows, self._decode_block, self._row_counts))
        self._stored: Lazy[StoredRows] = Lazy()
        self._misses = 0  # How many reads of one or two rows in a row have each had to begin a block.

    def close(self) -> None:
        self._recent = ProcessLocal(partial(RecentRows, self._decode_block, self._row_counts))
        if self._stored.value is not None:
            self._stored.value.close()

    def expect_scattered_reads(self) -> None:
        if self.catalog.total_bytes > RECENT_BYTES // 2:
            self._stored.get(self._open_store)

    def _open_store(self) -> StoredRows:
        shards = self.catalog.shards
        # A manifest's version stands for those of its shards, each of which is compared with it before it is read.
        manifests = [self.files.versions[membership.manifest] for membership in shards.memberships]
        numbers = [membership.number for membership in shards.memberships]
        kind = f"rows {_ROWS_VERSION} {np.__version__} {_described(self.format)} {numbers}"
        scratch = scratch_for(self.files, kind, manifests or shards.infos)
        needed, room = self.catalog.total_bytes + _STORED_ROW_BYTES * self.catalog.count, scratch.room()
        if needed > room or len(self._row_counts) > MAX_FILES:
            scratch.close()
            reason = (
                f"reading {self.format.name} in a random order decodes it to the local disk once, which takes about "
                f"{needed / 1e9:,.1f} GB, but there is room for {room / 1e9:,.1f}. Use shuffle=BlockShuffle(), or set "
                "TMPDIR or cache_dir to a folder with room"
            )
            raise StorageError(errno.ENOSPC, reason, scratch.folder)
        return StoredRows(scratch, self._decode_block, self._row_counts)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if self._closing.cancelled:
            raise ValueError("the reader is closed")
        blocks = self.catalog.blocks_of(positions)
        rows = positions - self._edges[blocks]
        self.catalog.take(blocks, cancel)  # Opening their shards may fail, and that is no fault of one row.
        is_scattered = np.count_nonzero(np.diff(blocks) < 0) > 4 and len(np.unique(blocks)) > 4
        if is_scattered or self._misses > _MISSES_BEFORE_STORING:
            with contextlib.suppress(StorageError):  # Without room, such reads are only slow.
                self.expect_scattered_reads()
        stored = self._stored.value
        if stored is None:
            columns = self._from_memory(positions, blocks, rows, cancel)
        else:
            absent = stored.missing(blocks)
            threads = max(min(self.files.plan.jobs, _DECODERS), min(usable_cores(), _DECODERS))
            self.files.each(lambda at: stored.store(absent[at], cancel), len(absent), cancel, threads=threads)
            columns = stored.read(blocks, rows, cancel)
        return replace(columns, keys=positions.copy())

    def _from_memory(self, positions: Indices, blocks: Indices, rows: Indices, cancel: CancelToken) -> Columns:
        recent, order = self._recent(), positions.argsort(kind="stable")
        blocks, rows, before = blocks[order], rows[order], recent.restarts
        runs = equal_runs(blocks)

        def read_run(at: int) -> list[Columns]:
            return list(recent.read(int(blocks[runs[at].start]), rows[runs[at]], cancel))

        # On slow storage, small blocks would each wait out a round trip in turn.
        found = self.files.each(read_run, len(runs), cancel, threads=min(self.files.plan.concurrency, _BLOCKS_AT_ONCE))
        parts = list(itertools.chain.from_iterable(found))
        self._misses = self._misses + 1 if len(rows) <= 2 and recent.restarts > before else 0
        columns = Columns.join(parts).take(order.argsort())
        # The lists hold values that later reads may be given too.
        fields = {
            name: list(map(snapshot, each)) if _holds_containers(each) else each
            for name, each in columns.fields.items()
        }
        errors = {row: copy.copy(error) for row, error in columns.errors.items()}
        return replace(columns, fields=fields, errors=errors)


def _pieces(catalog: Catalog, stored: Format, closing: CancelToken, block: int) -> Iterator[Columns | FormatError]:
    """A block's rows, and then its error if it has one. Many reads may share this, so only closing cancels it."""
    assert catalog.edges is not None
    left = int(catalog.edges[block + 1] - catalog.edges[block])
    try:
        for piece in stored.decode_in_pieces(ChosenBlocks(catalog, np.array([block]), closing)):
            if len(piece) > left:
                break
            left -= len(piece)
            yield piece
        if left:
            raise FormatError("the file is damaged: this block has another number of rows than it says")
    except FormatError as error:
        yield error


def _holds_containers(column: Column) -> bool:
    return isinstance(column, list) and bool({np.ndarray, dict, list} & set(map(type, column)))


def _described(stored: Format) -> str:
    """One format's rows must not be taken for another's, nor for its own of an earlier run unless it is stable."""
    return repr(stored) if stored.is_stable else f"{type(stored).__qualname__} {secrets.token_hex(8)}"
