"""What users receive: batches and their descriptors."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of
from aioiter._core.arrays import Indices
from aioiter._core.columns import Roles
from aioiter._items.samples import tuple_of


class NameAndShape(NamedTuple):
    """The part of a descriptor that unpacks and compares."""

    name: str
    shape: tuple[int, ...]


class DataDesc(NameAndShape):
    """Describes one field of a batch. It unpacks and compares as `(name, shape)`.

    Attributes:
        name: The field's name.
        shape: Its shape, with the batch's axis.
        dtype: Its type.
        layout: A letter for each axis, such as "NCHW". It is never guessed, so it is None unless you gave one. A
            transform that changes the field's shape drops it, unless it moves the batch's axis and the rank stays.
    """

    dtype: np.dtype[Any]
    layout: str | None

    def __new__(cls, name: str, shape: Sequence[int], dtype: DTypeLike = np.float32, layout: str | None = None) -> Self:
        self = super().__new__(cls, name, tuple(shape))
        self.dtype = np.dtype(dtype)
        self.layout = layout_of("layout", layout, len(self.shape), batched=False)
        return self

    def _replace(self, **changes: Any) -> Self:
        fields: dict[str, Any] = {**self._asdict(), "dtype": self.dtype, "layout": self.layout, **changes}
        return type(self)(**fields)

    def __repr__(self) -> str:
        return f"DataDesc({self.name!r}, {self.shape}, {str(self.dtype)!r}, {self.layout!r})"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The place of `N` in `layout`. That is 0 for None, and -1 for a layout without it."""
        return 0 if layout is None else layout.find("N")


class DataBatch:
    """One batch. It unpacks as `(data, label)`, and `batch[name]` looks up one field.

    Unpacked, each is one entry, or a dict by name if the samples' are dicts. `label` is `()` if there is none. A batch
    of tuples that are no pairs unpacks as their parts. An array is never overwritten while you hold it or a view of it.

    Attributes:
        data: An entry for each field: a C-contiguous, writable array, or a list of what is not numbers. A nested dict
            or tuple gives one of such entries.
        label: The same for the labels.
        pad: How many of the last rows are filler.
        carried: How many of the first rows rolled over from an earlier epoch.
        index: The rows' positions in the source.
        key: The rows' keys.
        bucket_key: For `aioiter.mx.rnn`, the batch's length.
        provide_data: A descriptor for each entry of `data`.
        provide_label: A descriptor for each entry of `label`.
        errors: With `on_error="report"`, a pair of the sample and its exception for each one that was left out.
    """

    errors: Sequence[tuple[Any, Exception]] = ()
    _roles = Roles()
    _lengths: Mapping[str, Any] = {}  # The sequences' lengths, which `PadToLongest` adds.

    def __init__(
        self,
        data: list[Any],
        label: list[Any] | None = None,
        pad: int = 0,
        index: Indices | None = None,
        bucket_key: int | None = None,
        provide_data: list[DataDesc] | None = None,
        provide_label: list[DataDesc] | None = None,
        carried: int = 0,
        key: Any = None,
    ) -> None:
        self.data = data
        self.label = [] if label is None else label
        self.pad = pad
        self.carried = carried
        self.index = index
        self.key = key
        self.bucket_key = bucket_key
        self.provide_data = provide_data
        self.provide_label = provide_label

    def __getitem__(self, name: str) -> Any:
        entries = {**self._lengths, **self._by_name()}
        if name not in entries:
            raise KeyError(f"the batch has no field {name!r}, only {list(entries)}")
        return entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name() or name in self._lengths

    def keys(self) -> KeysView[str]:
        """The names of the fields, so that `model(**batch)` works."""
        return self._fields().keys()

    def items(self) -> ItemsView[str, Any]:
        """The name and the entry of each field."""
        return self._fields().items()

    def __iter__(self) -> Iterator[Any]:
        if self._roles.data_type not in (None, dict):
            yield from self.data
            return
        yield _unpacked(self.data, self.provide_data, self._roles.data_type)
        yield _unpacked(self.label or (), self.provide_label, self._roles.label_type)

    def trimmed(self) -> Self:
        """The batch without its filler. The entries are views of this batch's."""
        trimmed = copy.copy(self)
        if self.pad:
            rows = None if self.index is None else len(self.index)
            trimmed.data, trimmed.provide_data = _trim(self.data, self.provide_data, self.pad, rows)
            trimmed.label, trimmed.provide_label = _trim(self.label or [], self.provide_label, self.pad, rows)
            trimmed.index = None if self.index is None else self.index[: -self.pad]
            trimmed.key = None if self.key is None else self.key[: -self.pad]
            trimmed._lengths = {name: lengths[: -self.pad] for name, lengths in self._lengths.items()}
            trimmed.pad = 0
        return trimmed

    def _by_name(self) -> dict[str, Any]:
        data, labels = _named(self.provide_data, self.data), _named(self.provide_label, self.label)
        return data | {name: entry for name, entry in labels.items() if name not in data}

    def _fields(self) -> dict[str, Any]:
        return {name: entry for name, entry in self._by_name().items() if name not in self._lengths}

    def __repr__(self) -> str:
        fields = self._fields() or {"data": tuple(self.data), "label": tuple(self.label or ())}
        shown = [f"{name}={map_leaves(_Summary, entry)}" for name, entry in fields.items()]
        shown += [f"{name}={count}" for name, count in (("pad", self.pad), ("carried", self.carried)) if count]
        return f"{type(self).__name__}({', '.join(shown)})"


