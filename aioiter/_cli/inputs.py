"""Open whichever kind of file a command was given."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

import aioiter
from aioiter._cli import fields
from aioiter._core.arrays import Array
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import MaybeAbsent, with_location
from aioiter._core.urls import scheme_of
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Format
from aioiter._formats.image_header import ImageHeader, image_header
from aioiter._formats.image_list import ImageList
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.labels import is_range, parse_objects
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.frames import unpack
from aioiter._formats.records import RecordFormat
from aioiter._formats.tar.format import Tar
from aioiter._readers.faces import FaceSet
from aioiter._readers.file_readers import built_in_formats
from aioiter._readers.image_list import read_image_list
from aioiter._readers.indexes import IndexFinder
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.reader import handle_of
from aioiter._readers.recognising import plain_name, recognise_format
from aioiter._readers.shard_sets import candidates, find_shards
from aioiter._storage.compression import compression_of
from aioiter._storage.files import Files, Opener
from aioiter._storage.patterns import expand
from aioiter._threads.executor import JobQueue, executor

T = TypeVar("T")

RECORDS, IDX, LIST = "RecordIO", "IDX", "image list"


class Record(NamedTuple):
    """A record with its header taken apart."""

    content: bytes
    label: Array  # A vector, which is empty if there is no header.
    id: int | None

    @property
    def is_face_range(self) -> bool:
        return is_range(self.label.tobytes(), self.content)


def with_files(work: Callable[[Files, CancelToken], T]) -> T:
    """Use the storage from a worker, so that Ctrl-C gets through on a hung mount."""

    def run(cancel: CancelToken) -> T:
        with contextlib.closing(Opener(aioiter.ReadOptions()).open()) as files:
            return work(files, cancel)

    future = JobQueue(executor().waiting, 1).submit(run)
    try:
        return future.result()
    finally:
        future.cancel()


def expanded(patterns: list[str], *, as_one_set: bool = True) -> list[str]:
    """The files that some names, folders and patterns stand for. `as_one_set` checks them as a reader would."""

    def run(files: Files, cancel: CancelToken) -> list[str]:
        names: list[str] = []
        for pattern in patterns:
            try:
                names.append(files.stat(pattern, cancel).name)
            except (FileNotFoundError, IsADirectoryError, MaybeAbsent):
                if as_one_set:
                    names += find_shards(files, pattern, _is_known_kind, cancel)
                    continue
                matches = expand(files, pattern, cancel)
                if not (found := candidates(files, matches, _is_known_kind, cancel)):
                    raise matches.nothing_found() from None
                names += found
        return names

    names = with_files(run)
    if as_one_set and (len(names) > 1 or names != patterns) and kind_of(names[0]) in (RECORDS, *fields.FORMATS):
        with_files(partial(_require_whole, names, format_of(kind_of(names[0]))))
    return names


def _require_whole(names: list[str], stored: Format, files: Files, cancel: CancelToken) -> None:
    """The commands go on to open each file alone, which does not compare it with its manifest and its neighbours."""
    kind = kind_of(names[0])
    open_shards(files, ShardNames.of([name for name in names if kind_of(name) == kind], False), stored, cancel)


def with_indexes(paths: list[str]) -> list[str]:
    """These files, and the indexes that reading them may use."""

    def run(files: Files, cancel: CancelToken) -> list[str]:
        finders = [IndexFinder(files, stored) for stored in (RecordIO(), Tar(), Jsonl())]
        local = [path for path in paths if not scheme_of(path)]
        return [index for path in local for finder in finders for index in finder.all_of(path, cancel)]

    return paths + with_files(run)


def _is_known_kind(path: str) -> bool:
    with contextlib.suppress(aioiter.FormatError):
        kind = kind_of(path)
        return kind != LIST and format_of(kind).may_be_shard(plain_name(path))
    return False


def size_of(path: str) -> int:
    return with_files(lambda files, cancel: files.stat(path, cancel).size)


def kind_of(path: str) -> str:
    """The name of a file's format, as `FileReader` recognises it."""
    if path.lower().endswith(".lst"):
        return LIST

    def run(files: Files, cancel: CancelToken) -> str:
        if stored := recognise_format(files, path, built_in_formats(Inputs()), cancel):
            return stored.name
        head = files.read_at(files.stat(path, cancel), 0, HEAD_BYTES, cancel)
        if head.startswith(b"\0\0") or compression_of(head) or head[2:4] == b"\0\0":
            return IDX  # Its reader says best what is wrong with such a file.
        raise aioiter.FormatError(
            f"not a RecordIO, TFRecord, tar or IDX file, or of another known format: {describe(head)}", path=path
        )

    return with_files(run)


def format_of(kind: str) -> Format:
    return fields.FORMATS.get(kind) or RecordIO()


def index_in_use(args: argparse.Namespace, kind: str = RECORDS) -> str | None:
    stored = format_of(kind)
    if args.index is False or not isinstance(stored, RecordFormat):
        return None
    found = with_files(lambda files, cancel: IndexFinder(files, stored).find(args.file, cancel))
    return found and found.name


