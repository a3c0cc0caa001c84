"""Arrow's columns as ours. Numbers become NumPy's arrays at once, and the rest stays in Arrow until its rows are used.

This imports nothing of pyarrow's until it is given one of its arrays.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, between, sorted_with_places
from aioiter._core.columns import NOT_NUMBERS, Column, Columns, LazyColumn, Numbers, unmasked
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_schemas import (
    JSON_TYPE,
    TENSOR_TYPE,
    extension_of,
    is_list,
    is_tensor,
    number_type,
    stored_type,
    type_of_field,
    wanted_names,
    without_views,
)
from aioiter._formats.fields import Inputs

# Parts at least this large stay separate chunks, which saves copying them. The limit is lower for rows that were
# taken, since those are seldom taken from again.
_LARGE_JOINED_BYTES, _LARGE_TAKEN_BYTES = 512 << 10, 16 << 10
_CONVERSION_ERRORS = OverflowError, ValueError, LookupError, NotImplementedError, RecursionError


@dataclass(frozen=True, eq=False)
class ArrowColumn(LazyColumn):
    """A column that is still in Arrow.

    Copying long values costs as much as unpacking them, so a permutation is applied only once they are unpacked.

    Attributes:
        stored: An array, which may be in chunks.
        field: The name and the metadata that the file gives it. Its dictionary, if it had one, may be gone.
        order: A permutation that is still to be applied.
    """

    stored: Any
    field: Any
    order: Indices | None = None

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def array(self) -> Any:
        return self.stored if self.order is None else taken(self.stored, self.order)

    @property
    def nbytes(self) -> int:
        try:
            return int(self.stored.nbytes)
        except TypeError:  # pyarrow cannot measure a slice of some types.
            return int(self.stored.get_total_buffer_size())

    def __getitem__(self, rows: Indices | slice) -> ArrowColumn:
        if self.order is not None:
            rows = self.order[rows]
        if isinstance(rows, slice):
            chosen = range(len(self))[rows]
            return ArrowColumn(self.stored.slice(chosen.start, len(chosen)), self.field)
        if len(rows) == len(self) > 1 and np.bincount(rows).max() == 1:
            return ArrowColumn(self.stored, self.field, rows)
        if not hasattr(self.stored, "chunks"):
            return ArrowColumn(taken(self.stored, rows), self.field)
        parts, places = _taken_by_chunk(self.stored, rows)
        return ArrowColumn(_end_to_end(parts, _LARGE_TAKEN_BYTES), self.field, places)

    def joined(self, parts: Sequence[Any]) -> ArrowColumn:
        stored = _end_to_end([each for part in parts for each in _chunks(part.stored)], _LARGE_JOINED_BYTES)
        if all(part.order is None for part in parts):
            return ArrowColumn(stored, self.field)
        firsts = itertools.accumulate(map(len, parts), initial=0)
        orders = [next(firsts) + (np.arange(len(part)) if part.order is None else part.order) for part in parts]
        return ArrowColumn(stored, self.field, np.concatenate(orders))

    def dumped(self) -> memoryview:
        import pyarrow

        sink = pyarrow.BufferOutputStream()
        schema = pyarrow.schema([self.field.with_type(self.stored.type)])
        arrays = _chunks(self.array)
        array = pyarrow.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]
        with pyarrow.ipc.new_stream(sink, schema) as writer:
            writer.write_batch(pyarrow.record_batch([array], schema=schema))
        return memoryview(sink.getvalue()).cast("B")

    @classmethod
    def loaded(cls, stored: Array, *, checks: bool) -> ArrowColumn:
        """The column shares the memory of `stored`."""
        import pyarrow

        batch = pyarrow.ipc.open_stream(pyarrow.py_buffer(stored)).read_next_batch()
        if checks:
            batch.validate(full=True)
        return cls(batch.column(0), batch.schema.field(0))


def _chunks(array: Any) -> list[Any]:
    if not hasattr(array, "chunks"):
        return [array]
    return array.chunks or [array.combine_chunks()]


def _end_to_end(arrays: list[Any], large_bytes: int) -> Any:
    import pyarrow

    if any(pyarrow.types.is_dictionary(each.type) for each in arrays):
        return pyarrow.concat_arrays(_with_one_dictionary_type(arrays))
    are_large = sum(each.get_total_buffer_size() for each in arrays) >= large_bytes * len(arrays)
    return pyarrow.chunked_array(arrays) if are_large else pyarrow.concat_arrays(arrays)


def _with_one_dictionary_type(arrays: list[Any]) -> list[Any]:
    """Merging dictionaries costs as much as they hold, so a few rows are cheaper without theirs."""
    import pyarrow

    first = arrays[0]
    are_categories = all(each.type == first.type for each in arrays) and (
        first.type.ordered or len(first.dictionary) <= 1024
    )
    if are_categories and all(each.dictionary.equals(first.dictionary) for each in arrays):
        return arrays  # A copy of a table must keep their order.
    are_coded = [pyarrow.types.is_dictionary(each.type) for each in arrays]
    if all(are_coded) and sum(len(each.dictionary) for each in arrays) < sum(map(len, arrays)):
        wide = pyarrow.dictionary(pyarrow.int32(), arrays[0].type.value_type)  # Merged, they may outgrow their codes.
        if all(each.type.value_type.num_fields == 0 and not each.dictionary.null_count for each in arrays):
            return [each.cast(wide) for each in arrays]
    return [
        taken(each.dictionary, each.indices) if is_coded else each
        for each, is_coded in zip(arrays, are_coded, strict=True)
    ]


def taken(array: Any, rows: Any) -> Any:
    """Some rows of an array, by NumPy's or Arrow's indices. `[]` will not do, as `datasets` redefines it."""
    import pyarrow

    if hasattr(array, "chunks"):
        parts, places = _taken_by_chunk(array, rows)
        return taken(pyarrow.concat_arrays(parts), places)
    if isinstance(rows, np.ndarray):
        if len(rows) == 1:
            return array.slice(int(rows[0]), 1)
        # `pyarrow.array` would import pandas, which takes as long as many row groups.
        places = pyarrow.py_buffer(np.ascontiguousarray(rows, np.int64))
        rows = pyarrow.Array.from_buffers(pyarrow.int64(), len(rows), [None, places])
    try:
        return array.take(rows)
    except pyarrow.ArrowNotImplementedError:
        null = pyarrow.nulls(1, array.type) if rows.null_count else None
        return pyarrow.concat_arrays(
            [array.slice(0, 0), *(null if at is None else array.slice(at, 1) for at in rows.to_pylist())]
        )


def _taken_by_chunk(array: Any, rows: Indices) -> tuple[list[Any], Indices]:
    """The rows of each chunk, and the order that is then left to apply. pyarrow would first join all chunks."""
    chunks, (ascending, places) = _chunks(array), sorted_with_places(rows)
    shares = between(np.cumsum([0, *map(len, chunks)]), ascending)
    return [taken(chunks[at], own) for at, own in shares] or [chunks[0].slice(0, 0)], places


def column_of(array: Any, field: Any) -> Any:
    """Plain numbers in an array of their own, which is masked if it has nulls. Anything else stays in Arrow."""
    import pyarrow

    if (plain := without_views(array.type)) != array.type:
        # Older releases cannot cast views, and some spoil the lists of nulls that lie beside them.
        with contextlib.suppress(pyarrow.ArrowNotImplementedError, pyarrow.ArrowInvalid):
            cast = array.cast(plain)
            cast.validate(full=bool(plain.num_fields))
            array = cast
    if number_type(array.type) is None:
        return ArrowColumn(array, field.with_type(array.type))
    return np.ma.MaskedArray(_numbers(array), _numbers(array.is_null())) if array.null_count else _numbers(array)


def columns_from(batch: Any, inputs: Inputs, keys: Column) -> Columns:
    schema = batch.schema
    places = {name: at for at, name in enumerate(schema.names)}
    stored = {
        name: column_of(batch.column(places[name]), schema.field(places[name])) for name in wanted_names(schema, inputs)
    }
    return as_table(inputs.pick(stored, keys))


def as_table(columns: Columns) -> Columns:
    """Add the fields' types to the columns, and a pending step that unpacks the fields that are still in Arrow."""
    in_arrow = _in_arrow(columns)
    types = {
        name: type_of_field(in_arrow[name].field) if name in in_arrow else _type_of_numbers(np.asarray(column).dtype)
        for name, column in columns.fields.items()
    }
    packed = tuple((name, stored_type(each.field.type)) for name, each in in_arrow.items())
    return replace(columns, roles=columns.roles._replace(types=types), pending=(_Unpack(packed),) if packed else ())


