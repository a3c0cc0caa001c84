"""Several samples stored column by column: what sources produce and batches are made of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Array, Indices, in_native_byte_order
from aioiter._core.batch import Sample
from aioiter._core.errors import FormatError, with_location

# An array with a row for each sample, or a list of values that are not stacked: bytes, text, or the user's objects.
Column: TypeAlias = Array | list[Any]
# A bad sample is passed on as its error, so that it can be skipped.
SampleOrError: TypeAlias = Sample | FormatError

_TEXT = bytes, bytearray, memoryview, str
_NUMERIC = np.ndarray, np.number, int, float


@dataclass(slots=True)
class Columns:
    """Samples by input. A row that is listed in `errors` holds a placeholder, so that the others keep their places."""

    data: dict[str, Column]
    label: dict[str, Column]
    keys: Column
    errors: dict[int, FormatError] = field(default_factory=dict)
    layouts: Mapping[str, str | None] = field(default_factory=dict)  # Of the finished batch, by input.
    # A cast that makes the data larger waits until `cast_data`, so that what is read ahead stays small.
    pending_cast: Callable[[Array], Array] | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return sum(map(_column_bytes, chain(self.data.values(), self.label.values())))

    def key(self, row: int) -> Any:
        return self.keys[row] if isinstance(self.keys, list) else self.keys[row].item()

    def take(self, rows: Indices | slice) -> Columns:
        errors = {}
        if self.errors:
            chosen = np.arange(len(self))[rows].tolist()
            errors = {new: self.errors[old] for new, old in enumerate(chosen) if old in self.errors}
        return self._mapped(lambda column: take(column, rows), errors)

    def blanks(self, count: int) -> Columns:
        """Rows of the same shapes and types, holding nothing."""
        return self._mapped(lambda column: _blank(column, count), {})

    def _mapped(self, change: Callable[[Column], Column], errors: dict[int, FormatError]) -> Columns:
        data = {name: change(column) for name, column in self.data.items()}
        label = {name: change(column) for name, column in self.label.items()}
        return Columns(data, label, change(self.keys), errors, self.layouts, self.pending_cast)

    def cast_data(self) -> Columns:
        if self.pending_cast is None:
            return self
        data: dict[str, Column] = {name: self.pending_cast(np.asarray(column)) for name, column in self.data.items()}
        return Columns(data, self.label, self.keys, self.errors, self.layouts)

    def samples(self) -> list[Sample]:
        keys = self.keys if isinstance(self.keys, list) else self.keys.tolist()
        data = _by_sample(self.cast_data().data, len(keys))
        return list(map(Sample, data, _by_sample(self.label, len(keys)), keys))

    def samples_or_errors(self, locate: Callable[[int], dict[str, Any]]) -> list[SampleOrError]:
        """`locate` tells where a row is stored."""
        items: list[SampleOrError] = [*self.samples()]
        for row, error in self.errors.items():
            items[row] = with_location(error, key=self.key(row), **locate(row))
        return items

    @classmethod
    def from_samples(cls, items: Sequence[SampleOrError]) -> Columns:
        """The samples' values as they are, in one list of data and one of labels."""
        errors = {row: item for row, item in enumerate(items) if isinstance(item, FormatError)}
        stand_in = next((item for item in items if isinstance(item, Sample)), Sample(()))
        samples = [item if isinstance(item, Sample) else stand_in._replace(key=item.key) for item in items]
        data, label, keys = map(list, zip(*samples, strict=True)) if samples else ([], [], [])
        return cls({"data": data}, {"label": label}, keys, errors)

    def stacked(self, *, allow_ragged: bool = False) -> Columns:
        """With each list of dicts split into inputs, and each list of numbers or arrays turned into one array."""
        if not len(self) or len(self.errors) == len(self):
            return self
        if self.errors:  # Placeholders need not look like the other rows.
            sound = next(row for row in range(len(self)) if row not in self.errors)
            rows = np.array([sound if row in self.errors else row for row in range(len(self))])
            return replace(self.take(rows).stacked(allow_ragged=allow_ragged), keys=self.keys, errors=self.errors)
        data, label = (self._stack_all(columns, allow_ragged) for columns in (self.data, self.label))
        return Columns(data, label, self.keys, {}, self.layouts, self.pending_cast)

    def _stack_all(self, columns: dict[str, Column], allow_ragged: bool) -> dict[str, Column]:
        stacked: dict[str, Column] = {}
        for name, column in columns.items():
            if not isinstance(column, list) or isinstance(column[0], _TEXT):
                stacked[name] = column
                continue
            inputs = {name: column}
            try:
                inputs = self._split(name, column)
            except UnequalSamples:
                if not allow_ragged:
                    raise
                stacked |= inputs
                continue
            for each, values in inputs.items():
                try:
                    stacked[each] = self._stack(each, values)
                except UnequalSamples:
                    if not allow_ragged:
                        raise
                    stacked[each] = values
        return stacked

    def _split(self, name: str, values: list[Any]) -> dict[str, list[Any]]:
        if all(issubclass(kind, _NUMERIC) for kind in set(map(type, values))):
            return {name: values}
        names = [set(value) if isinstance(value, Mapping) else _is_present(value) for value in values]
        if names.count(names[0]) < len(names):
            self._require_alike(
                f"inputs in their {name}", [sorted({name} if each is True else each or ()) for each in names]
            )
        if isinstance(values[0], Mapping):
            return {each: [value[each] for value in values] for each in values[0]}
        return {name: values} if names[0] else {}

    def _stack(self, name: str, values: list[Any]) -> Column:
        if isinstance(values[0], _TEXT) or any(_is_list_of_bytes(each) for each in values if isinstance(each, list)):
            return values  # An array would drop their trailing zeros.
        if not isinstance(values[0], np.ndarray) and hasattr(values[0], "__array__"):
            values = list(map(np.asarray, values))
        try:
            return in_native_byte_order(np.array(values))
        except ValueError:
            shapes, layout = list(map(np.shape, values)), self.layouts.get(name)
            if (
                layout in ("NCHW", "NHWC")
                and (row := _first_unlike(shapes))
                and len(shapes[0]) == len(shapes[row]) == 3
            ):
                first, other = (
                    f"{shapes[at][layout.index('W') - 1]}x{shapes[at][layout.index('H') - 1]}" for at in (0, row)
                )
                raise UnequalSamples(
                    f"the images of a batch have unequal shapes, {first} (key {self.key(0)}) and {other} "
                    f"(key {self.key(row)}); give DecodeImage a size=(height, width), or pass collate="
                ) from None
            self._require_alike(f"shapes in {name!r}", shapes)
            raise

    def _require_alike(self, what: str, traits: list[Any]) -> None:
        if row := _first_unlike(traits):
            raise UnequalSamples(
                f"the samples of a batch have unequal {what}: {traits[0]} for key {self.key(0)}, {traits[row]} for key "
                f"{self.key(row)}. Make them alike in a transform, or pass collate="
            )

    @classmethod
    def join(cls, parts: Sequence[Columns]) -> Columns:
        """One or more sets of rows with the same inputs, end to end."""
        if len(parts) == 1:
            return parts[0]
        if any(part.pending_cast is not parts[0].pending_cast for part in parts):
            parts = [part.cast_data() for part in parts]
        errors: dict[int, FormatError] = {}
        before = 0
        for part in parts:
            errors |= {before + row: error for row, error in part.errors.items()}
            before += len(part)
        # A part with no sound row cannot know what the inputs look like.
        model = next((part for part in parts if len(part.errors) < len(part)), parts[0])
        filled = [part if len(part.errors) < len(part) else model.blanks(len(part)) for part in parts]
        data = {name: _join([part.data[name] for part in filled]) for name in model.data}
        label = {name: _join([part.label[name] for part in filled]) for name in model.label}
        return cls(data, label, _join([part.keys for part in parts]), errors, model.layouts, model.pending_cast)


