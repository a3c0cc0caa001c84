"""What the commands that write samples share. A .rec keeps its headers, so that a face set stays a face set."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aioiter import FormatError, Reader, Sample
from aioiter._cli.common import UsageError, one_line, refuse_to_overwrite
from aioiter._cli.inputs import Input, each
from aioiter._formats.recordio.frames import unpack
from aioiter._readers.recognising import plain_name
from aioiter._writers.records import RecordLabel
from aioiter._writers.write import OUTPUTS, Job


def write_as(
    suffix: str, items: Any, path: str, header: bool, shard_bytes: int | None = None, outputs: Any = None
) -> int:
    """The file may have any name, and a .rec's records may have no header."""
    options = {"header": header} if suffix == ".rec" else {}
    try:
        return Job(partial(OUTPUTS[suffix], path, shard_bytes, **options), items).run(outputs)
    except TypeError as error:  # The format has no place for some value.
        raise UsageError(str(error)) from None


def check_outputs(force: bool, sources: Sequence[Input], suffix: str, paths: list[str], *others: str | None) -> None:
    """`others` are further inputs."""
    indexes = [name for path in paths for name in OUTPUTS[suffix].format.index_names(path)[:1]] if suffix else []
    refuse_to_overwrite(force, *paths, *indexes, inputs=[*others, *(path for each in sources for path in each.files())])


def common_suffix(sources: Sequence[Input]) -> str:
    """The suffix of the format to write, which all sources must share. Arrow is written as Parquet."""
    suffixes = {".parquet" if source.suffix == ".arrow" else source.suffix for source in sources}
    if len(suffixes) > 1 or not suffixes <= OUTPUTS.keys():
        names = " and ".join(sorted({source.name for source in sources}))
        raise UsageError(f"this takes files of one format that has records, not {names}; convert them")
    return suffixes.pop()


def whole_samples(source: Input, *, needs_labels: bool) -> Reader:
    """A record's data is its whole payload. A face set gives only its images, and always has labels."""
    whole = source.stored()
    if source.faces is not None:
        return whole.select(source.face_positions()).with_labels(source.faces.labels)
    return whole.with_labels(source.labelled().labels) if needs_labels else whole


def copy(outputs: contextlib.ExitStack, reader: Reader, like: Input, path: str) -> str:
    """Returns what to print. In a .rec, the reader's labels replace the first value of those in the payloads."""
    suffix, has_header, is_faces = common_suffix([like]), like.args.header, like.faces is not None
    if os.path.splitext(plain_name(path))[1].lower() in {*OUTPUTS, ".arrow"} - {suffix}:
        raise UsageError(f"{path} would hold {OUTPUTS[suffix].format.name}, so it must end in {suffix}")
    items = _records(reader, has_header, is_faces) if like.is_rec else reader
    write_as(suffix, items, path, has_header, outputs=outputs)
    return f"{one_line(path)}: {len(reader):,} " + ("images, as a face set" if is_faces else "records")


def _records(reader: Reader, has_header: bool, is_faces: bool) -> Iterator[Sample]:
    if is_faces:
        reader = reader.select(reader.labels.argsort(kind="stable"))
    keeps_keys = not is_faces and len(np.unique(reader.keys)) == len(reader) and reader.keys.min(initial=0) >= 0
    for position, sample in enumerate(each(reader, "writing")):
        if isinstance(sample, FormatError):
            raise sample
        key = sample.key if keeps_keys else position + int(is_faces)  # In a face set, key 0 is the header.
        if not has_header:
            yield Sample(sample.data, (), key)
            continue
        header, content = unpack(sample.data)
        label = np.array(header.label, np.float64)
        label.flat[: np.size(sample.label)] = sample.label
        yield Sample(content, RecordLabel(label if label.ndim else label.item(), header.id2), key)
    if is_faces:
        yield from _ranges(reader.labels)


def _ranges(labels: NDArray[Any]) -> Iterator[Sample]:
    """Yield each identity's range, then the header. Above 2**24 the bounds are rounded, as in any large face set."""
    firsts = np.flatnonzero(np.diff(labels, prepend=np.nan) != 0)
    bounds, first_range = np.append(firsts, len(labels)).astype(np.int64) + 1, len(labels) + 1
    for number in range(len(firsts)):
        yield Sample(b"", bounds[number : number + 2].astype(np.float32), first_range + number)
    yield Sample(b"", np.array([first_range, first_range + len(firsts)], np.float32), 0)