def _in_arrow(columns: Columns) -> dict[str, ArrowColumn]:
    fields: dict[str, Any] = columns.fields
    return {name: column for name, column in fields.items() if isinstance(column, ArrowColumn)}


@cache
def _type_of_numbers(dtype: np.dtype[Any]) -> Numbers:
    """NumPy is slow to spell a type's name, and a table may have thousands of columns."""
    return Numbers(dtype.name, 0)


@dataclass(frozen=True)
class _Unpack:
    """The pending step that unpacks Arrow's columns.

    Two steps are equal only if their columns can be joined in Arrow. `Columns.join` unpacks other tables first.
    """

    types: tuple[tuple[str, Any], ...]

    def __call__(self, columns: Columns) -> Columns:
        fields, errors = dict(columns.fields), dict(columns.errors)
        for name, column in _in_arrow(columns).items():
            fields[name] = values_of(column, errors)
        return replace(columns, fields=fields, errors=errors)


def values_of(column: ArrowColumn, errors: dict[int, Any], first: int = 0) -> list[Any]:
    """Unpack a column. A value that Python cannot hold becomes its row's error; such rows are found by bisection."""
    try:
        values = [value for each in _chunks(column.stored) for value in _values(each, column.field)]
        return values if column.order is None else [values[row] for row in column.order.tolist()]
    except _CONVERSION_ERRORS as error:
        if len(column) < 2:
            what = "is not valid JSON" if isinstance(error, json.JSONDecodeError) else "Python cannot hold"
            reason = f"the column {column.field.name!r} has a {column.field.type} that {what}: {error}"
            errors.setdefault(first, FormatError(reason))
            return [None] * len(column)
    half = len(column) // 2
    return values_of(column[:half], errors, first) + values_of(column[half:], errors, first + half)


