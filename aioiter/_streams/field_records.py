"""Records whose parts have names, in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aioiter._core.arguments import integer
from aioiter._formats.fields import Inputs, names_of
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.records import RecordFormat
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._storage.options import ReadOptions
from aioiter._streams.record_parser import RecordParser
from aioiter._streams.stream import Stream


class _FieldStream(Stream):
    def __init__(self, source: Any, stored: RecordFormat, max_record_bytes: int, options: ReadOptions | None) -> None:
        super().__init__([source], options)
        self._parser = RecordParser(self._names[0], stored, integer("max_record_bytes", max_record_bytes)).run()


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
        super().__init__(source, Jsonl(Inputs.of(data, label)), max_record_bytes, options)
