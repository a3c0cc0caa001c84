"""RecordIO in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import choice, integer
from aioiter._core.columns import Columns, SampleOrError
from aioiter._core.errors import FormatError
from aioiter._formats import recordio
from aioiter._formats.diagnose import HEAD_BYTES, recognise
from aioiter._formats.framing import RecordScanner, ScannedRecords
from aioiter._formats.labels import LabelForm
from aioiter._readers.dataset import cast_labels, check_layouts
from aioiter._readers.label_options import LabelOptions
from aioiter._readers.stream import Parser, Stream, pieces


class RecordStream(Stream):
    """The records of a `.rec`, in one pass. Keys are positions, and the other arguments are as for `RecordReader`.

    source: a binary file (plain, aiofiles or anyio), a sync or async iterable of bytes, or a path such as a FIFO's.
    max_record_bytes: a larger record is refused from its frame's header, before it is buffered.
    """

    def __init__(
        self,
        source: Any,
        *,
        header: bool = True,
        parts: str = "mxnet",
        max_record_bytes: int = 256 << 20,
        label_width: int | None = None,
        detection: bool = False,
        max_objects: int | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
    ) -> None:
        labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        if detection and max_objects is None:
            raise ValueError("a stream cannot look ahead, so detection=True needs max_objects")
        framer = RecordScanner(choice("parts", parts, recordio.PARTS), integer("max_record_bytes", max_record_bytes))
        super().__init__([source])
        self._layouts = labels.layouts
        self._parser = _RecordParser(
            self._names[0], framer, choice("header", header, (True, False)), parts, labels
        ).run()


class _RecordParser:
    def __init__(self, name: str, framer: RecordScanner, header: bool, parts: str, labels: LabelOptions) -> None:
        self._name, self._framer, self._header, self._parts, self._labels = name, framer, header, parts, labels
        self._form: LabelForm | None = None
        self._buffer = bytearray()  # ends at `framer.fed`
        self._count = 0

    def run(self) -> Parser:
        chunk = latest = yield 0
        while latest and len(chunk) < HEAD_BYTES and not chunk.startswith(recordio.MAGIC_BYTES):
            latest = yield 0
            chunk += latest
        if not chunk.startswith(recordio.MAGIC_BYTES) and (kind := recognise(chunk)):
            raise FormatError(f"not a RecordIO file: {kind}", path=self._name, offset=0)
        while chunk:
            for piece in pieces(chunk):
                yield self._feed(piece)
            chunk = latest = latest and (yield 0)
        yield self._feed(b"")

    def _feed(self, piece: bytes) -> list[SampleOrError]:
        self._buffer += piece
        found = self._framer.feed(piece)
        first = self._framer.fed - len(self._buffer)
        items = self._decode(found, first) if len(found.starts) else []
        if done := self._framer.keep_from - first:
            self._buffer = self._buffer[done:]  # a copy, since views of the old one may live on in an error
        return items

    def _decode(self, found: ScannedRecords, first: int) -> list[SampleOrError]:
        starts, buffer = found.starts.tolist(), np.frombuffer(self._buffer, np.uint8)
        records = recordio.decode(buffer, found.starts - first, found.sizes, header=self._header, parts=self._parts)
        records.errors |= {row: FormatError(found.damage[starts[row]]) for row in records.incomplete}
        rows = Columns(
            {"data": records.contents}, {}, self._count + np.arange(len(starts)), records.errors, self._labels.layouts
        )
        self._count += len(starts)
        sound = next((row for row in range(len(starts)) if row not in rows.errors), None)
        if self._header and sound is not None:
            label = records.labels[sound]
            self._form = self._form or self._labels.form(
                label, recordio.has_vector_label(buffer.data[starts[sound] - first :]), lambda: [label]
            )
            rows.label["label"] = self._form.stack(records.labels, rows.errors)
            check_layouts(cast_labels(rows, self._labels.dtype))
        return rows.items(lambda row: {"path": self._name, "offset": starts[row]})
