"""Write a .rec and its .idx."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arguments import StrPath, integer
from aioiter._formats.labels import pack_exactly
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.frames import check_payload_size, encode_header, frame
from aioiter._formats.recordio.index import index_line
from aioiter._items.samples import Sample, is_absent
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.journal import Finished
from aioiter._writers.shards import Output, Record, output_path
from aioiter._writers.tables import fields_of
from aioiter._writers.writer import Writer


class RecordLabel(NamedTuple):
    """A label, with the second id that its record's header had."""

    values: Any
    id2: int


class RecordOutput(Output):
    """The `Output` for RecordIO, which also checks each record before it is accepted."""

    format = RecordIO()
    stores_keys = True

    def __init__(
        self, path: StrPath, shard_bytes: int | None, index: StrPath | bool | None = None, header: bool = True
    ) -> None:
        index_path = index is not False if isinstance(index, bool | None) else output_path("index", index)
        super().__init__(path, shard_bytes, index_path)
        if isinstance(index_path, str) and os.path.normpath(index_path) == os.path.normpath(self.path):
            raise ValueError(f"the records and their index cannot both be written to {self.path}")
        if isinstance(index_path, str) and shard_bytes:
            raise ValueError("with shard_bytes, each shard's index goes beside it, so index must be True or False")
        self._header = header
        self._keys: set[int] = set()
        self._adopted = 0  # How many records were taken over from an interrupted write.

    @staticmethod
    def encode(sample: Sample) -> Sample:
        """A dict may have the two fields that `dataset` gives the records of a .rec."""
        if not isinstance(sample.data, Mapping):
            return sample
        fields = fields_of(sample)
        if fields.keys() - {"label"} != {"data"}:
            raise ValueError(f"a .rec holds only the fields 'data' and 'label', but it has {list(fields)}")
        return Sample(fields["data"], fields.get("label", ()), sample.key)

    def _adopt(self, file: IndexedFile, shard: Finished) -> None:
        super()._adopt(file, shard)
        self._adopted = self.count

    def _record_of(self, encoded: Sample, keeps_keys: bool) -> Record:
        data, label, key = encoded
        label, id2 = label if isinstance(label, RecordLabel) else (label, 0)
        if label is None:
            raise ValueError("the 'label' is None, which would be read as 0")
        is_usable = keeps_keys and isinstance(key, int) and key >= 0
        return self.accept(data, None if is_absent(label) else label, key if is_usable else None, id2)

    def accept(self, data: Any, label: Any, key: int | None, id2: int) -> Record:
        key = self._adopted + len(self._keys) if key is None else integer("key", key)
        if key in self._keys or key >= 2**63:
            raise ValueError(f"{self.path}: key {key} {'was already written' if key in self._keys else 'is too large'}")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"a record's data must be bytes, not {type(data).__name__}")
        if not self._header and np.size(label) and label is not None:
            raise ValueError("with header=False, a record has no place for a label")
        try:
            header = encode_header(_exact_label(label), key, integer("id2", id2)) if self._header else b""
            check_payload_size(len(header) + memoryview(data).nbytes)
        except ValueError as error:
            raise ValueError(f"{self.path}, key {key}: {error}") from None
        self._keys.add(key)
        return Record(frame(header, bytes(data)), key)

    def _list(self, file: IndexedFile, record: Record) -> None:
        if file.index is not None:
            file.index.write(index_line(record.key, file.size))


def _exact_label(label: Any) -> Any:
    if label is None:
        return 0.0
    values = np.asarray(label)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"a label must be a number or a sequence of numbers that float32 can hold, not {label!r:.60}")
    # NumPy would already have rounded a list that mixes large integers with other numbers.
    pack_exactly([each.item() if isinstance(each, np.generic) else each for each in np.asarray(label, object).flat])
    return label


class RecordWriter(Writer):
    """Writes a `.rec` and its `.idx`, byte for byte as MXNet does. Both get their names when it is closed.

    Until then, and after an exception in its `with` block, an existing data set stays as it was.

    Args:
        path: Where the records go.
        index: Where the index goes. By default that is beside the records, and False writes none.
        header: False writes the bare data, with no label or id.
        shard_bytes: Begin another file before one would grow past this size. `path` then has a place for a number, as
            in "train-%05d.rec".
    """

    def __init__(
        self, path: StrPath, *, index: StrPath | bool | None = None, header: bool = True, shard_bytes: int | None = None
    ) -> None:
        self._records = RecordOutput(path, shard_bytes, index, header)
        super().__init__(self._records)

    def write(self, data: bytes, label: Any = None, key: int | None = None, *, id2: int = 0) -> int:
        """Add a record, and return its key.

        A key that was used before, a record that is too large, and an integer label that float32 cannot hold are each
        a `ValueError`. The writer can go on after those.

        Args:
            data: The content, as bytes.
            label: A number or a vector.
            key: An integer, which is also the id in the record's header. By default it is the record's position.
            id2: The header's second id.
        """
        return int(self._write(lambda: self._records.accept(data, label, key, id2)).key)
