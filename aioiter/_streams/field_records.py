"""TFRecord files and tar shards in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aioiter._core.arguments import integer
from aioiter._formats.fields import inputs_of
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._storage.options import ReadOptions
from aioiter._streams.record_parser import RecordParser
from aioiter._streams.stream import Stream


class _FieldStream(Stream):
    _format: type[TFRecord | Tar]

    def __init__(
        self,
        source: Any,
        *,
        data: str | Sequence[str] | None = None,
        label: str | Sequence[str] | None = None,
        max_record_bytes: int = 256 << 20,
        options: ReadOptions | None = None,
    ) -> None:
        stored = self._format(inputs_of("data", data), inputs_of("label", label))
        super().__init__([source], options)
        self._layouts = {}
        self._parser = RecordParser(self._names[0], stored, integer("max_record_bytes", max_record_bytes)).run()


class TFRecordStream(_FieldStream):
    """A TFRecord file in one pass.

    `data` and `label` are as for `TFRecordReader`.
    `source`, `max_record_bytes` and `options` are as for `RecordStream`.
    """

    _format = TFRecord


class TarStream(_FieldStream):
    """A tar shard in one pass.

    `data` and `label` are as for `TarReader`. `source`, `max_record_bytes` and `options` are as for `RecordStream`.
    """

    _format = Tar
