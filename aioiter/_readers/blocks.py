"""The `Source` for files of any `Format`: it turns positions into blocks, and has the format decode those."""

from __future__ import annotations

import contextlib
import copy
import errno
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns, Fields
from aioiter._core.errors import FormatError, StorageError, errors_in
from aioiter._core.read_plan import ReadPlan
from aioiter._formats.format import Block, Blocks, Format
from aioiter._items.samples import snapshot
from aioiter._readers.decoded import RECENT_BYTES, RecentRows, StoredRows
from aioiter._readers.shards import OpenFile, Shard, digests_of, require_within
from aioiter._readers.source import Fingerprint, Source
from aioiter._storage.files import Files
from aioiter._storage.ranges import MAX_FILES, address, file_and_offset
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import Lazy, ProcessLocal

_MISSES_BEFORE_STORING = 8
_DECODERS = 8
_ROWS_VERSION, _STORED_ROW_BYTES = 1, 40  # The second is what a row takes on the disk beyond its values.


class BlockTable:
    """The blocks of all files, end to end. It takes over the indexes, so that no block is ever held twice."""

    def __init__(self, shards: list[Shard], indexes: list[Blocks]) -> None:
        _require_one_schema(shards, indexes)
        self.shards, self.abouts, self.token_bytes = shards, [index.about for index in indexes], indexes[0].token_bytes
        self.firsts = np.cumsum([0, *(len(index.offsets) for index in indexes)])  # The first block of each file.
        self.edges: Indices | None = None  # The first position of each block, and the count, unless all have one row.
        if any(index.rows is not None for index in indexes):
            rows = [np.ones(len(each.offsets)) if each.rows is None else each.rows for each in indexes]
            self.edges = np.append(0, np.concatenate(rows).astype(np.int64).cumsum())
        stated = (
            np.repeat([index.row_bytes or 0 for index in indexes], np.diff(self.firsts))
            if self.edges is not None
            else 0
        )
        self.addresses, self.sizes = _joined(shards, indexes)
        self.count, self.row_bytes = len(self.sizes), self.sizes
        self.total_bytes = int(self.sizes.sum(dtype=np.int64))
        if self.edges is not None:
            self.row_bytes = np.where(stated, stated, self.sizes // np.maximum(np.diff(self.edges), 1) + 1)
            self.count, self.total_bytes = int(self.edges[-1]), int((self.row_bytes * np.diff(self.edges)).sum())

    def blocks_of(self, positions: Indices) -> Indices:
        return positions if self.edges is None else self.edges.searchsorted(positions, "right") - 1

    def positions_in(self, blocks: Indices) -> Indices:
        if self.edges is None or not len(blocks):
            return blocks
        return np.concatenate([np.arange(*self.edges[block : block + 2]) for block in blocks.tolist()])


def _require_one_schema(shards: list[Shard], indexes: list[Blocks]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for shard, index in zip(shards, indexes, strict=True):
        for name, kind in index.schema.items():
            first_kind, first_name = seen.setdefault(name, (kind, shard.file.name))
            if kind != first_kind:
                reason = f"the shards differ in {name}: {kind} here, and {first_kind} in {first_name}"
                raise FormatError(f"{reason}. Name the fields that they share with data=", path=shard.file.name)


def _joined(shards: list[Shard], indexes: list[Blocks]) -> tuple[Indices, Array]:
    parts = []
    for number, shard in enumerate(shards):
        offsets, sizes = np.asarray(indexes[number].offsets, np.int64), np.asarray(indexes[number].sizes)
        indexes[number] = Blocks((), ())
        for at in range(0, len(sizes), 1 << 20):
            require_within(offsets[at : at + (1 << 20)], sizes[at : at + (1 << 20)].astype(np.int64), shard.file)
        parts.append((offsets, sizes.astype(np.uint32 if sizes.max(initial=0) < 2**32 else np.int64, copy=False)))
    if len(parts) == 1:
        return parts[0]
    ends = np.cumsum([len(offsets) for offsets, _ in parts]).tolist()
    addresses, all_sizes = (
        np.empty(ends[-1], np.int64),
        np.empty(ends[-1], np.result_type(*{each.dtype for _, each in parts})),
    )
    while parts:
        (offsets, sizes), end = parts.pop(), ends.pop()
        np.add(offsets, address(len(parts)), out=addresses[end - len(sizes) : end])
        all_sizes[end - len(sizes) : end] = sizes
    return addresses, all_sizes


class ChosenBlocks:
    """Some blocks of a table, as a format is given them."""

    def __init__(self, files: Files, table: BlockTable, numbers: Indices, cancel: CancelToken) -> None:
        self._files, self._table, self._numbers, self._cancel = files, table, numbers, cancel
        self.addresses, self.sizes = table.addresses[numbers], table.sizes[numbers].astype(np.int64)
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

    @property
    def about(self) -> Any:
        return self._table.abouts[file_and_offset(int(self.addresses[0]))[0] if len(self.addresses) else 0]

    def fetch(self) -> tuple[Array, Indices, Indices]:
        if self._fetched is None:
            infos = [shard.file for shard in self._table.shards]
            self._fetched = *self._files.read(infos, self.addresses, self.sizes, self._cancel), self.sizes
        return self._fetched

    def __iter__(self) -> Iterator[memoryview]:
        buffer, starts, sizes = self.fetch()
        return (buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))


class BlockSource(Source):
    """Blocks of one row are decoded many at a time. Larger ones are decoded alone, once, and their rows are kept."""

    def __init__(self, files: Files, shards: list[Shard], stored: Format, cancel: CancelToken) -> None:
        def index(number: int) -> Blocks:
            with errors_in(shards[number].file.name):
                return stored.index(OpenFile(files, shards[number].file, cancel))

        self.files, self.format = files, stored
        self.table = BlockTable(shards, files.each(index, len(shards), cancel))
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
        return self.table.row_bytes[self.table.blocks_of(positions)]

    @property
    def plan(self) -> ReadPlan:
        return self.files.plan

    @property
    def is_portable(self) -> bool:
        return self.files.is_portable and self.table.edges is None

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.table.count, [shard.file.size for shard in self.table.shards])

    def contents(self, cancel: CancelToken) -> list[str]:
        return digests_of(self.files, self.table.shards, cancel)

    def storages(self) -> list[Files]:
        return [self.files]

    def locate(self, position: int) -> dict[str, Any]:
        shard, offset = file_and_offset(int(self.table.addresses[self.table.blocks_of(np.array(position))]))
        return {"path": self.table.shards[shard].file.name, "offset": offset}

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
        return None if token_bytes is None else self.table.sizes[positions].astype(np.int64) // token_bytes

    def read_stretches(self, positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns | None:
        if self.table.token_bytes is None:
            return None
        chosen = ChosenBlocks(self.files, self.table, positions, cancel)
        chosen.addresses += starts * self.table.token_bytes
        chosen.sizes = (ends - starts) * self.table.token_bytes
        return self.format.decode(chosen)

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        if self.table.edges is not None and self.table.total_bytes > RECENT_BYTES // 2:
            self._stored.get(self._open_store)

    def _open_store(self) -> StoredRows:
        scratch = self.files.scratch(
            f"rows {_ROWS_VERSION} {np.__version__} {_described(self.format)}",
            [each.file for each in self.table.shards],
        )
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
        parts = [part for run in equal_runs(blocks) for part in recent.read(int(blocks[run.start]), rows[run], cancel)]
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
    is_built_in = type(stored).__module__.startswith("aioiter.")
    return repr(stored) if is_built_in else f"{type(stored).__qualname__} {secrets.token_hex(8)}"
