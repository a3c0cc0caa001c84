"""What users receive: samples, batches and their descriptors."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of
from aioiter._core.arrays import Indices


class Sample(NamedTuple):
    """One sample.

    Attributes:
        data: Its content. With several inputs, it is a dict by name.
        label: The same for its label. Without labels it is `()`.
        key: The name that its file gives it, or else its position.
    """

    data: Any
    label: Any = ()
    key: Any = None


class NameAndShape(NamedTuple):
    """The part of a descriptor that unpacks and compares."""

    name: str
    shape: tuple[int, ...]


class DataDesc(NameAndShape):
    """Describes one input of a batch. It unpacks and compares as `(name, shape)`.

    Attributes:
        name: The input's name.
        shape: Its shape, with the batch's axis.
        dtype: Its type.
        layout: A letter for each axis, such as "NCHW". It is never guessed, so it is None unless you gave one. A
            transform that changes the input's shape drops it, unless it moves the batch's axis and the rank stays.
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
    """One batch. It unpacks as `(data, label)`, and `batch[name]` looks up one input.

    Unpacked, each is one entry, or a dict by name if there are several. `label` is `()` if there is none. An array is
    never overwritten while you hold it or a view of it.

    Attributes:
        data: An entry for each input: a C-contiguous, writable array, or a list of `bytes`.
        label: The same for the labels.
        pad: How many of the last rows are filler.
        carried: How many of the first rows rolled over from an earlier epoch.
        index: The rows' positions in the source.
        key: The rows' keys.
        bucket_key: For `aioiter.mx.rnn`, the batch's length.
        provide_data: A descriptor for each entry of `data`.
        provide_label: A descriptor for each entry of `label`.
    """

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
        entries = self._by_name()
        if name not in entries:
            raise KeyError(f"the batch has no input {name!r}, only {sorted(entries)}")
        return entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name()

    def __iter__(self) -> Iterator[Any]:
        for entries, descriptors in (self.data, self.provide_data), (self.label or (), self.provide_label):
            if len(entries) > 1:
                yield _named(descriptors, entries) if descriptors else list(entries)
            else:
                yield entries[0] if entries else ()

    def trimmed(self) -> Self:
        """The batch without its filler. The entries are views of this batch's."""
        trimmed = copy.copy(self)
        if self.pad:
            keep = slice(-self.pad)
            trimmed.data, trimmed.provide_data = _trim(self.data, self.provide_data, keep)
            trimmed.label, trimmed.provide_label = _trim(self.label or [], self.provide_label, keep)
            trimmed.index, trimmed.key = (None if each is None else each[keep] for each in (self.index, self.key))
            trimmed.pad = 0
        return trimmed

    def _by_name(self) -> dict[str, Any]:
        return _named(self.provide_label, self.label) | _named(self.provide_data, self.data)

    def __repr__(self) -> str:
        data, label = ([getattr(each, "shape", (len(each),)) for each in part] for part in (self.data, self.label))
        return f"DataBatch(data shapes {data}, label shapes {label}, pad={self.pad}, carried={self.carried})"


def _named(descriptors: Sequence[DataDesc] | None, entries: Sequence[Any] | None) -> dict[str, Any]:
    return {descriptor[0]: entry for descriptor, entry in zip(descriptors or (), entries or (), strict=False)}


def _trim(
    entries: list[Any], descriptors: list[DataDesc] | None, keep: slice
) -> tuple[list[Any], list[DataDesc] | None]:
    trimmed, described = [], []
    for entry, descriptor in itertools.zip_longest(entries, descriptors or ()):
        axis = max(DataDesc.get_batch_axis(getattr(descriptor, "layout", None)), 0)
        trimmed.append(entry[(*[slice(None)] * axis, keep)] if axis else entry[keep])
        if descriptor is not None:
            shape = getattr(trimmed[-1], "shape", (len(trimmed[-1]),))
            described.append(type(descriptor)(descriptor.name, tuple(shape), descriptor.dtype, descriptor.layout))
    return trimmed, None if descriptors is None else described
