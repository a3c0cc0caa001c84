"""Arrow's stream and file formats. A record batch is a block. See Arrow's Message.fbs and File.fbs."""

from __future__ import annotations

import bisect
import itertools
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._formats import flatbuffers
from aioiter._formats.arrow_schemas import PIECE_BYTES, arrow_errors, wanted_names
from aioiter._formats.arrow_values import taken
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.file_object import FileObject
from aioiter._formats.format import Block, Blocks, Chosen, File
from aioiter._formats.table import Table

_MAGIC, _CONTINUATION = b"ARROW1", b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_USUAL_HEADER_BYTES, _MOST_HEADER_BYTES = 4096, 64 << 20
_TAIL_BYTES, _SMALL_MESSAGE_BYTES, _READ_AHEAD_BYTES = 64 << 10, 128 << 10, 1 << 20
_MOST_PADDING = 80  # Writers align messages to at most 64 bytes, and an end mark may follow the last.
_AGAIN = "copy or download it again"


class _Message(NamedTuple):
    kind: int
    offset: int
    size: int
    rows: int


class _About(NamedTuple):
    """The messages that must be read before a batch can be."""

    schema: bytes  # As a message.
    dictionaries: list[_Message]  # In the order of the file.
    is_stream: bool  # If so, only the dictionaries that precede a batch apply to it.


