"""Names for NumPy's array types, and small operations on arrays."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]

NO_POSITIONS: Indices = np.empty(0, np.int64)


def is_ascending(values: Array) -> bool:
    """Whether no value is smaller than the one before it."""
    return bool((values[1:] >= values[:-1]).all())


def in_native_byte_order(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def equal_runs(values: Array) -> list[slice]:
    """The stretches in which the value stays the same."""
    if len(values) < 2:
        return [slice(0, 1)] * len(values)
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(map(slice, edges, edges[1:]))


def digest(*arrays: Array) -> str:
    """A short checksum of the arrays' values, which is the same on every platform."""
    checksum = hashlib.sha256()
    for array in arrays:
        plain = array.astype(str) if array.dtype.kind == "O" else array
        checksum.update(np.ascontiguousarray(plain, plain.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()[:16]
