"""Records whose parts have names, in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aioiter._core.arguments import integer
from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import missing, with_location
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.fields import Inputs, names_of
from aioiter._formats.jsonl import ARRAY_OF_OBJECTS, SEARCHED_ROWS, TYPED_ROWS, Jsonl, one_array
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._storage.options import ReadOptions
from aioiter._streams.record_parser import RecordParser
from aioiter._streams.stream import Parser, Stream


class _FieldStream(Stream):
    def __init__(
        self, source: Any, stored: RecordFormat, max_record_bytes: int, options: ReadOptions | None, decode: Any = None
    ) -> None:
        super().__init__([source], options)
        self._parser = RecordParser(self._names[0], stored, integer("max_record_bytes", max_record_bytes), decode).run()


class TFRecordStream(_FieldStream):
    """A TFRecord file in one pass.

    `data`, `label` and `lists` are as for `TFRecordReader`, but a stream cannot look ahead to find its lists.
    `source`, `max_record_bytes` and `options` are as for `RecordStream`.
    """

    def __init__(
        self,
        source: Any,
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        lists: Sequence[str] | None = None,
        max_record_bytes: int = 256 << 20,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(source, TFRecord(Inputs.of(data, label), names_of("lists", lists)), max_record_bytes, options)


class TarStream(_FieldStream):
    """A tar shard in one pass.

    `data`, `label` and `decode` are as for `TarReader`.
    `source`, `max_record_bytes` and `options` are as for `RecordStream`.
    """

    def __init__(
        self,
        source: Any,
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        decode: bool = False,
        max_record_bytes: int = 256 << 20,
        options: ReadOptions | None = None,
    ) -> None:
        super().__init__(source, Tar(Inputs.of(data, label), decodes=decode), max_record_bytes, options)


class JsonlStream(_FieldStream):
    """JSON Lines in one pass. This needs the extra `json`.

    `data` and `label` are as for `JsonlReader`.
    `source`, `max_record_bytes` and `options` are as for `RecordStream`.
    """

    def __init__(
        self,
        source: Any,
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        max_record_bytes: int = 256 << 20,
        options: ReadOptions | None = None,
    ) -> None:
        stored = Jsonl(Inputs.of(data, label))
        super().__init__(source, stored, max_record_bytes, options, partial(_decode_and_learn, stored))
        self._parser = _requiring_names(self._parser, stored, self._names[0])


def _requiring_names(parser: Parser, stored: Jsonl, name: str) -> Parser:
    """Run the parser, and raise at its end if no row had one of the named keys, which is then surely misspelt."""
    yield from parser
    if stored.known.rows and (unseen := stored.unseen_names()):
        raise with_location(missing("field", min(unseen), stored.known.names), path=name)


def _decode_and_learn(stored: Jsonl, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
    """A stream cannot look ahead, so it finds the types of its columns as their first rows come."""
    known = stored.known
    if known.has_objects is None:
        head = buffer[starts[0] : starts[0] + HEAD_BYTES].tobytes()
        if ARRAY_OF_OBJECTS.match(head):  # Only the file's end could show that more such lines follow.
            raise one_array()
        stored.begin(head)
    if known.rows < TYPED_ROWS:
        first = slice(TYPED_ROWS - known.rows)
        rows = replace(stored, inputs=Inputs()).decode_records(buffer, starts[first], sizes[first], keys[first]).columns
        known.learn([rows.fields["data"][row] for row in rows.sound_rows().tolist() if sizes[row]])
    return replace(stored, may_lack=keys[0] < SEARCHED_ROWS).decode_records(buffer, starts, sizes, keys)
