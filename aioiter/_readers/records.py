"""MXNet's RecordIO files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, choice, file_path
from aioiter._core.arrays import Indices
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._formats.labels import Identities, LabelForm
from aioiter._formats.recordio import PARTS
from aioiter._readers.dataset import EVERYTHING, Dataset
from aioiter._readers.faces import FaceSet, identity_ranges, split_face_set
from aioiter._readers.label_options import LabelOptions
from aioiter._readers.reader import Reader
from aioiter._readers.record_files import Entries, RecordFiles
from aioiter._readers.record_table import RecordTable
from aioiter._storage.options import ReadOptions, read_options
from aioiter._storage.ranges import MAX_FILES, OFFSET_BITS
from aioiter._threads.bridge import outcome
from aioiter._threads.once import Lazy
from aioiter._threads.promise import Promise

_PROBED_RECORDS = 1024  # if none of these is sound, the file is not what the arguments say
_LABELS_AT_ONCE = 4096


class RecordReader(Reader):
    """One or several `.rec` files as one data set. A sample's data is the record's content, as bytes.

    index: a path for each file. By default it is the `.idx` beside each, if there is one. False ignores those.
    header: False if the records have no MXNet header, and so no label.
    parts: "concat" if the writer split records by size, as SageMaker's does.
    faces: True or False forces or disables the InsightFace layout, which is otherwise recognised by key 0.
    label_width: makes every label a vector of this length, filled with -1. By default all must be like the first.
    detection: makes each label `(max_objects, values an object)`. With no `max_objects`, opening reads every label.
    """

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        index: StrPath | Iterable[StrPath | bool | None] | bool | None = None,
        header: bool = True,
        parts: str = "mxnet",
        faces: bool | None = None,
        label_width: int | None = None,
        detection: bool = False,
        max_objects: int | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        self._paths = [file_path("paths", path) for path in _listed(paths)]
        if not 0 < len(self._paths) <= MAX_FILES // 2:
            raise ValueError(f"paths must name from 1 to {MAX_FILES // 2:,} files, not {len(self._paths):,}")
        indexes = [index] * len(self._paths) if isinstance(index, bool | None) else _listed(index)
        if len(indexes) != len(self._paths):
            raise ValueError(f"index must name one file for each of the {len(self._paths)} paths, not {len(indexes)}")
        self._indexes = [
            each is not False if isinstance(each, bool | None) else file_path("index", each) for each in indexes
        ]
        self._header = choice("header", header, (True, False))
        self._parts = choice("parts", parts, PARTS)
        self._faces = choice("faces", faces, (None, True, False))
        self._labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        if not header and (faces or detection or label_width):
            raise ValueError("faces, detection and label_width read labels, so they need header=True")
        if faces and (detection or label_width):
            raise ValueError("a face set's labels are single numbers, so faces=True excludes detection and label_width")
        self._options = read_options(options)
        super().__init__(self._paths[0])

    @property
    def identities(self) -> Indices | None:
        """For a face set, a row of `[first, end)` positions for each identity. Otherwise None.

        The first use reads a record for each identity, which `await read_identities()` does off the loop.
        """
        return self._call(self._identities)

    async def read_identities(self) -> Indices | None:
        return await outcome(self._submit(self._identities))

    def _identities(self) -> Indices | None:
        return cast(_RecordDataset, self._dataset()).identities()

    def _open(self) -> Dataset:
        files = RecordFiles(self._paths, self._indexes, self._header, self._parts, self._options)
        could_be_faces = self._header and not (self._labels.detection or self._labels.width)
        return _RecordDataset(files, self._labels, self._faces if could_be_faces else False)


def _listed(paths: Any) -> list[Any]:
    return list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes | os.PathLike) else [paths]


class _RecordDataset(Dataset):
    def __init__(self, files: RecordFiles, labels: LabelOptions, faces: bool | None) -> None:
        self._files, self._layouts, self.label_dtype = files, labels.layouts, labels.dtype
        self._face_sets: dict[int, FaceSet] = {}
        self._identities: Lazy[Indices] = Lazy()
        self._stored_order: Lazy[Callable[[Indices], Indices]] = Lazy()
        self._table = RecordTable(files, files.source.each(lambda file: self._open(file, faces), len(files.paths)))
        self._sizes = [files.source.size(file) for file in range(len(files.paths))]
        self._total_bytes = sum(self._sizes)
        self._form: LabelForm | None = None
        if faces or self._face_sets:
            self._form = Identities()
        elif files.header:
            self._form = labels.form(*self._first_label(), self._every_label)

    def _open(self, file: int, faces: bool | None) -> Entries | None:
        entries = self._files.open(file)
        if entries is None and faces:
            raise FormatError("a face set needs its index, to find key 0", path=self._files.paths[file])
        if entries is not None and faces is not False and (face_set := split_face_set(self._files, entries)):
            self._face_sets[file] = face_set
            return face_set.images
        return entries

    def _first_label(self) -> tuple[bytes, bool]:
        """The first sound record's label, and whether it is stored as a vector."""
        errors = []
        for position in range(_PROBED_RECORDS):
            if self.count(position + 1, tolerant=True) <= position:
                break
            entry = self._table.entries.take(slice(position, position + 1))
            records = self._files.read(entry.addresses, entry.rooms)
            if not records.errors:
                return records.labels[0], self._files.has_vector_label(int(entry.addresses[0]))
            errors.append(with_location(records.errors[0], key=int(entry.keys[0]), **self.place(position)))
        if errors:
            raise errors[0]
        return b"", False

    def _every_label(self) -> Iterator[bytes]:
        start, stop = 0, 1
        while self.count(stop, tolerant=True) > start:
            entries = self._table.entries.take(slice(start, stop))
            yield from self._files.read_labels(entries.addresses, entries.rooms)
            start, stop = stop, stop + _LABELS_AT_ONCE

    @property
    def known_count(self) -> int | None:
        return len(self._table.entries.keys) if self._table.complete else None

    def count(self, limit: int = EVERYTHING, *, tolerant: bool = False) -> int:
        return self._table.count(limit, tolerant=tolerant)

    @property
    def sample_bytes(self) -> int:
        if count := self.known_count:
            return max(self._total_bytes // count, 1)
        self.count(1, tolerant=True)
        return int(self._table.entries.rooms[:1024].max(initial=1))

    def fingerprint(self) -> tuple[int | None, list[int]]:
        return self.known_count if self._table.indexed else None, self._sizes

    def fetch(self, positions: Indices) -> Columns:
        entries = self._table.entries.take(positions)
        records = self._files.read(entries.addresses, entries.rooms)
        label: dict[str, Column] = {"label": self._form.stack(records.labels, records.errors)} if self._form else {}
        return Columns({"data": records.contents}, label, entries.keys, records.errors, self._layouts)

    def keys(self) -> Indices:
        return self._table.entries.keys

    def storage_order(self) -> Callable[[Indices], Indices]:
        addresses, unchanged = self._table.entries.addresses, super().storage_order()
        return self._stored_order.get(
            lambda: unchanged if (addresses[1:] >= addresses[:-1]).all() else addresses.argsort(kind="stable").take
        )

    def place(self, position: int) -> dict[str, Any]:
        return self._files.place(int(self._table.entries.addresses[position]))

    def identities(self) -> Indices | None:
        return self._identities.get(self._read_identities) if self._face_sets else None

    def _read_identities(self) -> Indices:
        self.count()
        files = self._table.entries.addresses >> OFFSET_BITS
        parts = [
            identity_ranges(self._files, faces) + files.searchsorted(file)
            for file, faces in sorted(self._face_sets.items())
        ]
        ranges = np.concatenate(parts)
        ranges.flags.writeable = False
        return ranges

    def close(self) -> Promise[None]:
        return self._files.source.files.close()
