"""Write TFRecord files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from aioiter._core.arguments import StrPath, choice
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tfrecord.example import encode_example
from aioiter._formats.tfrecord.format import TFRecord, index_line
from aioiter._formats.tfrecord.frames import FRAME_BYTES, frame
from aioiter._items.samples import Sample, is_absent
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.journal import Finished
from aioiter._writers.shards import Output, Record
from aioiter._writers.tables import fields_of
from aioiter._writers.writer import Writer


class TFRecordOutput(Output):
    format = TFRecord()

    def __init__(self, path: StrPath, shard_bytes: int | None, index: bool = True) -> None:
        super().__init__(path, shard_bytes, choice("index", index, (True, False)))
        self._kinds: dict[str, str] = {}  # Of each feature, as it was first written.

    @staticmethod
    def encode(sample: Sample) -> Any:
        """Bytes with no label are the whole payload."""
        return sample.data if isinstance(sample.data, bytes) and is_absent(sample.label) else fields_of(sample)

    @property
    def _state(self) -> dict[str, str]:
        return self._kinds

    def _adopt(self, file: IndexedFile, shard: Finished) -> None:
        super()._adopt(file, shard)
        self._kinds = shard.state

    def _record_of(self, encoded: Any, keeps_keys: bool) -> Record:
        return self.accept(encoded)

    def accept(self, record: Any) -> Record:
        if not isinstance(record, Mapping | bytes | bytearray | memoryview):
            raise TypeError(f"a record must be a dict of features or bytes, not {type(record).__name__}")
        kinds = dict(self._kinds)
        payload = encode_example(record, kinds) if isinstance(record, Mapping) else bytes(record)
        if len(payload) + FRAME_BYTES > MAX_RECORD_BYTES:
            raise ValueError(f"{self.path}: a record may have at most {MAX_RECORD_BYTES:,} bytes")
        self._kinds = kinds
        return Record(frame(payload), self.count)

    def _list(self, file: IndexedFile, record: Record) -> None:
        if file.index is not None:
            file.index.write(index_line(file.size, len(record.content)))


class TFRecordWriter(Writer):
    """Writes TFRecord files, which get their names when it is closed. This needs the extra `tfrecord`.

    Until then, and after an exception in its `with` block, existing files stay as they were.

    Args:
        path: Where the records go. With `shard_bytes` it has a place for a number, as in "train-%05d.tfrecord".
        shard_bytes: Begin another file before one would grow past this size.
        index: Whether to write an index, which DALI reads too, beside each file.
    """

    def __init__(self, path: StrPath, *, shard_bytes: int | None = None, index: bool = True) -> None:
        self._records = TFRecordOutput(path, shard_bytes, index)
        super().__init__(self._records)

    def write(self, record: Mapping[str, Any] | bytes) -> int:
        """Add a record, and return its position.

        Args:
            record: A dict of features for a `tf.train.Example`, or any payload as bytes. A feature is bytes, text, a
                number or a flat list of one of them. Fractions are rounded to float32. A feature keeps the kind that it
                first had, so one that was written as a whole number refuses a fraction.
        """
        return int(self._write(lambda: self._records.accept(record)).key)
