"""A `collate` function for sequences of varying length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import Array
from aioiter._core.columns import Column, Columns, Numbers, unmasked
from aioiter._items.samples import as_sample, columns_of, data_names, types_of
from aioiter._items.stacking import are_numeric, spread, stack, stack_field
from aioiter._items.values import as_arrays, exact_array, stacked

IGNORED = -100  # PyTorch's losses leave this label out.
LOSS_MASKS = "completion_mask", "assistant_masks"
# The sequences that go with tokens, and what each is padded with.
BESIDE_TOKENS = {"labels": IGNORED, "special_tokens_mask": 1} | dict.fromkeys(
    ("attention_mask", "token_type_ids", *LOSS_MASKS), 0
)


class Padded(dict[str, Any]):
    """The data that `PadToLongest` gives. A batch offers `lengths` by name, but does not count them as fields."""

    lengths: dict[str, Array]
    data_type: type | None


@dataclass(frozen=True)
class PadToLongest:
    """A `collate` that pads every sequence along its first axis to the longest of its batch.

    `batch["tokens_length"]` holds the lengths of the field "tokens", and `batch["length"]` those of the data's first
    sequence. Neither is among the batch's `keys()`. Labels that are sequences are padded too. Data that is only bytes
    counts as a sequence of uint8.

    Args:
        value: What the padding holds, or a dict of that by field, in which the default is 0. Unless such a dict says
            otherwise, "labels" is padded with -100, "special_tokens_mask" with 1, and "attention_mask",
            "token_type_ids", "completion_mask" and "assistant_masks" with 0.
        side: Where the padding goes: "right", or "left" for a model that is to generate.
        multiple_of: The padded length is rounded up to a multiple of this.
    """

    value: Any = 0
    side: str = "right"
    multiple_of: int = 1

    def __post_init__(self) -> None:
        choice("side", self.side, ("right", "left"))
        integer("multiple_of", self.multiple_of, 1)

    def __call__(self, samples: Sequence[Any], rng: np.random.Generator | None = None) -> tuple[Any, Any]:
        """The batch's data and labels, each by name."""
        return self.pad(columns_of([as_sample(each) for each in samples]))

    def pad(self, columns: Columns) -> tuple[Padded, dict[str, Any]]:
        """Pad samples that are already in `columns`. Their fields keep their names."""
        columns = spread(columns)
        names = data_names(columns)
        if len(names) == 1:
            column = columns.fields[names[0]]
            columns.fields[names[0]] = _as_sequences(unmasked(column))
            if columns.roles.types and not isinstance(column[0], list | np.ndarray | dict):
                columns.roles = columns.roles._replace(types=types_of(columns, columns.roles.label))
        data = Padded()
        lengths: dict[str, Array] = {}
        seen: set[str] = set()
        pad_leaf, pad_typed = partial(self._pad_leaf, lengths, seen), partial(self._pad_typed, lengths, seen)
        for name in names:
            data[name] = stack_field(name, columns, pad_leaf, pad_typed)
        if not lengths:
            raise ValueError(f"PadToLongest needs data that is a sequence, but none of {names} is one")
        lengths["length"] = next(iter(lengths.values()))
        data.data_type = columns.roles.data_type
        if "length" not in columns.fields and data.data_type in (None, dict):
            data["length"] = lengths["length"]
        labels = {name: stack_field(name, columns, pad_leaf, pad_typed) for name in columns.roles.label}
        if isinstance(self.value, Mapping) and not seen.issuperset(self.value):
            unknown = sorted(self.value.keys() - seen)
            raise ValueError(f"PadToLongest has a value for {unknown}, but the samples' fields are {sorted(seen)}")
        data.lengths = {name: each for name, each in lengths.items() if name not in columns.fields}
        return data, labels

    def _pad_leaf(self, lengths: dict[str, Array], seen: set[str], name: str, column: Column, columns: Columns) -> Any:
        seen.add(name)
        if isinstance(column, list) and not are_numeric(column):
            return column
        are_sequences = [isinstance(each, list) or np.ndim(each) > 0 for each in column]
        if not any(are_sequences):
            return stack(name, column, columns)
        if not all(are_sequences):
            raise ValueError(
                f"{name!r} is a sequence in some samples, but a lone number for key "
                f"{columns.key(are_sequences.index(False))}, so a batch of only such samples would lose an axis. Make "
                "it a sequence in all, as TFRecord's lists= does"
            )
        rows = [exact_array(each) if isinstance(each, list) else np.asarray(each) for each in column]
        lengths.setdefault(f"{name}_length", np.array(list(map(len, rows)), np.int64))
        return _pad(name, rows, self._value_for(name), self.side, self.multiple_of)

    def _pad_typed(self, lengths: dict[str, Array], seen: set[str], name: str, column: Column, kind: Numbers) -> Any:
        """A table's column is padded only if every row is a sequence of numbers, and those differ only in length."""
        seen.add(name)
        rows = as_arrays(column, kind) if isinstance(column, list) and kind.depth else []
        if rows and all(row is None or isinstance(row, list | np.ndarray) for row in rows):
            sizes = [0 if row is None else len(row) for row in rows]
            lengths.setdefault(f"{name}_length", np.array(sizes, np.int64))
        if not rows or not all(isinstance(row, np.ndarray) and row.ndim for row in rows):
            return stacked(column, kind)
        if len({row.shape[1:] for row in rows if len(row)}) > 1 or len({row.dtype for row in rows}) > 1:
            return stacked(column, kind)
        return _pad(name, rows, self._value_for(name), self.side, self.multiple_of)

    def _value_for(self, name: str) -> Any:
        if isinstance(self.value, Mapping):
            return self.value.get(name, BESIDE_TOKENS.get(name, 0))
        return BESIDE_TOKENS.get(name, self.value)


def _as_sequences(column: Column) -> Column:
    """The only field of the data must be the sequence, even where it is a lone number."""
    if isinstance(column[0], bytes):
        return [np.frombuffer(each, np.uint8) for each in column]
    if not are_numeric(list(column)):
        return column
    return [each if isinstance(each, list) else np.atleast_1d(each) for each in column]


def _pad(name: str, rows: list[Array], value: Any, side: str, multiple_of: int) -> Array:
    filled = [row for row in rows if len(row)] or rows  # An empty list has no type of its own.
    shapes = {row.shape[1:] for row in filled}
    if len(shapes) > 1:
        raise ValueError(f"PadToLongest pads only the first axis, but {name!r} has the item shapes {sorted(shapes)}")
    dtype = np.result_type(*{row.dtype for row in filled})
    with np.errstate(invalid="ignore"):
        stored = np.array(value).astype(dtype)
    if dtype.kind in "biu" and stored != value:
        raise ValueError(f"{name!r} is {dtype}, which cannot hold the padding value {value}")
    length = -(-max(map(len, rows)) // multiple_of) * multiple_of
    padded = np.full((len(rows), length, *shapes.pop()), stored)
    for target, row in zip(padded, rows, strict=True):
        if len(row):
            first = length - len(row) if side == "left" else 0
            target[first : first + len(row)] = row
    return padded
