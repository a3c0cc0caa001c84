"""How the views of a reader open. Each is a value that can be pickled, and does no I/O until it is called."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import Array, Indices, digest, in_native_byte_order
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, Columns, Fields, Roles
from aioiter._core.errors import FormatError, PositionError
from aioiter._formats.fields import Inputs
from aioiter._items.samples import Sample, data_names, only, samples_of, without_errors
from aioiter._items.stacking import exact_array
from aioiter._items.transforms import blamed, result_for, transformed
from aioiter._order.groups import class_labels
from aioiter._order.split import deal
from aioiter._processes.messages import SentOnce
from aioiter._readers.excerpts import Excerpt, excerpt_of
from aioiter._readers.handle import SourceHandle
from aioiter._readers.passes import Workers, compute
from aioiter._readers.selection import Selection, View
from aioiter._readers.source import Fingerprint, Source, as_array, labels_of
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


class Relabelled(View):
    """All of a source's data, with other labels."""

    def __init__(self, parent: SourceHandle, labels: dict[str, Array], cancel: CancelToken) -> None:
        super().__init__(parent.open(cancel))
        count = self.count(cancel, allow_damage=True)
        for values in labels.values():
            if len(values) != count:
                raise ValueError(f"there are {len(values):,} labels, but {count:,} samples")
        self._labels = labels

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return _with_labels(self.parent.read(positions, cancel), _pick(self._labels, positions))

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if not fields.labels and not self._labels.keys() & set(fields.names):
            return self.parent.read_fields(fields, positions, cancel)
        wanted = np.arange(self.known_count or 0) if positions is None else positions
        return only(_with_labels(Columns({}, wanted), _pick(self._labels, wanted)), fields)

    def excerpt(self, positions: Indices) -> Excerpt:
        return partial(_relabel, excerpt_of(self.parent, positions), _pick(self._labels, positions))

    def marked(self, parent: Fingerprint) -> Fingerprint:
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} labels {digest(*self._labels.values())}")


def _pick(labels: dict[str, Array], rows: Indices | slice) -> dict[str, Array]:
    return {name: values[rows] for name, values in labels.items()}


def _with_labels(columns: Columns, labels: dict[str, Array]) -> Columns:
    columns = columns.completed()
    fields = {name: columns.fields[name] for name in data_names(columns)}
    layouts = {name: layout for name, layout in columns.roles.layouts.items() if name in fields}
    for name, values in labels.items():
        if name in fields:
            raise ValueError(f"the data has a field {name!r} already, so the labels need another name")
        fields[name] = values.tolist() if values.dtype.hasobject else in_native_byte_order(values)
    return replace(columns, fields=fields, roles=Roles(tuple(labels), layouts, columns.roles.data_type))


def _relabel(excerpt: Excerpt, labels: dict[str, Array]) -> Iterator[Columns]:
    done = 0
    for columns in excerpt():
        yield _with_labels(columns, _pick(labels, slice(done, done + len(columns))))
        done += len(columns)


class Picked(View):
    """The fields that `data=` and `label=` name, of a source that gives all of its own. It closes that source."""

    def __init__(self, parent: Source, inputs: Inputs) -> None:
        super().__init__(parent)
        self._inputs = inputs

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        columns, inputs = self.parent.read(positions, cancel), self._inputs
        stored = only(columns, Fields(tuple(name for _, name in inputs.named)))
        fields = {name: columns.fields[name] for name in data_names(columns) if inputs.data is None}
        fields |= {name: stored.fields[stored_name] for name, stored_name in inputs.named}
        return Columns(fields, columns.keys, stored.errors, inputs.roles)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        return Source.read_fields(self if fields.labels else self.parent, fields, positions, cancel)

    def close(self) -> None:
        self.parent.close()


def open_filtered(
    parent: SourceHandle, function: Callable[[Sample], Any], workers: Workers, cancel: CancelToken
) -> Source:
    mask = compute(parent, partial(_is_kept, function), workers, cancel)
    return Selection(parent.open(cancel), np.flatnonzero(mask))


def _is_kept(function: Callable[[Sample], Any], sample: Sample) -> bool:
    verdict = function(sample)
    if verdict is None or isinstance(verdict, Sample):
        raise TypeError(f"a filter must return whether to keep the sample, not {verdict!r:.40}")
    return bool(verdict)


class Mapped(View):
    """The function is a pending step, so it runs on whichever worker completes the rows."""

    def __init__(self, parent: SourceHandle, function: Callable[[Sample], Any], cancel: CancelToken) -> None:
        super().__init__(parent.open(cancel))
        self._step = partial(_map_rows, SentOnce(function))

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        return _then(self._step, self.parent.read(positions, cancel)) if len(positions) else Columns({}, [])

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        return (super().read_fields if fields == KEYS else partial(Source.read_fields, self))(fields, positions, cancel)

    def excerpt(self, positions: Indices) -> Excerpt:
        return partial(_mapped_pieces, self._step, excerpt_of(self.parent, positions))

    def marked(self, parent: Fingerprint) -> Fingerprint:
        return parent._replace(digest=f"{parent.digest} map")


def _then(step: Callable[[Columns], Columns], columns: Columns) -> Columns:
    return replace(columns, pending=(*columns.pending, step))


def _mapped_pieces(step: Callable[[Columns], Columns], excerpt: Excerpt) -> Iterator[Columns]:
    return map(without_errors, map(step, excerpt()))


def _map_rows(function: SentOnce, columns: Columns) -> Columns:
    results: list[Sample | Exception] = []
    for row, sample in enumerate(samples_of(columns)):
        try:
            results.append(columns.errors.get(row) or result_for(sample, function.function(sample)))
        except FormatError as error:
            results.append(error)
        except Exception as error:
            raise blamed(error, sample)  # noqa: B904
    return transformed(columns, results)
