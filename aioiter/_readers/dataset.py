"""`dataset`, which opens a data set of any format and gives a plain dict for each row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath
from aioiter._core.cancel import CancelToken
from aioiter._readers.arrow_export import arrow_stream
from aioiter._readers.dict_rows import RowsOpening, column_names
from aioiter._readers.reader import Reader
from aioiter._readers.source import Source
from aioiter._storage.options import ReadOptions

_SHOWN_COLUMNS = 20


def dataset(
    paths: StrPath | Iterable[StrPath],
    *,
    split: str | None = None,
    name: str | None = None,
    columns: Sequence[str] | None = None,
    format: Any = None,
    schema: Any = None,
    options: ReadOptions | None = None,
) -> Dataset:
    """A reader of files, a folder or a repository, whatever their format, whose rows are plain dicts. It does no I/O.

    `data[3]` is a row, `data[10:20]` and `data[[1, 5]]` are views, and `data["score"]` is a column. `data.columns`
    has the names, and `data.schema` the Arrow schema of Parquet, Arrow or CSV. `pyarrow.table(data)` and
    `polars.DataFrame(data)` take its rows. A batch is a mapping of the columns. All this holds for its views too.

    Args:
        paths: Paths or URLs, a folder or a pattern.
        split: Which split to read, if there are several. With none, everything is "train".
        name: Which of the configurations that the folder's README lists.
        columns: The columns to give, in this order. No others are fetched where the format allows.
        format: The only files to see: "parquet", "arrow", "jsonl", "json", "csv", "tsv", "text", "tar", "tfrecord",
            "rec", "tokens", "idx" or "images", or an `aioiter.abc.Format`.
        schema: The types of some columns of a table, as a pyarrow schema, or a dict of types or their names.
        options: How to use the storage.
    """
    opening = RowsOpening(paths, split, name, columns, format, schema, options)
    rows = Dataset(opening.run, opening.path)
    rows._spelling, rows._about = opening.spelling, opening.about
    return rows


class Dataset(Reader):
    """What `dataset` returns, and the type of its views."""

    def __init__(
        self, open_source: Callable[[CancelToken], Source], name: Hashable = None, *, is_async: bool = False
    ) -> None:
        super().__init__(open_source, name, is_async=is_async)
        self._about: list[str] = []  # Opening adds the format and the number of files.
        self._columns: list[str] | None = None

    def __repr__(self) -> str:
        source, facts = self._handle.opened, list(self._about)
        if source is not None and source.known_count is not None:
            facts.append(f"{source.known_count:,} rows")
        schema = None if source is None else source.describe().schema()
        names = self._columns if schema is None else schema.names
        if names:
            more = ", ..." if len(names) > _SHOWN_COLUMNS else ""
            facts.append(f"columns {', '.join(names[:_SHOWN_COLUMNS])}{more}")
        return f"<{', '.join([self._spelling, *facts])}>"

    @property
    def columns(self) -> list[str]:
        """The names of the columns. Where files have no schema, they are those of the first rows."""
        if self._columns is None:
            self._columns = self._handle.call(column_names)
        return list(self._columns)

    @property
    def schema(self) -> Any:
        """The Arrow schema of Parquet, Arrow or CSV. It is None for other files, and after `map` or `pack`."""
        return self._handle.wait_until_open().describe().schema()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return arrow_stream(self._handle).__arrow_c_stream__(requested_schema)

    def _item(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.column(key)
        return self.select(key) if isinstance(key, slice) or np.ndim(key) else super()._item(key)

    def _view_maker(self) -> Callable[..., Reader]:
        return partial(_view, self._about)


def _view(about: list[str], *arguments: Any, **keywords: Any) -> Dataset:
    view = Dataset(*arguments, **keywords)
    view._about = about
    return view
