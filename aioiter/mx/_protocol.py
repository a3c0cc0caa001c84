"""MXNet's spelling of descriptors, batches and iterators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

import aioiter
from aioiter._items.batch import NameAndShape
from aioiter._sync_iter import WholeBatchIter
from aioiter.mx._array import wrap

_USUAL_LAYOUTS = {1: "N", 2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}


class DataDesc(NameAndShape):
    """A `(name, shape)` pair with `dtype` and `layout` attributes, which are not checked."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: tuple[int, ...], dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        self = super().__new__(cls, name, shape)
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    get_batch_axis = staticmethod(aioiter.DataDesc.get_batch_axis)

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Iterable[Any] | None) -> list[DataDesc]:
        dtypes = None if types is None else dict(types)
        return [DataDesc(name, shape, np.float32 if dtypes is None else dtypes[name]) for name, shape in shapes]


class DataBatch(aioiter.DataBatch):
    """A batch with the attributes `data` and `label`, which are lists of arrays, and those of its other arguments."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: Any = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in ("data", data), ("label", label):
            if not isinstance(arrays, list | tuple | None):
                raise AssertionError(f"{name} must be a list of arrays, not {type(arrays).__name__}")
        super().__init__(data, label, pad, index, bucket_key, provide_data, provide_label)
        self.label = label

    def __repr__(self) -> str:
        data, label = ([array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter(aioiter.DataIter):
    """The base of MXNet's iterators, with the methods of `aioiter.DataIter`."""

    _batch_type = DataBatch


class WholeBatches(WholeBatchIter, DataIter):
    pass


def usual_layout(rank: int) -> str:
    return _USUAL_LAYOUTS.get(rank) or "NABCDEFGHIJKLM"[:rank]


def descriptor(name: str, shape: Sequence[int], dtype: Any, layout: str | None = None) -> DataDesc:
    return DataDesc(name, tuple(shape), np.dtype(dtype).type, layout or usual_layout(len(shape)))


def arranged(name: str, shape: Sequence[int], dtype: Any, layout: str | None) -> DataDesc:
    """Describe batches that are made with `N` first, and then have it moved to where `layout` says."""
    if layout is not None and (len(layout) != len(shape) or "N" not in layout):
        raise ValueError(f"the layout of {name!r} must have an 'N' and {len(shape)} letters in all, not {layout!r}")
    sizes = list(shape[1:])
    sizes.insert(DataDesc.get_batch_axis(layout), shape[0])
    return descriptor(name, sizes, dtype, layout)


def as_described(rows: Any, description: DataDesc) -> Any:
    """Columns with `N` first, in the descriptor's type and layout. A cast may round only fractions, to other floats."""
    moved = np.moveaxis(rows, 0, DataDesc.get_batch_axis(description.layout))
    with np.errstate(invalid="ignore"):
        cast = np.ascontiguousarray(moved, description.dtype)
    is_exact = cast.dtype.kind != "f" or moved.dtype.kind in "iu"
    if is_exact and cast.dtype != moved.dtype and (lost := moved[cast != moved]).size:
        raise ValueError(f"{description.name!r} is to be {cast.dtype}, which cannot hold the value {lost[0]}")
    return wrap(cast.reshape(description.shape))
