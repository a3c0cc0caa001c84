"""How the views of a reader open. Each is a value that can be pickled, and does no I/O until it is called."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import Array, Indices, digest, in_native_byte_order
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import PositionError
from aioiter._core.excerpts import Excerpt
from aioiter._core.protocols import Fingerprint, Source
from aioiter._order.groups import class_labels
from aioiter._order.split import deal
from aioiter._readers.handle import SourceHandle
from aioiter._readers.labels import as_array, pick
from aioiter._readers.selection import Selection
from aioiter._threads.forks import Lazy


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
    low, high = int(chosen.min(initial=0)), int(chosen.max()) if len(chosen) else -1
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
        labels = class_labels(source.labels(None, cancel), count, "stratify=True") if self.stratify and count else None
        return deal(count, self.sizes, self.seed, labels)


def checked_labels(labels: Any) -> dict[str, Array]:
    """An array is not copied, so that changes to it between epochs are seen."""
    named = dict(labels) if isinstance(labels, Mapping) else {"label": labels}
    for name, values in named.items():
        is_text = isinstance(values, list | tuple) and values and isinstance(values[0], bytes | str)
        named[name] = as_array(list(values)) if is_text else np.asarray(values)
        if not named[name].ndim:
            raise TypeError(f"labels must have a value for each sample, not {shown(values)}")
    return named


class Relabelled(Selection):
    """All of a source's data, with other labels."""

    def __init__(self, parent: SourceHandle, labels: dict[str, Array], cancel: CancelToken) -> None:
        source = parent.open(cancel)
        super().__init__(source, range(source.count(cancel, allow_damage=True)))
        for values in labels.values():
            if len(values) != self.known_count:
                raise ValueError(f"there are {len(values):,} labels, but {self.known_count:,} samples")
        self._labels = labels

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return _with_labels(self._parent.read(positions, cancel), pick(self._labels, positions))

    def excerpt(self, positions: Indices) -> Excerpt:
        return partial(_relabel, self._parent.excerpt(positions), pick(self._labels, positions))

    def labels(self, positions: Indices | None, cancel: CancelToken) -> dict[str, Array]:
        return pick(self._labels, positions)

    def fingerprint(self) -> Fingerprint:
        return self._relabelled(self._parent.fingerprint())

    def sorted_by_name(self, cancel: CancelToken) -> tuple[Indices, Fingerprint] | None:
        former = self._parent.sorted_by_name(cancel)
        return former and (former[0], self._relabelled(former[1]))

    def _relabelled(self, parent: Fingerprint) -> Fingerprint:
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} labels {digest(*self._labels.values())}")

    def storage_order(self) -> Indices | None:
        return self._parent.storage_order()


def _with_labels(columns: Columns, labels: dict[str, Array]) -> Columns:
    label = {
        name: values.tolist() if values.dtype.hasobject else in_native_byte_order(values)
        for name, values in labels.items()
    }
    layouts = {name: layout for name, layout in columns.layouts.items() if name in columns.data}
    return replace(columns, label=label, layouts=layouts)


def _relabel(excerpt: Excerpt, labels: dict[str, Array]) -> Iterator[Columns]:
    done = 0
    for columns in excerpt():
        yield _with_labels(columns, pick(labels, np.arange(done, done := done + len(columns))))
