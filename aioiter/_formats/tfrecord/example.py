"""Read and write one `tf.train.Example` or `SequenceExample`, by the rules of protocol buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError

_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # The field numbers of a feature's kinds.
_KIND_NAMES = {_BYTES: "bytes", _FLOATS: "float32", _INTEGERS: "int64"}
_VARINT, _DELIMITED, _FIXED32 = 0, 2, 5
_FIXED_SIZES = {1: 8, _FIXED32: 4}


class Stored(NamedTuple):
    """A feature, or a sequence's list of them, that has not been decoded."""

    message: memoryview
    is_list: bool = False


def _malformed(reason: str) -> FormatError:
    return FormatError(f"the record is no tf.train.Example: {reason}. Without data= and label=, it comes as bytes")


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    raise _malformed("a number is cut off")


def _fields(message: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's number, wire type and bytes."""
    at = 0
    while at < len(message):
        tag, start = _varint(message, at)
        if (wire := tag & 7) == _DELIMITED:
            size, start = _varint(message, start)
        elif wire == _VARINT:
            size = _varint(message, start)[1] - start
        else:
            size = _FIXED_SIZES.get(wire, len(message))
        if (at := start + size) > len(message) or tag < 8:
            raise _malformed("a field is of no known type, or runs past its end")
        yield tag >> 3, wire, message[start:at]


def _parts(message: memoryview, wanted: int) -> list[memoryview]:
    return [part for number, wire, part in _fields(message) if (number, wire) == (wanted, _DELIMITED)]


def _merged(parts: list[memoryview]) -> memoryview:
    """A message that occurs several times means what its parts mean end to end."""
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def stored_features(payload: memoryview) -> dict[str, Stored]:
    """The features by name, and then those lists of a sequence whose names are still free."""
    found: dict[bool, dict[str, Stored]] = {False: {}, True: {}}
    for is_list, named in found.items():
        for entry in _parts(_merged(_parts(payload, 1 + is_list)), 1):
            name = bytes([b"", *_parts(entry, 1)][-1]).decode(errors="surrogateescape")
            named[name] = Stored(_merged(_parts(entry, 2)), is_list)
    return found[True] | found[False]


def value_of(stored: Stored) -> Any:
    """One value is a scalar. Others are a vector or a list of bytes, and a feature of no kind is an empty list."""
    if stored.is_list:
        steps = [value_of(Stored(step)) for step in _parts(stored.message, 1)]
        traits = {(step.shape, step.dtype) if hasattr(step, "dtype") else None for step in steps}
        return np.array(steps) if len(traits) == 1 and None not in traits else steps
    kind, parts = 0, list[memoryview]()
    for number, wire, part in _fields(stored.message):
        if number <= _INTEGERS and wire == _DELIMITED:
            if number != kind:
                kind, parts = number, []
            parts.append(part)
    values: Any = (
        [bytes(part) for part in _parts(_merged(parts), 1)] if kind <= _BYTES else _numbers(kind, _merged(parts))
    )
    return values[0] if len(values) == 1 else values


def _numbers(kind: int, message: memoryview) -> Array:
    """Packed and unpacked values have the same bytes, once their tags are gone."""
    wires = _DELIMITED, _FIXED32 if kind == _FLOATS else _VARINT
    runs = [part for number, wire, part in _fields(message) if number == 1 and wire in wires and len(part)]
    if any(len(run) % 4 if kind == _FLOATS else run[-1] > 127 for run in runs):
        raise _malformed("a list ends inside a number")
    stored = np.frombuffer(b"".join(runs), np.uint8)
    if kind == _FLOATS:
        return stored.view("<f4").astype(np.float32)
    ends = np.flatnonzero(stored < 128) + 1
    if len(ends) == len(stored):
        return stored.astype(np.int64)
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > 10:
        raise _malformed("a number is too long")
    shifts = 7 * (np.arange(len(stored)) - np.repeat(ends - lengths, lengths))
    return np.add.reduceat((stored & 127).astype(np.uint64) << shifts.astype(np.uint64), ends - lengths).view(np.int64)


def _encode_varint(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def _delimited(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | _DELIMITED]) + _encode_varint(len(content)) + content


def encode_example(features: Mapping[str, Any], kinds: dict[str, int] | None = None) -> bytes:
    """`kinds` has the kind that each feature had in earlier records of the file, and gains those that are new."""
    if not all(isinstance(name, str) for name in features):
        raise TypeError(f"the names of features must be strings, not {list(features)!r:.80}")
    kinds = {} if kinds is None else kinds
    entries = [
        _delimited(1, name.encode()) + _delimited(2, _encode_feature(name, features[name], kinds))
        for name in sorted(features)
    ]
    return _delimited(1, b"".join(_delimited(1, entry) for entry in entries))


def _encode_feature(name: str, value: Any, kinds: dict[str, int]) -> bytes:
    kind, values = _kind_and_values(name, value)
    if not kind:
        return _delimited(kinds[name], b"") if name in kinds else b""
    first = kinds.setdefault(name, kind)
    if kind != first and (first, kind) != (_FLOATS, _INTEGERS):
        raise ValueError(
            f"the feature {name!r} has been {_KIND_NAMES[first]}, so it cannot be {_KIND_NAMES[kind]} now, as in "
            f"{value!r:.60}. Give it one type from the first record on"
        )
    if first == _BYTES:
        return _delimited(_BYTES, b"".join(_delimited(1, each) for each in values))
    if first == _INTEGERS:
        fits = all(-(2**63) <= number < 2**63 for number in values)
        packed = b"".join(_encode_varint(number % 2**64) for number in values)
    else:
        with np.errstate(over="ignore"):
            wide = np.array(
                [min(max(each, -(2**200)), 2**200) if type(each) is int else each for each in values], float
            )
            narrow = wide.astype("<f4")
        changed = [type(given) is int and given != kept for given, kept in zip(values, narrow.tolist(), strict=True)]
        fits, packed = not any(changed) and np.array_equal(np.isinf(narrow), np.isinf(wide)), narrow.tobytes()
    if not fits:
        raise ValueError(f"the feature {name!r} has a value that is too large for {_KIND_NAMES[first]}")
    return _delimited(first, _delimited(1, packed) if packed else b"")


def _kind_and_values(name: str, value: Any) -> tuple[int, list[Any]]:
    """The values are Python's own, as NumPy would round a list that mixes large integers with other numbers."""
    if isinstance(value, bytes | bytearray | memoryview | str):
        value = [value]
    if not isinstance(value, list | tuple):
        array = np.atleast_1d(value)
        if array.dtype.kind in "biuf" and array.ndim == 1:
            return _FLOATS if array.dtype.kind == "f" else _INTEGERS, array.tolist()
        value = array.tolist() if array.dtype.kind == "O" else [value]
    values = [each.item() if isinstance(each, np.number | np.bool_) else each for each in value]
    if all(isinstance(each, bytes | bytearray | memoryview | str) for each in values):
        return _BYTES if values else 0, [each.encode() if isinstance(each, str) else bytes(each) for each in values]
    if not all(isinstance(each, int | float) for each in values):
        raise ValueError(
            f"the feature {name!r} must be bytes, text, a number or a flat list of one of them, not {value!r:.60}"
        )
    return _INTEGERS if all(isinstance(each, int) for each in values) else _FLOATS, values
