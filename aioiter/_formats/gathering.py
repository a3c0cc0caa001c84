"""Take the same thing from many places in a buffer, with little or no Python for each."""

from __future__ import annotations

import time

import numpy as np

from aioiter._core.arrays import Array, Indices

_BYTES_A_TURN = 2 << 20


def gather(buffer: Array, starts: Indices, width: int) -> Array:
    """A row of `width` bytes from each start. A row that the buffer does not wholly hold is zeros."""
    if len(buffer) < width:
        return np.zeros((len(starts), width), np.uint8)
    windows: Array = np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))
    rows = windows[np.minimum(starts, len(windows) - 1)].view(np.uint8).reshape(-1, width)
    rows[starts >= len(windows)] = 0
    return rows


def slices(view: memoryview, starts: Indices, ends: Indices) -> list[bytes]:
    """A copy of each range. Copying holds the GIL, so an event loop gets its turn after every few megabytes."""
    firsts, lasts = starts.tolist(), ends.tolist()
    step = max(len(firsts) * _BYTES_A_TURN // max(sum(lasts) - sum(firsts), 1), 1)
    copies: list[bytes] = []
    for at in range(0, len(firsts), step):
        if at:
            time.sleep(0)
        pairs = zip(firsts[at : at + step], lasts[at : at + step], strict=True)
        copies += [view[first:last].tobytes() for first, last in pairs]
    return copies
