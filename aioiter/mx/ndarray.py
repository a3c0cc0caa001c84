"""MXNet's `mx.ndarray`, as far as loaders use it. Each function gives a new array, or fills `out`. `ctx` is ignored."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from aioiter.mx._array import NDArray, into, with_default_type, wrap
from aioiter.mx._errors import as_mxnet_errors

__all__ = [
    "NDArray",
    "array",
    "concat",
    "empty",
    "expand_dims",
    "flip",
    "full",
    "ones",
    "random",
    "stack",
    "sum",
    "transpose",
    "waitall",
    "zeros",
]

_Sizes: TypeAlias = int | Sequence[int]


def array(source_array: Any, ctx: object = None, dtype: DTypeLike | None = None) -> NDArray:
    """A copy. As in MXNet, anything but an `NDArray` becomes float32 unless `dtype` is given."""
    return wrap(np.array(with_default_type(source_array, dtype)))


def full(
    shape: _Sizes, val: float, ctx: object = None, dtype: DTypeLike | None = None, out: NDArray | None = None
) -> NDArray:
    """An array of this shape in which every value is `val`. It is float32 unless `dtype` is given."""
    return into(out, np.full(shape, val, np.float32 if dtype is None else dtype))


def zeros(shape: _Sizes, ctx: object = None, dtype: DTypeLike | None = None, out: NDArray | None = None) -> NDArray:
    """`full` with 0."""
    return full(shape, 0, ctx, dtype, out)


def ones(shape: _Sizes, ctx: object = None, dtype: DTypeLike | None = None, out: NDArray | None = None) -> NDArray:
    """`full` with 1."""
    return full(shape, 1, ctx, dtype, out)


def empty(shape: _Sizes, ctx: object = None, dtype: DTypeLike | None = None) -> NDArray:
    """The same as `zeros`, since loaders leave the last batch's spare rows as they find them."""
    return zeros(shape, ctx, dtype)


@as_mxnet_errors()
def transpose(data: Any, axes: Sequence[int] | None = None, out: NDArray | None = None) -> NDArray:
    """`data` with its axes in this order, or by default reversed."""
    return into(out, np.transpose(data, axes or None).copy())


def flip(data: Any, axis: _Sizes, out: NDArray | None = None) -> NDArray:
    """`data` reversed along these axes."""
    return into(out, wrap(data).flip(axis))


def expand_dims(data: Any, axis: int, out: NDArray | None = None) -> NDArray:
    """`data` with a new axis of length 1."""
    return into(out, wrap(data).expand_dims(axis))


@as_mxnet_errors()
def concat(*data: Any, dim: int = 1, out: NDArray | None = None) -> NDArray:
    """The arrays joined along the axis `dim`, which by default is the second."""
    return into(out, np.concatenate([np.atleast_1d(each) for each in data], dim))


@as_mxnet_errors()
def stack(*data: Any, axis: int = 0, out: NDArray | None = None) -> NDArray:
    """The arrays joined along a new axis."""
    return into(out, np.stack([np.atleast_1d(each) for each in data], axis))


def sum(
    data: Any, axis: _Sizes | None = None, keepdims: bool = False, exclude: bool = False, out: NDArray | None = None
) -> NDArray:
    """The sum over these axes, or with `exclude` over the others, in the type of `data`. A total has the shape (1,)."""
    values = np.asarray(data)
    named = [] if axis is None else np.arange(values.ndim)[np.array(axis, int, ndmin=1)].tolist()
    axes = tuple(each for each in range(values.ndim) if not named or (each in named) != exclude)
    return into(out, np.atleast_1d(values.sum(axes, values.dtype, keepdims=True).squeeze(() if keepdims else axes)))


def _uniform(
    low: float = 0,
    high: float = 1,
    shape: _Sizes = 1,
    dtype: DTypeLike | None = None,
    ctx: object = None,
    out: NDArray | None = None,
) -> NDArray:
    """Values from `low` to `high`. They come from `np.random`, so `np.random.seed` repeats them."""
    drawn = np.random.uniform(low, high, shape if out is None else out.shape)
    return into(out, drawn.astype(np.float32 if dtype is None else dtype))


random = SimpleNamespace(uniform=_uniform)


def waitall() -> None:
    """Nothing is ever pending."""