class UnequalSamples(ValueError):
    """Samples that cannot be stacked into one batch."""


def take(column: Column, rows: Indices | slice) -> Column:
    if isinstance(rows, slice):
        return column[rows]
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def _first_unlike(traits: list[Any]) -> int:
    """The first row that differs from row 0, or 0."""
    return next((row for row, trait in enumerate(traits) if trait != traits[0]), 0)


def _blank(column: Column, count: int) -> Column:
    return [b""] * count if isinstance(column, list) else np.zeros((count, *column.shape[1:]), column.dtype)


def _join(columns: list[Any]) -> Column:
    if any(isinstance(column, list) or column.shape[1:] != columns[0].shape[1:] for column in columns):
        return list(chain(*columns))
    return np.concatenate(columns)


def _column_bytes(column: Column) -> int:
    if not isinstance(column, list):
        return column.nbytes
    return sum(map(len, column)) if set(map(type, column)) == {bytes} else sum(map(value_bytes, column))


def value_bytes(value: Any) -> int:
    """About how much memory one sample's value takes."""
    if isinstance(value, _TEXT):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(value_bytes, value.values()))
    if isinstance(value, list | tuple):
        return len(value) and len(value) * value_bytes(value[0])
    return getattr(value, "nbytes", None) or sys.getsizeof(value)


def _by_sample(columns: dict[str, Column], count: int) -> Any:
    if len(columns) > 1:
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return next(iter(columns.values()), [()] * count)


def _is_present(value: Any) -> bool:
    return not (value is None or (isinstance(value, tuple) and not value))


def _is_list_of_bytes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and (isinstance(value[0], bytes) or _is_list_of_bytes(value[0]))
