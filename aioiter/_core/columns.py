"""The one table that sources produce and the engine moves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from aioiter._core.arrays import Array, Indices

# An array with a row for each sample, or a list of values that are not stacked.
Column: TypeAlias = Array | list[Any]

TEXT = bytes, bytearray, memoryview, str


class Numbers(NamedTuple):
    """The type of a table's column: numbers of this `dtype`, within `depth` levels of lists."""

    dtype: str  # As NumPy spells it. It is "" where nothing has shown it yet, and "O" for what is not numbers.
    depth: int
    is_tensor: bool = False  # Whether each value is an array even in a row of plain values.


UNKNOWN, NOT_NUMBERS = Numbers("", 0), Numbers("O", 0)
# A struct has a type for each of its entries.
FieldType: TypeAlias = "Numbers | Mapping[str, FieldType]"
Types: TypeAlias = Mapping[str, FieldType]


class LazyColumn:
    """A column whose values are not Python's objects yet. A pending step unpacks it."""

    def joined(self, parts: Sequence[Any]) -> Any:
        raise NotImplementedError


class Roles(NamedTuple):
    """How the fields of a row make up a `Sample`. The engine only passes this on.

    Attributes:
        label: The names of the fields that are labels. All others are data.
        layouts: The axes of a field's batches, by its name.
        data_type: `dict` or a tuple's type, if the data is one whatever the number of its fields. By default, one field
            is the data itself, and several are a dict.
        label_type: The same for the label.
        types: For the fields that are a table's columns, what decides how they are stacked.
        is_bare: Whether users get each row as a plain dict in place of a `Sample`, and batches as mappings.
    """

    label: tuple[str, ...] = ()
    layouts: Mapping[str, str | None] = {}
    data_type: type | None = None
    label_type: type | None = None
    types: Types | None = None
    is_bare: bool = False


class Fields(NamedTuple):
    """Which fields to read, and what is to stand for their nulls. The keys always come too.

    With `may_lack`, a key that no row of JSON has is a column of nulls, and no mistake.
    """

    names: tuple[str, ...] = ()
    labels: bool = False
    fill_null: Any = None
    may_lack: bool = False


KEYS, LABELS = Fields(), Fields(labels=True)


@dataclass(slots=True)
class Columns:
    """Several samples, as a flat table.

    Attributes:
        fields: By name, an array with a row for each sample, or a list of values. An array is masked where a table's
            numbers are null.
        keys: Each row's key.
        errors: What is wrong with a row, by its number. Such a row holds placeholders, so the others keep their places.
        roles: Which fields are labels.
        pending: Steps that `completed` is still to do. They wait for a worker, so what is read ahead stays small.
    """

    fields: dict[str, Column]
    keys: Column
    errors: dict[int, Any] = field(default_factory=dict)
    roles: Roles = Roles()  # noqa: RUF009
    pending: tuple[Callable[[Columns], Columns], ...] = ()

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        """About how much memory the fields take."""
        return sum(map(value_bytes, self.fields.values()))

    def key(self, row: int) -> Any:
        """One row's key, as a Python value."""
        return self.keys[row] if isinstance(self.keys, list) else self.keys.item(row)

    def sound_rows(self) -> Indices:
        """The numbers of the rows that have no error."""
        return np.delete(np.arange(len(self)), list(self.errors))

    def take(self, rows: Indices | slice) -> Columns:
        """These rows, in this order."""
        errors = {}
        if self.errors:
            chosen = range(len(self))[rows] if isinstance(rows, slice) else (rows % len(self)).tolist()
            errors = {new: self.errors[old] for new, old in enumerate(chosen) if old in self.errors}
        fields = {name: take(column, rows) for name, column in self.fields.items()}
        return Columns(fields, take(self.keys, rows), errors, self.roles, self.pending)

    def completed(self) -> Columns:
        """With the pending steps done. They may change any field, and find more errors."""
        columns = replace(self, pending=()) if self.pending else self
        for step in self.pending:
            columns = step(columns)
        return columns

    @classmethod
    def join(cls, parts: Sequence[Columns]) -> Columns:
        """One or more tables with the same fields, end to end. No value changes its type."""
        if len(parts) == 1:
            return parts[0]
        if any(part.pending != parts[0].pending for part in parts):
            parts = [part.completed() for part in parts]
        errors: dict[int, Any] = {}
        before = 0
        for part in parts:
            errors |= {before + row: error for row, error in part.errors.items()}
            before += len(part)

        # A part with no sound row cannot know what the fields look like.
        are_sound = [len(part.errors) < len(part) for part in parts]
        model = parts[are_sound.index(True)] if any(are_sound) else parts[0]
        fields = {}
        for name, column in model.fields.items():
            is_lazy = isinstance(column, LazyColumn)
            pieces = [
                part.fields[name] if is_sound or is_lazy else _placeholders(column, len(part))
                for part, is_sound in zip(parts, are_sound, strict=True)
            ]
            fields[name] = _join(pieces)
        keys = _join([part.keys for part in parts if len(part)] or [model.keys], as_python=True)
        return replace(model, fields=fields, keys=keys, errors=errors)


def take(column: Column, rows: Indices | slice) -> Column:
    if isinstance(column, list) and not isinstance(rows, slice):
        return [column[row] for row in rows.tolist()]
    return column[rows]


def unmasked(column: Column) -> Column:
    """Turn a masked array into a list with None for each null. Any other column is returned as it is."""
    if isinstance(column, list) or not hasattr(column, "mask"):
        return column
    pairs = zip(np.ma.getdata(column), np.ma.getmaskarray(column).tolist(), strict=True)
    return [None if is_null else value for value, is_null in pairs]


def _placeholders(like: Column, count: int) -> Column:
    return [b""] * count if isinstance(like, list) else np.zeros((count, *like.shape[1:]), like.dtype)


def _join(columns: list[Any], *, as_python: bool = False) -> Column:
    first = columns[0]
    if isinstance(first, LazyColumn):
        return cast(Column, first.joined(columns))
    if all(
        not isinstance(each, list) and (each.dtype, each.shape[1:]) == (first.dtype, first.shape[1:])
        for each in columns
    ):
        joined = np.concatenate(list(map(np.asarray, columns)))
        if any(hasattr(each, "mask") for each in columns):
            return np.ma.MaskedArray(joined, np.concatenate(list(map(np.ma.getmaskarray, columns))))
        return joined
    if as_python:
        columns = [each if isinstance(each, list) else each.tolist() for each in columns]
    return list(chain.from_iterable(map(unmasked, columns)))


def value_bytes(value: Any) -> int:
    """About how much memory a value takes, with all that it holds."""
    if isinstance(value, TEXT):
        return len(value)
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], int | float | np.number) and isinstance(value[-1], type(value[0])):
            return len(value) * sys.getsizeof(value[0])
        are_text = set(map(type, value)) <= {bytes, str}
        return sum(map(len if are_text else value_bytes, value))
    if isinstance(value, Mapping):
        return sum(map(value_bytes, value.values()))
    if hasattr(value, "getbands"):  # An image of Pillow's does not tell its size in bytes.
        return int(value.width * value.height * len(value.getbands()))
    return getattr(value, "nbytes", None) or sys.getsizeof(value)
