"""Reuse the memory of large batches, since fresh memory costs a page fault for every page."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from aioiter._core.arrays import Array

_SPARES = 4


@functools.cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the next batch, instead of handing it back after each one.

    Its thresholds follow the largest block freed, up to 32 MiB: see M_MMAP_THRESHOLD in mallopt(3). The block is
    never touched, so it costs no memory.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(30 << 20))))


class Buffers:
    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=_SPARES)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        memory = None
        with contextlib.suppress(IndexError):
            memory = self._spare.pop()
        if memory is None or len(memory) != size:
            memory = np.empty(size, np.uint8)
        # Behind a memoryview, `lease` is the base of every view of the batch, so it dies with the last of them.
        lease = np.frombuffer(memory.data, dtype)
        weakref.finalize(lease, _give_back, weakref.ref(self), memory).atexit = False
        return lease.reshape(shape)


def _give_back(owner: weakref.ref[Buffers], memory: Array) -> None:
    if buffers := owner():
        buffers._spare.append(memory)
