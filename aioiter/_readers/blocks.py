"""The `Source` for files of any `Format`: it turns positions into blocks, and has the format decode those."""

from __future__ import annotations

import contextlib
import copy
import errno
import itertools
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns, Fields
from aioiter._core.errors import FormatError, StorageError
from aioiter._core.read_plan import ReadPlan
from aioiter._formats.format import Block, Format, is_built_in_format
from aioiter._items.samples import snapshot
from aioiter._readers.block_table import BlockTable
from aioiter._readers.decoded import RECENT_BYTES, RecentRows, StoredRows
from aioiter._readers.open_file import OpenFile
from aioiter._readers.shards import Shard, Shards
from aioiter._readers.source import Fingerprint, Source
from aioiter._storage.files import Files
from aioiter._storage.ranges import MAX_FILES, file_and_offset
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import Lazy, ProcessLocal

_MISSES_BEFORE_STORING = 8
_DECODERS, _BLOCKS_AT_ONCE = 8, 4
_ROWS_VERSION, _STORED_ROW_BYTES = 1, 40  # The second is what a row takes on the disk beyond its values.


class ChosenBlocks:
    """Some blocks of a table, as a format is given them."""

    def __init__(self, files: Files, table: BlockTable, numbers: Indices, cancel: CancelToken) -> None:
        self._files, self._table, self._numbers, self._cancel = files, table, numbers, cancel
        self.addresses, sizes, _ = table.take(numbers, cancel)
        self.sizes = sizes.astype(np.int64)
        self._fetched: tuple[Array, Indices, Indices] | None = None

    @property
    def keys(self) -> Indices:
        return self._table.positions_in(self._numbers).copy()

    @property
    def blocks(self) -> Sequence[Block]:
        table, blocks = self._table, []
        for number, at, size in zip(self._numbers.tolist(), self.addresses.tolist(), self.sizes.tolist(), strict=True):
            shard, offset = file_and_offset(at)
            file = OpenFile(self._files, table.shards.infos[shard], self._cancel)
            rows = 1 if table.edges is None else int(table.edges[number + 1] - table.edges[number])
            own_number = number - int(table.firsts[shard])
            blocks.append(Block(file, own_number, offset, size, rows, table.facts(shard).about))
        return blocks

    @property
    def about(self) -> Any:
        return self._table.facts(file_and_offset(int(self.addresses[0]))[0] if len(self.addresses) else None).about

    def fetch(self) -> tuple[Array, Indices, Indices]:
        if self._fetched is None:
            infos = self._table.shards.infos
            self._fetched = *self._files.read(infos, self.addresses, self.sizes, self._cancel), self.sizes
        return self._fetched

    def __iter__(self) -> Iterator[memoryview]:
        buffer, starts, sizes = self.fetch()
        return (buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))


