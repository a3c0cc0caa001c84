"""Stack the values of a table's column. Its type decides how, and no value or kind of value ever changes.

A column that cannot be stacked on those terms stays a list. For the user's own arrays, that would be an error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from aioiter._core.arrays import EXACT_IN_FLOAT64, Array, in_native_byte_order
from aioiter._core.columns import NOT_NUMBERS, UNKNOWN, Column, Columns, FieldType, Numbers

_SEQUENCES = {list, np.ndarray}
_PLAIN = {NoneType, bool, int, float, str, bytes, list, dict}
_MAY_CAST = {"ii", "iu", "ui", "uu", "if", "uf", "ff"}  # From one of NumPy's kinds to another.


def exact_array(values: Any) -> Array:
    """As `np.array`, but integers alone never become floats, and those that a float would round stay objects."""
    array = np.array(values)
    if array.dtype != np.float64 or not array.size:
        return in_native_byte_order(array)
    first = values
    for _ in array.shape:
        first = first[0]
    large = np.abs(array) >= EXACT_IN_FLOAT64
    if not _is_integer(first) and not large.any():
        return array
    objects = np.array(values, object)
    if all(map(_is_integer, objects.flat)):  # NumPy makes floats of signed integers beside uint64.
        integers = list(map(int, objects.flat))
        for limits in np.iinfo(np.int64), np.iinfo(np.uint64):
            if limits.min <= min(integers) and max(integers) <= limits.max:
                return np.array(integers, limits.dtype).reshape(array.shape)
    return objects if any(map(_is_integer, objects[large])) else array


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def type_of(values: list[Any]) -> FieldType:
    """Infer the type of a column that has no schema from its values."""
    first = values[0] if values else None
    if type(first) is dict and first and all(type(each) is dict and each.keys() == first.keys() for each in values):
        return {name: type_of([each[name] for each in values]) for name in first}
    depth = 0
    while (kinds := set(map(type, values)) - {NoneType}) and kinds <= _SEQUENCES:
        values = [
            item for each in values if each is not None for item in (each if type(each) is list else _first(each))
        ]
        depth += 1
    if not kinds:
        return Numbers("", depth)
    if _letters(kinds) not in ({"b"}, {"i"}, {"f"}, {"i", "f"}):
        return NOT_NUMBERS
    dtype = np.result_type(*(np.dtype(np.int64 if kind is int else kind) for kind in kinds))
    if dtype.kind == "f" and _letters(kinds) == {"i"}:
        dtype = np.dtype(np.uint64)
    return NOT_NUMBERS if dtype.hasobject else Numbers(dtype.name, depth)


def type_for(name: str, columns: Columns) -> FieldType | None:
    """The type of a table's column. None for any other field, and for a data frame's column of arbitrary objects."""
    kind, column = (columns.roles.types or {}).get(name), columns.fields[name]
    if kind == UNKNOWN and isinstance(column, list) and not all(map(_is_stored_value, column)):
        return None
    return kind


def _is_stored_value(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0 and value.dtype.kind in "biufO"
    return type(value) in _PLAIN or (isinstance(value, np.generic) and value.dtype.kind in "biuf")


def _first(array: Array) -> Any:
    """Enough of an array's items to show their type: the first, or all of them if they are objects."""
    return array[:1] if array.ndim and not array.dtype.hasobject else array.flat


def common_type(one: FieldType, other: FieldType) -> FieldType:
    """A type that suits the values of both types."""
    if one == other or other == UNKNOWN:
        return one
    if one == UNKNOWN:
        return other
    if isinstance(one, Mapping) or isinstance(other, Mapping):
        if isinstance(one, Mapping) and isinstance(other, Mapping) and one.keys() == other.keys():
            return common_types(one, other)
        return NOT_NUMBERS
    for known, empty in (one, other), (other, one):
        if not empty.dtype and empty.depth <= known.depth:
            return known
    if not one.dtype or not other.dtype or one.depth != other.depth:
        return NOT_NUMBERS
    are_numbers = {np.dtype(one.dtype).kind, np.dtype(other.dtype).kind} <= set("iuf")
    return Numbers(np.promote_types(one.dtype, other.dtype).name, one.depth) if are_numbers else NOT_NUMBERS


def common_types(one: Mapping[str, FieldType], other: Mapping[str, FieldType]) -> dict[str, FieldType]:
    """The common type of each column. A column that only one side has keeps its type."""
    return {name: common_type(one.get(name, UNKNOWN), other.get(name, UNKNOWN)) for name in {**one, **other}}


