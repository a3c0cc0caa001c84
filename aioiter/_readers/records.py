"""MXNet's RecordIO files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, choice
from aioiter._core.arrays import Indices, read_only
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import LABELS
from aioiter._core.errors import FormatError, errors_in, warn, with_location
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import Identities, LabelForm
from aioiter._formats.recordio import frames
from aioiter._formats.recordio.format import RecordIO
from aioiter._readers.faces import FaceSet, blocks_by_ids, find_layouts, has_range_at_one_end
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.reader import Reader
from aioiter._readers.source import Source
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options
from aioiter._storage.ranges import file_and_offset

_PROBED_RECORDS = 1024  # If none of these is sound, the file is not what the arguments say.
_LABELS_AT_ONCE = 4096
_AS_STORED = LabelOptions(None, None, None, False, None)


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
        opening = partial(open_records, names, stored, labels=labels, faces=is_faces)
        super().__init__(partial(Opener(read_options(options)).open_with, opening), names.paths[0])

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


def open_records(
    names: ShardNames,
    stored: RecordIO,
    files: Files,
    cancel: CancelToken,
    labels: LabelOptions = _AS_STORED,
    faces: bool | None = None,
) -> Source:
    """Open the files, and find out whether they are face sets and what shape their labels have."""
    shards = open_shards(files, names, stored, cancel, may_defer=not faces)
    may_be_faces = faces is not False and not shards[0].membership  # A manifest would have told of a face set.

    def look_into(number: int) -> None:
        shard = shards[number] = shards[number].opened(cancel)
        if not shard.is_counted and (faces or has_range_at_one_end(files, shard, stored, cancel)):
            shard.blocks = blocks_by_ids(files, shard.file, stored.parts, cancel)

    def labelled(form: LabelForm) -> FileSource:
        return packed.decoded_as(replace(stored, label_form=form, label_dtype=labels.dtype, layouts=labels.layouts))

    files.each(look_into, len(shards) if may_be_faces else 0, cancel)
    indexed = [number for number, shard in enumerate(shards) if may_be_faces and shard.is_counted]
    packed = FileSource(files, shards, stored, cancel)
    if not stored.header:
        return packed
    if layouts := find_layouts(packed, indexed, cancel):
        packed.count(cancel, allow_damage=True)
        if len(layouts) > 1 and not faces:
            first, second = (shards[at].file.name for at in list(layouts)[:2])
            raise FormatError(
                f"this and {first} are both face sets, so one label may stand for different people. "
                "aioiter.concat([...], offset_labels=True) keeps them apart. If they number people alike, "
                "pass faces=True",
                path=second,
            )
        return FaceSet(labelled(Identities()), packed, layouts)
    label, is_vector = _first_label(packed, cancel)
    with errors_in(shards[0].file.name):
        if faces:
            _check_identities(label, shards[0].file.name)
            return labelled(Identities())
        return labelled(labels.form(label, is_vector, partial(every_label, packed, cancel)))


def _first_label(packed: FileSource, cancel: CancelToken) -> tuple[bytes, bool]:
    """The first sound record's label, and whether it is stored as a vector."""
    errors, heads = [], packed.only(LABELS)
    for position in range(_PROBED_RECORDS):
        if packed.count(cancel, position + 1, allow_damage=True) <= position:
            break
        columns = heads.read(np.array([position]), cancel)
        if not columns.errors:
            label = columns.fields["label"][0]
            return label, len(label) > 4 or frames.has_vector_label(_head_of(packed, position, cancel))
        errors.append(with_location(columns.errors[0], key=columns.key(0), **packed.locate(position)))
    if errors:
        raise errors[0]
    return b"", False


def _head_of(records: FileSource, position: int, cancel: CancelToken) -> bytes:
    number, offset = file_and_offset(int(records.catalog.entries.addresses[position]))
    shard = records.shards[number]
    return (b"" if offset else shard.head) or records.files.read_at(shard.file, offset, HEAD_BYTES, cancel)


def every_label(packed: FileSource, cancel: CancelToken) -> Iterator[bytes]:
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
