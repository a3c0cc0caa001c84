"""Turn what the user's code gives into samples that are safe to keep."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from aioiter._core.batch import Sample
from aioiter._core.columns import SampleOrError
from aioiter._core.errors import FormatError

_IMMUTABLE = bytes, str, int, float, np.generic, type(None)


def as_sample(item: Any, position: int) -> SampleOrError:
    """An item is a `Sample`, a `(data, label)` pair or bare data. Its key defaults to its position."""
    if isinstance(item, FormatError):
        return item
    if isinstance(item, tuple) and len(item) not in (2, 3):
        raise TypeError(f"a source must give samples or (data, label) pairs, not a tuple of {len(item)}")
    data, label, key = Sample(*item) if isinstance(item, tuple) else Sample(item)
    return Sample(snapshot(data), snapshot(label), position if key is None else key)


def snapshot(value: Any) -> Any:
    """A copy of whatever could be a buffer that its owner is about to fill again."""
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, dict):
        return {name: snapshot(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(value if not value or isinstance(value[0], _IMMUTABLE) else map(snapshot, value))
    if hasattr(value, "clone"):  # A shallow copy of a PyTorch tensor would share its memory.
        return value.clone()
    return copy.copy(value) if isinstance(value, bytearray) or hasattr(value, "__array_interface__") else value
