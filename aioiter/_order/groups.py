"""Sort samples into groups by their labels, in a few bytes for each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices, is_ascending


class Groups(NamedTuple):
    """Groups are numbered from 0 in the order of their values, and each lists its members by position."""

    sizes: Indices
    starts: Indices
    members: Indices | None  # None if the samples are already in the order of their groups.

    def member(self, groups: Indices, numbers: Indices) -> Indices:
        places: Indices = self.starts[groups] + numbers
        return places if self.members is None else self.members[places]


def group_by(values: Array) -> Groups:
    members = None
    if not is_ascending(values):
        # Sorting the group and the position as one number is several times quicker than a stable argsort.
        members = _as_small_integers(values)
        members <<= 32
        members |= np.arange(len(values), dtype=np.uint32)
        members.sort()
        values = (members >> 32).astype(np.int32)
        members &= 0xFFFFFFFF
    starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
    return Groups(np.diff(starts, append=len(values)), starts, members)


def _as_small_integers(values: Array) -> Indices:
    """A new array of numbers below 2**31, which sort as the values do."""
    if len(values) >= 2**32:
        raise ValueError("samples that are not sorted by their groups must be fewer than 2**32")
    if values.dtype.kind in "biuf" and values.min() > -(2**30) and values.max() < 2**30:
        integers = values.astype(np.int64)
        if values.dtype.kind != "f" or (integers == values).all():
            integers -= integers.min()
            return integers
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def one_for_each_sample(name: str, values: Any, count: int) -> Array:
    """Check that the user's values, or a reader's labels, have one finite, non-null value for each sample."""
    array = np.asarray(values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.shape != (count,):
        raise ValueError(f"{name} must have one value for each of the {count:,} samples, not shape {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        position = int(np.isfinite(array).argmin())
        raise ValueError(f"{name} must be finite, but position {position} has {array[position]}")
    if array.dtype.hasobject and (nulls := np.flatnonzero([each is None for each in array])).size:
        raise ValueError(f"{name} must have no null, but position {nulls[0]} is one")
    return array


def class_labels(labels: dict[str, Array], count: int, wanted_by: str) -> Array:
    if len(labels) != 1:
        raise ValueError(f"{wanted_by} needs one label for each sample, but the reader has {list(labels) or 'none'}")
    return one_for_each_sample(f"for {wanted_by}, the labels", next(iter(labels.values())), count)
