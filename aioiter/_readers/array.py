"""Arrays that are already in memory, or that can be sliced as if they were."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of, numeric_dtype, shown
from aioiter._core.arrays import NO_POSITIONS, Array, Indices, in_native_byte_order
from aioiter._core.cancel import CancelToken
from aioiter._core.casts import cast_labels
from aioiter._core.columns import KEYS, Column, Columns, Fields, Roles, take
from aioiter._items.batch import DataDesc
from aioiter._items.samples import only
from aioiter._items.values import exact_array
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.reader import Reader
from aioiter._readers.source import Source

Layouts = str | Mapping[str, str | None] | None


class ArrayReader(Reader):
    """Arrays in memory, or anything else that can be sliced, such as a memmap. Nothing is copied or cast up front.

    Args:
        data: An array, a list of `bytes`, or a dict of those by name.
        label: The same for the labels. By default there are none.
        layout: The data's axes, or a dict of them by name. The `N` counts the samples, in the array and in the
            batches: with "TNC" it is axis 1.
        label_dtype: The labels' type. A cast that changes a value is a `FormatError`.
        label_layout: As `layout`, for the labels.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        layout: Layouts = None,
        label_dtype: DTypeLike | None = None,
        label_layout: Layouts = None,
    ) -> None:
        data = _by_name("data", data)
        label = {} if label is None else _by_name("label", label)
        if not data or data.keys() & label.keys():
            raise ValueError(f"there must be data, and every name must differ, not {list(data)} and {list(label)}")
        layouts = _layouts("layout", layout, data, label) | _layouts("label_layout", label_layout, label, {})
        inputs = {name: _Input(name, values, layouts.get(name)) for name, values in (data | label).items()}
        counts = {name: each.count for name, each in inputs.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"the inputs must have the same number of samples, not {counts}")
        source = _Arrays(inputs, Roles(tuple(label), layouts), numeric_dtype("label_dtype", label_dtype))
        super().__init__(source.open)
        self._spelling = f"ArrayReader({', '.join(inputs)})"


def _by_name(default: str, inputs: Any) -> dict[str, Any]:
    return dict(inputs) if isinstance(inputs, Mapping) else {default: inputs}


def _layouts(keyword: str, layout: Layouts, inputs: dict[str, Any], others: dict[str, Any]) -> dict[str, str | None]:
    layouts: dict[str, str | None] = (
        dict(layout) if isinstance(layout, Mapping) else dict.fromkeys(inputs if layout is not None else (), layout)
    )
    if unknown := layouts.keys() - inputs.keys() - others.keys():
        raise ValueError(f"{keyword} names {sorted(unknown)}, but the inputs are {[*inputs, *others]}")
    return layouts


class _Input:
    """One named array, and the axis that counts its samples."""

    def __init__(self, name: str, values: Any, layout: str | None) -> None:
        if isinstance(values, list | tuple):  # An array of bytes or text would drop their trailing zeros.
            values = list(values) if values and isinstance(values[0], bytes | str) else exact_array(values)
        shape = getattr(values, "shape", None)
        if shape == () or isinstance(values, str | bytes) or not hasattr(values, "__getitem__"):
            raise TypeError(f"{name!r} must be an array with a row for each sample, not {shown(values)}")
        self.values = values
        self._axis = DataDesc.get_batch_axis(layout_of(f"the layout of {name!r}", layout, shape and len(shape)))
        self.count: int = shape[self._axis] if shape else len(values)

    def take(self, positions: Indices) -> Column:
        values = self.values
        before: tuple[Any, ...] = (slice(None),) * self._axis
        if isinstance(values, list):
            return take(values, positions)
        if isinstance(values, np.ndarray):
            taken = np.asarray(values)[(*before, positions)]
        else:
            runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
            slices = [slice(int(run[0]), int(run[-1]) + 1) if len(run) else slice(0, 0) for run in runs]
            taken = np.concatenate(
                [np.asarray(values[(*before, run) if before else run]) for run in slices], self._axis
            )
        rows: Array = in_native_byte_order(taken)
        return np.moveaxis(rows, self._axis, 0) if self._axis else rows

    @property
    def sample_bytes(self) -> int:
        empty = self.take(NO_POSITIONS)
        if isinstance(empty, list):
            return sum(map(len, self.values)) // max(self.count, 1)
        return math.prod(empty.shape[1:]) * empty.itemsize


class _Arrays(Source):
    """The `Source` of an `ArrayReader`."""

    def __init__(self, inputs: dict[str, _Input], roles: Roles, label_dtype: np.dtype[Any] | None) -> None:
        self._inputs, self._roles, self._label_dtype = inputs, roles, label_dtype
        self._sizes: list[int] = []

    def open(self, cancel: CancelToken) -> Source:
        self._sizes = [each.sample_bytes for each in self._inputs.values()]
        return self

    @property
    def known_count(self) -> int:
        return next(iter(self._inputs.values())).count

    def describe(self) -> Description:
        return Description(partial(Fingerprint, self.known_count, self._sizes), max(sum(self._sizes), 1))

    def sizes(self, positions: Indices) -> Array:
        sizes = np.zeros(len(positions), np.int64)
        for each, mean in zip(self._inputs.values(), self._sizes, strict=True):
            if isinstance(each.values, list) and len(sizes):
                sizes += list(map(len, take(each.values, positions)))
            else:
                sizes += mean
        return sizes

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return self._read(self._inputs, positions)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        """Nothing is kept, so that changes to the arrays are seen."""
        wanted = np.arange(self.known_count) if positions is None else positions
        if fields == KEYS:
            return Columns({}, wanted)
        names = [name for name in self._inputs if name in fields.names or name in self._roles.label]
        names = names if set(fields.names) <= set(names) else list(self._inputs)
        return only(self._read(names, wanted), fields)

    def _read(self, names: Iterable[str], positions: Indices) -> Columns:
        columns = Columns(
            {name: self._inputs[name].take(positions) for name in names}, positions.copy(), {}, self._roles
        )
        if self._label_dtype is not None:
            cast_labels(columns, self._label_dtype)
        return columns
