"""A NumPy array that also answers what data-loading code asks of MXNet's. Where both have a meaning, NumPy's holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arrays import Array
from aioiter.mx._errors import as_mxnet_errors
from aioiter.mx.context import Context, cpu

_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4  # What MXNet's `reshape` takes besides sizes.


class NDArray(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array with MXNet's methods for getting values in and out."""

    stype = "default"
    context = ctx = cpu()
    _origin: Array | None = None  # For a single element, its place in the array that it was copied from.

    def asnumpy(self) -> Array:
        """A plain copy."""
        return np.array(self)

    def asscalar(self) -> Any:
        """The only value."""
        return np.asarray(self).reshape(1)[0]

    def wait_to_read(self) -> None:
        """The values are always ready."""

    def as_in_context(self, context: Context) -> NDArray:
        """The array itself, which stays on the CPU."""
        return self

    def copyto(self, other: NDArray | Context) -> NDArray:
        """Fill another array, or for a context make a copy."""
        return self.copy() if isinstance(other, Context) else into(other, self)

    def expand_dims(self, axis: int) -> NDArray:
        """A copy with a new axis of length 1."""
        return wrap(np.expand_dims(self, axis).copy())

    def flip(self, axis: Any) -> NDArray:
        """A copy that is reversed along these axes."""
        return wrap(np.flip(self, axis).copy())

    def transpose(self, *order: Any, axes: Sequence[int] | None = None) -> Any:
        """As in NumPy, but the order may also be passed as `axes`."""
        return super().transpose(*order) if axes is None else super().transpose(axes or None).copy()

    def reshape(self, *sizes: Any, **options: Any) -> Any:
        """As in NumPy. Where that fails, a size may be one of MXNet's codes, such as 0 to keep an axis."""
        sizes = (options.pop("shape"),) if "shape" in options else sizes
        try:
            return super().reshape(*sizes, **options)
        except ValueError:
            with as_mxnet_errors():
                return super().reshape(_decoded_shape(np.ravel(sizes).tolist(), self.shape), **options)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(... if self._is_whole_of_element(index) else index)
        if not isinstance(item, np.generic):
            return item
        # MXNet has no scalars, so `labels[0].asnumpy()` must work. The element is a copy, or `a[0], a[1] = a[1], a[0]`
        # would go wrong.
        element = wrap(item)
        element._origin = np.asarray(self)[(*index, ...) if isinstance(index, tuple) else (index, ...)]
        return element

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_whole_of_element(index):
            index, value = ..., np.reshape(value, ())
            if self._origin is not None:
                self._origin[...] = value
        super().__setitem__(index, value)

    def _is_whole_of_element(self, index: Any) -> bool:
        """In MXNet an element has the shape (1,), so `[:]` and `[0]` are all of it."""
        return not self.ndim and type(index) in (slice, int) and index in (slice(None), 0)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __hash__(self) -> int:  # type: ignore[override]
        """So that single elements can still go into sets and dicts."""
        return hash(np.asarray(self)[()])

    def __repr__(self) -> str:
        return f"NDArray({np.array2string(np.asarray(self), separator=', ', prefix='NDArray(')}, dtype={self.dtype})"

    def __str__(self) -> str:
        return str(np.asarray(self))


def _decoded_shape(codes: list[int], shape: tuple[int, ...]) -> list[int]:
    sizes: list[int] = []
    axis, codes_left = 0, iter(codes)
    for code in codes_left:
        if code in (_KEEP, _MERGE, _SPLIT) and axis + (code == _MERGE) >= len(shape):
            raise ValueError(f"cannot reshape an array of shape {shape} into {tuple(codes)}")
        if code == _SPLIT:
            first, second = next(codes_left, 1), next(codes_left, 1)
            sizes += [
                shape[axis] // second if first == _INFER else first,
                shape[axis] // first if second == _INFER else second,
            ]
        elif code == _MERGE:
            sizes.append(math.prod(shape[axis : axis + 2]))
        else:
            sizes += shape[axis:] if code == _KEEP_REST else [shape[axis] if code == _KEEP else code]
        axis = len(shape) if code == _KEEP_REST else axis + 1 + (code == _MERGE)
    return sizes


def wrap(values: Any) -> NDArray:
    return np.asarray(values).view(NDArray)


def into(out: NDArray | None, values: Any) -> NDArray:
    """The result of a function that has MXNet's `out=`."""
    if out is None:
        return wrap(values)
    with as_mxnet_errors():
        out[...] = values
    return out


def with_default_type(values: Any, dtype: DTypeLike | None) -> Array:
    """As in MXNet, anything but an `NDArray` becomes float32. This copies only to cast."""
    original = np.asarray(values)
    if dtype is not None or isinstance(values, NDArray):
        return original.astype(dtype or original.dtype, copy=False)
    cast = original.astype(np.float32, copy=False)
    if original.dtype.kind in "iu" and original.itemsize >= 4:
        with np.errstate(invalid="ignore"):
            changed = original[cast.astype(original.dtype) != original]
        if changed.size:
            raise ValueError(
                f"the default cast to float32 would change integers, such as {changed[0]}. Give a dtype that keeps "
                'them, or "float32" to have them rounded'
            )
    return cast
