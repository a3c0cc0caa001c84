"""Stack samples. This happens once, when a batch is finished, so nothing before it depends on a sample's neighbours."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from aioiter._core.arrays import placeholder_rows
from aioiter._core.buffers import BufferPool
from aioiter._core.columns import NOT_NUMBERS, TEXT, UNKNOWN, Column, Columns, FieldType, Numbers
from aioiter._items.samples import data_names, is_absent, tuple_of
from aioiter._items.values import by_entry, exact_array, stacked, type_for

_LARGE_BYTES = 4096


class UnequalSamples(ValueError):
    """Samples that cannot be stacked into one batch."""


def spread(columns: Columns) -> Columns:
    """Give each entry of the samples' dicts, or each part of a tuple that is no pair, a field of its own.

    The rows must be sound. A field that holds only `()` is dropped.
    """
    roles = columns.roles
    types = dict(roles.types or {})
    data, data_type = _spread(columns, data_names(columns), roles.data_type, "data", types)
    labels, label_type = _spread(columns, list(roles.label), roles.label_type, "label", types)
    if not labels and data_type is None and len(data) == 1 and not types:
        (column,) = data.values()
        if isinstance(column, list) and column and isinstance(column[0], tuple) and len(column[0]) != 2:
            names = getattr(column[0], "_fields", None) or map(str, range(len(column[0])))
            data, data_type = dict(zip(names, _parts(column, "data", columns), strict=True)), type(column[0])
    if data.keys() & labels.keys():
        raise ValueError(
            f"the samples' data and their label both have {min(data.keys() & labels.keys())!r}; rename one"
        )
    roles = roles._replace(label=tuple(labels), data_type=data_type, label_type=label_type)
    if roles.types is not None:
        roles = roles._replace(types=types)
    return Columns(data | labels, columns.keys, columns.errors, roles, columns.pending)


def _spread(
    columns: Columns, names: list[str], kind: type | None, role: str, types: dict[str, FieldType]
) -> tuple[dict[str, Column], type | None]:
    """Spread the data or the labels. A table's rows may differ in their keys; the entries' types go into `types`."""
    fields = {name: columns.fields[name] for name in names}
    column = fields[names[0]] if len(names) == 1 and kind is None else None
    if not isinstance(column, list) or not column:
        return fields, kind
    kinds = set(map(type, column))
    if tuple in kinds and any(map(is_absent, column)):
        _require_alike(f"fields in their {role}", [[] if is_absent(each) else names for each in column], columns)
        return {}, None
    if names[0] in types:
        known = types[names[0]]
        if kinds != {dict} or known == NOT_NUMBERS:
            return fields, kind
        own = dict.fromkeys(chain(known if isinstance(known, Mapping) else (), *column), UNKNOWN)
        del types[names[0]]
        types |= {**own, **known} if isinstance(known, Mapping) else own
        return {name: [each.get(name) for each in column] for name in own}, dict
    if all(issubclass(each, Mapping) for each in kinds):
        return {**_entries(column, role, columns)}, dict
    return fields, kind


def _entries(values: list[Any], name: str, columns: Columns) -> dict[str, list[Any]]:
    if not all(isinstance(each, Mapping) and each.keys() == values[0].keys() for each in values):
        traits = [sorted(map(str, each)) if isinstance(each, Mapping) else type(each).__name__ for each in values]
        _require_alike(f"fields in their {name}", traits, columns)
    return {entry: [each[entry] for each in values] for entry in values[0]}


def _parts(values: list[Any], name: str, columns: Columns) -> list[list[Any]]:
    traits = [f"{len(each)} parts" if isinstance(each, tuple) else type(each).__name__ for each in values]
    _require_alike(f"tuples in their {name}", traits, columns)
    return [list(part) for part in zip(*values, strict=True)]


def stack_field(
    name: str,
    columns: Columns,
    stack_leaf: Callable[[str, Column, Columns], Any],
    stack_typed: Callable[[str, Column, Numbers], Any] = lambda name, column, kind: stacked(column, kind),
) -> Any:
    """One field of a batch. A table's column goes by its type, and the user's own values by what they are."""
    if (kind := type_for(name, columns)) is None:
        return _stack_nested(name, columns.fields[name], columns, stack_leaf)
    return by_entry(name, columns.fields[name], kind, stack_typed)


def _stack_nested(
    name: str, column: Column, columns: Columns, stack_leaf: Callable[[str, Column, Columns], Any]
) -> Any:
    """Dicts and tuples keep their structure, and `stack_leaf` is called for what they hold."""
    kinds = set(map(type, column)) if isinstance(column, list) else set()
    if not isinstance(column, list) or type(None) in kinds:
        return stack_leaf(name, column, columns)
    if any(issubclass(kind, Mapping) for kind in kinds):
        entries = _entries(column, repr(name), columns)
        return {entry: _stack_nested(entry, values, columns, stack_leaf) for entry, values in entries.items()}
    if any(issubclass(kind, tuple) for kind in kinds):
        parts = _parts(column, repr(name), columns)
        return tuple_of(type(column[0]), [_stack_nested(name, values, columns, stack_leaf) for values in parts])
    return stack_leaf(name, column, columns)


def stack(name: str, values: Column, columns: Columns, buffers: BufferPool | None = None) -> Column:
    """Numbers and arrays become one array. Text, None and other objects stay a list."""
    if not isinstance(values, list) or not are_numeric(values):
        return values
    if not isinstance(values[0], np.ndarray | np.generic) and hasattr(values[0], "__array__"):
        try:
            values = list(map(np.asarray, values))
        except TypeError:  # NumPy lacks some of PyTorch's types, such as bfloat16.
            return values
    first = values[0]
    if (
        buffers is not None
        and type(first) is np.ndarray
        and first.nbytes >= _LARGE_BYTES
        and first.dtype.kind in "biuf"
    ):
        traits = {(each.shape, each.dtype) if type(each) is np.ndarray else None for each in values}
        if len(traits) == 1:
            return np.stack(values, out=buffers.empty((len(values), *first.shape), first.dtype.newbyteorder("=")))
    try:
        array = exact_array(values)
    except ValueError:
        _explain_shapes(name, values, columns)
        raise
    return values if array.dtype.kind in "US" and isinstance(values[0], list) else array


def are_numeric(values: list[Any]) -> bool:
    """Whether all are numbers, arrays, or lists of those."""
    for kind in set(map(type, values)):
        if issubclass(kind, list):
            firsts = [each[0] for each in values if isinstance(each, list) and each]
            if firsts and not (are_numeric(firsts) or isinstance(firsts[0], tuple)):
                return False
        elif issubclass(kind, TEXT) or not (issubclass(kind, numbers.Number) or _gives_arrays(kind)):
            return False
    return bool(values)


def _gives_arrays(kind: type) -> bool:
    return hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")


def compact(columns: Columns) -> Columns:
    """With a field for each entry, as an array where that is possible. Bad rows borrow a neighbour's values."""
    if len(columns.errors) == len(columns):
        return columns
    sound = columns
    if columns.errors:
        rows = columns.sound_rows()
        sound = columns.take(rows[placeholder_rows(rows, len(columns))])
    sound = spread(sound)
    for name, column in sound.fields.items():
        with contextlib.suppress(UnequalSamples):
            kind = type_for(name, sound)
            sound.fields[name] = stack(name, column, sound) if kind is None else stacked(column, kind)
    return replace(sound, keys=columns.keys, errors=columns.errors)