def payloads(args: argparse.Namespace, options: aioiter.ReadOptions | None = None) -> aioiter.RecordReader:
    """Every record with its header left on, since labels may differ in length."""
    return aioiter.RecordReader(args.file, index=args.index, header=False, parts=args.parts, options=options)


def labelled(args: argparse.Namespace, kind: str) -> aioiter.Reader:
    """The reader that a program would use. A file of IDX labels is its own data."""
    if kind in fields.FORMATS:
        with fields.open_reader(args, kind) as reader:
            first = next(iter(reader), None)
        name = first and fields.label_name(args, fields.fields_of(first.data))
        return fields.open_reader(args, kind, label=name and [name])
    if kind == IDX:
        return aioiter.IdxReader(args.file, args.file)
    if kind == LIST:
        return aioiter.ImageListReader(args.file, args.root)
    return aioiter.RecordReader(args.file, index=args.index, header=args.header, parts=args.parts)


@contextlib.contextmanager
def face_set(args: argparse.Namespace) -> Iterator[aioiter.RecordReader | None]:
    """A reader of the images, if the file is a face set."""
    with contextlib.closing(aioiter.RecordReader(args.file, index=args.index, parts=args.parts)) as reader:
        try:
            is_faces = args.header and isinstance(handle_of(reader).wait_until_open(), FaceSet)
        except aioiter.FormatError:
            is_faces = False
        yield reader if is_faces else None


def split(payload: bytes, has_header: bool) -> Record:
    if not has_header:
        return Record(payload, np.empty(0, np.float32), None)
    header, content = unpack(payload)
    return Record(content, np.atleast_1d(np.float32(header.label)), header.id)


class ListedImages:
    """The files that a list names, which are relative to `root`, or else to the list's folder."""

    def __init__(self, path: str, root: str | None, images: ImageList | None = None) -> None:
        self.path, self._root = path, os.path.dirname(path) if root is None else root
        opener = Opener(aioiter.ReadOptions())
        self.images = images or with_files(lambda _, cancel: read_image_list(path, opener, cancel))
        self._files = opener.open(self._root)

    @property
    def paths(self) -> list[str]:
        return [os.path.join(self._root, path) for path in self.images.paths]

    def read(self, position: int) -> Record:
        images, name = self.images, os.path.join(self._root, self.images.paths[position])
        try:
            (content,) = self._files.read_whole([name], CancelToken())
        except (
            FileNotFoundError,
            IsADirectoryError,
            NotADirectoryError,
            PermissionError,
            aioiter.FormatError,
        ) as error:
            reason = f"cannot read {name}: {error.strerror if isinstance(error, OSError) else error.reason}"
            line = images.lines[position] or None
            raise aioiter.FormatError(reason, path=self.path, line=line, key=images.keys[position]) from None
        return Record(content, np.frombuffer(images.labels[position], "<f4"), images.keys[position])


def listed_files(args: argparse.Namespace, kind: str) -> list[str]:
    return ListedImages(args.file, args.root).paths if kind == LIST else []


def spread_out(count: int, most: int) -> list[int]:
    """Positions from all over, since data is often sorted by class."""
    return [number * count // min(count, most) for number in range(min(count, most))]


def sampled_fields(args: argparse.Namespace, kind: str, most: int) -> tuple[int, list[tuple[Any, dict[str, Any]]]]:
    with fields.open_reader(args, kind) as reader:
        samples = reader.__getitems__(spread_out(len(reader), most))
        return len(reader), [(sample.key, fields.fields_of(sample.data)) for sample in samples]


def sampled_records(args: argparse.Namespace, kind: str, most: int) -> tuple[int, list[tuple[Any, Record]]]:
    """The number of samples, and some of them with their keys. Of a face set, only the images count."""
    if kind in fields.FORMATS:
        count, named = sampled_fields(args, kind, most)
        return count, [
            (key, Record(fields.as_file(each[fields.data_name(args, each)])[0], fields.label_of(args, each), None))
            for key, each in named
        ]
    if kind == LIST:
        listed = ListedImages(args.file, args.root)
        keys = listed.images.keys
        return len(keys), [(keys[at], listed.read(at)) for at in spread_out(len(keys), most)]
    with face_set(args) as faces, faces or payloads(args) as reader:
        samples = reader.__getitems__(spread_out(len(reader), most))
        if faces:
            return len(reader), [(key, Record(data, np.atleast_1d(label), key)) for data, label, key in samples]
        return len(reader), list(_split_all(args, samples))


def _split_all(args: argparse.Namespace, samples: list[Any]) -> Iterator[tuple[int, Record]]:
    for sample in samples:
        try:
            yield sample.key, split(sample.data, args.header)
        except aioiter.FormatError as error:
            raise with_location(error, path=args.file, key=sample.key) from None


def header_of(content: bytes) -> ImageHeader | None:
    with contextlib.suppress(aioiter.FormatError):
        return image_header(content)
    return None


def detected_objects(records: list[Record]) -> list[Array] | None:
    """The objects of each record, if these are detection labels."""
    with contextlib.suppress(aioiter.FormatError):
        objects = [parse_objects(record.label.astype("<f4").tobytes())[0] for record in records]
        return objects if any(map(len, objects)) else None
    return None
