"""MXNet's RecordIO files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, choice
from aioiter._core.arrays import Indices, read_only
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import LABELS
from aioiter._core.errors import FormatError, errors_in, warn, with_location
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import Identities, LabelForm, is_range
from aioiter._formats.recordio import frames
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.index import distances_to_next
from aioiter._formats.records import RecordIndex
from aioiter._readers.faces import FaceLayout, FaceSet, find_layouts, shard_spans
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.reader import Reader
from aioiter._readers.sharded_records import ShardedRecords
from aioiter._readers.shards import Shard
from aioiter._readers.source import Source
from aioiter._readers.survey import survey
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options

_PROBED_RECORDS = 1024  # If none of these is sound, the file is not what the arguments say.
_LABELS_AT_ONCE = 4096


class RecordReader(Reader):
    """One or several of MXNet's `.rec` files as one data set. A sample's data is the record's content, as bytes.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        index: An index for each file. By default it is the `.idx` beside it, if there is one. False ignores those.
        header: False if the records have no MXNet header. The data is then the whole payload, and there is no label.
        parts: "concat" if the writer split records by size, as SageMaker's does, and otherwise "mxnet".
        faces: Whether this is a face set in InsightFace's layout. By default one is recognised by its key 0.
        label_width: Make every label a vector of this length, filled with -1. By default all must be like the first.
        detection: Make each label an array of (max_objects, values of an object), filled with -1.
        max_objects: The rows of such a label. Without it, opening reads every label to find out.
        label_dtype: The labels' type. A cast that changes a value is a `FormatError`.
        label_layout: The labels' axes in a batch, such as "N". The samples go along the `N`.
        options: How the storage is used.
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
        names = ShardNames.of(paths, index)
        stored = RecordIO(choice("header", header, (True, False)), choice("parts", parts, frames.PARTS))
        labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        if not header and (faces or detection or label_width):
            raise ValueError("faces, detection and label_width read labels, so they need header=True")
        is_faces = choice("faces", faces, (None, True, False)) if labels.could_be_faces(faces) and header else False
        opening = RecordsOpening(names, stored, labels, is_faces)
        super().__init__(partial(Opener(read_options(options)).open_with, opening.run), names.paths[0])

    @property
    def identities(self) -> Indices | None:
        """For a face set, a row of `[first, end)` positions for each identity. Otherwise None.

        The first use reads a record for each identity, which `await read_identities()` does off the loop.
        """
        return self._handle.call(_identities)

    async def read_identities(self) -> Indices | None:
        """As `identities`."""
        return await self._handle.await_call(_identities)


def _identities(source: Source, cancel: CancelToken) -> Indices | None:
    return read_only(source.identities(cancel)) if isinstance(source, FaceSet) else None


