"""Deal samples at random into disjoint parts. Saved states depend on the result, as they do on a shuffle's."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._order.groups import group_by
from aioiter._order.randomness import Permutation, key_for, permute_each, words_for

_AT_ONCE = 1 << 16


def checked_sizes(sizes: Any) -> list[Any]:
    """Either all are counts, or they are fractions that add up to 1."""
    listed = list(sizes) if np.iterable(sizes) else []
    if not listed or not all(isinstance(size, numbers.Real) and 0 <= float(size) < math.inf for size in listed):
        raise ValueError(f"sizes must be a list of fractions or of counts, such as [0.9, 0.1], not {sizes!r:.60}")
    if not _are_counts(listed) and not math.isclose(sum(listed), 1, abs_tol=1e-6):
        raise ValueError(f"the fractions in sizes must add up to 1, not {sum(listed):g}")
    return listed


def _are_counts(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, numbers.Integral) for size in sizes)


def deal(count: int, sizes: Sequence[Any], seed: int, labels: Array | None) -> Array:
    """The number of each sample's part. With `labels`, every part has each label's share, to about one sample."""
    if _are_counts(sizes):
        ends = list(accumulate(sizes))
        if ends[-1] != count:
            raise ValueError(f"the counts in sizes add up to {ends[-1]:,}, but there are {count:,} samples")
    else:
        ends = [round(count * float(total) / float(sum(sizes))) for total in accumulate(sizes)]
    parts = np.empty(count, np.min_scalar_type(len(sizes)))
    if labels is not None and count:
        parts[_interleaved(labels, seed)] = np.arange(len(sizes), dtype=parts.dtype).repeat(np.diff(ends, prepend=0))
        return parts
    permutation = Permutation(count, "split", seed)
    for at in range(0, count, _AT_ONCE):
        places = permutation[np.arange(at, min(at + _AT_ONCE, count))]
        parts[at : at + _AT_ONCE] = np.searchsorted(ends, places, "right")
    return parts


def _interleaved(labels: Array, seed: int) -> Indices:
    """All positions, in a random order in which each label's samples are evenly spaced."""
    groups, key = group_by(labels), key_for("stratify", seed, 0)
    phases = (Permutation(len(groups.sizes), "phases", seed)[np.arange(len(groups.sizes))] + 0.5) / len(groups.sizes)
    places = np.empty(len(labels))
    for at in range(0, len(labels), _AT_ONCE):
        rows = np.arange(at, min(at + _AT_ONCE, len(labels)))
        group = groups.starts.searchsorted(rows, "right") - 1
        within, sizes = rows - groups.starts[group], groups.sizes[group]
        turns = permute_each(within, sizes, words_for(group, key))
        places[groups.member(group, within)] = (turns + phases[group]) / sizes
    return places.argsort(kind="stable")
