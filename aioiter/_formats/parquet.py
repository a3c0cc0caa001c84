"""Parquet, through pyarrow. A row group is a block, of which only the wanted columns are fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aioiter._core.errors import FormatError
from aioiter._formats.arrow_schemas import PIECE_BYTES, arrow_errors, wanted_names
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.fields import Inputs
from aioiter._formats.file_object import FileObject
from aioiter._formats.format import Block, Blocks, Chosen, File
from aioiter._formats.table import Table

_MAGIC = b"PAR1"
_TAIL_BYTES = 64 << 10
_MOST_FOOTER_BYTES = 256 << 20
_KEPT_FOOTER_BYTES, _PARSED_FOOTER_BYTES, _ALWAYS_KEPT = 16 << 20, 2 << 20, 2
_FIRST_ROWS, _MOST_ROWS, _MOST_UNEVEN_ROWS = 16, 1 << 16, 1 << 13
_FETCHED_AT_ONCE = 64 << 20  # The columns of a larger row group are fetched as they are decoded.


class _Latest(dict[str, tuple[Any, int]]):
    """A cache of the latest files' footers, raw or parsed, each with its size. A pickled copy starts empty."""

    def __init__(self, limit: int) -> None:
        self._limit, self._total = limit, 0

    def keep(self, name: str, value: Any, nbytes: int) -> None:
        self[name] = value, nbytes
        self._total += nbytes
        if self._total <= self._limit:
            return
        for oldest in list(self)[:-_ALWAYS_KEPT]:
            if self._total > self._limit // 2:
                self._total -= self.pop(oldest, (None, 0))[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Latest, (self._limit,)


@dataclass(frozen=True)
class Parquet(Table):
    # Footers are cached, so that a row group seldom needs a request for one. Parsed footers are many times larger, so
    # fewer of those are kept.
    _footers: _Latest = field(default_factory=partial(_Latest, _KEPT_FOOTER_BYTES), repr=False, compare=False)
    _parsed: _Latest = field(default_factory=partial(_Latest, _PARSED_FOOTER_BYTES), repr=False, compare=False)

    name = "Parquet"
    suffix = ".parquet"

    def matches(self, name: str, head: bytes) -> bool:
        return head.startswith(_MAGIC) or name.lower().endswith((".parquet", ".parq", ".pq"))

    def index(self, file: File) -> Blocks:
        for kept in self._footers, self._parsed:
            kept.pop(file.name, None)  # It may be of an earlier version of the file.
        with arrow_errors("the footer is damaged") as pyarrow:
            metadata, schema, leaves = self._layout(file, pyarrow)
            groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            rows = [group.num_rows for group in groups]
            spans = [_ranges(group, leaves) or [(0, 0)] for group in groups]
            decoded = sum(
                group.column(leaf).total_uncompressed_size for group in groups if any(rows) for leaf in leaves
            )
        if min(rows, default=0) < 0 or sum(rows) != metadata.num_rows:
            raise FormatError(
                f"the footer is damaged: it says {metadata.num_rows:,} rows, and its groups {sum(rows):,}"
            )
        offsets = [min(offset for offset, _ in each) for each in spans]
        ends = [max(offset + size for offset, size in each) for each in spans]
        row_bytes = max(decoded // max(sum(rows), 1), 0) + 8 * len(leaves) + 1
        sizes = [end - offset for offset, end in zip(offsets, ends, strict=True)]
        return self._facts_of(schema)._replace(offsets=offsets, sizes=sizes, rows=rows, row_bytes=row_bytes)

    def _batches(self, chosen: Chosen) -> Iterator[Any]:
        (block,) = chosen.blocks
        with arrow_errors(f"row group {block.number} is damaged") as pyarrow:
            metadata, _, leaves = self._layout(block.file, pyarrow)
            group = metadata.row_group(block.number)
            ranges = _ranges(group, leaves)
            wanted = sum(size for _, size in ranges)
            parts: Iterable[tuple[int, memoryview]] = []
            is_whole = 0.9 * block.size <= wanted <= _FETCHED_AT_ONCE
            if is_whole and _within(ranges, block):
                parts = [(block.offset, next(iter(chosen)))]  # Small row groups are then fetched together.
            elif wanted <= _FETCHED_AT_ONCE:
                offsets = [offset for offset, _ in ranges]
                parts = zip(offsets, block.file.read_ranges(offsets, [size for _, size in ranges]), strict=True)
            buffer_size = 0 if wanted <= _FETCHED_AT_ONCE else max(_FETCHED_AT_ONCE // len(leaves), 64 << 10)
            reader = _reader(block.file, metadata, parts, min(buffer_size, PIECE_BYTES), pyarrow)
            # An encoding can hide how large text and lists are, so their pieces start small, and grow as they show it.
            columns = [metadata.schema.column(leaf) for leaf in leaves]
            is_even = not any(each.max_repetition_level or "BYTE_ARRAY" in each.physical_type for each in columns)
            most = min(PIECE_BYTES // (8 * len(leaves) + 1) + 1, _MOST_ROWS) if is_even else _MOST_UNEVEN_ROWS
            for batch in reader.iter_batches(most if is_even else _FIRST_ROWS, [block.number], leaves, False):
                if not is_even:
                    fitting = PIECE_BYTES * len(batch) // (batch.get_total_buffer_size() + 1) + 1
                    reader.set_batch_size(min(fitting, 64 * len(batch), most))
                yield batch

    def _layout(self, file: File, pyarrow: Any) -> tuple[Any, Any, list[int]]:
        """The file's metadata, its schema, and the numbers of the stored columns that are wanted."""
        if (found := self._parsed.get(file.name)) is None:
            footer, _ = self._footers.get(file.name) or (None, 0)
            if footer is None:
                footer = _read_footer(file)
                self._footers.keep(file.name, footer, len(footer))
            metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer))
            is_signed = metadata.serialized_size < len(footer) - 8
            leaves: dict[Inputs, list[int]] = {}
            found = (metadata, _reader(file, metadata, [], 0, pyarrow).schema_arrow, is_signed, leaves), len(footer)
            self._parsed.keep(file.name, *found)
        metadata, schema, is_signed, leaves = found[0]
        if self.inputs not in leaves:
            wanted = _leaves(schema, self.inputs)
            if is_signed:
                _require_plain(file, metadata, wanted, pyarrow)
            leaves[self.inputs] = wanted
        return metadata, schema, leaves[self.inputs]


def _reader(file: File, metadata: Any, parts: Iterable[tuple[int, memoryview]], buffer_size: int, pyarrow: Any) -> Any:
    source = FileObject(file.size, parts, file.read)
    options = {"buffer_size": buffer_size, "pre_buffer": False, "page_checksum_verification": True}
    return pyarrow.parquet.ParquetFile(source, metadata=metadata, **options).reader


def _within(ranges: list[tuple[int, int]], block: Block) -> bool:
    return all(block.offset <= offset <= block.offset + block.size - size for offset, size in ranges)


def _require_plain(file: File, metadata: Any, leaves: list[int], pyarrow: Any) -> None:
    """A signed footer may list encrypted columns. Asking pyarrow where one lies aborts, but reading one raises."""
    groups = [number for number in range(metadata.num_row_groups) if metadata.row_group(number).num_rows]
    reader = _reader(file, metadata, [], 64 << 10, pyarrow)
    for leaf in leaves:
        try:
            next(reader.iter_batches(1, groups[:1], [leaf], False), None)
        except OSError as error:
            if "crypt" not in str(error):
                raise
            name = metadata.schema.column(leaf).path
            raise FormatError(f"the column {name!r} is encrypted; name the others with data=") from None


def _read_footer(file: File) -> bytes:
    tail = file.read(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES)
    if len(tail) < 12 or not tail.endswith(_MAGIC):
        head = file.read(0, HEAD_BYTES)
        if head.startswith(_MAGIC):
            raise FormatError("the file is truncated: it has no footer; copy or download it again", offset=file.size)
        raise FormatError(
            f"not a Parquet file: {'it is encrypted' if head[:4] == b'PARE' else describe(head)}", offset=0
        )
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if size > min(file.size - 4, _MOST_FOOTER_BYTES):
        raise FormatError(f"the footer is damaged: it claims {size:,} bytes", offset=file.size - 8)
    return tail[-size:] if size <= len(tail) else file.read(file.size - size, size)


def _leaves(schema: Any, inputs: Inputs) -> list[int]:
    """The numbers of the stored columns that make up the wanted fields. A name with a dot makes paths ambiguous."""
    names = set(wanted_names(schema, inputs))
    leaves: list[int] = []
    first = 0
    for each in schema:
        count = _leaf_count(each.type)
        if each.name in names:
            leaves += range(first, first + count)
        first += count
    return leaves


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(at).type) for at in range(kind.num_fields)) if kind.num_fields else 1


def _ranges(group: Any, leaves: list[int]) -> list[tuple[int, int]]:
    ranges = []
    for chunk in map(group.column, leaves if group.num_rows else ()):
        has_dictionary = chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < chunk.data_page_offset
        ranges.append(
            (chunk.dictionary_page_offset if has_dictionary else chunk.data_page_offset, chunk.total_compressed_size)
        )
    return ranges
