"""Turn Python's values and our columns into Arrow's arrays. A value that would have to change raises `Misfit`."""

from __future__ import annotations

import datetime
import functools
import numbers
from collections.abc import Hashable, Mapping
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from aioiter._core.columns import Columns
from aioiter._formats.arrow_schemas import JSON_TYPE, TENSOR_TYPE, extension_of, is_list
from aioiter._formats.arrow_values import ArrowColumn
from aioiter._formats.arrow_widening import NO_ENTRY, Misfit, by_rows, conformed, list_array, widened
from aioiter._formats.json_text import json_text


def rows_array(rows: list[Any], wanted: Mapping[str, Any]) -> Any:
    """A struct for each dict. `wanted` has Arrow's fields for some names."""
    return by_rows(lambda count: _structs(rows[:count], wanted), len(rows))


def table_array(columns: Columns, schema: Any) -> Any:
    """A struct for each row of a table, with the types that its files have."""
    import pyarrow

    arrays = []
    for field in schema:
        column: Any = columns.fields[field.name]
        if isinstance(column, ArrowColumn):
            array = column.array
            array = array.combine_chunks() if hasattr(array, "chunks") else array
        elif isinstance(column, list):
            array = _array_of(column, field)
        else:
            array = pyarrow.array(np.asarray(column), mask=column.mask if hasattr(column, "mask") else None)
        arrays.append(conformed(array, field.type))
    return pyarrow.StructArray.from_arrays(arrays, fields=list(schema))


def _array_of(values: list[Any], field: Any = None) -> Any:
    """`field` is what the values are meant to become, which tells how to take apart JSON, tensors and maps."""
    import pyarrow

    kind = pyarrow.null() if field is None else getattr(field.type, "storage_type", field.type)
    extension = None if field is None else extension_of(field)
    if extension == JSON_TYPE:
        return _scalars([None if each is None else json_text(each) for each in values])
    if extension == TENSOR_TYPE and hasattr(field.type, "shape"):
        values = [None if each is None else _as_stored(each, field.type) for each in values]
    kinds = set(map(type, values)) - {NoneType}
    if any(hasattr(each, "__array__") and not issubclass(each, np.generic) for each in kinds):
        values = [_as_numpy(each) for each in values]
        kinds = set(map(type, values)) - {NoneType}
    if kinds and pyarrow.types.is_map(kind) and all(issubclass(each, Mapping | list) for each in kinds):
        return _maps([list(each.items()) if isinstance(each, Mapping) else each for each in values], kind)
    if kinds and all(issubclass(each, Mapping) for each in kinds):
        return _structs(values, {each.name: each for each in kind} if pyarrow.types.is_struct(kind) else {})
    if kinds and all(issubclass(each, list | tuple | np.ndarray) for each in kinds):
        return _lists(values, kinds, kind.value_field if is_list(kind) else None)
    if any(issubclass(each, Mapping | list | tuple | np.ndarray) for each in kinds):
        names = " and ".join(sorted(each.__name__ for each in kinds))
        raise Misfit(f"holds both {names}. For values of any form, schema= can give it pyarrow.json_()")
    return _scalars(values)


def _as_numpy(value: Any) -> Any:
    if not hasattr(value, "__array__") or isinstance(value, np.generic):
        return value
    if hasattr(value, "mask") and hasattr(value, "filled"):
        return value.tolist()
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError) as error:
        raise Misfit(f"has a {type(value).__name__} that NumPy cannot take: {error}") from None
    return array if array.ndim else array[()]


def _as_stored(value: Any, kind: Any) -> Any:
    """Arrow's tensors are stored flat, and perhaps with their axes in another order."""
    array = np.asarray(value)
    array = array.transpose(np.argsort(kind.permutation)) if kind.permutation and array.ndim > 1 else array
    if array.shape not in (tuple(kind.shape), (array.size,)):
        raise Misfit(f"has the shape {np.shape(value)}, but its schema has {tuple(kind.shape)}")
    return array.ravel()


def _nulls_among(values: list[Any]) -> Any:
    import pyarrow

    nulls = [each is None for each in values]
    return pyarrow.array(nulls) if any(nulls) else None


def _structs(values: list[Any], wanted: Mapping[str, Any]) -> Any:
    import pyarrow

    children = {}
    for name in dict.fromkeys(chain.from_iterable(filter(None, values))) or [NO_ENTRY]:
        if not isinstance(name, str):
            raise Misfit(f"has the key {name!r:.40}, which is no text. With schema=, it can be a pyarrow.map_")
        try:
            children[name] = _array_of([None if each is None else each.get(name) for each in values], wanted.get(name))
        except Misfit as misfit:
            raise misfit.within(name) from None
    return pyarrow.StructArray.from_arrays(list(children.values()), list(children), mask=_nulls_among(values))


