"""What `split` and `merge` share: copy records with their headers, so that a face set stays a face set."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import aioiter
from aioiter._cli import inputs
from aioiter._cli.common import one_line, progress_bar, refuse_to_overwrite
from aioiter._core.arrays import is_ascending
from aioiter._formats.recordio.frames import unpack
from aioiter._formats.recordio.index import index_names
from aioiter._readers.faces import FaceSet
from aioiter._readers.reader import handle_of


class Stored(NamedTuple):
    """The samples of one file, each as its whole payload. They have labels if those are needed."""

    payloads: aioiter.Reader
    is_faces: bool


@contextlib.contextmanager
def open_stored(args: argparse.Namespace, path: str, *, needs_labels: bool) -> Iterator[Stored]:
    args = argparse.Namespace(**vars(args) | {"file": path})
    with inputs.payloads(args) as payloads, inputs.face_set(args) as faces:
        if faces is not None and isinstance(source := handle_of(faces).wait_until_open(), FaceSet):
            images = payloads.select(source.in_parent(np.arange(len(faces))))
            yield Stored(images.with_labels(faces.labels), True)
        elif needs_labels:
            with aioiter.RecordReader(path, index=args.index, header=args.header, parts=args.parts) as labelled:
                yield Stored(payloads.with_labels(labelled.labels), False)
        else:
            yield Stored(payloads, False)


def check_outputs(args: argparse.Namespace, sources: list[str], outputs: list[str]) -> None:
    indexes = [index_names(path)[0] for path in outputs]
    refuse_to_overwrite(args.force, *outputs, *indexes, inputs=inputs.with_indexes(sources))


def copy(reader: aioiter.Reader, writer: aioiter.RecordWriter, path: str, *, has_header: bool, is_faces: bool) -> str:
    """Returns what to print. If the reader has labels, they replace the first value of those in the payloads."""
    if is_faces and not is_ascending(reader.labels):
        reader = reader.select(reader.labels.argsort(kind="stable"))
    keeps_keys = not is_faces and len(np.unique(reader.keys)) == len(reader) and reader.keys.min(initial=0) >= 0
    with progress_bar("writing", len(reader), " records") as bar:
        for position, (payload, new_label, key) in enumerate(reader):
            key = key if keeps_keys else position + is_faces
            if has_header:
                header, content = unpack(payload)
                label = np.array(header.label, np.float64)
                label.flat[: np.size(new_label)] = new_label
                writer.write(content, label if label.ndim else label.item(), key, id2=header.id2)
            else:
                writer.write(payload, key=key)
            bar.update()
    if is_faces:
        _write_ranges(reader.labels, writer)
    return f"{one_line(path)}: {len(reader):,} " + ("images, as a face set" if is_faces else "records")


def _write_ranges(labels: np.ndarray[tuple[int], np.dtype[np.float64]], writer: aioiter.RecordWriter) -> None:
    """Above 2**24 the numbers are rounded, as in every large face set."""
    firsts = np.flatnonzero(np.diff(labels, prepend=np.nan) != 0)
    bounds, first_range = np.append(firsts, len(labels)).astype(np.int64) + 1, len(labels) + 1
    for number in range(len(firsts)):
        writer.write(b"", bounds[number : number + 2].astype(np.float32), first_range + number)
    writer.write(b"", np.array([first_range, first_range + len(firsts)], np.float32), 0)
