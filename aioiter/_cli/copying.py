"""What `split` and `merge` share. A .rec keeps its headers, so that a face set stays a face set."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import aioiter
from aioiter._cli import fields, inputs
from aioiter._cli.common import UsageError, one_line, refuse_to_overwrite
from aioiter._cli.fields import write_as
from aioiter._core.arrays import Array, is_ascending
from aioiter._formats.recordio.frames import unpack
from aioiter._readers.faces import FaceSet
from aioiter._readers.reader import handle_of
from aioiter._readers.recognising import plain_name
from aioiter._writers.records import RecordLabel


class Stored(NamedTuple):
    """The samples of one file, each as its whole payload. They have labels if those are needed."""

    payloads: aioiter.Reader
    is_faces: bool


@contextlib.contextmanager
def open_stored(args: argparse.Namespace, path: str, *, needs_labels: bool) -> Iterator[Stored]:
    args = argparse.Namespace(**vars(args) | {"file": path})
    if (kind := inputs.kind_of(path)) in fields.FORMATS:
        with fields.open_reader(args, kind) as whole, contextlib.closing(inputs.labelled(args, kind)) as labelled:
            yield Stored(whole.with_labels(labelled.labels) if needs_labels else whole, False)
        return
    with inputs.payloads(args) as payloads, inputs.face_set(args) as faces:
        if faces is not None and isinstance(source := handle_of(faces).wait_until_open(), FaceSet):
            images = payloads.select(source.in_parent(np.arange(len(faces))))
            yield Stored(images.with_labels(faces.labels), True)
        elif needs_labels:
            with aioiter.RecordReader(path, index=args.index, header=args.header, parts=args.parts) as labelled:
                yield Stored(payloads.with_labels(labelled.labels), False)
        else:
            yield Stored(payloads, False)


def output_kind(sources: list[str]) -> str:
    kinds = {"Parquet" if kind == "Arrow" else kind for kind in map(inputs.kind_of, sources)}
    if len(kinds) > 1 or not kinds <= fields.SUFFIXES.keys():
        raise UsageError(
            f"this takes files of one format that has records, not {' and '.join(sorted(kinds))}; convert them"
        )
    return kinds.pop()


def check_outputs(args: argparse.Namespace, sources: list[str], outputs: list[str]) -> None:
    stored = inputs.format_of(output_kind(sources))
    indexes = [name for path in outputs for name in stored.index_names(path)[:1]]
    refuse_to_overwrite(args.force, *outputs, *indexes, inputs=inputs.with_indexes(sources))


def copy(
    outputs: contextlib.ExitStack, reader: aioiter.Reader, kind: str, path: str, *, has_header: bool, is_faces: bool
) -> str:
    """Returns what to print. In a .rec, the reader's labels replace the first value of those in the payloads."""
    suffix = fields.SUFFIXES[kind]
    if os.path.splitext(plain_name(path))[1].lower() in {*fields.SUFFIXES.values(), ".arrow"} - {suffix}:
        raise UsageError(f"{path} would hold {kind}, so it must end in {suffix}")
    items = _records(reader, has_header, is_faces) if kind == inputs.RECORDS else reader.with_labels({})
    write_as(suffix, items, path, header=has_header, outputs=outputs)
    return f"{one_line(path)}: {len(reader):,} " + ("images, as a face set" if is_faces else "records")


def _records(reader: aioiter.Reader, has_header: bool, is_faces: bool) -> Iterator[aioiter.Sample]:
    if is_faces and not is_ascending(reader.labels):
        reader = reader.select(reader.labels.argsort(kind="stable"))
    keeps_keys = not is_faces and len(np.unique(reader.keys)) == len(reader) and reader.keys.min(initial=0) >= 0
    for position, sample in enumerate(fields.every_sample(reader, "writing")):
        if isinstance(sample, aioiter.FormatError):
            raise sample
        key = sample.key if keeps_keys else position + is_faces
        if not has_header:
            yield aioiter.Sample(sample.data, (), key)
            continue
        header, content = unpack(sample.data)
        label = np.array(header.label, np.float64)
        label.flat[: np.size(sample.label)] = sample.label
        yield aioiter.Sample(content, RecordLabel(label if label.ndim else label.item(), header.id2), key)
    if is_faces:
        yield from _ranges(reader.labels)


def _ranges(labels: Array) -> Iterator[aioiter.Sample]:
    """Above 2**24 the numbers are rounded, as in every large face set."""
    firsts = np.flatnonzero(np.diff(labels, prepend=np.nan) != 0)
    bounds, first_range = np.append(firsts, len(labels)).astype(np.int64) + 1, len(labels) + 1
    for number in range(len(firsts)):
        yield aioiter.Sample(b"", bounds[number : number + 2].astype(np.float32), first_range + number)
    yield aioiter.Sample(b"", np.array([first_range, first_range + len(firsts)], np.float32), 0)
