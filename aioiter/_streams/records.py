"""RecordIO in one pass."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import Array, Indices
from aioiter._core.casts import check_layouts
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import Identities, is_range
from aioiter._formats.recordio import frames
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.records import Decoded
from aioiter._storage.options import ReadOptions
from aioiter._streams.record_parser import NotASample, RecordParser
from aioiter._streams.stream import Stream

_RANGE_RECORD_BYTES = 44  # A frame, a header and three label values.


class RecordStream(Stream):
    """The records of a `.rec`, in one pass, for `for`, `async for` or a batcher.

    `header`, `parts`, `label_width`, `detection`, `max_objects`, `label_dtype`, `label_layout` and `options` are as for
    `RecordReader`.

    Args:
        source: A path or URL, a binary file (plain, aiofiles or anyio), an object with an async `read(size)`, `bytes`,
            or a sync or async iterable of `bytes`. A handle stays open.
        max_record_bytes: A larger record is refused from its frame's header, before it is buffered.
        faces: Whether this is a face set. Without it, only one that starts with its key 0 is recognised.
        ids: Whether a sample's key is the id in its header. By default it is its position, except in a face set.
    """

    def __init__(
        self,
        source: Any,
        *,
        header: bool = True,
        parts: str = "mxnet",
        max_record_bytes: int = 256 << 20,
        faces: bool | None = None,
        ids: bool | None = None,
        label_width: int | None = None,
        detection: bool = False,
        max_objects: int | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        if detection and max_objects is None:
            raise ValueError("a stream cannot look ahead, so detection=True needs max_objects")
        stored = RecordIO(choice("header", header, (True, False)), choice("parts", parts, frames.PARTS))
        if not header and (faces or ids):
            raise ValueError("faces and ids read the records' headers, so they need header=True")
        is_faces = choice("faces", faces, (None, True, False)) if labels.could_be_faces(faces) and header else False
        super().__init__([source], options)
        limit = integer("max_record_bytes", max_record_bytes)
        self._parser = RecordParser(self._names[0], stored, limit, _Decoder(stored, labels, is_faces, ids).decode).run()


class _Decoder:
    """Decodes records, with the label shape of the first sound one."""

    def __init__(self, stored: RecordIO, labels: LabelOptions, faces: bool | None, ids: bool | None) -> None:
        self._format = self._packed = stored
        self._labels, self._faces, self._ids = labels, faces, ids
        self._has_met_ranges = False

    def decode(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        if not self._packed.header:
            return self._packed.decode_records(buffer, starts, sizes, keys)
        ids = frames.ids_at(buffer, starts, sizes, self._packed.parts)
        if self._format.label_form is None:
            self._choose_label_form(buffer, starts, sizes, keys, ids)
        decoded = self._format.decode_records(buffer, starts, sizes, keys)
        if self._format.label_form is not None:
            check_layouts(decoded.columns)
        if self._faces is not False:
            self._find_ranges(decoded.columns, buffer, starts, sizes, ids)
        keys_are_ids = self._faces if self._ids is None else self._ids
        if keys_are_ids:
            decoded.columns.keys = ids
        return decoded

    def _choose_label_form(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices, ids: Indices) -> None:
        packed, incomplete, _ = self._packed.decode_records(buffer, starts, sizes, keys)
        sound = [row for row in range(len(packed)) if row not in packed.errors and row not in incomplete]
        if not sound:
            return
        label = packed.fields["label"][sound[0]]
        contents = [packed.fields["data"][row] for row in sound[:2]]
        if self._faces is None and not ids[sound[0]] and is_range(label, contents[0]) and all(contents[1:]):
            self._faces = True
        is_vector = frames.has_vector_label(buffer.data[starts[sound[0]] :])
        form = Identities() if self._faces else self._labels.form(label, is_vector, lambda: [label])
        self._format = replace(
            self._packed, label_form=form, label_dtype=self._labels.dtype, layouts=self._labels.layouts
        )

    def _find_ranges(self, columns: Columns, buffer: Array, starts: Indices, sizes: Indices, ids: Indices) -> None:
        """Leave out a face set's header and ranges. In a stream not known to be a face set, they are errors."""
        rows = np.flatnonzero((sizes > 0) & (sizes <= _RANGE_RECORD_BYTES))
        packed = self._packed.decode_records(buffer, starts[rows], sizes[rows], rows).columns
        for row, label, content in zip(rows.tolist(), packed.fields["label"], packed.fields["data"], strict=True):
            if not is_range(label, content):
                continue
            first, end = np.frombuffer(label[:8], "<f4").tolist()
            position = columns.key(row)
            is_header = not ids[row] and position and abs(first - position - 1) <= 1
            self._has_met_ranges |= bool(is_header or first == 1 < end <= position + 1)
            if self._faces:
                columns.errors[row] = NotASample("a face set's header or range")
            elif self._has_met_ranges:
                columns.errors[row] = FormatError(
                    "this looks like the end of a face set, whose last records are no images. Pass faces=True to leave "
                    "them out, or faces=False to keep them"
                )
