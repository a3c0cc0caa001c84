"""Open whichever kind of file a command was given."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import aioiter
from aioiter._core.arrays import Array
from aioiter._core.errors import errors_in, with_location
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.image_header import ImageHeader, image_header
from aioiter._formats.image_list import ImageList, parse_image_list
from aioiter._formats.labels import parse_objects
from aioiter._formats.record_index import index_beside
from aioiter._formats.recordio import MAGIC_BYTES
from aioiter.mx.recordio import unpack

RECORDS, IDX, LIST = "RecordIO", "IDX", "image list"


class Record(NamedTuple):
    content: bytes
    label: Array  # a vector; empty if there is no header
    id: int | None

    @property
    def is_face_range(self) -> bool:
        return not self.content and len(self.label) == 2


def kind_of(path: str) -> str:
    """By the first bytes. Where those are damaged or text, by the name."""
    if os.path.exists(path) and not os.path.isdir(path) and not os.path.isfile(path):
        raise aioiter.FormatError("not a regular file", path=path)
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    suffix = os.path.splitext(path)[1].lower()
    if head.startswith(MAGIC_BYTES) or suffix == ".rec":
        return RECORDS
    if suffix == ".lst":
        return LIST
    if head.startswith((b"\0\0", b"\x1f\x8b", b"\xfd7zXZ")) or head[2:4] == b"\0\0":
        return IDX
    raise aioiter.FormatError(f"not a RecordIO file, an IDX file or a .lst: {describe(head)}", path=path)


def index_in_use(args: argparse.Namespace) -> str | None:
    index = index_beside(args.file)
    return index if args.index is not False and index != args.file and os.path.exists(index) else None


def payloads(args: argparse.Namespace, options: aioiter.ReadOptions | None = None) -> aioiter.RecordReader:
    """Every record with its header left on, since labels may differ in length."""
    return aioiter.RecordReader(args.file, index=args.index, header=False, parts=args.parts, options=options)


def split(payload: bytes, has_header: bool) -> Record:
    if not has_header:
        return Record(payload, np.empty(0, np.float32), None)
    header, content = unpack(payload)
    return Record(content, np.atleast_1d(np.float32(header.label)), header.id)


def read_list(path: str) -> ImageList:
    with open(path, "rb") as file, errors_in(path):
        return parse_image_list(iter(lambda: file.read(1 << 20), b""))


def read_listed(path: str, images: ImageList, position: int, root: str | None = None) -> Record:
    name = os.path.join(os.path.dirname(path) if root is None else root, images.paths[position])
    try:
        with open(name, "rb") as file:
            return Record(file.read(), np.frombuffer(images.labels[position], "<f4"), images.keys[position])
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        reason = f"cannot read {name}: {error.strerror}"
        raise aioiter.FormatError(reason, path=path, line=images.lines[position], key=images.keys[position]) from None


def spread_out(count: int, most: int) -> list[int]:
    """Positions from all over, since data is often sorted by class."""
    return [number * count // min(count, most) for number in range(min(count, most))]


def sampled_records(args: argparse.Namespace, kind: str, most: int) -> tuple[int, list[tuple[int, Record]]]:
    """The number of records, and some of them with their keys."""
    if kind == LIST:
        images = read_list(args.file)
        chosen = spread_out(len(images.keys), most)
        return len(images.keys), [(images.keys[at], read_listed(args.file, images, at)) for at in chosen]
    with payloads(args) as reader:
        samples = reader.__getitems__(spread_out(len(reader), most))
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
        objects = [parse_objects(record.label.astype("<f4").tobytes()) for record in records]
        return objects if any(map(len, objects)) else None
    return None
