"""TFRecord as a `RecordFormat`, with the index that DALI and the `tfrecord` package write: `offset size` a line."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError
from aioiter._core.protocols import Decoded, RecordIndex
from aioiter._formats.diagnose import recognise
from aioiter._formats.fields import Inputs, unfitting_index
from aioiter._formats.gathering import slices
from aioiter._formats.number_pairs import parse_pairs
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tfrecord import frames
from aioiter._formats.tfrecord.many_examples import take_features


@dataclass(frozen=True)
class TFRecord:
    """With no `data`, a sample's data is its payload."""

    data: Inputs | None = None
    label: Inputs | None = None

    name, suffix = "TFRecord", ".tfrecord"

    def check_start(self, head: bytes) -> bool:
        if not head or frames.record_bytes(head) is not None:
            return True
        if kind := recognise(head):
            raise FormatError(f"not a TFRecord file: {kind}", offset=0)
        return False

    def index_names(self, name: str) -> list[str]:
        stem = os.path.splitext(name)[0]
        return list(dict.fromkeys([f"{name}.idx", f"{stem}.idx", f"{stem}.tfindex"]))

    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> RecordIndex:
        offsets, sizes = parse_pairs(chunks, MAX_RECORD_BYTES, "an offset and a size")
        ends = sizes.cumsum()
        for row in np.flatnonzero((offsets != ends - sizes) | (sizes < frames.FRAME_BYTES))[:1].tolist():
            raise unfitting_index(f"its entry {row + 1} is no record that starts where the one before it ends")
        if (listed := int(sizes.sum())) != file_bytes:
            raise unfitting_index(f"it lists {listed:,} bytes, and the shard has {file_bytes:,}")
        return RecordIndex(offsets, sizes.astype(np.uint32), is_exact=True)

    def scanner(self, max_record_bytes: int | None = None) -> frames.FrameScanner:
        return frames.FrameScanner(max_record_bytes)

    def record_bytes(self, head: bytes) -> int | None:
        return frames.record_bytes(head)

    def for_labels(self) -> tuple[TFRecord, None]:
        return replace(self, data=()), None  # A label can be anywhere, and the checksum covers all.

    def for_keys(self) -> None:
        return None

    def decode(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        begins, ends, errors, incomplete = frames.unframe(buffer, starts, sizes)
        names = dict.fromkeys(name for _, name in (*(self.data or ()), *(self.label or ())))
        features = take_features(buffer, begins, ends, names, errors) if names else {}
        data: dict[str, Column] = {"data": slices(buffer.data, begins, ends)} if self.data is None else {}
        data |= {each: features[name] for each, name in self.data or ()}
        errors = {row: error for row, error in errors.items() if row not in incomplete}
        return Decoded(
            Columns(data, {each: features[name] for each, name in self.label or ()}, keys, errors), incomplete
        )


def index_line(offset: int, size: int) -> bytes:
    return b"%d %d\n" % (offset, size)
