"""From the user's items to columns, and from columns to samples. Values pass through unchanged, both ways."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._core.columns import UNKNOWN, Column, Columns, Fields, FieldType, Numbers, Roles, Types, unmasked
from aioiter._core.errors import FormatError, missing, with_location

_IMMUTABLE = bytes, str, int, float, np.generic, type(None)


class Sample(NamedTuple):
    """One sample.

    Attributes:
        data: Its content. With several fields, it is a dict by name. An item that is no pair is all data.
        label: The same for its label. Without labels it is `()`.
        key: The name that its file gives it, or else its position.
    """

    data: Any
    label: Any = ()
    key: Any = None

    def __getitem__(self, place: Any) -> Any:
        """A name is looked up in the data, if that is a dict."""
        if not isinstance(place, str):
            return tuple.__getitem__(self, place)
        if not isinstance(self.data, Mapping):
            raise TypeError(f"the sample's data is no dict to look {place!r} up in; use .data or .label")
        return self.data[place]


# A bad sample is passed on as its error, so that it can be skipped.
SampleOrError: TypeAlias = Sample | FormatError


def as_sample(item: Any, key: Any = None) -> Sample:
    """A pair is data and a label, and anything else but a `Sample` is all data. `key` is for an item that has none."""
    if isinstance(item, Sample):
        return item if item.key is not None else item._replace(key=key)
    return Sample(*item, key) if isinstance(item, tuple) and len(item) == 2 else Sample(item, (), key)


def kept(item: Any, position: int) -> SampleOrError:
    """An item from the user's source, as a sample that is safe to keep."""
    if isinstance(item, FormatError):
        return item
    data, label, key = as_sample(item, position)
    return Sample(snapshot(data), snapshot(label), key)


def snapshot(value: Any) -> Any:
    """A copy of whatever could be a buffer that its owner is about to fill again."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, memoryview):
        return bytes(value)
    if type(value) is dict:
        return {name: snapshot(each) for name, each in value.items()}
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update(snapshot(dict(value)))
        return copied
    if type(value) is list:
        are_immutable = all(issubclass(kind, _IMMUTABLE) for kind in set(map(type, value)))
        return list(value if are_immutable else map(snapshot, value))
    if type(value) is tuple or is_named_tuple(type(value)):
        return tuple_of(type(value), map(snapshot, value))
    if hasattr(value, "clone") and hasattr(value, "__dlpack__"):  # A shallow copy of a tensor would share its memory.
        return value.clone()
    return copy.copy(value) if isinstance(value, bytearray) or hasattr(value, "__array_interface__") else value


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


def tuple_of(kind: Any, parts: Iterable[Any]) -> Any:
    return kind._make(parts) if is_named_tuple(kind) else tuple(parts)


def is_absent(value: Any) -> bool:
    return isinstance(value, tuple) and not value


def entries_of(item: Any, data_name: str = "data", label_name: str = "label") -> dict[str, Any]:
    """An item's values by name. A dict gives its entries, and other data or labels get these names."""
    data, label, _ = as_sample(item)
    entries: dict[str, Any] = {}
    for name, part in (data_name, data), (label_name, label):
        if is_absent(part):
            continue
        own = part if isinstance(part, Mapping) else {name: part}
        if entries and (both := entries.keys() & own.keys()):
            raise ValueError(f"the data and the label both have {min(both)!r}; rename one")
        entries.update(own)
    return entries


def data_names(columns: Columns) -> list[str]:
    return [name for name in columns.fields if name not in columns.roles.label]


def types_of(columns: Columns, names: Iterable[str]) -> Types | None:
    """The types of the named fields, or None if the columns are not from a table."""
    types = columns.roles.types
    return None if types is None else {name: types[name] for name in names if name in types}


def columns_of(
    items: Sequence[Sample | Exception], like: Columns | None = None, *, keeps_types: bool = False
) -> Columns:
    """One list of data and one of labels. Where `like` has one field for either, its name stays.

    With `keeps_types`, the items are rows of the same table as those of `like`, unchanged.
    """
    errors = {row: item for row, item in enumerate(items) if isinstance(item, Exception)}
    samples = [item if isinstance(item, Sample) else Sample((), (), getattr(item, "key", None)) for item in items]
    data, labels, keys = map(list, zip(*samples, strict=True)) if samples else ([], [], [])
    if like is None:
        return Columns({"data": data, "label": labels}, keys, errors, Roles(("label",)))
    data_name = _sole_name(data_names(like), like.roles.data_type) or "data"
    label_name = _sole_name(like.roles.label, like.roles.label_type) or "label"
    if data_name == label_name:
        data_name, label_name = "data", "label"
    types = _sample_types(like, data_name, label_name) if keeps_types else None
    roles = Roles((label_name,), like.roles.layouts, types=types, is_bare=like.roles.is_bare)
    return Columns({data_name: data, label_name: labels}, keys, errors, roles)


def _sample_types(columns: Columns, data_name: str, label_name: str) -> Types | None:
    """A table's types, regrouped for columns that hold all the data in one field and all the labels in another."""
    roles, types = columns.roles, {}
    for name, own, kind in (
        (data_name, data_names(columns), roles.data_type),
        (label_name, roles.label, roles.label_type),
    ):
        found = types_of(columns, own)
        if found is None:
            return None
        if found:
            types[name] = found[own[0]] if _sole_name(own, kind) else found
    return types


def _sole_name(names: Sequence[str], kind: type | None) -> str | None:
    return names[0] if len(names) == 1 and kind is None else None


