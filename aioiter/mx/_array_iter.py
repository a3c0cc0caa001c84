"""`NDArrayIter`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arrays import Array
from aioiter.mx._protocol import BatcherIter, DataBatch, DataDesc, descriptor, last_batch_policy, usual_layout
from aioiter.mx.nd import _with_default_type, _wrap


class NDArrayIter(BatcherIter):
    """Batches from an array, a list of arrays or a dict of them, sorted by name.

    NumPy input becomes float32, unless `dtype` (or `data_dtype`) and `label_dtype` say otherwise. The `N` of
    `layout` and `label_layout` is the axis that counts the samples.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
        *,
        dtype: DTypeLike | None = None,
        data_dtype: DTypeLike | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
    ) -> None:
        self.data, self.label = _inputs(data, data_name, data_dtype or dtype), _inputs(label, label_name, label_dtype)
        if not self.data:
            raise ValueError("NDArrayIter needs at least one array of data")
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.provide_data = [_describe(name, array, layout, batch_size) for name, array in self.data]
        axis = _axis(self.provide_data[0])
        self.num_data: int = self.data[0][1].shape[axis]
        self.provide_label = [
            _describe(name, array, label_layout or _label_layout(array, layout, axis, self.num_data), batch_size)
            for name, array in self.label
        ]
        # Batched with N first, under names of their own, since MXNet lets data and a label share one.
        arrays, described = [*self.data, *self.label], self.provide_data + self.provide_label
        inputs = {
            f"{number}: {name}": np.moveaxis(array, _axis(described[number]), 0)
            for number, (name, array) in enumerate(arrays)
        }
        super().__init__(
            aioiter.Batcher(
                aioiter.ArrayReader(inputs),
                batch_size,
                shuffle=bool(shuffle),
                seed=np.random.randint(2**31) if shuffle else 0,
                last_batch=last_batch_policy(last_batch_handle),
            )
        )

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        described = zip(batch.data, self.provide_data + self.provide_label, strict=True)
        arrays = [_wrap(np.ascontiguousarray(np.moveaxis(rows, 0, _axis(each)))) for rows, each in described]
        return DataBatch(arrays[: len(self.data)], arrays[len(self.data) :], batch.pad or batch.carried)


def _inputs(given: Any, name: str, dtype: DTypeLike | None) -> list[tuple[str, Array]]:
    if given is None:
        return []
    if isinstance(given, list):
        given = (
            {name: given[0]} if len(given) == 1 else {f"_{number}_{name}": each for number, each in enumerate(given)}
        )
    elif not isinstance(given, dict):
        if not hasattr(given, "shape"):
            raise TypeError(f"{name} must be an array, or a list or dict of arrays, not {type(given).__name__}")
        given = {name: given}
    return [(each, _wrap(np.atleast_1d(_with_default_type(given[each], dtype)))) for each in sorted(given)]


def _axis(description: DataDesc) -> int:
    return max(DataDesc.get_batch_axis(description.layout), 0)


def _describe(name: str, array: Array, layout: str | None, batch_size: int) -> DataDesc:
    axis = max(DataDesc.get_batch_axis(layout), 0)
    if axis >= array.ndim:
        raise ValueError(f"layout {layout!r} does not fit {name!r}, which has shape {array.shape}")
    if layout is None or len(layout) != array.ndim:
        layout = layout[: array.ndim] if layout and axis else usual_layout(array.ndim)
    return descriptor(name, (*array.shape[:axis], batch_size, *array.shape[axis + 1 :]), array.dtype, layout)


def _label_layout(label: Array, layout: str, axis: int, count: int) -> str | None:
    """With time-major data, labels are time-major too if their shape allows it."""
    return layout if 0 < axis < label.ndim and label.shape[axis] == count else None
