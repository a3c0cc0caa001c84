"""How `dataset` opens: it finds the files, has their typed source read them, and marks the rows as plain dicts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath, choice
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, LABELS, UNKNOWN, Columns, Fields
from aioiter._formats.arrow_schemas import given_schema
from aioiter._formats.fields import Inputs, names_of
from aioiter._formats.format import Format
from aioiter._formats.idx_items import Idx
from aioiter._formats.json_array import JsonArray
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.table import Table
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._items.samples import items_of
from aioiter._readers.any_format import format_of_all, open_as
from aioiter._readers.discovery.finding import Asked, files_of_all, paths_of_split
from aioiter._readers.idx import open_with_labels
from aioiter._readers.image_folder import FolderImages
from aioiter._readers.opening import ShardNames
from aioiter._readers.recognising import FORMAT_NAMES, formats_named, formats_that_pick
from aioiter._readers.selection import Changed
from aioiter._readers.source import Source, find_types, require_field
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options

_NAMING_ROWS = 16


class RowsOpening:
    """The checked arguments of `dataset`. A pickled copy keeps what was found, so that its positions are the same."""

    def __init__(
        self,
        paths: StrPath | Iterable[StrPath],
        split: str | None,
        name: str | None,
        columns: Sequence[str] | None,
        stored: Format | str | None,
        schema: Any,
        options: ReadOptions | None,
    ) -> None:
        for argument, value in ("split", split), ("name", name):
            if not isinstance(value, str | None):
                raise TypeError(f"{argument} must be a name, not {value!r}")
        chosen_paths, self._split = paths_of_split(ShardNames.of(paths, None).paths, split)
        self._names, self._name = ShardNames.of(chosen_paths, None), name
        self._columns = names_of("columns", columns)
        if self._columns == ():
            raise ValueError("columns must give at least one name")
        self._format = stored if isinstance(stored, Format | None) else choice("format", stored, tuple(FORMAT_NAMES))
        self._types = {} if schema is None else {each.name: each.type for each in given_schema(schema)}
        self._opener = Opener(read_options(options))
        self._images: FolderImages | None = None
        self.path = self._names.paths[0]
        chosen = "".join(f", {argument}={value!r}" for argument, value in (("split", split), ("name", name)) if value)
        more = ", ..." if len(self._names.paths) > 1 else ""
        self.spelling = f"dataset({str(self.path)!r}{more}{chosen})"
        self.about: list[str] = []

    def run(self, cancel: CancelToken) -> Source:
        return self._opener.open_with(self._open, cancel, self.path)

    def _open(self, files: Files, cancel: CancelToken) -> Source:
        inputs, formats = Inputs.of(self._columns, None), self._formats()
        asked = Asked(formats, self._split, self._name, takes_any=self._format is None)
        found = [] if self._images else files_of_all(files, self._names.paths, asked, cancel)
        if self._images or any(each.images for each in found):
            self._images = self._images or FolderImages.of(self._names.paths, found, None, files, cancel)
            self._require_no_schema("images")
            self.about[:] = "images", f"{len(self._images.images.paths):,} files"
            return self._as_rows(self._images.open_rows(files, cancel), self._columns, cancel)
        names = [name for each in found for name in each.names]
        stored = formats[0] if len(formats) == 1 else format_of_all(self.path, names, formats, files, cancel)
        self.about[:] = stored.name, f"{len(names):,} {'file' if len(names) == 1 else 'files'}"
        picks = stored in formats_that_pick(inputs) and not isinstance(stored, Jsonl)
        if isinstance(stored, Idx):
            source = open_with_labels(names, files, cancel) or open_as(self._names, stored, files, cancel)
        else:
            source = open_as(self._names, self._for_rows(stored), files, cancel)
        return self._as_rows(source, None if picks else self._columns, cancel)

    def _formats(self) -> list[Format]:
        if isinstance(self._format, Format):
            return [self._format]
        return formats_named(self._format, Inputs.of(self._columns, None))

    def _for_rows(self, stored: Format) -> Format:
        if isinstance(stored, Table):
            return replace(stored, types=self._types)
        if isinstance(stored, Jsonl | JsonArray):  # A key that a row lacks must stay missing, so all of it is read.
            return replace(stored, inputs=Inputs(), types=self._types, makes_arrays=False)
        self._require_no_schema(stored.name)
        return replace(stored, gives_features=True) if isinstance(stored, TFRecord) else stored

    def _require_no_schema(self, kind: str) -> None:
        if self._types:
            raise ValueError(f"schema= is for tables, but {self.path} holds {kind}")

    def _as_rows(self, source: Source, columns: tuple[str, ...] | None, cancel: CancelToken) -> Source:
        if columns is not None and source.count(cancel, 1, allow_damage=True):
            known = set(column_names(_DictRows(source, None), cancel))
            for name in columns:
                if name not in known:  # A later row may have it.
                    require_field(source, name, cancel)
        return _DictRows(source, columns)


class _DictRows(Changed):
    """A view whose rows are plain dicts. It keeps its parent's positions, so saved states suit both."""

    def __init__(self, parent: Source, columns: tuple[str, ...] | None) -> None:
        super().__init__(parent, partial(_as_dicts, columns), _never, owns_parent=True, keeps_schema=True)
        self._columns = columns

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        """A table has no labels but a column of that name."""
        if unchosen := [name for name in fields.names if name not in (self._columns or fields.names)]:
            raise ValueError(f"there is no column {unchosen[0]!r}, as columns= has only {self._columns}")
        if fields != LABELS or self.parent.read(np.empty(0, np.int64), cancel).roles.label:
            return self.parent.read_fields(fields, positions, cancel)
        if "label" not in column_names(self, cancel):
            return self.parent.read_fields(KEYS, positions, cancel)
        columns = self.parent.read_fields(Fields(("label",)), positions, cancel)
        return replace(columns, roles=columns.roles._replace(label=("label",), data_type=None))


def _never(fields: Fields) -> bool:
    return False


def _as_dicts(chosen: tuple[str, ...] | None, columns: Columns, labels: object) -> Columns:
    fields, roles = columns.fields, columns.roles._replace(is_bare=True)
    rows = fields.get("data") if list(fields) == ["data"] and roles.data_type is None else None
    if not isinstance(rows, list) or (roles.types is None and not any(isinstance(row, dict) for row in rows)):
        roles = roles._replace(data_type=dict)
        if chosen is not None and len(columns.errors) < len(columns):
            columns = columns.completed()
            fields = {name: columns.fields[name] for name in chosen}
            roles = roles._replace(label=())
    elif chosen is not None:  # Each row is one value already.
        fields = {"data": [{name: row[name] for name in chosen if name in row} for row in rows]}
        if roles.types is not None and isinstance(known := roles.types["data"], Mapping):
            roles = roles._replace(types={"data": {name: known.get(name, UNKNOWN) for name in chosen}})
    return replace(columns, fields=fields, roles=roles)


def column_names(source: Source, cancel: CancelToken) -> list[str]:
    if (schema := source.describe().schema()) is not None:
        return list(schema.names)
    find_types(source, cancel)
    count = min(source.count(cancel, _NAMING_ROWS, allow_damage=True), _NAMING_ROWS)
    columns = source.read(np.arange(count), cancel).completed()
    known = (columns.roles.types or {}).get("data") if columns.roles.data_type is None else None
    rows = [known, *items_of(columns.take(columns.sound_rows()))]
    return list(dict.fromkeys(name for row in rows if isinstance(row, Mapping) for name in row))
