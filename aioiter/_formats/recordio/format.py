"""RecordIO as a `RecordFormat`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.casts import cast_labels
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError
from aioiter._core.protocols import Decoded, RecordIndex
from aioiter._formats.diagnose import recognise
from aioiter._formats.labels import LabelForm
from aioiter._formats.recordio import frames, index
from aioiter._formats.recordio.scanner import RecordScanner


@dataclass(frozen=True)
class RecordIO:
    """With no `label_form`, each label is its packed float32. With `contents=False`, only headers are needed."""

    header: bool = True
    parts: str = "mxnet"
    label_form: LabelForm | None = None
    label_dtype: np.dtype[Any] | None = None
    layouts: Mapping[str, str | None] = field(default_factory=dict)
    contents: bool = True

    name, suffix = "RecordIO", ".rec"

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

    def for_labels(self) -> tuple[RecordIO, int]:
        values = 512 if self.label_form is None else 8 + math.prod(self.label_form.shape)
        return replace(self, contents=False), frames.FRAME.size + frames.HEADER.size + 4 * values

    def for_keys(self) -> None:
        return None

    def decode(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        records = frames.decode(buffer, starts, sizes, header=self.header, parts=self.parts, contents=self.contents)
        columns = Columns({"data": records.contents}, {}, keys, records.errors, self.layouts)
        flaws: dict[int, str] = {}
        if self.header:
            label: Column = records.labels
            if self.label_form is not None:
                label = self.label_form.stack(records.labels, records.errors, flaws)
            columns.label["label"] = label
        if self.label_form is not None:
            cast_labels(columns, self.label_dtype)
        for row in records.incomplete:  # Their labels were empty, so any complaint about those is void.
            columns.errors.pop(row, None)
        return Decoded(columns, records.incomplete, flaws)
