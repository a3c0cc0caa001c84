"""Tables, whose own `[]` picks a column or goes by a label, as sequences of rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.columns import Column
from aioiter._formats.arrow_values import column_of


def by_row(source: Any) -> Any:
    library = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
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
        return _from_arrow(self._table.take(positions))


class _PolarsRows(FrameRows):
    def _take(self, positions: list[int]) -> dict[str, Column] | Column:
        return _from_arrow(self._table[positions].to_arrow())


class _PandasRows(FrameRows):
    def _take(self, positions: list[int]) -> dict[str, Column] | Column:
        rows = self._table.iloc[positions]
        if rows.ndim == 1:
            return _from_pandas(rows)
        return _by_name(list(rows.columns), [_from_pandas(column) for _, column in rows.items()])


def _from_arrow(rows: Any) -> dict[str, Column] | Column:
    if not hasattr(rows, "column_names"):
        return column_of(rows)
    return _by_name(rows.column_names, list(map(column_of, rows.columns)))


def _from_pandas(column: Any) -> Column:
    if isinstance(column.dtype, np.dtype):
        return np.array(column.to_numpy())
    # A type of pandas' own may have nulls, which NumPy would turn into numbers.
    return [None if is_null else value for value, is_null in zip(column, column.isna(), strict=True)]


def _by_name(names: list[str], columns: list[Column]) -> dict[str, Column]:
    if len(set(names)) < len(names):
        raise ValueError(f"the table's columns must have different names, not {names}")
    return dict(zip(names, columns, strict=True))
