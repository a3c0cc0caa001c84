"""Find one Arrow type for values of several types, and cast to it without changing a value.

pyarrow's own casts will not do, since they parse text, truncate and round.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from aioiter._formats.arrow_schemas import is_list, number_type, stored_type

# Parquet has no struct without entries, so one that has only been `{}` so far has this entry, of nulls.
NO_ENTRY = "\0"
_UNITS = "s", "ms", "us", "ns"


class Misfit(ValueError, TypeError):
    """A value cannot be stored as it is. `path` has the names that lead to it, and `row` counts within its batch."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.path: tuple[str, ...] = ()
        self.row = 0

    def within(self, name: str) -> Misfit:
        self.path = (name, *self.path)
        return self

    def __str__(self) -> str:
        return f"the field {'.'.join(self.path)!r} {self.args[0]}" if self.path else f"it {self.args[0]}"


def by_rows(work: Callable[[int], Any], count: int) -> Any:
    """Call `work(count)`, which handles the first `count` rows. If it raises `Misfit`, find the first row at fault."""

    def misfit_of(rows: int) -> Misfit | None:
        try:
            work(rows)
        except Misfit as misfit:
            return misfit
        return None

    try:
        return work(count)
    except Misfit as whole:
        row = bisect.bisect_left(range(1, count), True, key=lambda rows: misfit_of(rows) is not None)
        first = misfit_of(row + 1) or whole
        first.row = row
        raise first from None


def _family(kind: Any) -> str:
    """A value may be cast only within its family."""
    import pyarrow

    types, kind = pyarrow.types, stored_type(getattr(kind, "storage_type", kind))
    if (dtype := number_type(kind)) is not None:
        return "bool" if dtype.kind == "b" else "number"
    if types.is_timestamp(kind):
        return "instant" if kind.tz else "timestamp"
    if is_list(kind):
        return "list"
    name = str(kind).removeprefix("large_").removeprefix("fixed_size_")
    for family in "string", "binary", "decimal", "date", "time", "duration", "map", "struct":
        if name.startswith(family):
            return family
    return name


