"""Hive's partitions: a folder named `key=value` gives each row of the files below it a column."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import NOT_NUMBERS, Column, Columns, Fields, FieldType, Numbers, Roles, Types, take
from aioiter._core.urls import shared_folder
from aioiter._formats.arrow_schemas import number_type
from aioiter._formats.arrow_values import column_of
from aioiter._formats.fields import Inputs
from aioiter._items.samples import only
from aioiter._items.stacking import compact
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.discovery.finding import Asked, files_of_all
from aioiter._readers.excerpts import Excerpt
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames
from aioiter._readers.selection import View
from aioiter._readers.source import Source, or_all
from aioiter._storage.files import Files
from aioiter._storage.patterns import fixed_part

_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_partitioned(
    opening: Callable[..., FileSource], names: ShardNames, stored: Any, files: Files, cancel: CancelToken
) -> Source:
    """For a format with `inputs`. A column that the files store too is taken from them, as that has its own type."""
    shards = [name for each in files_of_all(files, names.paths, Asked([stored]), cancel) for name in each.names]
    texts, inputs, types = _texts(_base_folder(names.paths, shards), shards), stored.inputs, stored.types
    values = {key: _as_given(key, own, types[key]) if key in types else _typed(own) for key, own in texts.items()}
    stored = replace(stored, types={name: kind for name, kind in types.items() if name not in values})
    if values.keys() & {name for _, name in inputs.named}:
        first = opening(ShardNames.of(shards[0], False), replace(stored, inputs=Inputs()), files, cancel)
        values = _not_stored(values, first)
        stored = replace(stored, inputs=inputs.without(values))
    source = opening(names, stored, files, cancel)
    values = _not_stored(values, source)
    return Partitioned(source, values, inputs) if values else source


def _not_stored(values: dict[str, Column], source: Source) -> dict[str, Column]:
    schema = source.describe().schema() if values else None
    return {name: each for name, each in values.items() if schema is None or name not in schema.names}


def _base_folder(paths: list[str], shards: list[str]) -> str:
    """The folder that all paths share, with its trailing slash. Each path is a file, a folder or a pattern."""
    files = set(shards)
    folders = []
    for path in paths:
        folder = os.path.join(path, "")
        if path in files:
            folder = os.path.join(os.path.dirname(path), "")
        elif not any(name.startswith(folder) for name in shards):
            folder = os.path.join(fixed_part(path), "")
        folders.append(folder)
    return shared_folder(folders)


def _texts(folder: str, shards: list[str]) -> dict[str, list[Any]]:
    """Each key's value for each shard."""
    found: dict[str, list[Any]] = {}
    for at, name in enumerate(shards):
        for part in name.removeprefix(folder).split("/")[:-1]:
            key, is_partition, value = part.partition("=")
            if key and is_partition:
                found.setdefault(unquote(key), [None] * len(shards))[at] = None if value == _NULL else unquote(value)
    return found


def _as_given(key: str, texts: list[Any], kind: Any) -> Column:
    import pyarrow

    if pyarrow.types.is_string(kind):
        return texts
    with contextlib.suppress(pyarrow.ArrowException):
        if number_type(kind) is not None:
            numbers: Column = column_of(pyarrow.array(texts, "string").cast(kind), pyarrow.field(key, kind))
            return numbers
    raise ValueError(f"schema= makes the partition {key!r} {kind}, but it can be only text, or numbers that fit it")


def _typed(texts: list[str | None]) -> Column:
    """As in pyarrow, they are int32 if all can be, and otherwise text."""
    given = [each for each in texts if each is not None]
    if not given or not all(re.fullmatch(r"-?[0-9]{1,10}", each) and -(2**31) <= int(each) < 2**31 for each in given):
        return texts
    numbers = np.array([int(each or 0) for each in texts], np.int32)
    return numbers if len(given) == len(texts) else np.ma.MaskedArray(numbers, [each is None for each in texts])


def _type_of(values: Column) -> FieldType:
    return NOT_NUMBERS if isinstance(values, list) else Numbers(values.dtype.name, 0)