class RowsBatch(DataBatch, Mapping[str, Any]):
    """A batch of a `dataset`: a mapping of its columns, which also has `index`, `pad`, `errors` and the rest."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields())

    def __len__(self) -> int:
        return len(self._fields())


def batch_type(roles: Roles) -> type[DataBatch]:
    return RowsBatch if roles.is_bare and roles.data_type is dict else DataBatch


class _Summary:
    """Shows the type and the shape of an entry in place of its values."""

    def __init__(self, entry: Any) -> None:
        self._entry = entry

    def __repr__(self) -> str:
        entry = self._entry
        if isinstance(entry, list):
            return f"{type(entry[0]).__name__ if entry else 'list'}[{len(entry)}]"
        return f"{entry.dtype}{list(entry.shape)}" if hasattr(entry, "dtype") else type(entry).__name__


def map_leaves(change: Callable[[Any], Any], entry: Any) -> Any:
    """Change the arrays and lists of an entry, which may be a nest of dicts and tuples."""
    if type(entry) is dict:
        return {name: map_leaves(change, each) for name, each in entry.items()}
    if isinstance(entry, tuple):
        return tuple_of(type(entry), [map_leaves(change, each) for each in entry])
    return change(entry)


def _named(descriptors: Sequence[DataDesc] | None, entries: Sequence[Any] | None) -> dict[str, Any]:
    return {descriptor[0]: entry for descriptor, entry in zip(descriptors or (), entries or (), strict=False)}


def _unpacked(entries: Sequence[Any], descriptors: Sequence[DataDesc] | None, kind: type | None) -> Any:
    if len(entries) > 1 or kind is dict:
        return _named(descriptors, entries) if descriptors else list(entries)
    return entries[0] if entries else ()


def _trim(
    entries: list[Any], descriptors: list[DataDesc] | None, pad: int, rows: int | None
) -> tuple[list[Any], list[DataDesc] | None]:
    trimmed, described = [], []
    for entry, descriptor in itertools.zip_longest(entries, descriptors or ()):
        axis = max(DataDesc.get_batch_axis(getattr(descriptor, "layout", None)), 0)
        trimmed.append(map_leaves(partial(_without_filler, axis, pad, rows), entry))
        if descriptor is not None:
            shape = shape_of(trimmed[-1])
            described.append(type(descriptor)(descriptor.name, shape, descriptor.dtype, descriptor.layout))
    return trimmed, None if descriptors is None else described


def _without_filler(axis: int, pad: int, rows: int | None, entry: Any) -> Any:
    if rows is not None and shape_of(entry)[axis : axis + 1] != (rows,):
        raise ValueError(
            f"the batch has {rows} samples, but collate gave an entry of shape {shape_of(entry)}, so its filler "
            'cannot be told apart. Pass last_batch="keep"'
        )
    return entry[(*[slice(None)] * axis, slice(-pad))] if axis else entry[:-pad]


def shape_of(entry: Any) -> tuple[int, ...]:
    return (len(entry),) if isinstance(entry, list) else tuple(getattr(entry, "shape", ()))