def samples_of(columns: Columns) -> list[Sample]:
    columns = columns.completed()
    roles = columns.roles
    keys = columns.keys if isinstance(columns.keys, list) else columns.keys.tolist()
    data = _by_row(columns, data_names(columns), roles.data_type)
    return list(map(Sample, data, _by_row(columns, roles.label, roles.label_type), keys))


def items_of(columns: Columns) -> list[Any]:
    """The rows as users get them: samples, or else bare values. A label joins a row that is a dict."""
    columns = columns.completed()
    roles = columns.roles
    if not roles.is_bare:
        return samples_of(columns)
    types = roles.types or {}
    columns = replace(columns, fields={name: _plain(each, types.get(name)) for name, each in columns.fields.items()})
    items = []
    for data, label, _ in samples_of(columns):
        if not isinstance(data, Mapping):
            items.append(data if is_absent(label) else (data, label))
        elif is_absent(label):
            items.append(data if type(data) is dict else dict(data))
        else:
            items.append({**data, **(label if isinstance(label, Mapping) else {roles.label[0]: label})})
    return items


def _plain(column: Column, kind: FieldType | None) -> Column:
    """A table's column with Python's numbers and lists in place of NumPy's."""
    if kind is None:
        return column
    if not isinstance(column, list):
        return column if column.ndim > 1 else list(column.tolist())
    if not isinstance(kind, Mapping):
        return [_plain_value(each, kind) for each in column]
    return [
        {name: _plain_value(each, kind.get(name, UNKNOWN)) for name, each in row.items()} if type(row) is dict else row
        for row in column
    ]


def _plain_value(value: Any, kind: FieldType) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return value.tolist() if is_numpy and isinstance(kind, Numbers) and not kind.is_tensor else value


def _by_row(columns: Columns, names: Sequence[str], kind: type | None) -> Iterable[Any]:
    if not names:
        return [{} if kind is dict else () for _ in range(len(columns))]
    if (sole := _sole_name(names, kind)) is not None:
        return unmasked(columns.fields[sole])
    rows = zip(*(unmasked(columns.fields[name]) for name in names), strict=True)
    if kind in (None, dict):
        return [dict(zip(names, row, strict=True)) for row in rows]
    return [tuple_of(kind, row) for row in rows]


def samples_or_errors(columns: Columns, rows_of: Callable[[Columns], list[Any]] = samples_of) -> list[SampleOrError]:
    columns = columns.completed()
    items: list[SampleOrError] = rows_of(columns)
    for row, error in columns.errors.items():
        items[row] = with_location(error, key=columns.key(row))
    return items


def without_errors(columns: Columns) -> Columns:
    """Raise the error of the first bad row, if there is one."""
    if columns.errors:
        row = min(columns.errors)
        raise with_location(columns.errors[row], key=columns.key(row))
    return columns


def only(columns: Columns, wanted: Fields) -> Columns:
    """Some of the fields. A name may also be that of an entry in the samples' dicts."""
    columns = columns.completed()
    labels = columns.roles.label if wanted.labels else ()
    errors = dict(columns.errors)
    fields = {name: columns.fields[name] for name in labels}
    is_by_field = columns.roles.data_type is dict or not columns.roles.is_bare  # A bare row may have a key "data".
    for name in wanted.names:
        if is_by_field and name in columns.fields:
            fields[name] = columns.fields[name]
        else:
            fields[name] = _entries(columns, name, errors)
        if wanted.fill_null is not None:
            fields[name] = _filled(fields[name], wanted.fill_null)
    types = None if columns.roles.types is None else _types_by_name(columns.roles.types, fields)
    roles = Roles(labels, data_type=dict if wanted.names else None, label_type=columns.roles.label_type, types=types)
    return replace(columns, fields=fields, errors=errors, roles=roles)


def _types_by_name(types: Types, names: Iterable[str]) -> Types:
    """Look each name up among the fields, and then among the entries of those that are structs."""
    entries = {name: kind for each in types.values() if isinstance(each, Mapping) for name, kind in each.items()}
    return {name: types.get(name, entries.get(name, UNKNOWN)) for name in names}


def _filled(column: Column, value: Any) -> Column:
    if not isinstance(column, list) and hasattr(column, "mask") and _holds(column.dtype, value):
        return np.ma.filled(column, value)
    values = unmasked(column)
    return [value if each is None else each for each in values] if isinstance(values, list) else values


def _holds(dtype: np.dtype[Any], value: Any) -> bool:
    if np.ndim(value):
        return False
    return value in (0, 1) if dtype.kind == "b" else np.can_cast(np.min_scalar_type(value), dtype)


def _entries(columns: Columns, name: str, errors: dict[int, Any]) -> Column:
    found = []
    for row, (data, label, _) in enumerate(samples_of(columns)):
        entries = {**(label if isinstance(label, Mapping) else {}), **(data if isinstance(data, Mapping) else {})}
        if name not in entries:
            errors.setdefault(row, missing("field", name, entries or columns.fields))
        found.append(entries.get(name))
    return found


def in_common_form(columns: Columns) -> Columns:
    """With one value of data and one label for each sample, so that parts whose fields differ can be joined."""
    if not len(columns):
        return columns
    columns = columns.completed()
    items = columns_of(samples_of(columns))
    types = _sample_types(columns, "data", "label")
    roles = items.roles._replace(layouts=columns.roles.layouts, types=types, is_bare=columns.roles.is_bare)
    return replace(items, errors=columns.errors, roles=roles)
