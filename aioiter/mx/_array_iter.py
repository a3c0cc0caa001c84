"""`NDArrayIter`."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arrays import Array, Indices
from aioiter.mx._array import NDArray, with_default_type, wrap
from aioiter.mx._by_rows import Overridable, RowIter
from aioiter.mx._protocol import DataBatch, DataDesc, descriptor, usual_layout

Inputs: TypeAlias = list[tuple[str, Any]]  # Each input's name, and its `NDArray` or its array on disk.

_DATA, _LABEL = 0, 1


class NDArrayIter(RowIter[int]):
    """Batches from an array, a list of arrays or a dict of them, sorted by name.

    NumPy input is copied, and becomes float32 unless `dtype` (or `data_dtype`) and `label_dtype` say otherwise. An h5py
    data set or a read-only memory map is read a batch at a time. The `N` of `layout` and `label_layout` is the axis
    that counts the samples.

    Attributes:
        idx: The epoch's order, as positions in the arrays that were given.
        cursor: Where in `idx` the current batch starts.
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
        super().__init__(batch_size, shuffle, last_batch_handle)
        self._dtypes = data_dtype or dtype, label_dtype
        self.layout, self._label_layout = layout, label_layout
        self._inputs = [
            _kept(_named(data, data_name), self._dtypes[_DATA]),
            _kept(_named(label, label_name), label_dtype),
        ]
        if not self._inputs[_DATA]:
            raise ValueError("NDArrayIter needs at least one array of data")
        self._row_of: Indices = np.arange(0)  # For each position, its row in the arrays that are in memory.
        self.idx: Indices = np.arange(0)
        self.num_data = 0
        self._positions: Indices | None = None  # Those of the current batch.
        self._pad = 0
        self._begin()

    @property
    def data(self) -> Inputs:
        """Each input's name and array. As in MXNet, arrays in memory are in the epoch's order."""
        return self._arranged()[_DATA]

    @data.setter
    def data(self, inputs: Any) -> None:
        self._arranged()[_DATA] = _kept(_named(inputs, "data"), self._dtypes[_DATA])

    @property
    def label(self) -> Inputs:
        """As `data`, for the labels."""
        return self._arranged()[_LABEL]

    @label.setter
    def label(self, inputs: Any) -> None:
        self._arranged()[_LABEL] = _kept(_named(inputs, "softmax_label"), self._dtypes[_LABEL])

    @Overridable
    def data_list(self) -> list[Any]:
        """The arrays of `data`, and then those of `label`."""
        return [array for _, array in self.data + self.label]

    @Overridable
    def num_source(self) -> int:
        """The number of arrays."""
        return sum(map(len, self._inputs))

    @Overridable
    def provide_data(self) -> list[DataDesc]:
        """A descriptor for each input of the data."""
        return self._describe(_DATA)

    @Overridable
    def provide_label(self) -> list[DataDesc]:
        """A descriptor for each label."""
        return self._describe(_LABEL)

    def getdata(self) -> list[NDArray]:
        return self._gather(_DATA)

    def getlabel(self) -> list[NDArray]:
        return self._gather(_LABEL)

    def getpad(self) -> int:
        return self._pad

    def getindex(self) -> Any:
        return None

    @property
    def _position(self) -> int:
        return self.cursor

    @_position.setter
    def _position(self, cursor: int) -> None:
        self.cursor = cursor

    def _draw_seed(self) -> int:
        return int(np.random.randint(2**31))

    def _take(self, count: int) -> list[int]:
        self._positions = None
        self.cursor += self.batch_size
        start = max(self.cursor, 0)  # It is negative in a batch that starts with rolled-over samples.
        positions: list[int] = np.asarray(self.idx[start : min(start + count, self.num_data)]).tolist()
        return positions

    def _assemble(self, rows: list[int], pad: int, carried: int) -> DataBatch:
        self._positions, self._pad = np.array(rows), pad or carried
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def _rewind(self) -> None:
        counts = {name: array.shape[axis] for kind in (_DATA, _LABEL) for name, array, axis in self._with_axes(kind)}
        lengths = {array.shape[axis] for kind in (_DATA, _LABEL) for _, array, axis in self._with_axes(kind)}
        if len(lengths) > 1:
            raise ValueError(f"all inputs must have the same number of samples, not {counts}")
        if (count := lengths.pop()) != len(self._row_of):
            self.num_data = count
            self.idx, self._row_of = np.arange(count), np.arange(count)
            self._carried = []
        if self.shuffle:
            self.idx = np.sort(self.idx)[self._shuffled(len(self.idx))]
        self.cursor = -self.batch_size - len(self._carried)

    def _arranged(self) -> list[Inputs]:
        """Moving the rows costs a copy of the data, so it waits until a program looks at the arrays."""
        rows, in_turn = self._row_of[self.idx], np.arange(len(self._row_of))
        if not np.array_equal(rows, in_turn) and np.array_equal(np.sort(rows), in_turn):
            self._inputs = [
                [
                    (name, array.take(rows, axis) if isinstance(array, NDArray) else array)
                    for name, array, axis in inputs
                ]
                for inputs in map(self._with_axes, (_DATA, _LABEL))
            ]
            self._row_of[self.idx] = in_turn
        return self._inputs

    def _gather(self, kind: int) -> list[NDArray]:
        if self._positions is None:
            raise RuntimeError("there is no current batch; call iter_next() or next() first")
        rows = self._row_of[self._positions]
        return [
            wrap(array.take(rows, axis))
            if isinstance(array, NDArray)
            else wrap(with_default_type(_read_rows(array, self._positions, axis), self._dtypes[kind]))
            for _, array, axis in self._with_axes(kind)
        ]

    def _with_axes(self, kind: int) -> list[tuple[str, Any, int]]:
        return [(name, array, _batch_axis(self._layout_of(kind, name, array))) for name, array in self._inputs[kind]]

    def _layout_of(self, kind: int, name: str, array: Any) -> str:
        layout: str | None = self.layout
        if kind == _LABEL:  # With time-major data, labels are time-major too if their shape allows it.
            axis = _batch_axis(layout)
            follows = 0 < axis < array.ndim and array.shape[axis] == self._inputs[_DATA][0][1].shape[axis]
            layout = self._label_layout or (layout if follows else None)
        if (axis := _batch_axis(layout)) >= array.ndim:
            raise ValueError(f"layout {layout!r} does not fit {name!r}, which has shape {array.shape}")
        return layout[: array.ndim] if layout and (axis or len(layout) == array.ndim) else usual_layout(array.ndim)

    def _describe(self, kind: int) -> list[DataDesc]:
        return [
            descriptor(
                name,
                (*array.shape[:axis], self.batch_size, *array.shape[axis + 1 :]),
                array.dtype if isinstance(array, NDArray) else self._dtypes[kind] or np.float32,
                self._layout_of(kind, name, array),
            )
            for name, array, axis in self._with_axes(kind)
        ]


