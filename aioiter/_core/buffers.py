"""Reuse the memory of large arrays, since fresh memory costs a page fault for every page."""

from __future__ import annotations

import contextlib
import ctypes
import math
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arrays import Array

SMALLEST_BYTES = 64 << 10  # The allocator recycles smaller arrays by itself.
_SPARE_BYTES, _FEWEST_SPARES = 32 << 20, 4


# A worker process replaces this with a function that allocates shared memory.
allocate: Callable[[int], Array] = partial(np.empty, dtype=np.uint8)


class BufferPool:
    """Hands out arrays, and takes back the memory of each once nothing refers to it. A pickled copy starts empty."""

    def __init__(self) -> None:
        self._spares: deque[Array] = deque()

    def empty(self, shape: Sequence[int], dtype: DTypeLike = np.uint8) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALLEST_BYTES:
            return np.empty(shape, dtype)
        memory = None
        with contextlib.suppress(IndexError):
            memory = self._spares.pop()
        if memory is None or not size <= len(memory) <= 2 * size:
            memory = allocate(size + size // 8)  # The next array may be a little larger.
        # A memoryview hides `memory`, so `lease` is the base of every view of the result, and dies with the last one.
        lease = np.frombuffer(memory.data[:size], dtype)
        weakref.finalize(lease, _take_back, weakref.ref(self), memory).atexit = False
        return lease.reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()


def _take_back(owner: weakref.ref[BufferPool], memory: Array) -> None:
    if (pool := owner()) and len(pool._spares) < max(_SPARE_BYTES // len(memory), _FEWEST_SPARES):
        pool._spares.append(memory)


def return_free_memory() -> None:
    """Have the allocator give what is free back to the system. Only glibc needs to be asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