@dataclass(frozen=True)
class RecordsOpening:
    """Opens the files, and finds out whether they are face sets and what shape their labels have."""

    names: ShardNames
    stored: RecordIO
    labels: LabelOptions
    faces: bool | None

    def run(self, files: Files, cancel: CancelToken) -> Source:
        shards = open_shards(files, self.names, self.stored, cancel, may_defer=not self.faces)

        def look_into(number: int) -> None:
            shards[number] = shards[number].opened(cancel)
            self._index_if_faces(files, shards[number], cancel)

        if self.faces is not False and not shards[0].listing:  # A manifest would have told of a face set.
            files.each(look_into, len(shards), cancel)
        indexed = [number for number, shard in enumerate(shards) if shard.index is not None]
        packed = ShardedRecords(files, shards, self.stored, cancel)
        if not self.stored.header:
            return packed
        if self.faces is not False and indexed:
            if indexed[-1] >= len(indexed):  # A file with no index comes before one that may be a face set.
                packed.count(cancel, allow_damage=True)
            spans = shard_spans(packed)
            if layouts := find_layouts(packed, {number: spans[number] for number in indexed}, cancel):
                packed.count(cancel, allow_damage=True)
                if len(layouts) > 1 and not self.faces:
                    first, second = (shards[at].file.name for at in list(layouts)[:2])
                    raise FormatError(
                        f"this and {first} are both face sets, so one label may stand for different people. "
                        "aioiter.concat([...], offset_labels=True) keeps them apart. If they number people alike, "
                        "pass faces=True",
                        path=second,
                    )
                every = [layouts.get(at, FaceLayout(span, span[:0])) for at, span in enumerate(shard_spans(packed))]
                return FaceSet(self._labelled(packed, Identities()), packed, every)
        label, is_vector = _first_label(packed, cancel)
        with errors_in(shards[0].file.name):
            if self.faces:
                _check_identities(label, shards[0].file.name)
                return self._labelled(packed, Identities())
            return self._labelled(packed, self.labels.form(label, is_vector, partial(every_label, packed, cancel)))

    def _labelled(self, packed: ShardedRecords, form: LabelForm) -> ShardedRecords:
        labels = self.labels
        return packed.decoded_as(
            replace(self.stored, label_form=form, label_dtype=labels.dtype, layouts=labels.layouts)
        )

    def _index_if_faces(self, files: Files, shard: Shard, cancel: CancelToken) -> None:
        """A face set with no index shows by a range at one end. The ids in its records then stand for its keys."""
        if shard.index is not None or not (self.faces or self._has_range_at_one_end(files, shard, cancel)):
            return
        found = survey(files, shard.file, self.stored.parts, cancel, int, ids=True)
        if found.ids is not None and not found.damage and len(np.unique(found.ids)) == len(found.ids):
            sizes = distances_to_next(found.offsets, shard.file.size)
            shard.index = RecordIndex(found.offsets, sizes, found.ids.view("<i8"))
        else:
            raise FormatError(
                "this looks like a face set, but it has no index, and its records' ids cannot stand for one. Put its "
                ".idx beside it, or pass faces=False to read every record",
                path=shard.file.name,
            )

    def _has_range_at_one_end(self, files: Files, shard: Shard, cancel: CancelToken) -> bool:
        tail = files.read_at(shard.file, max(shard.file.size - 44, 0), 44, cancel)
        ends = [shard.head, tail[max(tail.rfind(frames.MAGIC_BYTES), 0) :]]
        second = shard.head[self.stored.record_bytes(shard.head) or 0 :]
        first_is, last_is, second_is = (self._is_range(each) for each in (*ends, second))
        return (first_is or last_is) and not (first_is and second_is)

    def _is_range(self, stored: bytes) -> bool:
        try:
            label, content = frames.split_header(frames.unframe(stored, self.stored.parts)[0])
        except (frames.Incomplete, FormatError):
            return False
        return is_range(label, bytes(content)) and all(map(float.is_integer, np.frombuffer(label, "<f4").tolist()))


def _first_label(packed: ShardedRecords, cancel: CancelToken) -> tuple[bytes, bool]:
    """The first sound record's label, and whether it is stored as a vector."""
    errors, heads = [], packed.only(LABELS)
    for position in range(_PROBED_RECORDS):
        if packed.count(cancel, position + 1, allow_damage=True) <= position:
            break
        columns = heads.read(np.array([position]), cancel)
        if not columns.errors:
            label = columns.fields["label"][0]
            return label, len(label) > 4 or frames.has_vector_label(packed.head_of(position, cancel))
        errors.append(with_location(columns.errors[0], key=columns.key(0), **packed.locate(position)))
    if errors:
        raise errors[0]
    return b"", False


def every_label(packed: ShardedRecords, cancel: CancelToken) -> Iterator[bytes]:
    heads, start, stop = packed.only(LABELS), 0, 1
    while (count := heads.count(cancel, stop, allow_damage=True)) > start:
        yield from heads.read(np.arange(start, min(stop, count)), cancel).fields["label"]
        start, stop = stop, stop + _LABELS_AT_ONCE


def _check_identities(label: bytes, path: str) -> None:
    """For `faces=True` on a file with no header at key 0, which may still hold just the images of a face set."""
    values = np.frombuffer(label, "<f4").tolist()
    if len(values) > 3 or not all(value.is_integer() for value in values[:1]):
        raise FormatError(
            f"faces=True, but this is no face set: key 0 is no header, and the label {values[:8]} is no identity"
        )
    warn(f"{path}: faces=True, but key 0 is no face set's header, so every record is read as an image")
