"""NumPy arrays that also answer what data-loading code asks of MXNet's."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arrays import Array

__all__ = ["NDArray", "array"]


class NDArray(np.ndarray[Any, np.dtype[Any]]):
    def asnumpy(self) -> Array:
        """A plain copy."""
        return np.array(self)

    def asscalar(self) -> Any:
        return np.asarray(self).reshape(1)[0]

    def wait_to_read(self) -> None:
        """The values are always ready."""

    def __getitem__(self, index: Any) -> Any:
        # MXNet has no scalars, so `labels[0].asnumpy()` must work.
        item = super().__getitem__(index)
        return np.asarray(item).view(NDArray) if isinstance(item, np.generic) else item

    def __hash__(self) -> int:  # type: ignore[override]
        """So that single elements can still go into sets and dicts."""
        return hash(np.asarray(self)[()])

    def __repr__(self) -> str:
        return f"NDArray({np.array2string(np.asarray(self), separator=', ', prefix='NDArray(')}, dtype={self.dtype})"

    def __str__(self) -> str:
        return str(np.asarray(self))


def array(source_array: Any, ctx: object = None, dtype: DTypeLike | None = None) -> NDArray:
    """A copy. As in MXNet, anything but an `NDArray` becomes float32 unless `dtype` is given."""
    return _wrap(np.array(_with_default_type(source_array, dtype)))


def _with_default_type(values: Any, dtype: DTypeLike | None) -> Array:
    original = np.asarray(values)
    if dtype is not None or isinstance(values, NDArray):
        return original.astype(dtype or original.dtype, copy=False)
    cast = original.astype(np.float32, copy=False)
    if original.dtype.kind in "iu" and original.itemsize >= 4:
        with np.errstate(invalid="ignore"):
            changed = original[cast.astype(original.dtype) != original]
        if changed.size:
            message = f"the default cast to float32 changes integers, such as {changed[0]}; give a dtype to keep them"
            warnings.warn(message, stacklevel=3)
    return cast


def _wrap(values: Any) -> NDArray:
    return np.asarray(values).view(NDArray)
