"""Map a local copy into memory. A mapped file that is cut short kills the process, so no other file is mapped."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref

import numpy as np

from aioiter._core.arrays import Array

if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def mapped(path: str) -> Array:
    """The file's bytes, for scattered reads. The mapping lasts as long as any view of them, even if the file goes."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            return np.empty(0, np.uint8)
        if sys.platform == "win32":
            return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
        # Python's own `mmap` would keep a descriptor for each file, and there may be thousands.
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    _libc.madvise(address, size, mmap.MADV_RANDOM)
    return np.frombuffer(memoryview(memory).cast("B").toreadonly(), np.uint8)


def drop_pages(content: Array) -> None:
    """Leave a part of a `mapped` file to the system's cache, so that it stops counting as this process's memory."""
    if sys.platform != "win32" and len(content):
        before = content.ctypes.data % mmap.PAGESIZE
        _libc.madvise(content.ctypes.data - before, before + len(content), mmap.MADV_DONTNEED)
