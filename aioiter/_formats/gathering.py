"""Take the same thing from many places in a buffer, with little or no Python for each."""

from __future__ import annotations

import numpy as np

from aioiter._core.arrays import Array, Indices


def gather(buffer: Array, starts: Indices, width: int) -> Array:
    """A row of `width` bytes from each start. A row that the buffer does not wholly hold is zeros."""
    if len(buffer) < width:
        return np.zeros((len(starts), width), np.uint8)
    windows: Array = np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
    rows = windows[np.minimum(starts, len(windows) - 1)].view(np.uint8).reshape(-1, width)
    rows[starts >= len(windows)] = 0
    return rows


def slices(view: memoryview, starts: Indices, ends: Indices) -> list[bytes]:
    return [view[start:end].tobytes() for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
