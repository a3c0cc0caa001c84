"""What users receive: samples, batches and their descriptors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import layout_of
from aioiter._core.arrays import Indices


class Sample(NamedTuple):
    """One sample. With several inputs, `data` or `label` is a dict by name; without labels, `label` is `()`."""

    data: Any
    label: Any = ()
    key: Any = None


class NameAndShape(NamedTuple):
    """The part of a descriptor that unpacks and compares."""

    name: str
    shape: tuple[int, ...]


class DataDesc(NameAndShape):
    """Describes one input of a batch. It unpacks and compares as `(name, shape)`."""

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
        """The place of `N`: 0 for an undefined layout, and -1 for one without it."""
        return 0 if layout is None else layout.find("N")


class DataBatch:
    """One batch: `data` and `label` have an entry for each input, and `batch[name]` looks one up.

    The last `pad` rows are filler. The first `carried` rows were rolled over from an earlier epoch.
    `index` holds the rows' positions in the source.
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
        entries: dict[str, Any] = {}
        for descriptors, values in (self.provide_label, self.label), (self.provide_data, self.data):
            entries |= {
                descriptor[0]: value for descriptor, value in zip(descriptors or (), values or (), strict=False)
            }
        if name not in entries:
            raise KeyError(f"the batch has no input {name!r}, only {sorted(entries)}")
        return entries[name]

    def __repr__(self) -> str:
        data, label = ([getattr(each, "shape", (len(each),)) for each in part] for part in (self.data, self.label))
        return f"DataBatch(data shapes {data}, label shapes {label}, pad={self.pad}, carried={self.carried})"