def by_entry(name: str, column: Column, kind: FieldType, finish: Callable[[str, Column, Numbers], Any]) -> Any:
    """A column of structs gives a dict of its entries, unless one is null or has other keys."""
    if kind == UNKNOWN and isinstance(column, list):
        kind = type_of(column)
    if not isinstance(kind, Mapping):
        return finish(name, column, kind)
    if not all(type(each) is dict and each.keys() == kind.keys() for each in column):
        return column
    return {entry: by_entry(entry, [each[entry] for each in column], own, finish) for entry, own in kind.items()}


def stacked(column: Column, kind: FieldType) -> Column:
    """One array if the values are numbers, or equally long lists of them. Other lists of numbers are each an array."""
    if not isinstance(column, list):
        if isinstance(kind, Numbers):
            column = _preferring(column, kind.dtype)  # The parts of a concat may differ.
        if not hasattr(column, "mask"):
            return column
        if column.dtype.kind == "f":
            return np.ma.filled(column, np.nan)
        return list(column.tolist()) if column.mask.any() else np.ma.getdata(column)
    if isinstance(kind, Mapping) or kind == NOT_NUMBERS or not column:
        return column
    if (array := _as_array(column, kind)) is not None:
        return array
    kind = _as_found(column, kind)
    return as_arrays(column, kind) if kind.depth == 1 else column


def as_arrays(values: list[Any], kind: Numbers) -> list[Any]:
    """An array for each row that can be one."""
    if all(each is None or (type(each) is np.ndarray and each.dtype.name == kind.dtype) for each in values):
        return values
    kind = _as_found(values, kind)
    rows = [None if each is None or kind == NOT_NUMBERS else _as_array([each], kind) for each in values]
    return [value if row is None else row[0] for value, row in zip(values, rows, strict=True)]


def _as_found(values: list[Any], kind: Numbers) -> Numbers:
    """The column's type, unless these values widen it. Python's numbers do not show their size."""
    found = type_of(values)
    common = common_type(kind, found)
    if isinstance(common, Mapping) or isinstance(found, Mapping):
        return NOT_NUMBERS
    is_kept = kind.dtype.startswith("float") or not found.dtype.startswith("float")
    return kind if kind.dtype and common != NOT_NUMBERS and is_kept else common


def _as_array(values: list[Any], kind: Numbers) -> Array | None:
    if all(type(each) is np.ndarray for each in values):
        if len({each.shape for each in values}) > 1:
            return None
        if len({each.dtype for each in values}) == 1:
            return _preferring(np.stack(values), kind.dtype)
    shape = [len(values)]
    while values and set(map(type, values)) <= _SEQUENCES:
        shape.append(len(values[0]))
        if any(len(each) != shape[-1] for each in values):
            return None
        values = list(chain.from_iterable(values))
    if not values:
        if not kind.dtype or len(shape) > kind.depth + 1:
            return None
        return np.empty([*shape, *[0] * (kind.depth + 1 - len(shape))], kind.dtype)
    letters = _letters(set(map(type, values)))
    if "n" in letters:
        is_float = "f" in letters or kind.dtype.startswith("float")
        if not is_float or (kind.dtype and len(shape) != kind.depth + 1):
            return None
        values = [np.nan if each is None else each for each in values]
    if not letters <= {"i", "f", "n"} and letters != {"b"}:
        return None
    array = exact_array(values)
    return None if array.dtype.hasobject else _preferring(array, kind.dtype).reshape(shape)


def _preferring(array: Array, dtype: str) -> Array:
    """Cast to the column's own type if every value fits that. Floats stay floats, and booleans stay booleans."""
    if not dtype or array.dtype == dtype or array.dtype.kind + np.dtype(dtype).kind not in _MAY_CAST:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        is_same = np.array_equal(cast.astype(array.dtype), array, equal_nan=array.dtype.kind == "f")
        if is_same and np.array_equal(cast < 0, array < 0):
            return cast
    return array


def _letters(kinds: set[type]) -> set[str]:
    """For each type, whether it is null, a boolean, an integer, a float or something else."""
    classes: dict[str, Any] = {"n": NoneType, "b": bool | np.bool_, "i": int | np.integer, "f": float | np.floating}
    return {next((letter for letter, bases in classes.items() if issubclass(kind, bases)), "?") for kind in kinds}
