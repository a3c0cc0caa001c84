"""TFRecord as a `RecordFormat`, with the index that DALI and the `tfrecord` package write: `offset size` a line."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column, Columns, Fields
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.fields import Inputs, unfitting_index
from aioiter._formats.format import Blocks, File
from aioiter._formats.gathering import slices
from aioiter._formats.number_pairs import parse_pairs
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tfrecord import frames
from aioiter._formats.tfrecord.example import stored_features, value_of
from aioiter._formats.tfrecord.many_examples import take_features

_PROBED_RECORDS, _PROBED_BYTES = 64, 4 << 20


@dataclass(frozen=True)
class TFRecord(RecordFormat):
    """With no `data`, a sample's data is its payload. The features in `lists` are lists even if they have one value."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    lists: tuple[str, ...] | None = None
    gives_features: bool = False  # With no `data`, whether the data is a dict of all features, if the records have any.

    name = "TFRecord"
    suffix = ".tfrecord"

    def check_start(self, head: bytes) -> bool:
        return not head or frames.record_bytes(head) is not None or super().check_start(head)

    def index_names(self, name: str) -> list[str]:
        stem = os.path.splitext(name)[0]
        return list(dict.fromkeys([f"{name}.idx", f"{stem}.idx", f"{stem}.tfindex"]))

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> Blocks:
        offsets, sizes = parse_pairs(chunks, MAX_RECORD_BYTES, "an offset and a size")
        ends = sizes.cumsum()
        misfits = np.flatnonzero((offsets != ends - sizes) | (sizes < frames.FRAME_BYTES))
        if len(misfits):
            raise unfitting_index(f"its entry {misfits[0] + 1} is no record that starts where the one before it ends")
        if (listed := int(sizes.sum())) != file_bytes:
            raise unfitting_index(f"it lists {listed:,} bytes, and the shard has {file_bytes:,}")
        return Blocks(offsets, sizes.astype(np.uint32))

    def scanner(self, max_record_bytes: int | None = None) -> frames.FrameScanner:
        return frames.FrameScanner(max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        return frames.record_bytes(head)

    def only(self, fields: Fields) -> TFRecord:
        return replace(self, inputs=self.inputs.only(fields))

    def fitted_to(self, file: File) -> TFRecord:
        """The decoder for a data set that starts with this file, whose first records show which features are lists."""
        if self.lists is not None or not (self.inputs.named or self.gives_features):
            return self
        head = file.read(0, HEAD_BYTES)
        stored = file.read(0, min(2 * _PROBED_RECORDS * (frames.record_bytes(head) or 0), _PROBED_BYTES))
        starts, sizes, _ = self.scanner().feed(stored)
        starts, sizes = starts[:_PROBED_RECORDS], sizes[:_PROBED_RECORDS]
        columns = self.decode_records(np.frombuffer(stored, np.uint8), starts, sizes, starts).columns
        columns = columns.take(columns.sound_rows())
        values = [(feature, value) for name, feature in self.inputs.named for value in columns.fields[name]]
        if self.gives_features and self.inputs.data is None:
            values += [pair for row in columns.fields["data"] for pair in row.items()]
        if not values:
            return replace(self, gives_features=False)
        lists = {feature for feature, value in values if isinstance(value, list | np.ndarray)}
        return replace(self, lists=tuple(sorted(lists)))

    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        begins, ends, errors, incomplete = frames.unframe(buffer, starts, sizes)
        wanted = {feature: feature in (self.lists or ()) for _, feature in self.inputs.named}
        features = take_features(buffer, begins, ends, wanted, errors) if wanted else {}
        fields: dict[str, Column] = {"data": slices(buffer.data, begins, ends)} if self.inputs.data is None else {}
        if self.gives_features and fields:
            fields["data"] = [self._features_of(payload, row, errors) for row, payload in enumerate(fields["data"])]
        fields |= {name: features[feature] for name, feature in self.inputs.named}
        errors = {row: error for row, error in errors.items() if row not in incomplete}
        return Decoded(Columns(fields, keys, errors, self.inputs.roles), incomplete)

    def _features_of(self, payload: bytes, row: int, errors: dict[int, FormatError]) -> dict[str, Any]:
        try:
            features = {} if row in errors else stored_features(memoryview(payload))
        except FormatError as error:
            errors[row], features = error, {}
        return {name: value_of(stored, is_list=name in (self.lists or ())) for name, stored in features.items()}


def index_line(offset: int, size: int) -> bytes:
    return b"%d %d\n" % (offset, size)
