"""A `collate` function for sequences of varying length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.batch import Sample
from aioiter._core.columns import Column, Columns


@dataclass(frozen=True)
class PadToLongest:
    """A `collate` that pads every sequence along its first axis to the longest of its batch.

    It adds the input "length". That holds the length of each sample's data or, with several inputs, of the first that
    is a sequence. Labels that are sequences are padded too. Data that is only bytes counts as a sequence of uint8.

    Args:
        value: What the padding holds.
    """

    value: Any = 0

    def __call__(self, samples: Sequence[Sample], rng: np.random.Generator | None = None) -> tuple[Any, Any]:
        columns = Columns.from_samples([Sample(*sample) for sample in samples]).stacked(allow_ragged=True)
        if len(columns.data) == 1 and isinstance(samples[0][0], bytes):
            columns.data = {"data": [np.frombuffer(sample[0], np.uint8) for sample in samples]}
        if "length" in columns.data:
            raise ValueError('PadToLongest adds the input "length", but the samples already have one')
        sequences = [column for column in columns.data.values() if _are_sequences(column)]
        if not sequences and [type(column) for column in columns.data.values()] == [np.ndarray]:
            columns.data = {name: np.asarray(column)[:, None] for name, column in columns.data.items()}
            sequences = list(columns.data.values())
        if not sequences:
            raise ValueError(f"PadToLongest needs data that is a sequence, not {samples[0][0]!r:.60}")
        data, label = (
            {name: self._pad(name, each) for name, each in inputs.items()} for inputs in (columns.data, columns.label)
        )
        return data | {"length": np.array([len(np.atleast_1d(each)) for each in sequences[0]], np.int64)}, label

    def _pad(self, name: str, column: Column) -> Column:
        if not isinstance(column, list) or not _are_sequences(column):
            return column
        rows: list[Any] = list(map(np.atleast_1d, column))
        filled = [row for row in rows if len(row)]  # An empty list has no type of its own.
        if len(shapes := {row.shape[1:] for row in filled}) > 1:
            raise ValueError(
                f"PadToLongest pads only the first axis, but {name!r} has the item shapes {sorted(shapes)}"
            )
        dtype = np.result_type(*{row.dtype for row in filled})
        with np.errstate(invalid="ignore"):
            value = np.array(self.value).astype(dtype)
        if dtype.kind in "biu" and value != self.value:
            raise ValueError(f"{name!r} is {dtype}, which cannot hold the padding value {self.value}")
        padded = np.full((len(rows), max(map(len, rows)), *shapes.pop()), value)
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row if len(row) else value
        return padded


def _are_sequences(column: Column) -> bool:
    if not isinstance(column, list):
        return column.ndim > 1
    # A lone number counts as a sequence of one, as that is how TFRecord gives it.
    is_text = any(isinstance(each[0] if isinstance(each, list) and each else each, bytes | str) for each in column)
    return not is_text and any(isinstance(each, list) or np.ndim(each) for each in column)