def widened(one: Any, other: Any) -> Any:
    """A type for the values of both. Only a cast shows whether large integers fit it."""
    import pyarrow

    if one == other or pyarrow.types.is_null(other):
        return one
    if pyarrow.types.is_null(one):
        return other
    for empty, known in (one, other), (other, one):
        if _are_empty_lists(empty) and pyarrow.types.is_map(known):
            return known
    if (family := _family(one)) != _family(other):
        raise Misfit(f"has been {one}, so it cannot be {other} now; give it one type, or None where it has no value")
    if family == "struct":
        return _widened_struct(one, other)
    if family == "list":
        return pyarrow.list_(widened(one.value_type, other.value_type))
    if family == "map":
        return pyarrow.map_(widened(one.key_type, other.key_type), widened(one.item_type, other.item_type))
    if family == "number":
        dtypes: Any = number_type(one), number_type(other)
        dtype = np.promote_types(*dtypes)
        are_integers = all(each.kind in "iu" for each in dtypes)
        return pyarrow.from_numpy_dtype(np.dtype(np.uint64) if are_integers and dtype.kind == "f" else dtype)
    if family == "instant" and one.tz != other.tz:
        return pyarrow.timestamp(max(one.unit, other.unit, key=_UNITS.index), "UTC")
    try:
        schemas = [pyarrow.schema([("value", each)]) for each in (one, other)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pyarrow.ArrowException:
        raise Misfit(f"has been {one}, so it cannot be {other} now") from None


def _are_empty_lists(kind: Any) -> bool:
    return is_list(kind) and str(kind.value_type) == "null"


def _widened_struct(one: Any, other: Any) -> Any:
    import pyarrow

    fields = {each.name: each for each in one}
    for each in other:
        known = fields.get(each.name, each)
        try:
            fields[each.name] = known.with_type(widened(known.type, each.type))
        except Misfit as misfit:
            raise misfit.within(each.name) from None
    return pyarrow.struct([each for name, each in fields.items() if name != NO_ENTRY or len(fields) == 1])


def without_entries(kind: Any, path: tuple[str, ...] = ()) -> tuple[str, ...] | None:
    """The path of the first struct that has no entries, or None if there is no such struct."""
    import pyarrow

    is_struct = pyarrow.types.is_struct(kind)
    inner = [kind.field(at) for at in range(kind.num_fields)]
    if is_struct and [each.name for each in inner] in ([], [NO_ENTRY]):
        return path
    found = (without_entries(each.type, (*path, each.name) if is_struct else path) for each in inner)
    return next((each for each in found if each is not None), None)


def without_placeholders(kind: Any) -> Any:
    """Remove the `NO_ENTRY` placeholders. Unlike Parquet, Arrow can store an empty struct."""
    import pyarrow

    if pyarrow.types.is_struct(kind):
        return pyarrow.struct(
            [each.with_type(without_placeholders(each.type)) for each in kind if each.name != NO_ENTRY]
        )
    return pyarrow.list_(without_placeholders(kind.value_type)) if is_list(kind) else kind


def conformed(array: Any, kind: Any) -> Any:
    """The same values as this type. Only a fraction may be rounded, and only to a float that was asked for."""
    import pyarrow

    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pyarrow.nulls(len(array), kind)
    if hasattr(kind, "storage_type"):
        return pyarrow.ExtensionArray.from_storage(kind, conformed(getattr(array, "storage", array), kind.storage_type))
    array = getattr(array, "storage", array)
    if pyarrow.types.is_dictionary(kind) and not pyarrow.types.is_dictionary(array.type):
        return _cast(conformed(array, kind.value_type).dictionary_encode(), kind)
    family, own = _family(kind), _family(array.type)
    if family == "map" and _are_empty_lists(array.type) and not len(array.flatten()):
        return pyarrow.array(array.to_pylist(), kind)
    if family != own and (own, family) != ("number", "decimal"):
        raise Misfit(f"is {array.type}, which cannot be stored as {kind}")
    if family == "struct":
        return _conformed_struct(array, kind)
    if family in ("list", "map"):
        return _conformed_list(array, kind)
    return _cast(array, kind)


def _conformed_struct(array: Any, kind: Any) -> Any:
    import pyarrow

    own = dict(zip((each.name for each in array.type), array.flatten(), strict=True))
    for name in own.keys() - {each.name for each in kind}:
        if own[name].null_count < len(array):
            raise Misfit("is not in the schema, so it would be lost").within(name)
    if not kind.num_fields:
        return pyarrow.array([None if is_null else {} for is_null in array.is_null().to_pylist()], kind)
    children = []
    for each in kind:
        try:
            children.append(conformed(own.get(each.name, pyarrow.nulls(len(array))), each.type))
            if not each.nullable and children[-1].null_count > array.null_count:
                raise Misfit("is None, which its schema does not allow")
        except Misfit as misfit:
            raise misfit.within(each.name) from None
    return pyarrow.StructArray.from_arrays(children, fields=list(kind), mask=_mask_of(array))


def _conformed_list(array: Any, kind: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_map(array.type):
        array = array.view(pyarrow.list_(array.type.field(0)))
    lengths, items = array.value_lengths().fill_null(0).to_numpy(), array.flatten()
    if pyarrow.types.is_map(kind):
        keys, values = items.flatten()
        return list_array(
            lengths, _mask_of(array), conformed(keys, kind.key_type), conformed(values, kind.item_type)
        ).cast(kind)
    return _cast(list_array(lengths, _mask_of(array), conformed(items, kind.value_type)), kind)


def list_array(lengths: Any, mask: Any, *items: Any) -> Any:
    """Lists of one array's items, or maps of two arrays' keys and values."""
    import pyarrow

    nulls = None if mask is None else np.append(np.asarray(mask), False)
    offsets = pyarrow.array(np.append(0, np.cumsum(lengths, dtype=np.int64)), pyarrow.int32(), mask=nulls)
    return (pyarrow.ListArray if len(items) == 1 else pyarrow.MapArray).from_arrays(offsets, *items)


def _mask_of(array: Any) -> Any:
    return array.is_null() if array.null_count else None


def _cast(array: Any, kind: Any) -> Any:
    import pyarrow

    try:
        cast = array.cast(kind)
    except pyarrow.ArrowException as error:
        raise Misfit(f"has a value that {kind} cannot hold: {error}") from None
    if pyarrow.types.is_floating(kind) and number_type(array.type) is not None:
        before, after = (each.drop_null().to_numpy() for each in (array, cast))
        is_lost = before != after if before.dtype.kind != "f" else np.isinf(before) != np.isinf(after)
        if is_lost.any():
            raise Misfit(f"has {before[is_lost][0]}, which {kind} cannot hold")
    if pyarrow.types.is_decimal(kind) and pyarrow.types.is_floating(array.type):
        for before, after in zip(array.drop_null().to_pylist(), cast.drop_null().to_pylist(), strict=True):
            if before != float(after):
                raise Misfit(f"has {before}, which {kind} cannot hold")
    return cast
