"""Tables, whose own `[]` picks a column or goes by a label, as sequences of rows."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from aioiter._core.columns import UNKNOWN, Column, FieldType, Numbers, Types, unmasked
from aioiter._formats.arrow_schemas import type_of_field
from aioiter._formats.arrow_values import ArrowColumn, column_of, values_of


def _libraries_of(value: Any) -> set[str]:
    """The packages that define its class and the bases of that. This tells a table's kind without importing any."""
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def by_row(source: Any) -> Any:
    library = _libraries_of(source)
    if "pandas" in library and hasattr(source, "iloc"):
        return _PandasRows(source)
    if "polars" in library and hasattr(source, "to_arrow"):
        return _PolarsRows(source)
    return FrameRows(source) if "pyarrow" in library and hasattr(source, "take") else source


class FrameRows:
    """An Arrow table, with a dict for each row, or one of its columns."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, position: int) -> Any:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: list[int]) -> list[Any]:
        found = self._take(positions)
        if not isinstance(found, dict):
            return list(found)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def _take(self, positions: list[int]) -> dict[str, Column] | Column:
        try:
            return _from_arrow(self._table.take(positions))
        except NotImplementedError:  # pyarrow cannot gather views.
            return _from_arrow(_sliced(self._table, positions))

    @property
    def types(self) -> Types:
        """The table's types, given as those of one field "data" whose values are the rows."""
        return {"data": _arrow_type(self._table)}


class _PolarsRows(FrameRows):
    def _take(self, positions: list[int]) -> dict[str, Column] | Column:
        return _from_arrow(self._table[positions].to_arrow())

    @property
    def types(self) -> Types:
        return {"data": _arrow_type(self._table[:0].to_arrow())}


class _PandasRows(FrameRows):
    @property
    def types(self) -> Types:
        """A column of objects has no type, so its values decide."""
        if self._table.ndim == 1:
            return {"data": _pandas_type(self._table.dtype)}
        return {"data": {name: _pandas_type(dtype) for name, dtype in self._table.dtypes.items()}}

    def _take(self, positions: list[int]) -> dict[str, Column] | Column:
        rows = self._table.iloc[positions]
        if rows.ndim == 1:
            return _from_pandas(rows)
        return _by_name(list(rows.columns), [_from_pandas(column) for _, column in rows.items()])


def _sliced(table: Any, positions: list[int]) -> Any:
    import pyarrow

    rows = [table[at : at + 1] for at in positions]
    if hasattr(table, "column_names"):
        return pyarrow.concat_tables([pyarrow.table(each) for each in rows])
    return pyarrow.chunked_array([chunk for each in rows for chunk in getattr(each, "chunks", [each])], table.type)


def _arrow_type(table: Any) -> FieldType:
    import pyarrow

    if hasattr(table, "column_names"):
        return {field.name: type_of_field(field) for field in table.schema}
    return type_of_field(pyarrow.field("data", table.type))


def _pandas_type(dtype: Any) -> FieldType:
    if hasattr(dtype, "pyarrow_dtype"):
        import pyarrow

        return type_of_field(pyarrow.field("data", dtype.pyarrow_dtype))
    numbers = getattr(dtype, "numpy_dtype", dtype)
    return Numbers(numbers.name, 0) if isinstance(numbers, np.dtype) and numbers.kind in "biuf" else UNKNOWN


def _from_arrow(rows: Any) -> dict[str, Column] | Column:
    import pyarrow

    if not hasattr(rows, "column_names"):
        return _values(rows, pyarrow.field("data", rows.type))
    return _by_name(rows.column_names, list(map(_values, rows.columns, rows.schema)))


def _values(column: Any, field: Any) -> Column:
    values: list[Any] = []
    errors: dict[int, Any] = {}
    for chunk in getattr(column, "chunks", [column]):
        own = column_of(chunk, field)
        values += values_of(own, errors) if isinstance(own, ArrowColumn) else list(unmasked(own))
    if errors:
        raise next(iter(errors.values()))
    return values


def _from_pandas(column: Any) -> Column:
    if isinstance(column.dtype, np.dtype):
        return np.array(column.to_numpy())
    # A type of pandas' own may have nulls, which NumPy would turn into numbers.
    return [None if is_null else value for value, is_null in zip(column, column.isna(), strict=True)]


def _by_name(names: list[str], columns: list[Column]) -> dict[str, Column]:
    if len(set(names)) < len(names):
        raise ValueError(f"the table's columns must have different names, not {names}")
    return dict(zip(names, columns, strict=True))


def schema_of(table: Any) -> Any:
    """The Arrow schema of a table in memory, or None if this is no table or has no schema."""
    libraries = _libraries_of(table)
    if "pyarrow" in libraries:
        return getattr(table, "schema", None)
    if "datasets" in libraries and hasattr(table, "format") and table.format["type"] is None:
        return table.features.arrow_schema if table.format["columns"] == table.column_names else None
    if "polars" in libraries and hasattr(table, "columns"):
        return table[:0].to_arrow().schema
    if "pandas" in libraries and hasattr(table, "columns"):
        import pyarrow

        # After a failure here, writing names the row that does not fit.
        with contextlib.suppress(pyarrow.ArrowException, OverflowError):
            return pyarrow.Schema.from_pandas(table, preserve_index=False)
    return None
