"""Take features from many Examples at once, with NumPy stepping through all of them together.

That covers features with one value, as writers lay them out, at a third of the cost of the protobuf library. Any other
Example is left to that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column
from aioiter._core.errors import FormatError, missing
from aioiter._formats.gathering import slices
from aioiter._formats.tfrecord.example import stored_features, value_of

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
        at, _ = self.field(begins, _FIRST, ends)
        rows = np.arange(len(begins))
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
        if kind == _SECOND:
            values, after = self._words[starts].view("<f4"), starts + 4
        else:
            values, after = self.varint(starts, self.words(starts))
        if np.count_nonzero(after != ends):
            raise _Unusual
        return values


def take_features(
    buffer: Array, begins: Indices, ends: Indices, wanted: Mapping[str, bool], errors: dict[int, FormatError]
) -> dict[str, Column]:
    """The payloads lie between `begins` and `ends`. Rows that have no such features are added to `errors`.

    `wanted` says for each feature whether it is a list.
    """
    with contextlib.suppress(_Unusual):
        if len(begins) >= _FEWEST_ROWS and ends.all() and not any(wanted.values()):
            walker = _Walker(buffer)
            return {name: walker.scalars(*places) for name, places in walker.find(begins, ends, wanted).items()}

    columns: dict[str, Column] = {name: [b""] * len(begins) for name in wanted}
    for row, (begin, end) in enumerate(zip(begins.tolist(), ends.tolist(), strict=True)):
        try:
            features = stored_features(buffer.data[begin:end])
            for name, is_list in wanted.items():
                if name not in features:
                    raise missing("feature", name, features)
                columns[name][row] = value_of(features[name], is_list=is_list)
        except FormatError as error:
            errors.setdefault(row, error.with_traceback(None))
    return columns
