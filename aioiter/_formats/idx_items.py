"""From an IDX file's stored items to what the user asked for. Readers and streams share this."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of, number, numeric_dtype
from aioiter._core.arrays import Array, Indices, in_native_byte_order
from aioiter._core.buffers import BufferPool
from aioiter._core.casts import cast_exactly, cast_labels
from aioiter._core.columns import Columns, Roles
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.format import Blocks, Chosen, File, Format
from aioiter._formats.idx import Header, parse_header


class IdxItems:
    """The checked arguments that say what an item becomes."""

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
        self._buffers = BufferPool()
        self._cast_to_float = partial(_to_float, self._dtype, self._scale, self._buffers)
        self.label_dtype = numeric_dtype("label_dtype", label_dtype)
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

    def columns(self, keys: Indices, data: Array, label: Array | None = None) -> Columns:
        """From stored items, in arrays that nothing else uses."""
        if self._transpose:
            data = data.swapaxes(-1, -2)
        data = in_native_byte_order(data.reshape(len(data), *self._item_shape(data.shape[1:])))
        columns = Columns({} if label is None else {"label": in_native_byte_order(label)}, keys)
        columns.roles = Roles(tuple(columns.fields), self.layouts)
        if self._scale is not None or (self._dtype is not None and self._dtype.kind == "f"):
            columns.pending = (self._cast_to_float,)
        elif self._dtype is not None:
            data = cast_exactly(data, self._dtype, "dtype", columns.errors)
        columns.fields = {"data": data, **columns.fields}
        if self.label_dtype is not None:
            cast_labels(columns, self.label_dtype)
        return columns

    def _item_shape(self, item: tuple[int, ...]) -> tuple[int, ...]:
        if self._shape is None:
            return item
        size, given = math.prod(item), abs(math.prod(self._shape))
        shape = tuple(size // max(given, 1) if axis == -1 else axis for axis in self._shape)
        if math.prod(shape) != size:
            raise ValueError
        return shape


def _to_float(dtype: np.dtype[Any] | None, scale: float | None, buffers: BufferPool, columns: Columns) -> Columns:
    data = np.asarray(columns.fields["data"])
    widest = np.dtype(np.float64 if data.itemsize == 8 else np.float32)
    result = buffers.empty(data.shape, dtype or widest)
    if scale is None:
        result[...] = data
    else:  # With the wider of the two types, the product is rounded only once.
        np.multiply(data, scale, out=result, dtype=np.promote_types(widest, result.dtype), casting="unsafe")
    return replace(columns, fields=columns.fields | {"data": result})


class Idx(Format):
    """IDX files with no labels, for `FileReader`. Each item is a block."""

    name = "IDX"
    is_stable = True
    stores_keys = False

    def matches(self, name: str, head: bytes) -> bool:
        return bool(re.match(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x20]", head))

    def index(self, file: File) -> Blocks:
        header = parse_header(file.read(0, HEAD_BYTES))
        if header.whole_items(file.size) < header.count:
            raise header.cut_off(header.whole_items(file.size))
        if header.count and not header.item_bytes:
            raise FormatError("its items are empty, which only IdxReader takes")
        offsets = header.nbytes + np.arange(header.count) * header.item_bytes
        return Blocks(offsets, np.full(header.count, header.item_bytes), about=header)

    def decode(self, chosen: Chosen) -> Columns:
        items = [
            in_native_byte_order(np.frombuffer(stored, block.about.dtype).reshape(block.about.shape[1:]).copy())[()]
            for block, stored in zip(chosen.blocks, chosen, strict=True)
        ]
        return Columns({"data": items}, chosen.keys)
