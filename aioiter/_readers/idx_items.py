"""From an IDX file's stored items to what the user asked for. Readers and streams share this."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of, number, numeric_dtype
from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._formats.idx import Header
from aioiter._readers.dataset import cast_exactly, cast_labels


class IdxItems:
    def __init__(
        self,
        dtype: DTypeLike | None,
        scale: float | None,
        shape: Sequence[int] | None,
        layout: str | None,
        transpose: bool,
        label_dtype: DTypeLike | None,
        label_layout: str | None,
    ) -> None:
        self._dtype = numeric_dtype("dtype", dtype)
        self._scale = None if scale is None else number("scale", scale, -math.inf)
        if self._scale is not None and self._dtype is not None and self._dtype.kind != "f":
            raise ValueError(f"scale needs a dtype of 'float16', 'float32' or 'float64', not {self._dtype.name!r}")
        self._shape = None if shape is None else tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if self._shape and (min(self._shape) < -1 or self._shape.count(-1) > 1):
            raise ValueError(f"shape must be sizes, of which one may be -1, not {shape}")
        self._transpose = transpose
        self._label_dtype = numeric_dtype("label_dtype", label_dtype)
        self.layouts = {
            "data": layout_of("layout", layout, None if self._shape is None else 1 + len(self._shape)),
            "label": layout_of("label_layout", label_layout),
        }

    def check(self, headers: Sequence[Header], paths: Sequence[str]) -> None:
        """Check the headers of the data and, if there are any, the labels."""
        if headers[0].count != headers[-1].count:
            raise FormatError(
                f"it holds {headers[-1].count:,} labels, but {paths[0]} holds {headers[0].count:,} items, so they are "
                "not a pair",
                path=paths[-1],
                offset=4,
            )
        item = headers[0].shape[1:]
        if self._transpose and len(item) < 2:
            raise ValueError(f"transpose needs items with two axes or more, but those of {paths[0]} have shape {item}")
        try:
            self._item_shape(item)
        except ValueError:
            raise ValueError(f"shape={self._shape} does not fit the items of {paths[0]}, of shape {item}") from None

    def rows(self, keys: Indices, data: Array, label: Array | None = None) -> Columns:
        return Columns({"data": data}, {} if label is None else {"label": label}, keys, layouts=self.layouts)

    def convert(self, rows: Columns) -> Columns:
        data = np.asarray(rows.data["data"])
        if self._transpose:
            data = data.swapaxes(-1, -2)
        data = self._cast(data, rows.errors)
        rows.data["data"] = np.ascontiguousarray(data).reshape(len(data), *self._item_shape(data.shape[1:]))
        rows.label = {name: _native(np.asarray(labels)) for name, labels in rows.label.items()}
        return cast_labels(rows, self._label_dtype)

    def _item_shape(self, item: tuple[int, ...]) -> tuple[int, ...]:
        if self._shape is None:
            return item
        size, given = math.prod(item), abs(math.prod(self._shape))
        shape = tuple(size // max(given, 1) if axis == -1 else axis for axis in self._shape)
        if math.prod(shape) != size:
            raise ValueError
        return shape

    def _cast(self, data: Array, errors: dict[int, FormatError]) -> Array:
        if self._scale is not None:
            dtype = self._dtype or np.dtype(np.float64 if data.itemsize == 8 else np.float32)
            scaled = data.astype(np.float64 if data.itemsize == 8 else np.promote_types(dtype, np.float32), order="C")
            scaled *= self._scale
            return scaled.astype(dtype, copy=False)
        if self._dtype is None:
            return _native(data)
        if self._dtype.kind == "f":
            return data.astype(self._dtype, order="C", copy=False)
        return cast_exactly(data, self._dtype, "dtype", errors)


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), copy=False)
