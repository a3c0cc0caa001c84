"""Give columns the types and layouts that the user asked for, without changing any value."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arguments import layout_of
from aioiter._core.arrays import Array
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError


def check_layouts(columns: Columns) -> None:
    for name, column in columns.fields.items():
        keyword = "label_layout" if name in columns.roles.label else "layout"
        layout_of(keyword, columns.roles.layouts.get(name), 1 if isinstance(column, list) else column.ndim)


def cast_labels(columns: Columns, dtype: np.dtype[Any]) -> None:
    for name in columns.roles.label:
        columns.fields[name] = cast_exactly(np.asarray(columns.fields[name]), dtype, "label_dtype", columns.errors)


def cast_exactly(values: Array, dtype: np.dtype[Any], keyword: str, errors: dict[int, FormatError]) -> Array:
    """Rows in which the cast changes a value are added to `errors`."""
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        # Each comparison misses something: the first rounds large integers, and the second undoes a wrap.
        differs = (cast != values) | (cast.astype(values.dtype) != values)
        changed = differs & ~(np.isnan(values) & np.isnan(cast))
    for row in np.flatnonzero(changed.any(axis=tuple(range(1, values.ndim)))).tolist():
        value = values[row][changed[row]].flat[0]
        errors.setdefault(row, FormatError(f"{keyword}={dtype.name!r} cannot hold the value {value} exactly"))
    return cast
