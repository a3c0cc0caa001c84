"""The commands' view of a sample: a dict of fields, of which one may be the data and one the label."""

from __future__ import annotations

import argparse
import contextlib
import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aioiter import FormatError, Sample
from aioiter._cli.common import UsageError
from aioiter._core.errors import missing
from aioiter._formats.image_header import ImageHeader, image_header
from aioiter._formats.labels import parse_objects
from aioiter._formats.recordio.frames import unpack
from aioiter._formats.tfrecord.example import stored_features, value_of

Fields: TypeAlias = dict[str, Any]

_USUAL_DATA = "image/encoded", "image", "jpg", "jpeg", "png", "webp", "npy", "data", "img", "text", "input_ids"
_USUAL_LABELS = "image/class/label", "label", "cls", "label.json"


def fields_of(sample: Sample) -> Fields:
    """The fields of a sample as a reader gives it by default. Bytes with no label are a TFRecord's payload."""
    if isinstance(sample.data, dict):
        return sample.data if isinstance(sample.label, tuple) else sample.data | {"label": sample.label}
    if not isinstance(sample.label, tuple):
        return {"data": sample.data, "label": sample.label}
    if not isinstance(sample.data, bytes):
        return {"data": sample.data}
    with contextlib.suppress(FormatError):
        if features := stored_features(memoryview(sample.data)):
            return {name: value_of(stored) for name, stored in features.items()}
    return {"payload": sample.data}


def record_fields(has_header: bool, sample: Sample) -> Fields:
    """The fields of a .rec's record, from a sample whose data is the whole payload."""
    if not has_header:
        return {"data": sample.data}
    header, content = unpack(sample.data)
    return {"data": content, "label": np.atleast_1d(np.float32(header.label))}


def data_name(args: argparse.Namespace, fields: Fields) -> str:
    texts = [name for name, value in fields.items() if isinstance(value, bytes) and name not in _USUAL_LABELS]
    name = args.data or next((each for each in _USUAL_DATA if each in fields), texts[0] if len(texts) == 1 else None)
    if name is None:
        raise UsageError(f"say with --data which of these is the data: {', '.join(sorted(fields))}")
    return _present(name, fields)


def label_name(args: argparse.Namespace, fields: Fields) -> str | None:
    if args.label:
        return _present(args.label, fields)
    return next((each for each in _USUAL_LABELS if each in fields), None)


def _present(name: str, fields: Fields) -> str:
    if name not in fields:
        raise missing("field", name, fields)
    return name


def label_of(args: argparse.Namespace, fields: Fields) -> NDArray[Any]:
    """A vector, which is empty if there is no label. A field holds its numbers as text."""
    if (name := label_name(args, fields)) is None:
        return np.empty(0)
    with contextlib.suppress(ValueError, RecursionError):
        value = fields[name]
        if isinstance(value, bytes):
            value = int(value) if value.strip().isdigit() else json.loads(value)
        if (values := np.ravel(value)).dtype.kind in "iuf":
            return values
    raise FormatError(f"the label {name!r} is not made of numbers; choose another with --label")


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


def header_of(content: bytes) -> ImageHeader | None:
    with contextlib.suppress(FormatError):
        return image_header(content)
    return None


def detected_objects(labels: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | None:
    """The objects of each label, if these are detection labels."""
    with contextlib.suppress(FormatError):
        objects = [parse_objects(label.astype("<f4").tobytes())[0] for label in labels]
        return objects if any(map(len, objects)) else None
    return None