def _explain_shapes(name: str, values: list[Any], columns: Columns) -> None:
    try:
        shapes = list(map(np.shape, values))
    except ValueError:
        raise UnequalSamples(
            f"the lists in {name!r} hold things of unequal shapes. Give those as a tuple or a dict, or pass collate="
        ) from None
    layout, row = columns.roles.layouts.get(name), _first_unlike(shapes)
    if layout in ("NCHW", "NHWC") and row and len(shapes[0]) == len(shapes[row]) == 3:
        width, height = layout.index("W") - 1, layout.index("H") - 1
        first, other = (f"{shapes[at][width]}x{shapes[at][height]} (key {columns.key(at)})" for at in (0, row))
        raise UnequalSamples(
            f"the images of a batch have unequal shapes, {first} and {other}; give DecodeImage a "
            "size=(height, width), or pass collate="
        ) from None
    _require_alike(f"shapes in {name!r}", shapes, columns, "PadToLongest() or another function as ")


def _require_alike(what: str, traits: list[Any], columns: Columns, collate: str = "") -> None:
    if row := _first_unlike(traits):
        raise UnequalSamples(
            f"the samples of a batch have unequal {what}: {traits[0]} for key {columns.key(0)}, {traits[row]} for key "
            f"{columns.key(row)}. Make them alike in a transform, or pass {collate}collate="
        ) from None


def _first_unlike(traits: list[Any]) -> int:
    """The first row that differs from row 0, or 0."""
    return next((row for row, trait in enumerate(traits) if trait != traits[0]), 0)
