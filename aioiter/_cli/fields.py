"""The commands' view of the formats whose samples are dicts of features or fields."""

from __future__ import annotations

import argparse
import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import aioiter
from aioiter import FormatError
from aioiter._cli.common import UsageError, progress_bar
from aioiter._core.arguments import numeric_dtype
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.errors import missing, with_location
from aioiter._formats.fields import Inputs
from aioiter._formats.tfrecord.example import stored_features, value_of
from aioiter._items.samples import SampleOrError, samples_or_errors
from aioiter._readers.file_readers import FormatReader, built_in_formats
from aioiter._readers.iteration import pieces_of
from aioiter._readers.opening import ShardNames
from aioiter._readers.reader import handle_of
from aioiter._writers.write import OUTPUTS, write_to

TFRECORD, TAR = "TFRecord", "tar"
FORMATS = {each.name: each for each in built_in_formats(Inputs()) if hasattr(each, "inputs")}
SUFFIXES = {output.format.name: suffix for suffix, output in OUTPUTS.items()}
PAYLOAD = "payload"  # The one field of a record that is no Example.

_USUAL_DATA = "image/encoded", "image", "jpg", "jpeg", "png", "webp", "npy", "data", "img", "text", "input_ids"
_USUAL_LABELS = "image/class/label", "label", "cls", "label.json"


def open_reader(args: argparse.Namespace, kind: str, **arguments: Any) -> aioiter.Reader:
    index, options = arguments.get("index", args.index), arguments.get("options")
    stored: Any = FORMATS[kind]
    stored = replace(stored, inputs=Inputs.of(None, arguments.get("label")))
    if kind == "tokens":
        stored = replace(stored, dtype=numeric_dtype("--dtype", args.dtype))
    if kind == TFRECORD:
        return aioiter.TFRecordReader(args.file, label=arguments.get("label"), index=index, options=options)
    return FormatReader(ShardNames.of(args.file, index), stored, options)


def fields_of(data: Any) -> dict[str, Any]:
    """Of the data that a reader gives by default."""
    if isinstance(data, dict):
        return data
    with contextlib.suppress(FormatError):
        if features := stored_features(memoryview(data)):
            return {name: value_of(stored) for name, stored in features.items()}
    return {PAYLOAD: data}


def every_sample(reader: aioiter.Reader, description: str) -> Iterator[SampleOrError]:
    """In order, with the damaged ones as errors."""
    handle = handle_of(reader)
    with progress_bar(description, handle.count(allow_damage=True), " records") as bar:
        for rows in pieces_of(handle, NEVER_CANCELLED):
            yield from samples_or_errors(rows)
            bar.update(len(rows))


def data_name(args: argparse.Namespace, fields: dict[str, Any]) -> str:
    texts = [name for name, value in fields.items() if isinstance(value, bytes) and name not in _USUAL_LABELS]
    name = args.data or next((each for each in _USUAL_DATA if each in fields), texts[0] if len(texts) == 1 else None)
    if name is None:
        raise UsageError(f"say with --data which of these is the data: {', '.join(sorted(fields))}")
    return _present(args, name, fields)


def label_name(args: argparse.Namespace, fields: dict[str, Any]) -> str | None:
    return (
        _present(args, args.label, fields)
        if args.label
        else next((each for each in _USUAL_LABELS if each in fields), None)
    )


def _present(args: argparse.Namespace, name: str, fields: dict[str, Any]) -> str:
    if name not in fields:
        raise with_location(missing("field", name, fields), path=args.file)
    return name


def label_of(args: argparse.Namespace, fields: dict[str, Any]) -> np.ndarray[Any, Any]:
    """A vector, which is empty if there is no label. A field holds its numbers as text."""
    if (name := label_name(args, fields)) is None:
        return np.empty(0)
    with contextlib.suppress(ValueError, RecursionError):
        value = fields[name]
        if isinstance(value, bytes):
            value = int(value) if value.strip().isdigit() else json.loads(value)
        if (values := np.ravel(value)).dtype.kind in "iuf":
            return values
    raise FormatError(f"the label {name!r} is not made of numbers; choose another with --label", path=args.file)


def as_file(value: Any) -> tuple[bytes, str]:
    """A value's content as a file, and what to add to that file's name."""
    if isinstance(value, dict) and isinstance(value.get("bytes"), bytes):  # This is how the hub stores an image.
        value = value["bytes"]
    if isinstance(value, bytes):
        return value, ""
    return json.dumps(value, default=_plain).encode(), ".json"


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def describe(value: Any) -> str:
    if not hasattr(value, "dtype"):
        return type(value).__name__
    return f"{value.dtype.name}{list(value.shape) or ''}"


def write_as(
    suffix: str,
    items: Any,
    path: str,
    shard_bytes: int | None = None,
    *,
    header: bool = True,
    outputs: contextlib.ExitStack | None = None,
) -> int:
    """The file may have any name, and its records may have no header."""
    options = {"header": header} if suffix == ".rec" else {}
    return write_to(partial(OUTPUTS[suffix], path, shard_bytes, **options), items, outputs=outputs)