class BlockSource(Source):
    """Blocks of one row are decoded many at a time. Larger ones are decoded alone, once, and their rows are kept."""

    def __init__(self, files: Files, shards: list[Shard], stored: Format, cancel: CancelToken) -> None:
        self.files, self.format = files, stored
        self.table = BlockTable(Shards(files, shards), stored, cancel)
        self.stores_keys = self.table.edges is None and self.table.token_bytes is None
        self._closing = CancelToken()
        self._forget_rows()

    def _forget_rows(self) -> None:
        self._decode_block = partial(_pieces, self.files, self.table, self.format, self._closing)
        self._row_counts = np.diff(self.table.edges) if self.table.edges is not None else NO_POSITIONS
        self._recent = ProcessLocal(partial(RecentRows, self._decode_block, self._row_counts))
        self._stored: Lazy[StoredRows] = Lazy()
        self._misses = 0  # How many reads of one or two rows in a row have each had to begin a block.

    def only(self, fields: Fields) -> Source:
        other = copy.copy(self)
        other.format = self.format.only(fields)
        other._forget_rows()
        return other

    @property
    def known_count(self) -> int:
        return self.table.count

    @property
    def sample_bytes(self) -> int:
        return max(self.table.total_bytes // max(self.table.count, 1), 1)

    def sizes(self, positions: Indices) -> Array:
        return self.table.row_bytes(positions)

    @property
    def plan(self) -> ReadPlan:
        return self.files.plan

    @property
    def is_portable(self) -> bool:
        return self.files.is_portable and self.table.edges is None

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.table.count, self.table.shards.stored_sizes)

    def contents(self, cancel: CancelToken) -> list[str]:
        return self.table.shards.digests(cancel)

    def storages(self) -> list[Files]:
        return [self.files]

    def locate(self, position: int) -> dict[str, Any]:
        entry = self.table.take(self.table.blocks_of(np.array([position])), self._closing)
        shard, offset = file_and_offset(int(entry.addresses[0]))
        return {"path": self.table.shards.infos[shard].name, "offset": offset}

    def close(self) -> None:
        self._closing.cancelled = True
        self.files.close()
        if self._stored.value is not None:
            self._stored.value.close()
        self._forget_rows()

    def block_edges(self) -> Indices | None:
        return self.table.edges

    def lengths(self, positions: Indices) -> Indices | None:
        token_bytes = self.table.token_bytes
        if token_bytes is None:
            return None
        return self.table.take(positions, self._closing).sizes.astype(np.int64) // token_bytes

    def length_totals(self) -> tuple[Indices, Indices] | None:
        totals = [listing.shard.tokens for listing in self.table.shards.listings]
        return None if not totals or None in totals else (self.table.firsts, np.array(totals, np.int64))

    def read_stretches(self, positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns | None:
        if self.table.token_bytes is None:
            return None
        chosen = ChosenBlocks(self.files, self.table, positions, cancel)
        chosen.addresses += starts * self.table.token_bytes
        chosen.sizes = (ends - starts) * self.table.token_bytes
        return self.format.decode(chosen)

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        if self.table.edges is None:
            self.table.shards.require_room_to_inflate()
        elif self.table.total_bytes > RECENT_BYTES // 2:
            self._stored.get(self._open_store)

    def _open_store(self) -> StoredRows:
        shards = self.table.shards
        # A manifest's version stands for those of its shards, each of which is compared with it before it is read.
        manifests = [self.files.versions[listing.manifest] for listing in shards.listings]
        numbers = [listing.number for listing in shards.listings]
        kind = f"rows {_ROWS_VERSION} {np.__version__} {_described(self.format)} {numbers}"
        scratch = self.files.scratch(kind, manifests or shards.infos)
        needed, room = self.table.total_bytes + _STORED_ROW_BYTES * self.table.count, scratch.room()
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
        if self.table.edges is None or not len(positions):
            return self._decode(positions, cancel)
        if self._closing.cancelled:
            raise ValueError("the reader is closed")
        blocks = self.table.blocks_of(positions)
        rows = positions - self.table.edges[blocks]
        self.table.open_for(blocks, cancel)
        is_scattered = np.count_nonzero(np.diff(blocks) < 0) > 4 and len(np.unique(blocks)) > 4
        if is_scattered or self._misses > _MISSES_BEFORE_STORING:
            with contextlib.suppress(StorageError):  # Without room, such reads are only slow.
                self.expect_scattered_reads(cancel)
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


def _pieces(
    files: Files, table: BlockTable, stored: Format, closing: CancelToken, block: int
) -> Iterator[Columns | FormatError]:
    """A block's rows, and then its error if it has one. Many reads may share this, so only closing cancels it."""
    assert table.edges is not None
    left = int(table.edges[block + 1] - table.edges[block])
    try:
        for piece in stored.decode_in_pieces(ChosenBlocks(files, table, np.array([block]), closing)):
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
    """Rows that one format has decoded must not be taken for another's. The user's own may change from run to run."""
    return repr(stored) if is_built_in_format(stored) else f"{type(stored).__qualname__} {secrets.token_hex(8)}"
