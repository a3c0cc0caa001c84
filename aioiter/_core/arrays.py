"""Names for NumPy's array types, and small operations on arrays."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]

NO_POSITIONS: Indices = np.empty(0, np.int64)
EXACT_IN_FLOAT64 = 2**53  # A float64 holds every integer up to this one.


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


def sorted_with_places(numbers: Indices) -> tuple[Indices, Indices]:
    """Sort non-negative numbers. Also return, for each of them, its index in the sorted array."""
    count = np.arange(len(numbers))
    bits = len(numbers).bit_length()
    if int(numbers.max(initial=0)).bit_length() + bits < 63:  # `sort` is twice as fast as `argsort`.
        order = np.sort(numbers.astype(np.int64) << bits | count) & (1 << bits) - 1
    else:
        order = numbers.argsort()
    places = np.empty_like(count)
    places[order] = count
    return numbers[order], places


def placeholder_rows(sound: Indices, count: int) -> Indices:
    """For each of `count` rows, an index into the ascending `sound` rows: its own, or else a neighbour's."""
    return np.minimum(sound.searchsorted(np.arange(count)), len(sound) - 1)


def between(edges: Indices, ascending: Indices) -> list[tuple[int, Indices]]:
    """Split sorted numbers at `edges`. Each non-empty interval gives its index, and its numbers less its start."""
    cuts = ascending.searchsorted(edges)
    return [
        (at, ascending[cuts[at] : cuts[at + 1]] - edges[at]) for at in np.flatnonzero(cuts[1:] > cuts[:-1]).tolist()
    ]