def _lists(values: list[Any], kinds: set[type], item: Any) -> Any:
    import pyarrow

    present = [each for each in values if each is not None]
    lengths = [0 if each is None else len(each) for each in values]
    traits = {(each.dtype, each.ndim) for each in present} if kinds == {np.ndarray} else set()
    if len(traits) == 1 and present[0].ndim == 1 and present[0].dtype.kind in "biuf":
        flat = np.concatenate(present)
        return list_array(lengths, _nulls_among(values), pyarrow.array(flat.astype(flat.dtype.newbyteorder("="))))
    items = list(chain.from_iterable(present))
    if item is None and items and all(map(_is_map, present)):
        return _maps(values, None)
    return list_array(lengths, _nulls_among(values), _array_of(items, item))


def _is_map(pairs: Any) -> bool:
    """pyarrow gives a map as a list of pairs. Numbers of one kind, or a key that comes twice, suggest mere pairs."""
    if not all(type(each) is tuple and len(each) == 2 and isinstance(each[0], Hashable) for each in pairs):
        return False
    kinds = {type(part) for each in pairs for part in each}
    are_numbers = len(kinds) == 1 and issubclass(kinds.pop(), numbers.Number)
    return not are_numbers and len({key for key, _ in pairs} - {None}) == len(pairs)


def _maps(values: list[Any], kind: Any) -> Any:
    pairs = [pair for each in values for pair in each or ()]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and pair[0] is not None for pair in pairs):
        raise Misfit("must be a dict or a list of pairs, with no None as a key")
    keys = _array_of([key for key, _ in pairs], kind and kind.key_field)
    items = _array_of([item for _, item in pairs], kind and kind.item_field)
    if kind is not None:
        keys = conformed(keys, kind.key_type)
    return list_array([len(each or ()) for each in values], _nulls_among(values), keys, items)


def _scalars(values: list[Any]) -> Any:
    import pyarrow

    groups: dict[Any, list[Any]] = {}
    if any(each is np.datetime64 or each.__name__ == "NaTType" for each in set(map(type, values))):
        values = list(map(_plain_time, values))
    kinds = set(map(type, values)) - {NoneType}
    if len(kinds) == 1 and not issubclass(*kinds, datetime.datetime | datetime.time):  # type: ignore[call-arg]
        groups[None] = values
    else:
        for each in values:
            groups.setdefault((type(each), getattr(each, "tzinfo", None)), []).append(each)
    try:
        if len(kinds) == 1 and kinds <= {str, bytes, float, bool}:
            array = pyarrow.array(values)
            return array if not hasattr(array, "chunks") else pyarrow.array(values, f"large_{array.type}")
        kind = functools.reduce(widened, map(_scalar_type, groups.values()), pyarrow.null())
        if kinds - {int} and any(issubclass(each, np.number | np.bool_) for each in kinds):
            return _numbers(values, kind)
        return pyarrow.array(values, kind)
    except Misfit:
        raise
    except (pyarrow.ArrowException, ArithmeticError, ValueError, TypeError) as error:
        last = next((each for each in reversed(values) if each is not None), None)
        raise Misfit(f"has {last!r:.60}, which cannot be stored as it is: {error}") from None


def _plain_time(value: Any) -> Any:
    """NaT is a null, and pyarrow takes none of NumPy's units above seconds."""
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D", "h", "m"):
        return value.item()
    return None if type(value).__name__ == "NaTType" else value


def _numbers(values: list[Any], kind: Any) -> Any:
    """pyarrow takes NumPy's scalars unchecked, but checks Python's."""
    import pyarrow

    plain = [each.item() if isinstance(each, np.number | np.bool_) else each for each in values]
    return pyarrow.array(plain, "float32").cast(kind) if kind == pyarrow.float16() else pyarrow.array(plain, kind)


def _scalar_type(values: list[Any]) -> Any:
    """The Arrow type for values that all have one class and one time zone."""
    import pyarrow

    present = [each for each in values if each is not None]
    if not present:
        return pyarrow.null()
    first = present[0]
    if isinstance(first, int) and not isinstance(first, bool):
        if min(present) < -(2**63) or max(present) >= 2**64:
            raise Misfit(f"has {max(present, key=abs)}, but no integer can be stored in more than 64 bits")
        return pyarrow.uint64() if max(present) >= 2**63 else pyarrow.int64()
    if isinstance(first, datetime.time) and first.tzinfo is not None:
        raise Misfit("is a time of day with a zone, which Parquet has no type for")
    kind = pyarrow.array(present).type
    is_pandas = hasattr(first, "unit")  # Only pandas' times have nanoseconds.
    if is_pandas and any(getattr(each, "nanosecond", 0) or getattr(each, "nanoseconds", 0) for each in present):
        return pyarrow.timestamp("ns", kind.tz) if pyarrow.types.is_timestamp(kind) else pyarrow.duration("ns")
    return kind