@dataclass(frozen=True)
class Arrow(Table):
    name = "Arrow"
    suffix = ".arrow"

    def matches(self, name: str, head: bytes) -> bool:
        is_stream = head.startswith(_CONTINUATION) and head[8:12] == b"\x10\0\0\0"
        return is_stream or head.startswith(_MAGIC) or name.lower().endswith((".arrow", ".arrows", ".feather"))

    def may_be_shard(self, name: str) -> bool:
        """Hugging Face's `datasets` keeps the results of `map` and `shuffle` beside the shards."""
        return not re.fullmatch(r"(cache-.*\.arrow|tmp\w+)", os.path.basename(name))

    def index(self, file: File) -> Blocks:
        head = file.head or file.read(0, HEAD_BYTES)
        is_stream = head.startswith(_CONTINUATION)
        if not is_stream and not head.startswith(_MAGIC):
            raise FormatError(f"not an Arrow file: {describe(head)}", offset=0)
        stored_schema, messages = _walk_stream(file) if is_stream else _read_footer(file)
        with arrow_errors("the schema is damaged") as pyarrow:
            facts = self._facts_of(pyarrow.ipc.open_stream(stored_schema).schema)
        batches = [each for each in messages if each.kind == _RECORD_BATCH]
        about = _About(stored_schema, [each for each in messages if each.kind == _DICTIONARY], is_stream)
        _, offsets, sizes, rows = np.array(batches, np.int64).reshape(-1, 4).T
        return facts._replace(offsets=offsets.copy(), sizes=sizes.copy(), rows=rows.copy(), about=about)

    def _batches(self, chosen: Chosen) -> Iterator[Any]:
        (block,), (stored,) = chosen.blocks, chosen
        with arrow_errors(f"batch {block.number} is damaged") as pyarrow:
            batch = _read_batch(block, stored, pyarrow)
            batch = batch.select(wanted_names(batch.schema, self.inputs))
            batch.validate(full=True)
            count = -(-batch.get_total_buffer_size() // PIECE_BYTES)
            for rows in np.array_split(np.arange(block.rows), max(min(count, block.rows), 1)):
                # A copy lets the rest of a large batch go.
                columns = [each if count < 2 else taken(each, rows) for each in batch.columns]
                yield pyarrow.record_batch(columns, schema=batch.schema)


def _read_batch(block: Block, stored: memoryview, pyarrow: Any) -> Any:
    """Read one batch, from a stream that is put together from just the messages that it needs."""
    schema, dictionaries, is_stream = block.about
    if is_stream:
        dictionaries = dictionaries[: bisect.bisect(dictionaries, block.offset, key=lambda each: each.offset)]
    fetched = block.file.read_ranges([each.offset for each in dictionaries], [each.size for each in dictionaries])
    messages = [memoryview(schema), *fetched, stored]
    *offsets, size = itertools.accumulate(map(len, messages), initial=0)
    stream = FileObject(size, zip(offsets, messages, strict=True), lambda offset, size: b"")
    for batch in pyarrow.ipc.open_stream(stream):
        return batch
    raise FormatError(f"batch {block.number} is damaged: it is not where its file says")


def _walk_stream(file: File) -> tuple[bytes, list[_Message]]:
    """A stream has no footer, so each header must be read. Those of small messages come many to a read."""
    messages: list[_Message] = []
    offset, start, held = 0, 0, b""
    while True:
        if offset + _USUAL_HEADER_BYTES > start + len(held) and start + len(held) < file.size:
            is_small = len(messages) > 1 and messages[-1].size < _SMALL_MESSAGE_BYTES
            start, held = offset, file.read(offset, _READ_AHEAD_BYTES if is_small else _USUAL_HEADER_BYTES)
        message = _message_at(file, offset, held[offset - start : offset - start + _USUAL_HEADER_BYTES])
        if message is None:
            break
        if message.kind not in ((_DICTIONARY, _RECORD_BATCH) if messages else (_SCHEMA,)):
            raise FormatError("the file is damaged: this message is out of place", offset=offset)
        messages.append(message)
        offset += message.size
    if offset + 8 < file.size:
        raise FormatError("the stream ends here, but the file goes on, as if several were joined", offset=offset)
    return file.read(0, messages[0].size if messages else 0), messages[1:]


def _read_footer(file: File) -> tuple[bytes, list[_Message]]:
    tail = file.read(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES)
    if len(tail) < 18 or not tail.endswith(_MAGIC):
        raise FormatError(f"the file is truncated: it has no footer; {_AGAIN}", offset=file.size)
    size = int.from_bytes(tail[-10:-6], "little")
    start = file.size - 10 - size
    try:
        if start < 8 or size > _MOST_HEADER_BYTES:
            raise struct.error
        footer = tail[-10 - size : -10] if size + 10 <= len(tail) else file.read(start, size)
        table = flatbuffers.root(footer)
        dictionaries, batches = (flatbuffers.structs(footer, table, number, "<QI4xQ") for number in (2, 3))
        schema = _schema_message(footer, table)
    except struct.error:
        raise FormatError(f"the footer is damaged; {_AGAIN}", offset=max(start, 0)) from None
    _require_all_listed(sorted(dictionaries + batches), start, size)
    heads = file.read_ranges([offset for offset, _, _ in batches], [header for _, header, _ in batches])
    messages = [_Message(_DICTIONARY, offset, header + body, 0) for offset, header, body in dictionaries]
    for (offset, header, body), head in zip(batches, heads, strict=True):
        message = _message_at(file, offset, bytes(head))
        if message is None or (message.kind, message.size) != (_RECORD_BATCH, header + body):
            raise FormatError("the file is damaged: its footer lists a batch that is not here", offset=offset)
        messages.append(message)
    return schema, messages


def _require_all_listed(listed: list[tuple[int, ...]], footer_start: int, footer_bytes: int) -> None:
    """The messages must fill the file. Before the first comes only the schema, which the footer repeats."""
    end, slack = 8, footer_bytes + _MOST_PADDING
    for offset, header, body in [*listed, (footer_start, 0, 0)]:
        if not 0 <= offset - end <= slack:
            raise FormatError(f"the footer is damaged: it does not list what is here; {_AGAIN}", offset=end)
        end, slack = offset + header + body, _MOST_PADDING


def _schema_message(footer: bytes, table: int) -> bytes:
    """A message whose header is the footer's schema. Not every writer starts its files with a sound one."""
    layout = struct.pack("<5H2x", 10, 12, 4, 6, 8)  # Its size, the table's, and where the table's three fields are.
    version, schema = flatbuffers.scalar(footer, table, 0, "<h"), flatbuffers.child(footer, table, 1)
    message = struct.pack("<I", 16) + layout + struct.pack("<ihBxI4x", 12, version, _SCHEMA, 8 + schema) + footer
    message += bytes(-len(message) % 8)
    return _CONTINUATION + struct.pack("<I", len(message)) + message


def _message_at(file: File, offset: int, head: bytes) -> _Message | None:
    """Parse the message at `offset`, whose first bytes are `head`. None for the end mark."""
    header_bytes = int.from_bytes(head[4:8], "little")
    if len(head) < 8 or offset + 8 + header_bytes > file.size:
        raise FormatError(f"the file is truncated: it has no end mark; {_AGAIN}", offset=offset)
    try:
        if not head.startswith(_CONTINUATION) or header_bytes > _MOST_HEADER_BYTES:
            raise struct.error
        if not header_bytes:
            return None
        header = head[8:] if header_bytes + 8 <= len(head) else file.read(offset + 8, header_bytes)
        table = flatbuffers.root(header)
        kind, body_bytes = flatbuffers.scalar(header, table, 1, "<B"), flatbuffers.scalar(header, table, 3, "<Q")
        rows = _rows(header, flatbuffers.child(header, table, 2), body_bytes) if kind == _RECORD_BATCH else 0
    except struct.error:
        raise FormatError("the file is damaged: no sound message starts here", offset=offset) from None
    if offset + 8 + header_bytes + body_bytes > file.size:
        raise FormatError(f"the file is truncated inside this batch; {_AGAIN}", offset=offset)
    return _Message(kind, offset, 8 + header_bytes + body_bytes, rows)


def _rows(header: bytes, batch: int, body_bytes: int) -> int:
    """An empty batch is never decoded, so its first column must agree here that it is empty."""
    if not (rows := flatbuffers.scalar(header, batch, 0, "<Q")):
        columns = flatbuffers.structs(header, batch, 1, "<QQ")
        claimed = columns[0][0] if columns else body_bytes
        if claimed:
            raise struct.error
    if rows >= 2**31:
        raise struct.error
    return rows
