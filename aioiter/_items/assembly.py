"""The last step of the pipeline: from a batch's columns to the `DataBatch` that the user gets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Indices
from aioiter._core.buffers import BufferPool
from aioiter._core.columns import Column, Columns, FieldType, LazyColumn, Numbers, Roles, value_bytes
from aioiter._items.batch import DataBatch, DataDesc, batch_type, shape_of
from aioiter._items.padding import Padded, PadToLongest
from aioiter._items.samples import Sample, data_names, is_absent, items_of
from aioiter._items.stacking import spread, stack, stack_field

Collate: TypeAlias = Callable[[list[Sample], np.random.Generator], Any]


class Rows(NamedTuple):
    """What the engine knows about the rows of a batch."""

    positions: Indices
    pad: int
    carried: int
    keeps_filler: bool
    rng: Callable[[], np.random.Generator]


@dataclass(frozen=True)
class Assembly:
    """Stacks sound rows, or has `collate` do that."""

    collate: Collate | None = None
    _buffers: dict[str, BufferPool] = field(default_factory=dict)
    # Descriptors are cached, since making one takes longer than the rest of a small batch.
    _descriptors: dict[tuple[Any, ...], DataDesc] = field(default_factory=dict)

    def __call__(self, columns: Columns, rows: Rows) -> tuple[DataBatch, int]:
        """The batch, and its size in bytes."""
        lengths: Mapping[str, Any] = {}
        if self.collate is None:
            data, labels, roles = _stacked(columns, self._buffers)
        else:
            data, labels = _collated(self.collate, columns, rows.rng())
            roles = Roles(data_type=dict if isinstance(data, Mapping) else None)
            if isinstance(data, Padded):
                lengths, roles = data.lengths, Roles(data_type=data.data_type)
            data, labels = _by_name("data", data), _by_name("label", labels)
            roles = roles._replace(is_bare=columns.roles.is_bare)
        batch = batch_type(roles)([], [], rows.pad, rows.positions, carried=rows.carried, key=_keys(columns.keys))
        batch.data, batch.provide_data = self._laid_out(data, roles.layouts)
        batch.label, batch.provide_label = self._laid_out(labels, roles.layouts)
        batch._roles = roles._replace(types=None) if roles.types else roles
        batch._lengths = lengths
        nbytes = sum(map(value_bytes, batch.data + batch.label))
        if rows.pad and not rows.keeps_filler:
            batch = batch.trimmed()
        return batch, nbytes

    def _laid_out(self, fields: dict[str, Any], layouts: Mapping[str, str | None]) -> tuple[list[Any], list[DataDesc]]:
        entries, descriptors = [], []
        for name, entry in fields.items():
            layout, dtype = None, np.dtype(object)
            if isinstance(entry, np.ndarray):
                layout, dtype = layouts.get(name), entry.dtype
                if layout and layout[0] != "N":
                    entry = np.moveaxis(entry, 0, layout.index("N"))
                if not entry.flags.carray:
                    entry = entry.copy()
            traits = name, shape_of(entry), dtype, layout
            if len(self._descriptors) > 64 + 2 * len(fields):
                self._descriptors.clear()
            entries.append(entry)
            descriptors.append(self._descriptors.get(traits) or self._descriptors.setdefault(traits, DataDesc(*traits)))
        return entries, descriptors


def _stacked(columns: Columns, buffers: dict[str, BufferPool]) -> tuple[dict[str, Any], dict[str, Any], Roles]:
    fields = dict(columns.fields)
    types = columns.roles.types or {}
    if not all(_is_final(column, types.get(name)) for name, column in fields.items()):
        columns = spread(columns)

        def stack_leaf(name: str, values: Column, columns: Columns) -> Column:
            return stack(name, values, columns, buffers.setdefault(name, BufferPool()))

        fields = {name: stack_field(name, columns, stack_leaf) for name in columns.fields}
    labels = {name: fields.pop(name) for name in columns.roles.label}
    return fields, labels, columns.roles


def _is_final(column: Column, kind: FieldType | None) -> bool:
    if isinstance(column, list):
        return set(map(type, column)) <= {bytes, str}
    return not hasattr(column, "mask") and not (isinstance(kind, Numbers) and kind.dtype and column.dtype != kind.dtype)


def _collated(collate: Collate, columns: Columns, rng: np.random.Generator) -> tuple[Any, Any]:
    try:
        result = collate.pad(columns) if type(collate) is PadToLongest else collate(items_of(columns), rng)
    except (StopIteration, StopAsyncIteration) as error:  # It would look like the end of the epoch.
        raise RuntimeError(f"collate raised {type(error).__name__}") from error
    if isinstance(result, Mapping):
        return result, ()
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"collate must return a (data, label) pair or a dict, not {result!r:.60}")
    return result


def _by_name(name: str, entry: Any) -> dict[str, Any]:
    if entry is None or is_absent(entry):
        return {}
    return dict(entry) if isinstance(entry, Mapping) else {name: entry}


def _keys(keys: Column) -> Column:
    """Whole numbers come as an array, whatever the source, and other keys as a list."""
    if isinstance(keys, list) and all(isinstance(key, int | np.integer) and abs(int(key)) < 2**63 for key in keys):
        return np.array(keys, np.int64)
    return keys


class Finish:
    """Hands each batch to the user's `finish`, and remembers what the first one looked like."""

    def __init__(self, function: Callable[[DataBatch], Any] | None, batch_size: int) -> None:
        self._function = function
        self._batch_size = batch_size
        self._roles = Roles()
        self.descriptors: tuple[list[DataDesc], list[DataDesc]] | None = None

    def __call__(self, batch: DataBatch) -> Any:
        if self.descriptors is None:
            self.describe(batch)
        return batch if self._function is None else self._function(batch)

    def with_errors(self, batch: DataBatch | None, failed: Columns, errors: Sequence[Exception]) -> Any:
        """Finish a batch, and list in its `errors` the samples that failed.

        `failed` has those rows as their source gave them. If `batch` is None, one with no rows is made.
        """
        if batch is None:
            batch = self._without_rows(failed)
        elif self.descriptors is None:
            self.describe(batch)
        is_packed = any(isinstance(each, LazyColumn) for each in failed.fields.values())
        unpacking = failed.pending[:1] if is_packed else ()  # The first pending step unpacks lazy columns.
        samples = items_of(replace(failed, pending=unpacking))
        for row in failed.errors:
            samples[row] = None if failed.roles.is_bare else Sample(None, (), failed.key(row))
        batch.errors = list(zip(samples, errors, strict=True))
        return batch if self._function is None else self._function(batch)

    def _without_rows(self, failed: Columns) -> DataBatch:
        """An empty batch, with the fields of an earlier batch or, before any, those that the source gave."""
        descriptors, roles = self.descriptors, self._roles
        if descriptors is None:
            with contextlib.suppress(ValueError):
                fields = spread(failed.take(failed.sound_rows()[:1]))
                data, label = (
                    [DataDesc(name, (0,), object) for name in names]
                    for names in (data_names(fields), fields.roles.label)
                )
                descriptors, roles = (data, label), fields.roles
        data, label = ([self._resized(each, 0) for each in part] for part in descriptors or ([], []))
        entries: list[list[Any]] = [
            [[] if each.dtype == object else np.empty(each.shape, each.dtype) for each in part]
            for part in (data, label)
        ]
        batch = batch_type(roles)(entries[0], entries[1], 0, NO_POSITIONS.copy(), None, data, label, key=[])
        batch._roles = roles
        return batch

    def describe(self, batch: DataBatch) -> None:
        data, label = (
            [self._resized(each, self._batch_size) for each in part or ()]
            for part in (batch.provide_data, batch.provide_label)
        )
        self.descriptors, self._roles = (data, label), batch._roles

    def _resized(self, descriptor: DataDesc, rows: int) -> DataDesc:
        axis, shape = DataDesc.get_batch_axis(descriptor.layout), descriptor.shape
        return descriptor._replace(shape=(*shape[:axis], rows, *shape[axis + 1 :]))
