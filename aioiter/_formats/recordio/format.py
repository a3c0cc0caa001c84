"""RecordIO as a `RecordFormat`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.casts import cast_labels
from aioiter._core.columns import Columns, Fields, Roles
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import recognise
from aioiter._formats.labels import LabelForm
from aioiter._formats.recordio import frames, index
from aioiter._formats.recordio.scanner import RecordScanner
from aioiter._formats.records import Decoded, RecordFormat, RecordIndex


@dataclass(frozen=True)
class RecordIO(RecordFormat):
    """With no `label_form`, each label is its packed float32. With `contents=False`, only headers are needed."""

    header: bool = True
    parts: str = "mxnet"
    label_form: LabelForm | None = None
    label_dtype: np.dtype[Any] | None = None
    layouts: Mapping[str, str | None] = field(default_factory=dict)
    contents: bool = True

    name = "RecordIO"
    suffix = ".rec"

    def check_start(self, head: bytes) -> bool:
        if frames.MAGIC_BYTES.startswith(head[:4]):
            return True
        if kind := recognise(head):
            raise FormatError(f"not a RecordIO file: {kind}", offset=0)
        return False

    def index_names(self, name: str) -> list[str]:
        return index.index_names(name)

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> RecordIndex:
        keys, offsets = index.parse_index(chunks, index.MAX_OFFSET)
        return RecordIndex(offsets, index.distances_to_next(offsets, file_bytes), keys)

    def scanner(self, max_record_bytes: int | None = None) -> RecordScanner:
        return RecordScanner(self.parts, max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        if not head.startswith(frames.MAGIC_BYTES):
            return None
        return frames.frame_bytes(int.from_bytes(head[4:8], "little") & frames.LENGTH_MASK)

    def only(self, fields: Fields) -> RecordIO:
        return self if "data" in fields.names else replace(self, contents=False)

    @property
    def head_bytes(self) -> int | None:
        values = 512 if self.label_form is None else 8 + math.prod(self.label_form.shape)
        return None if self.contents else frames.FRAME.size + frames.HEADER.size + 4 * values

    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        records = frames.decode(buffer, starts, sizes, header=self.header, parts=self.parts, contents=self.contents)
        roles = Roles(("label",) if self.header else (), self.layouts)
        columns = Columns({"data": records.contents}, keys, records.errors, roles)
        flaws: dict[int, str] = {}
        if self.label_form is not None:
            columns.fields["label"] = self.label_form.stack(records.labels, records.errors, flaws)
            if self.label_dtype is not None:
                cast_labels(columns, self.label_dtype)
        elif self.header:
            columns.fields["label"] = records.labels
        for row in records.incomplete:  # Their labels were empty, so any complaint about those is void.
            columns.errors.pop(row, None)
        return Decoded(columns, records.incomplete, flaws)