def _named(given: Any, name: str) -> Inputs:
    if isinstance(given, dict):
        return [(each, given[each]) for each in sorted(given)]
    if not isinstance(given, list):
        if given is not None and not hasattr(given, "shape"):
            raise TypeError(f"{name} must be an array, or a list or dict of arrays, not {type(given).__name__}")
        return [] if given is None else [(name, given)]
    if all(isinstance(each, tuple) and len(each) == 2 and isinstance(each[0], str) for each in given):
        return list(given)
    return _named({f"_{number}_{name}" if given[1:] else name: each for number, each in enumerate(given)}, name)


def _kept(inputs: Inputs, dtype: DTypeLike | None) -> Inputs:
    return [(name, given if _is_on_disk(given) else _in_memory(given, dtype)) for name, given in inputs]


def _is_on_disk(given: Any) -> bool:
    return type(given).__module__.startswith("h5py.") or (isinstance(given, np.memmap) and given.mode == "r")


def _in_memory(given: Any, dtype: DTypeLike | None) -> NDArray:
    """As in MXNet, only an `NDArray` is shared with the caller."""
    array = np.atleast_1d(with_default_type(given, dtype))
    is_shared = not isinstance(given, NDArray) and np.may_share_memory(array, given)
    return wrap(array.copy() if is_shared else array)


def _read_rows(stored: Any, positions: Indices, axis: int) -> Array:
    """h5py takes only positions that increase."""
    distinct, places = np.unique(positions, return_inverse=True)
    return np.asarray(stored[(slice(None),) * axis + (distinct,)]).take(places, axis)


def _batch_axis(layout: str | None) -> int:
    return max(DataDesc.get_batch_axis(layout), 0)
