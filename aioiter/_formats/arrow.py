"""Arrow's stream and file formats. The second is the first between two marks. A record batch is a block."""

from __future__ import annotations

import os
import re
import struct
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aioiter._core.columns import Columns, Fields
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_values import arrow_errors, columns_from, schema_for, wanted_names
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Blocks, Chosen, File, Format

_MAGIC, _CONTINUATION = b"ARROW1", b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_USUAL_HEADER_BYTES, _MOST_HEADER_BYTES = 4096, 64 << 20


class _About(NamedTuple):
    """What a batch needs before it: the ranges of the schema and the dictionaries, and how many precede each batch."""

    ranges: list[tuple[int, int]]
    needed: list[int]
    schema: bytes


@dataclass(frozen=True)
class Arrow(Format):
    """With no `data`, a sample's data is a dict of every column."""

    inputs: Inputs = Inputs()  # noqa: RUF009

    name = "Arrow"
    suffix = ".arrow"
    is_stable = True

    def matches(self, name: str, head: bytes) -> bool:
        is_stream = head.startswith(_CONTINUATION) and head[8:12] == b"\x10\0\0\0"
        return is_stream or head.startswith(_MAGIC) or name.lower().endswith((".arrow", ".arrows", ".feather"))

    def may_be_shard(self, name: str) -> bool:
        """Hugging Face's `datasets` keeps the results of `map` and `shuffle` beside the shards."""
        return not re.fullmatch(r"(cache-.*\.arrow|tmp\w+)", os.path.basename(name))

    def only(self, fields: Fields) -> Arrow:
        return replace(self, inputs=self.inputs.only(fields))

    def index(self, file: File) -> Blocks:
        head = file.read(0, HEAD_BYTES)
        is_file = head.startswith(_MAGIC)
        if not is_file and not head.startswith(_CONTINUATION):
            raise FormatError(f"not an Arrow file: {describe(head)}", offset=0)
        offset, about = 8 if is_file else 0, _About([], [], b"")
        offsets, sizes, rows = [], [], []
        while message := _message_at(file, offset):
            kind, size, count = message
            if kind == _RECORD_BATCH and about.schema:
                offsets.append(offset)
                sizes.append(size)
                rows.append(count)
                about.needed.append(len(about.ranges))
            elif kind == _DICTIONARY and about.schema:
                about.ranges.append((offset, size))
            elif kind == _SCHEMA and not about.schema:
                about = about._replace(schema=file.read(offset, size))
            else:
                raise FormatError("the file is damaged: this message is out of place", offset=offset)
            offset += size
        if not is_file and offset + 8 < file.size:
            raise FormatError("the stream ends here, but the file goes on, as if several were joined", offset=offset)
        with arrow_errors("the schema is damaged") as pyarrow:
            schema = schema_for(pyarrow.ipc.open_stream(about.schema).schema, self.inputs)
        return Blocks(offsets, sizes, rows, about=about, schema=schema)

    def decode(self, chosen: Chosen) -> Columns:
        pieces = []
        for block, stored in zip(chosen.blocks, chosen, strict=True):
            ranges = block.about.ranges[: block.about.needed[block.number]]
            dictionaries = block.file.read_ranges([offset for offset, _ in ranges], [size for _, size in ranges])
            with arrow_errors(f"batch {block.number} is damaged") as pyarrow:
                batch = pyarrow.ipc.open_stream(b"".join([block.about.schema, *dictionaries, stored])).read_next_batch()
                batch = batch.select(wanted_names(batch.schema, self.inputs))
                batch.validate(full=True)
                pieces.append(columns_from(batch, self.inputs, np.arange(block.rows)))
        return replace(Columns.join(pieces), keys=chosen.keys) if pieces else Columns({}, chosen.keys)


def _message_at(file: File, offset: int) -> tuple[int, int, int] | None:
    """Its kind, its size and its rows, from its FlatBuffer. None for the end mark. See Arrow's Message.fbs."""
    head = file.read(offset, _USUAL_HEADER_BYTES)
    header_bytes = int.from_bytes(head[4:8], "little")
    if len(head) < 8 or offset + 8 + header_bytes > file.size:
        raise FormatError("the file is truncated: it has no end mark; copy or download it again", offset=offset)
    try:
        if not head.startswith(_CONTINUATION) or header_bytes > _MOST_HEADER_BYTES:
            raise struct.error
        if not header_bytes:
            return None
        header = head[8:] if header_bytes + 8 <= len(head) else file.read(offset + 8, header_bytes)
        (root,) = struct.unpack_from("<I", header)
        kind, body_bytes = _scalar(header, root, 1, "<B"), _scalar(header, root, 3, "<Q")
        inner = _field(header, root, 2) + _scalar(header, root, 2, "<I")
        rows = _scalar(header, inner, 0, "<Q") if kind == _RECORD_BATCH else 0
        if rows >= 2**31:
            raise struct.error
    except struct.error:
        raise FormatError("the file is damaged: no sound message starts here", offset=offset) from None
    if offset + 8 + header_bytes + body_bytes > file.size:
        raise FormatError("the file is truncated inside this batch; copy or download it again", offset=offset)
    return kind, 8 + header_bytes + body_bytes, rows


def _field(buffer: bytes, table: int, number: int) -> int:
    """Where a table keeps a field, or 0 if it has the default."""
    layout = table - struct.unpack_from("<i", buffer, table)[0]
    entry = 4 + 2 * number
    distance = (
        struct.unpack_from("<H", buffer, layout + entry)[0]
        if entry < struct.unpack_from("<H", buffer, layout)[0]
        else 0
    )
    return int(table + distance) if distance else 0


def _scalar(buffer: bytes, table: int, number: int, code: str) -> int:
    place = _field(buffer, table, number)
    return int(struct.unpack_from(code, buffer, place)[0]) if place else 0
