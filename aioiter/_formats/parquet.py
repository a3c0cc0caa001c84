"""Parquet, through pyarrow. A row group is a block, of which only the wanted columns are fetched."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aioiter._core.columns import Columns, Fields
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_values import arrow_errors, columns_from, schema_for, wanted_names
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Block, Blocks, Chosen, File, Format

_MAGIC = b"PAR1"
_TAIL_BYTES = 64 << 10
_MOST_FOOTER_BYTES = 256 << 20
_KEPT_FOOTER_BYTES = 16 << 20
_PIECE_BYTES = 8 << 20
_FETCHED_AT_ONCE = 64 << 20  # The columns of a larger row group are fetched as they are decoded.


class _Footers(dict[str, bytes]):
    """The latest footers, so that a row group seldom costs a request for its own. A pickled copy starts empty."""

    total = 0

    def keep(self, name: str, footer: bytes) -> None:
        self[name], self.total = footer, self.total + len(footer)
        for oldest in list(self)[:-1] if self.total > _KEPT_FOOTER_BYTES else ():
            if self.total > _KEPT_FOOTER_BYTES // 2:
                self.total -= len(self.pop(oldest, b""))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Footers, ()


@dataclass(frozen=True)
class Parquet(Format):
    """With no `data`, a sample's data is a dict of every column."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    _footers: _Footers = field(default_factory=_Footers, repr=False, compare=False)

    name = "Parquet"
    suffix = ".parquet"
    is_stable = True

    def matches(self, name: str, head: bytes) -> bool:
        return head.startswith(_MAGIC) or name.lower().endswith((".parquet", ".parq", ".pq"))

    def only(self, fields: Fields) -> Parquet:
        return replace(self, inputs=self.inputs.only(fields))

    def index(self, file: File) -> Blocks:
        self._footers.pop(file.name, None)  # It may be of an earlier version of the file.
        with arrow_errors("the footer is damaged") as pyarrow:
            metadata = self._metadata(file, pyarrow)
            schema = metadata.schema.to_arrow_schema()
            leaves = _leaves(schema, self.inputs)
            groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
            rows = [group.num_rows for group in groups]
            spans = [_ranges(group, leaves) or [(0, 0)] for group in groups]
            decoded = sum(group.column(leaf).total_uncompressed_size for group in groups for leaf in leaves)
        if min(rows, default=0) < 0 or sum(rows) != metadata.num_rows:
            raise FormatError(
                f"the footer is damaged: it says {metadata.num_rows:,} rows, and its groups {sum(rows):,}"
            )
        offsets = [min(offset for offset, _ in each) for each in spans]
        ends = [max(offset + size for offset, size in each) for each in spans]
        row_bytes = max(decoded // max(sum(rows), 1), 0) + 8 * len(leaves) + 1
        sizes = [end - offset for offset, end in zip(offsets, ends, strict=True)]
        return Blocks(offsets, sizes, rows, row_bytes, schema=schema_for(schema, self.inputs))

    def decode(self, chosen: Chosen) -> Columns:
        pieces = [piece for block in chosen.blocks for piece in self._pieces(block)]
        return replace(Columns.join(pieces), keys=chosen.keys) if pieces else Columns({}, chosen.keys)

    def decode_in_pieces(self, chosen: Chosen) -> Iterator[Columns]:
        return self._pieces(chosen.blocks[0])

    def _pieces(self, block: Block) -> Iterator[Columns]:
        with arrow_errors(f"row group {block.number} is damaged") as pyarrow:
            metadata = self._metadata(block.file, pyarrow)
            schema, group = metadata.schema.to_arrow_schema(), metadata.row_group(block.number)
            leaves = _leaves(schema, self.inputs)
            ranges = _ranges(group, leaves)
            is_small = sum(size for _, size in ranges) <= _FETCHED_AT_ONCE
            reader = pyarrow.parquet.ParquetFile(
                _FileObject(block.file, ranges if is_small else []),
                metadata=metadata,
                buffer_size=0 if is_small else _PIECE_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            ).reader
            decoded = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            rows = min(max(_PIECE_BYTES * block.rows // max(decoded, 1), 1), 1 << 16)
            for batch in reader.iter_batches(rows, [block.number], leaves, use_threads=False):
                yield columns_from(batch, self.inputs, np.arange(len(batch)))

    def _metadata(self, file: File, pyarrow: Any) -> Any:
        if (footer := self._footers.get(file.name)) is None:
            self._footers.keep(file.name, footer := _read_footer(file))
        return pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer))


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
    names, leaves, first = wanted_names(schema, inputs), list[int](), 0
    for each in schema:
        count = _leaf_count(each.type)
        leaves += range(first, first + count) if each.name in names else ()
        first += count
    return leaves


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(at).type) for at in range(kind.num_fields)) if kind.num_fields else 1


def _ranges(group: Any, leaves: list[int]) -> list[tuple[int, int]]:
    ranges = []
    for chunk in map(group.column, leaves):
        has_dictionary = chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < chunk.data_page_offset
        ranges.append(
            (chunk.dictionary_page_offset if has_dictionary else chunk.data_page_offset, chunk.total_compressed_size)
        )
    return ranges if group.num_rows else []


class _FileObject(io.RawIOBase):
    """The file as pyarrow wants it. The given ranges are fetched together, and anything else when it is read."""

    def __init__(self, file: File, ranges: list[tuple[int, int]]) -> None:
        self._file, self._at = file, 0
        offsets, sizes = [offset for offset, _ in ranges], [size for _, size in ranges]
        self._fetched = list(zip(offsets, file.read_ranges(offsets, sizes), strict=True))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        at = self._at
        content = next(
            (bytes(each[at - start :][:size]) for start, each in self._fetched if 0 <= at - start <= len(each) - size),
            None,
        )
        content = self._file.read(at, size) if content is None else content
        self._at += len(content)
        return content
