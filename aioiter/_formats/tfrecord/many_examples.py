"""Take features from many Examples at once, with NumPy stepping through all of them together.

That covers Examples as writers lay them out. Any other is left to `example`, which also words the errors.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column
from aioiter._core.errors import FormatError
from aioiter._formats.fields import missing
from aioiter._formats.gathering import slices
from aioiter._formats.tfrecord.example import Stored, stored_features, value_of

_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # The tags of delimited fields.
_FEWEST_ROWS = 8


class _Unusual(Exception):
    """Some row is not laid out in the usual way."""


class _Walker:
    """Reads at many places in a buffer."""

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer
        self._words: Array = np.ndarray(len(buffer) - 3, "<u4", buffer, strides=(1,))

    def varint(self, at: Indices, words: Array) -> tuple[Indices, Indices]:
        """The numbers of up to three bytes that `words` start with, and the places after them."""
        values, more = words & 127, words >> 7 & 1
        at = at + 1
        for count in 1, 2:
            if not np.count_nonzero(more):
                return values, at
            at += more
            values |= (words >> count & 127 << 7 * count) * more
            more &= words >> 8 * count + 7
        if np.count_nonzero(more):
            raise _Unusual
        return values, at

    def words(self, at: Indices) -> Indices:
        # A payload is followed by its checksum, so four bytes can be read wherever it has one.
        return self._words[at].astype(np.int64)

    def field(self, at: Indices, tag: int, limits: Indices, *, is_last: bool = True) -> tuple[Indices, Indices]:
        """Where the content of a field starts and ends."""
        words = self.words(at)
        sizes, starts = self.varint(at + 1, words >> 8)
        ends = starts + sizes
        if np.count_nonzero((words & 255 != tag) | (ends != limits if is_last else ends > limits)):
            raise _Unusual
        return starts, ends

    def find(self, begins: Indices, ends: Indices, names: Collection[str]) -> dict[str, tuple[Indices, Indices]]:
        """Where each row's message for each feature starts and ends."""
        (at, _), rows = self.field(begins, _FIRST, ends), np.arange(len(begins))
        found = {name: (np.zeros_like(rows), np.zeros_like(rows)) for name in names}
        while len(rows):
            entries, at = self.field(at, _FIRST, ends, is_last=False)
            keys, values = self.field(entries, _FIRST, at, is_last=False)
            starts, _ = self.field(values, _SECOND, at)
            for name, places in found.items():
                stored = name.encode(errors="surrogateescape")
                if len(hits := (values - keys == len(stored)).nonzero()[0]):
                    texts: Array = np.ndarray(
                        len(self.buffer) - len(stored) + 1, f"S{len(stored)}", self.buffer, strides=(1,)
                    )
                    hits = hits[texts[keys[hits]] == stored]
                    places[0][rows[hits]], places[1][rows[hits]] = starts[hits], at[hits]
            if np.count_nonzero(goes_on := at < ends) < len(rows):
                rows, at, ends = rows[goes_on], at[goes_on], ends[goes_on]
        if not all(starts.all() for starts, _ in found.values()):
            raise _Unusual
        return found

    def scalars(self, starts: Indices, ends: Indices) -> Column:
        """A feature that has one value in every row."""
        if (kind := int(self.buffer[starts[0]])) not in (_FIRST, _SECOND, _THIRD):
            raise _Unusual
        starts, _ = self.field(self.field(starts, kind, ends)[0], _FIRST, ends)
        if kind == _FIRST:
            return slices(self.buffer.data, starts, ends)
        values, after = (
            (self._words[starts].view("<f4"), starts + 4)
            if kind == _SECOND
            else self.varint(starts, self.words(starts))
        )
        if np.count_nonzero(after != ends):
            raise _Unusual
        return values


def take_features(
    buffer: Array, begins: Indices, ends: Indices, names: Collection[str], errors: dict[int, FormatError]
) -> dict[str, Column]:
    """The payloads lie between `begins` and `ends`. Rows that have no such features are added to `errors`."""
    try:
        if len(begins) < _FEWEST_ROWS or not ends.all():
            raise _Unusual
        places = (walker := _Walker(buffer)).find(begins, ends, names)
    except _Unusual:
        return _row_by_row(buffer.data, begins, ends, names, errors)
    columns: dict[str, Column] = {}
    for name, (starts, stops) in places.items():
        try:
            columns[name] = walker.scalars(starts, stops)
        except _Unusual:
            spans = enumerate(zip(starts.tolist(), stops.tolist(), strict=True))
            columns[name] = [_value(Stored(buffer.data[start:stop]), row, errors) for row, (start, stop) in spans]
    return columns


def _row_by_row(
    view: memoryview, begins: Indices, ends: Indices, names: Collection[str], errors: dict[int, FormatError]
) -> dict[str, Column]:
    columns: dict[str, Column] = {name: [b""] * len(begins) for name in names}
    for row, (begin, end) in enumerate(zip(begins.tolist(), ends.tolist(), strict=True)):
        try:
            features = stored_features(view[begin:end])
            for name, column in columns.items():
                if name not in features:
                    raise missing("feature", name, features)
                column[row] = value_of(features[name])
        except FormatError as error:
            errors.setdefault(row, error.with_traceback(None))
    return columns


def _value(stored: Stored, row: int, errors: dict[int, FormatError]) -> Any:
    try:
        return value_of(stored)
    except FormatError as error:
        errors.setdefault(row, error.with_traceback(None))
        return b""
