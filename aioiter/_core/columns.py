"""Several samples stored column by column: what readers produce and batches are made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.batch import Sample
from aioiter._core.errors import FormatError, with_location

# An array with one row a sample, or a list of what arrays cannot hold exactly, such as bytes.
Column: TypeAlias = Array | list[Any]
# A bad sample is passed on as its error, so that it can be skipped.
SampleOrError: TypeAlias = Sample | FormatError


@dataclass(slots=True)
class Columns:
    """A row that is listed in `errors` holds a placeholder, so that the others keep their places."""

    data: dict[str, Column]
    label: dict[str, Column]
    keys: Column
    errors: dict[int, FormatError] = field(default_factory=dict)
    layouts: Mapping[str, str | None] = field(default_factory=dict)  # of the finished batch, by input

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return sum(map(_column_bytes, chain(self.data.values(), self.label.values())))

    def key(self, row: int) -> Any:
        return self.keys[row] if isinstance(self.keys, list) else int(self.keys[row])

    def take(self, rows: Indices | slice) -> Columns:
        errors = {}
        if self.errors:
            chosen = np.arange(len(self))[rows].tolist()
            errors = {new: self.errors[old] for new, old in enumerate(chosen) if old in self.errors}
        return self._with_columns(lambda column: take(column, rows), errors)

    def blanks(self, count: int) -> Columns:
        """Columns of the same shapes and types, holding nothing."""
        return self._with_columns(
            lambda column: (
                [b""] * count if isinstance(column, list) else np.zeros((count, *column.shape[1:]), column.dtype)
            ),
            {},
        )

    def _with_columns(self, change: Callable[[Column], Column], errors: dict[int, FormatError]) -> Columns:
        data = {name: change(column) for name, column in self.data.items()}
        label = {name: change(column) for name, column in self.label.items()}
        return Columns(data, label, change(self.keys), errors, self.layouts)

    def samples(self) -> list[Sample]:
        keys = self.keys if isinstance(self.keys, list) else self.keys.tolist()
        return list(map(Sample, _by_sample(self.data, len(keys)), _by_sample(self.label, len(keys)), keys))

    def items(self, place: Callable[[int], dict[str, Any]]) -> list[SampleOrError]:
        """`place` tells where a row is stored."""
        items: list[SampleOrError] = [*self.samples()]
        for row, error in self.errors.items():
            items[row] = with_location(error, key=self.key(row), **place(row))
        return items

    @classmethod
    def stack(cls, items: Sequence[SampleOrError]) -> Columns:
        """Columns from one or more items. If all are errors, there are no inputs."""
        errors = {row: item for row, item in enumerate(items) if isinstance(item, FormatError)}
        stand_in = next((item for item in items if isinstance(item, Sample)), Sample(()))
        samples = [item if isinstance(item, Sample) else stand_in for item in items]
        data, label, keys = map(list, zip(*samples, strict=True))
        return cls(_by_input("data", data, keys), _by_input("label", label, keys), keys, errors)

    @classmethod
    def join(cls, parts: Sequence[Columns]) -> Columns:
        """One or more sets of rows with the same inputs, end to end."""
        if len(parts) == 1:
            return parts[0]
        errors: dict[int, FormatError] = {}
        before = 0
        for part in parts:
            errors |= {before + row: error for row, error in part.errors.items()}
            before += len(part)
        data = {name: _join([part.data[name] for part in parts]) for name in parts[0].data}
        label = {name: _join([part.label[name] for part in parts]) for name in parts[0].label}
        return cls(data, label, _join([part.keys for part in parts]), errors, parts[0].layouts)


def take(column: Column, rows: Indices | slice) -> Column:
    if isinstance(rows, slice):
        return column[rows]
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def _join(columns: list[Any]) -> Column:
    return list(chain(*columns)) if isinstance(columns[0], list) else np.concatenate(columns)


def _column_bytes(column: Column) -> int:
    return sum(map(len, column)) if isinstance(column, list) else column.nbytes


def _by_sample(columns: dict[str, Column], count: int) -> Any:
    if len(columns) > 1:
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return next(iter(columns.values()), [()] * count)


def _by_input(name: str, values: list[Any], keys: list[Any]) -> dict[str, Column]:
    names = [tuple(value) if isinstance(value, dict) else () if _is_absent(value) else (name,) for value in values]
    _require_alike(f"inputs in their {name}", [sorted(each) for each in names], keys)
    if not isinstance(values[0], dict):
        return {name: _stack(name, values, keys)} if names[0] else {}
    return {each: _stack(each, [value[each] for value in values], keys) for each in names[0]}


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def _stack(name: str, values: list[Any], keys: list[Any]) -> Column:
    if isinstance(values[0], bytes | bytearray | memoryview | str):
        return values
    try:
        stacked = np.array(values)
    except ValueError:
        _require_alike(f"shapes in {name!r}", [np.shape(value) for value in values], keys)
        raise
    return stacked.astype(stacked.dtype.newbyteorder("="), copy=False)


def _require_alike(what: str, traits: list[Any], keys: list[Any]) -> None:
    for trait, key in zip(traits, keys, strict=True):
        if trait != traits[0]:
            raise ValueError(
                f"the samples of a batch have unequal {what}: {traits[0]} for key {keys[0]}, {trait} for key {key}"
            )
