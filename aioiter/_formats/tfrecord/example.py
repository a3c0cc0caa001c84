"""Read and write one `tf.train.Example` or `SequenceExample`, through the protobuf library."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra

_BYTES, _FLOATS, _INTEGERS = "bytes", "float32", "int64"
# TensorFlow's example.proto, as each message's fields in the order of their numbers. A star marks a repeated one. A
# map is stored as its entries are here, and an Example as a SequenceExample with no lists.
_MESSAGES = {
    "Bytes": {"value": "*bytes"},
    "Floats": {"value": "*float"},
    "Integers": {"value": "*int64"},
    "Feature": {_BYTES: "Bytes", _FLOATS: "Floats", _INTEGERS: "Integers"},
    "NamedFeature": {"name": "bytes", "value": "Feature"},
    "Features": {"entries": "*NamedFeature"},
    "Steps": {"steps": "*Feature"},
    "NamedSteps": {"name": "bytes", "value": "Steps"},
    "Lists": {"entries": "*NamedSteps"},
    "Example": {"features": "Features", "lists": "Lists"},
}


@functools.cache
def _example_class() -> Any:
    with needs_extra("tfrecord", "TFRecord"):
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, (name, spelt) in enumerate(fields.items(), 1):
            label = kinds.LABEL_REPEATED if spelt[0] == "*" else kinds.LABEL_OPTIONAL
            kind = spelt.lstrip("*")
            if kind in _MESSAGES:
                message.field.add(name=name, number=number, label=label, type=kinds.TYPE_MESSAGE, type_name=f".{kind}")
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
        if message_name == "Feature":
            message.oneof_decl.add(name="kind")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()  # A pool of our own cannot clash with TensorFlow's.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def stored_features(payload: memoryview) -> dict[str, Any]:
    """The features by name, and then those lists of a sequence whose names are still free."""
    example = _example_class()()
    try:
        example.ParseFromString(bytes(payload))
    except Exception:  # The library's own error cannot be named without importing it.
        raise FormatError("the record is no tf.train.Example. Without data= and label=, it comes as bytes") from None
    entries = [*example.lists.entries, *example.features.entries]
    return {entry.name.decode(errors="surrogateescape"): entry.value for entry in entries}


def value_of(stored: Any, *, is_list: bool = False) -> Any:
    """A vector or a list of bytes. Unless it `is_list`, one value is a scalar. One of no kind is an empty list."""
    if stored.DESCRIPTOR.name == "Steps":
        steps = list(map(value_of, stored.steps))
        traits = {(step.shape, step.dtype) if hasattr(step, "dtype") else None for step in steps}
        return np.array(steps) if len(traits) == 1 and None not in traits else steps
    kind = stored.WhichOneof("kind") or _BYTES
    values = getattr(stored, kind).value
    values = list(values) if kind == _BYTES else np.array(values, kind)
    return values[0] if len(values) == 1 and not is_list else values


def encode_example(features: Mapping[str, Any], kinds: dict[str, str] | None = None) -> bytes:
    """`kinds` has the kind that each feature had in earlier records of the file, and gains those that are new."""
    if not all(isinstance(name, str) for name in features):
        raise TypeError(f"the names of features must be strings, not {list(features)!r:.80}")
    kinds = {} if kinds is None else kinds
    example = _example_class()()
    example.features.SetInParent()
    for name in sorted(features):
        feature = example.features.entries.add(name=name.encode()).value
        feature.SetInParent()
        kind, values = _kind_and_values(name, features[name])
        if kind and kinds.setdefault(name, kind) != kind and (kinds[name], kind) != (_FLOATS, _INTEGERS):
            raise ValueError(
                f"the feature {name!r} has been {kinds[name]}, so it cannot be {kind} now, as in "
                f"{features[name]!r:.60}. Give it one type from the first record on"
            )
        if name in kinds:
            if not _fits(kinds[name], values):
                raise ValueError(
                    f"the feature {name!r} has a value that is too large for {kinds[name]} to hold exactly"
                )
            stored = getattr(feature, kinds[name])
            stored.SetInParent()
            stored.value.extend(values)
    payload: bytes = example.SerializeToString()
    return payload


def _fits(kind: str, values: list[Any]) -> bool:
    """Fractions may be rounded, but no integer may change, and nothing may become infinite."""
    if kind != _FLOATS:
        return kind == _BYTES or all(-(2**63) <= number < 2**63 for number in values)
    with np.errstate(over="ignore"):
        wide = np.array([min(max(each, -(2**200)), 2**200) if type(each) is int else each for each in values], float)
        narrow = wide.astype(np.float32)
    changed = any(type(given) is int and given != kept for given, kept in zip(values, narrow.tolist(), strict=True))
    return not changed and np.array_equal(np.isinf(narrow), np.isinf(wide))


def _kind_and_values(name: str, value: Any) -> tuple[str | None, list[Any]]:
    """The values are Python's own, as NumPy would round a list that mixes large integers with other numbers."""
    if isinstance(value, bytes | bytearray | memoryview | str):
        value = [value]
    if not isinstance(value, list | tuple):
        array = np.atleast_1d(value)
        if array.dtype.kind in "biuf" and array.ndim == 1:
            numbers = array.astype(int) if array.dtype == bool else array
            return _FLOATS if array.dtype.kind == "f" else _INTEGERS, numbers.tolist()
        value = array.tolist() if array.dtype.kind == "O" else [value]
    values = [each.item() if isinstance(each, np.number | np.bool_) else each for each in value]
    if all(isinstance(each, bytes | bytearray | memoryview | str) for each in values):
        return _BYTES if values else None, [each.encode() if isinstance(each, str) else bytes(each) for each in values]
    if not all(isinstance(each, int | float) for each in values):
        raise ValueError(
            f"the feature {name!r} must be bytes, text, a number or a flat list of one of them, not {value!r:.60}"
        )
    values = [int(each) if isinstance(each, bool) else each for each in values]
    return _INTEGERS if all(isinstance(each, int) for each in values) else _FLOATS, values
