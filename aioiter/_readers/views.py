"""How the views of a reader open. Each is a value that can be pickled, and does no I/O until it is called."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import Array, digest, in_native_byte_order
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields
from aioiter._core.errors import PositionError
from aioiter._formats.fields import Inputs
from aioiter._items.samples import Sample, data_names, only, types_of
from aioiter._items.values import exact_array
from aioiter._order.groups import class_labels
from aioiter._order.split import deal
from aioiter._readers.description import Fingerprint
from aioiter._readers.handle import SourceHandle
from aioiter._readers.passes import Workers, compute
from aioiter._readers.selection import Changed, Selection
from aioiter._readers.source import Source, as_array, labels_of
from aioiter._threads.forks import Lazy
from aioiter._threads.turns import UserFunction


def checked_choice(positions: Any) -> slice | Array:
    if isinstance(positions, slice):
        positions.indices(0)
        return positions
    chosen = np.array(positions if hasattr(positions, "__len__") or not np.iterable(positions) else list(positions))
    if chosen.dtype.kind == "O" and all(isinstance(each, int) for each in chosen.ravel().tolist()):
        raise PositionError("a position is out of range")
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise TypeError(f"positions must be integers, a slice or a boolean mask, not {shown(positions)}")
    return chosen


def open_selection(parent: SourceHandle, chosen: slice | Array, cancel: CancelToken) -> Source:
    source = parent.open(cancel)
    count = source.count(cancel, allow_damage=True)
    if isinstance(chosen, slice):
        return Selection(source, range(count)[chosen])
    if chosen.dtype.kind == "b":
        if len(chosen) != count:
            raise PositionError(f"the mask has {len(chosen):,} values, but there are {count:,} samples")
        return Selection(source, np.flatnonzero(chosen))
    low = int(chosen.min(initial=0))
    high = int(chosen.max()) if len(chosen) else -1
    if low < -count or high >= count:
        raise PositionError(f"position {high if high >= count else low} is out of range for {count:,} samples")
    positions = chosen.astype(np.int64, copy=False)
    return Selection(source, positions % count if low < 0 else positions)


@dataclass(frozen=True)
class Split:
    """The parts of one `split`, which deal the samples once between them."""

    parent: SourceHandle
    sizes: list[Any]
    seed: int
    stratify: bool
    _parts: Lazy[Array] = field(default_factory=Lazy)

    def open_part(self, number: int, cancel: CancelToken) -> Source:
        source = self.parent.open(cancel)
        return Selection(source, np.flatnonzero(self._parts.get(lambda: self._deal(source, cancel)) == number))

    def _deal(self, source: Source, cancel: CancelToken) -> Array:
        count = source.count(cancel, allow_damage=True)
        labels = None
        if self.stratify and count:
            labels = class_labels(labels_of(source, cancel), count, "stratify=True")
        return deal(count, self.sizes, self.seed, labels)


def checked_labels(labels: Any) -> dict[str, Array]:
    """An array is not copied, so that changes to it between epochs are seen."""
    named = dict(labels) if isinstance(labels, Mapping) else {"label": labels}
    for name, values in named.items():
        if isinstance(values, list | tuple) and values and isinstance(values[0], bytes | str):
            named[name] = as_array(list(values))
        else:
            named[name] = exact_array(values) if isinstance(values, list | tuple) else np.asarray(values)
        if not named[name].ndim:
            raise TypeError(f"labels must have a value for each sample, not {shown(values)}")
    return named


def open_relabelled(parent: SourceHandle, labels: dict[str, Array], cancel: CancelToken) -> Source:
    source = parent.open(cancel)
    count = source.count(cancel, allow_damage=True)
    for values in labels.values():
        if len(values) != count:
            raise ValueError(f"there are {len(values):,} labels, but {count:,} samples")
    return Changed(
        source, _with_labels, partial(_names_any, labels), partial(_mark_labels, count, labels), labels=labels
    )


def _names_any(names: Collection[str], fields: Fields) -> bool:
    """Whether the labels are wanted, or a field of one of these names."""
    return fields.labels or any(name in names for name in fields.names)


def _mark_labels(count: int, labels: dict[str, Array], parent: Fingerprint) -> Fingerprint:
    return Fingerprint(count, parent.sizes, f"{parent.digest} labels {digest(*labels.values())}")


def _with_labels(columns: Columns, labels: dict[str, Array]) -> Columns:
    columns = columns.completed()
    fields = {name: columns.fields[name] for name in data_names(columns)}
    layouts = {name: layout for name, layout in columns.roles.layouts.items() if name in fields}
    for name, values in labels.items():
        if name in fields:
            raise ValueError(f"the data has a field {name!r} already, so the labels need another name")
        fields[name] = values.tolist() if values.dtype.hasobject else in_native_byte_order(values)
    types = types_of(columns, fields.keys() - labels.keys())
    roles = columns.roles._replace(label=tuple(labels), layouts=layouts, label_type=None, types=types)
    return replace(columns, fields=fields, roles=roles)


def picked(source: Source, inputs: Inputs) -> Source:
    """The fields that `data=` and `label=` name, of a source that gives all of its own. It closes that source."""
    return Changed(source, partial(_pick_fields, inputs), partial(_names_any, dict(inputs.named)), owns_parent=True)


def _pick_fields(inputs: Inputs, columns: Columns, labels: object) -> Columns:
    stored = only(columns, Fields(tuple(name for _, name in inputs.named)))
    fields = {name: columns.fields[name] for name in data_names(columns) if inputs.data is None}
    fields |= {name: stored.fields[stored_name] for name, stored_name in inputs.named}
    return Columns(fields, columns.keys, stored.errors, inputs.roles)


def open_filtered(parent: SourceHandle, function: UserFunction, workers: Workers, cancel: CancelToken) -> Source:
    mask = compute(parent, function, workers, cancel, _is_kept)
    return Selection(parent.open(cancel), np.flatnonzero(mask))


def _is_kept(verdict: Any) -> bool:
    if verdict is None or isinstance(verdict, Sample | dict):
        raise TypeError(f"a filter must return whether to keep the sample, not {verdict!r:.40}")
    return bool(verdict)
