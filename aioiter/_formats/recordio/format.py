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
from aioiter._formats.format import Blocks, File
from aioiter._formats.labels import LabelForm
from aioiter._formats.recordio import frames, index
from aioiter._formats.recordio.scanner import RecordScanner
from aioiter._formats.records import Decoded, RecordFormat

_LEAST_FIRST_READ = 64 << 10


@dataclass(frozen=True)
class RecordIO(RecordFormat):
    """With no `label_form`, each label is its packed float32. With `contents=False`, only headers are needed."""

    header: bool = True
    parts: str = "mxnet"
    label_form: LabelForm | None = None
    label_dtype: np.dtype[Any] | None = None
    layouts: Mapping[str, str | None] = field(default_factory=dict)
    contents: bool = True
    head_bytes: int | None = field(default=None, repr=False)

    name = "RecordIO"
    suffix = ".rec"

    def check_start(self, head: bytes) -> bool:
        return frames.MAGIC_BYTES.startswith(head[:4]) or super().check_start(head)

    def index_names(self, name: str) -> list[str]:
        return index.index_names(name)

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> Blocks:
        keys, offsets = index.parse_index(chunks, index.MAX_OFFSET)
        return Blocks(offsets, index.distances_to_next(offsets, file_bytes), keys=keys)

    def index(self, file: File) -> Blocks:
        """An index may leave records out, so the bytes up to its next entry can be far more than a record has."""
        blocks = super().index(file)
        if file.head is None or not len(blocks.offsets):
            return blocks
        # The first record shows whether entries follow one another.
        first, size = int(np.argmin(blocks.offsets)), self.record_bytes(file.head) or 0
        is_subset = bool(blocks.offsets[first] or blocks.sizes[first] > size + _LEAST_FIRST_READ // 16)
        usual = 2 * size if is_subset else 8 * int(np.mean(blocks.sizes[:4096]))
        return blocks._replace(first_read=max(usual, _LEAST_FIRST_READ), is_subset=is_subset)

    def scanner(self, max_record_bytes: int | None = None) -> RecordScanner:
        return RecordScanner(self.parts, max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        if not head.startswith(frames.MAGIC_BYTES):
            return None
        return frames.frame_bytes(int.from_bytes(head[4:8], "little") & frames.LENGTH_MASK)

    def only(self, fields: Fields) -> RecordIO:
        if "data" in fields.names:
            return self
        values = 512 if self.label_form is None else 8 + math.prod(self.label_form.shape)
        return replace(self, contents=False, head_bytes=frames.FRAME.size + frames.HEADER.size + 4 * values)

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
