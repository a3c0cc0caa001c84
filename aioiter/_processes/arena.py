"""Memory that a worker writes batches into, and that its parent hands out without a copy.

It has no name and is no part of /dev/shm, so a small one is no limit, and it is gone with its last user, however that
ends. Only the pages in use take memory. Where the system has no such memory, or it is full, arrays are copied instead.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import itertools
import mmap
import os
import sys
import threading
import weakref
from collections import defaultdict, deque

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.buffers import SMALLEST_BYTES, BufferPool

ARENA_BYTES = 16 << 30
_CLOSE_ON_EXEC = 1
# conda's Python is built against a C library that is too old for `os.memfd_create`.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None

Loan = tuple[int, int, int]  # Its number, its offset and its size.


def nameless_file(size: int) -> int | None:
    """The descriptor of new, shared memory."""
    if _memfd_create is None or (descriptor := int(_memfd_create(b"aioiter", _CLOSE_ON_EXEC))) < 0:
        return None
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def mapped(descriptor: int | None, *, private: bool = False) -> mmap.mmap | None:
    with contextlib.suppress(OSError):  # The process may have a limit on its addresses.
        if descriptor is not None:
            return mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE if private else mmap.MAP_SHARED)
    return None


def _give_back(memory: mmap.mmap, start: int, end: int) -> None:
    """Free the whole pages of a range, for every process."""
    start = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE
    end -= end % mmap.PAGESIZE
    if start < end:
        memory.madvise(mmap.MADV_REMOVE, start, end - start)


class Lender:
    """The worker's side. An array that is lent stays alive here, so its memory is not reused before its return."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._address = np.frombuffer(memory, np.uint8).ctypes.data
        self._end = 0
        self._free: dict[int, list[int]] = defaultdict(list)  # Offsets, by their room.
        self._pools: dict[int, BufferPool] = defaultdict(BufferPool)  # For copies, by their size.
        self._lent: dict[int, Array] = {}
        self._numbers = itertools.count()

    def allocate(self, size: int) -> Array:
        room = max(1 << (size - 1).bit_length(), mmap.PAGESIZE)
        if self._free[room]:
            offset = self._free[room].pop()
        elif self._end + room <= len(self._memory):
            offset, self._end = self._end, self._end + room
        else:
            return np.empty(size, np.uint8)
        array = np.frombuffer(self._memory, np.uint8, size, offset)
        weakref.finalize(array, self._release, offset, room, os.getpid()).atexit = False
        return array

    def _release(self, offset: int, room: int, owner: int) -> None:
        if os.getpid() == owner:
            _give_back(self._memory, offset, offset + room)
            self._free[room].append(offset)

    def lend(self, content: memoryview) -> Loan | None:
        """None if the content is better sent through the socket."""
        if content.nbytes < SMALLEST_BYTES:
            return None
        array = np.frombuffer(content, np.uint8)
        if not self._holds(array):
            array = self._pools[content.nbytes.bit_length()].empty([content.nbytes])
            if not self._holds(array):
                return None
            array[:] = np.frombuffer(content, np.uint8)
        number = next(self._numbers)
        self._lent[number] = array
        return number, array.ctypes.data - self._address, content.nbytes

    def take_back(self, numbers: list[int]) -> None:
        for number in numbers:
            del self._lent[number]

    def _holds(self, array: Array) -> bool:
        return 0 <= array.ctypes.data - self._address < len(self._memory)


class Borrower:
    """The parent's side. A loan is returned once nothing refers to its array, or to any view of that."""

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory, self._owner = memory, os.getpid()
        self._held: dict[int, Loan] = {}
        self._returned: deque[int] = deque()
        self._has_lender = True
        self._held_when_freed = 0

    def borrow(self, loan: Loan) -> Array:
        number, offset, size = loan
        self._held[number] = loan
        array = np.frombuffer(self._memory, np.uint8, size, offset)
        weakref.finalize(array, self._return, number).atexit = False
        _borrowed[id(array)] = array
        return array

    def returned(self) -> list[int]:
        return [self._returned.popleft() for _ in range(len(self._returned))]

    def _return(self, number: int) -> None:
        del self._held[number]
        if self._has_lender:
            self._returned.append(number)
        elif len(self._held) <= self._held_when_freed // 2:  # Loans may overlap, so freeing goes through them all.
            self._free_the_rest()

    def lender_is_gone(self) -> None:
        """From now on, a batch that the user keeps holds no memory but its own."""
        self._has_lender = False
        self._free_the_rest()

    def _free_the_rest(self) -> None:
        self._held_when_freed = len(self._held)
        if os.getpid() == self._owner:
            free_from = 0
            for offset, size in sorted(loan[1:] for loan in self._held.copy().values()):
                _give_back(self._memory, free_from, offset)
                free_from = max(free_from, offset + size)
            _give_back(self._memory, free_from, len(self._memory))


# A forked child sees the same memory, so what it may have inherited is not returned for as long as it lives.
_borrowed: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_forking: dict[int, tuple[int, int, list[Array | None]]] = {}  # By thread: the ends of a pipe, and the arrays.


def _before_fork() -> None:
    if arrays := [reference() for reference in _borrowed.valuerefs()]:
        _forking[threading.get_ident()] = *os.pipe(), arrays


def _after_fork_in_parent() -> None:
    if found := _forking.pop(threading.get_ident(), None):
        read_end, write_end, arrays = found
        os.close(write_end)
        _thread.start_new_thread(_hold_until_closed, (read_end, arrays))


def _hold_until_closed(pipe: int, arrays: list[Array | None]) -> None:
    """The child has the pipe's other end, and closes it by ending."""
    with open(pipe, "rb", buffering=0) as file:
        file.read()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_forking.clear)