class Partitioned(View):
    """`values` has an entry for each shard, and `inputs` are the reader's, which may name those."""

    parent: FileSource

    def __init__(self, parent: FileSource, values: dict[str, Column], inputs: Inputs) -> None:
        super().__init__(parent, owns_parent=True)
        self.values, self._inputs = values, inputs

    @property
    def known_count(self) -> int | None:
        return self.parent.known_count

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        return self.parent.count(cancel, limit, allow_damage=allow_damage)

    def marked(self, parent: Fingerprint) -> Fingerprint:
        return parent

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        needs_files = self._inputs.without(self.values) != Inputs((), ())
        columns = self.parent.read(positions, cancel) if needs_files else _no_fields(positions)
        return _added(columns, self._values_at(positions), self._inputs)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        wanted = self._inputs.only(fields)
        stored = wanted.without(self.values)
        if stored == wanted or wanted.data is None:
            return self.parent.read_fields(fields, positions, cancel)
        positions = or_all(positions, self, cancel)
        names = dict(stored.named)
        rest = fields._replace(names=tuple(name for name in fields.names if name in names))
        columns = self.parent.read_fields(rest, positions, cancel) if names else _no_fields(positions)
        columns = _added(columns, self._values_at(positions), wanted)
        columns.roles = columns.roles._replace(label=self._inputs.roles.label)
        return compact(only(columns, fields))

    def excerpt(self, positions: Indices) -> Excerpt | None:
        excerpt = self.parent.excerpt(positions)
        return excerpt and partial(_added_to_each, excerpt, self._values_at(positions), self._inputs)

    def describe(self) -> Description:
        facts = super().describe()

        def find_types(cancel: CancelToken) -> Types | None:
            assert facts.find_types is not None
            facts.find_types(cancel)
            return self.read(np.empty(0, np.int64), cancel).roles.types

        return facts._replace(schema=partial(self._schema, facts), find_types=facts.find_types and find_types)

    def _schema(self, facts: Description) -> Any:
        if (schema := facts.schema()) is None:
            return None
        import pyarrow

        fields = {each.name: each for each in schema}
        for name, key in _own_fields(self.values, self._inputs).items():
            own = self.values[key]
            fields[name] = pyarrow.field(
                name, "string" if isinstance(own, list) else pyarrow.from_numpy_dtype(own.dtype)
            )
        names = fields if self._inputs.data is None else dict(self._inputs.named)
        return pyarrow.schema([fields[name] for name in names], schema.metadata)

    def _values_at(self, positions: Indices) -> dict[str, Column]:
        shards = self.parent.catalog.shards_of(self.parent.catalog.blocks_of(positions))
        return {key: take(values, shards) for key, values in self.values.items()}


def _no_fields(positions: Indices) -> Columns:
    return Columns({}, positions.copy(), roles=Roles(types={}))


def _own_fields(values: Mapping[str, Column], inputs: Inputs) -> dict[str, str]:
    """The key for each field that a partition gives."""
    named = {name: key for name, key in inputs.named if key in values}
    return named if inputs.data is not None else {key: key for key in values} | named


def _added(columns: Columns, values: dict[str, Column], inputs: Inputs) -> Columns:
    if columns.errors and not columns.fields:
        return columns
    fields, types, own = dict(columns.fields), dict(columns.roles.types or {}), _own_fields(values, inputs)
    if inputs.data is None and "data" in fields and columns.roles.data_type is None:  # Those are the rows of JSON.
        keys = [key for key in values if key not in inputs.roles.label]
        own = {name: key for name, key in own.items() if name in inputs.roles.label}
        lists = [values[key] if isinstance(values[key], list) else np.asanyarray(values[key]).tolist() for key in keys]
        for row, *cells in zip(fields["data"], *lists, strict=True):
            if isinstance(row, dict):
                for key, cell in zip(keys, cells, strict=True):
                    row.setdefault(key, cell)
        if isinstance(known := types["data"], Mapping):
            types["data"] = {**known, **{key: _type_of(values[key]) for key in keys if key not in known}}
    for name, key in own.items():
        fields[name], types[name] = values[key], _type_of(values[key])
    if inputs.data is not None:
        fields = {name: fields[name] for name, _ in inputs.named if name in fields}
    return replace(columns, fields=fields, roles=columns.roles._replace(label=inputs.roles.label, types=types))


def _added_to_each(excerpt: Excerpt, values: dict[str, Column], inputs: Inputs) -> Iterator[Columns]:
    done = 0
    for columns in excerpt():
        yield _added(columns, {key: each[done : done + len(columns)] for key, each in values.items()}, inputs)
        done += len(columns)