def _values(array: Any, field: Any) -> list[Any]:
    import pyarrow

    kind = array.type
    field = field.with_type(kind)
    if pyarrow.types.is_dictionary(kind):
        if kind.value_type.num_fields or len(array.dictionary) > len(array):
            return _values(taken(array.dictionary, array.indices), field)
        distinct = _values(array.dictionary, field)  # Rows share these, to save memory.
        return [None if code is None else distinct[code] for code in array.indices.to_pylist()]
    if number_type(kind) is not None:
        return list(unmasked(column_of(array, field)))
    if is_list(kind) and number_type(kind.value_type) is not None and extension_of(field) is None:
        return _number_lists(array)
    if is_tensor(field):
        array = getattr(array, "storage", array)
        if (tensors := _tensors(array, field)) is not None:
            return tensors
    values: list[Any] = array.to_pylist()
    convert = _converter(field)
    return values if convert is None else list(map(convert, values))


def _numbers(array: Any) -> Array:
    """Copy numbers to NumPy, with an arbitrary value for each null. pyarrow's `to_numpy` would import pandas."""
    dtype, buffer = number_type(array.type), array.buffers()[1]
    assert dtype is not None
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        bits = np.frombuffer(buffer, np.uint8)[array.offset // 8 : (array.offset + len(array) + 7) // 8]
        return np.unpackbits(bits, bitorder="little")[array.offset % 8 :][: len(array)].view(bool)
    return np.frombuffer(buffer, dtype, len(array), array.offset * dtype.itemsize).copy()


def _number_lists(array: Any) -> list[Any]:
    """Unpack lists of numbers. Each becomes an array, unless it holds a null."""
    flat, lengths = array.flatten(), array.value_lengths()
    sizes = np.where(_numbers(lengths.is_null()), 0, _numbers(lengths)) if array.null_count else _numbers(lengths)
    ends = np.cumsum(sizes, dtype=np.int64)
    numbers = _numbers(flat)
    rows: list[Any] = [
        numbers[end - size : end].copy() for end, size in zip(ends.tolist(), sizes.tolist(), strict=True)
    ]
    odd = np.flatnonzero(_numbers(array.is_null())) if array.null_count else ends[:0]
    if flat.null_count:
        odd = np.union1d(odd, ends.searchsorted(np.flatnonzero(_numbers(flat.is_null())), "right"))
    for row in odd.tolist():
        rows[row] = array[row].as_py()
    return rows


def _tensors(array: Any, field: Any) -> list[Any] | None:
    """Unpack tensors all at once. None unless they have one shape and hold no null."""
    flat, shape = array, [len(array)]
    while is_list(flat.type) and len(flat) and not flat.null_count:
        lengths = _numbers(flat.value_lengths())
        if (lengths != lengths[0]).any():
            return None
        flat = flat.flatten()
        shape.append(int(lengths[0]))
    if flat.null_count or number_type(flat.type) is None:
        return None
    return [_shaped(field, each).copy() for each in _numbers(flat).reshape(shape)]


def _shaped(field: Any, stored: Array) -> Array:
    """Arrow's own tensors are stored flat, and perhaps with their axes in another order."""
    if extension_of(field) != TENSOR_TYPE:
        return stored
    permutation = field.type.permutation
    return stored.reshape(field.type.shape).transpose(permutation or range(len(field.type.shape)))


def _tensor(field: Any, value: Any) -> Any:
    """Turn one tensor into an array. If it holds a null that NaN cannot stand for, it stays as it is."""
    numbers = type_of_field(field)
    assert isinstance(numbers, Numbers)
    if numbers == NOT_NUMBERS or (not numbers.dtype.startswith("float") and None in np.array(value, object)):
        return value
    return np.ascontiguousarray(_shaped(field, np.array(value, numbers.dtype)))


def _converter(field: Any) -> Callable[[Any], Any] | None:
    """What turns the tensors and the JSON in a value of `to_pylist` into arrays and objects. None if it has none."""
    import pyarrow

    convert: Callable[[Any], Any]
    kind = stored_type(field.type)
    if extension_of(field) == JSON_TYPE:
        convert = json.loads
    elif is_tensor(field):
        convert = partial(_tensor, field)
    elif pyarrow.types.is_map(kind) and (inner := _converter(kind.item_field)):
        convert = partial(_in_map, inner)
    elif is_list(kind) and (inner := _converter(kind.value_field)):
        convert = partial(_in_list, inner)
    elif pyarrow.types.is_struct(kind) and (inners := {each.name: own for each in kind if (own := _converter(each))}):
        convert = partial(_in_struct, inners)
    else:
        return None
    return lambda value: None if value is None else convert(value)


def _in_map(convert: Callable[[Any], Any], pairs: Any) -> Any:
    return [(key, convert(value)) for key, value in pairs]


def _in_list(convert: Callable[[Any], Any], values: Any) -> Any:
    return list(map(convert, values))


def _in_struct(converters: dict[str, Callable[[Any], Any]], entries: Any) -> Any:
    return entries | {name: convert(entries[name]) for name, convert in converters.items()}
