"""Write a .rec and its .idx."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arguments import StrPath, integer
from aioiter._formats.labels import pack_exactly
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.frames import check_payload_size, encode_header, frame
from aioiter._formats.recordio.index import index_line
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.writer import Writer, output_path


class Record(NamedTuple):
    """A record that has been accepted."""

    key: int
    header: bytes
    data: bytes


class RecordOutput:
    """The `Output` for RecordIO, which also checks each record before it is accepted."""

    def __init__(self, path: StrPath, index: StrPath | bool | None, header: bool) -> None:
        self.path = output_path("path", path)
        self._index = index is not False if isinstance(index, bool | None) else output_path("index", index)
        if isinstance(self._index, str) and os.path.normpath(self._index) == os.path.normpath(self.path):
            raise ValueError(f"the records and their index cannot both be written to {self.path}")
        self._header = header
        self._keys: set[int] = set()
        self._file: IndexedFile | None = None

    def accept(self, data: Any, label: Any, key: int | None, id2: int) -> Record:
        key = len(self._keys) if key is None else integer("key", key)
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
        return Record(key, header, bytes(data))

    def create(self) -> IndexedFile:
        self._file = self._file or IndexedFile(self.path, self._index, RecordIO())
        return self._file

    def append(self, record: Record) -> None:
        file = self.create()
        if file.index is not None:
            file.index.write(index_line(record.key, file.data.size))
        file.data.write(frame(record.header, record.data))

    def commit(self) -> None:
        self.create().commit()

    def discard(self) -> None:
        if self._file is not None:
            self._file.discard()


def _exact_label(label: Any) -> Any:
    if label is None:
        return 0.0
    values = np.asarray(label)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"a label must be a number or a sequence of numbers that float32 can hold, not {label!r:.60}")
    pack_exactly(values.ravel().tolist())
    return label


class RecordWriter(Writer):
    """Writes a `.rec` and its `.idx`, byte for byte as MXNet does. Both get their names when it is closed.

    Until then, and after an exception in its `with` block, an existing data set stays as it was.

    Args:
        path: Where the records go.
        index: Where the index goes. By default that is beside the records, and False writes none.
        header: False writes the bare data, with no label or id.
    """

    def __init__(self, path: StrPath, *, index: StrPath | bool | None = None, header: bool = True) -> None:
        self._records = RecordOutput(path, index, header)
        super().__init__(self._records.path, self._records)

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
        return self._write(lambda: self._records.accept(data, label, key, id2)).key
