"""Copy many ranges out of the page cache in a few system calls, on Linux.

A `pread` for each record drops the GIL and must win it back, which beside a busy Python thread takes
milliseconds. io_submit(2) makes a whole list of reads while the GIL is dropped once, and with RWF_NOWAIT it never
waits for storage. Whatever it does not deliver whole, for any reason, is left to ordinary reads.
"""

from __future__ import annotations

import ctypes
import itertools
import platform
import sys
from functools import partial

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._storage.files import Files
from aioiter._storage.ranges import MAX_OFFSET, OFFSET_BITS, Plan
from aioiter._threads.forks import ProcessLocal

# io_setup, io_submit and io_getevents, which the C library does not wrap.
_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}.get(platform.machine())
AVAILABLE = sys.platform == "linux" and sys.maxsize > 2**32 and _CALLS is not None

_READS_A_CALL = 256  # contexts draw on a limit that the whole machine shares, so they are small and few
_CONTEXTS = 4
_WORTHWHILE = 8  # reads in one file
_RWF_NOWAIT = 8
# From linux/aio_abi.h, as little-endian 64-bit words. An iocb's opcode is 0, for a read.
_IOCB_WORDS, _DATA, _FLAGS, _DESCRIPTOR, _BUFFER, _SIZE, _OFFSET = 8, 0, 1, 2, 3, 4, 5
_EVENT_WORDS, _RESULT = 4, 2

if AVAILABLE:
    _syscall, _syscall_with_gil = ctypes.CDLL(None).syscall, ctypes.PyDLL(None).syscall
    for _function in _syscall, _syscall_with_gil:
        _function.argtypes, _function.restype = [ctypes.c_long] * 6, ctypes.c_long


class _Context:
    def __init__(self) -> None:
        self._id = ctypes.c_long(0)  # made on first use, and kept: destroying one takes tens of milliseconds
        self._requests = np.zeros((_READS_A_CALL, _IOCB_WORDS), np.int64)
        self._requests[:, _DATA] = np.arange(_READS_A_CALL)
        self._pointers = self._requests.ctypes.data + self._requests.strides[0] * np.arange(_READS_A_CALL)
        self._events = np.zeros((_READS_A_CALL, _EVENT_WORDS), np.int64)
        self._addresses = self._pointers.ctypes.data, self._events.ctypes.data

    def read(
        self, descriptor: int, offsets: Indices, sizes: Indices, targets: Indices, got: Indices, flags: int
    ) -> bool:
        """Fill in `got`, the bytes that each read delivered. False if the kernel or file system cannot do this."""
        assert _CALLS is not None
        setup, submit, get_events = _CALLS
        if not self._id and _syscall(setup, _READS_A_CALL, ctypes.addressof(self._id), 0, 0, 0):
            return False
        requests = self._requests[: len(offsets)]
        requests[:, _FLAGS], requests[:, _DESCRIPTOR] = flags << 32, descriptor << 32
        requests[:, _BUFFER], requests[:, _SIZE], requests[:, _OFFSET] = targets, sizes, offsets
        left = submitted = _syscall(submit, self._id.value, len(offsets), self._addresses[0], 0, 0)
        collect, at_least = _syscall_with_gil, 0  # cached reads finished within io_submit, so this cannot wait
        while left > 0:
            count = max(collect(get_events, self._id.value, at_least, left, self._addresses[1], 0), 0)
            collect, at_least = _syscall, 1  # but the buffer must outlive any that did not
            got[self._events[:count, _DATA]] = self._events[:count, _RESULT]
            left -= count
        return bool(submitted > 0)


_idle: ProcessLocal[list[_Context]] = ProcessLocal(lambda: [_Context() for _ in range(_CONTEXTS)])


class ResidentReads:
    def __init__(self, files: Files, enabled: bool) -> None:
        self._files = files
        self._enabled = self._can_ask = enabled and AVAILABLE

    def read(self, plan: Plan) -> Array:
        """Make those of the plan's reads that are cached, and return a mask of the others."""
        got = np.zeros(len(plan.sizes), np.int64)
        if self._can_ask:
            self._can_ask = self._read(plan, got, _RWF_NOWAIT)
        missing: Array = got != plan.sizes
        return missing

    def read_arrived(self, plan: Plan, start: int, stop: int) -> int:
        """Make reads that were hinted, even if they wait: FUSE has no RWF_NOWAIT. Return the first not made."""
        part, got = plan.take(slice(start, stop)), np.zeros(stop - start, np.int64)
        if self._enabled:
            self._enabled = self._read(part, got, 0)
        return start + int(np.append(got != part.sizes, True).argmax())

    def _read(self, plan: Plan, got: Indices, flags: int) -> bool:
        """False if the kernel or the file system refuses."""
        files = plan.addresses >> OFFSET_BITS
        edges = [] if files[0] == files[-1] else (np.flatnonzero(np.diff(files)) + 1).tolist()
        return all(
            self._files.using(file, partial(self._read_file, file, plan, range(start, stop), got, flags))
            for start, stop in itertools.pairwise([0, *edges, len(got)])
            if stop - start >= _WORTHWHILE and self._files.is_open(file := int(files[start]))
        )

    def _read_file(self, file: int, plan: Plan, run: range, got: Indices, flags: int, descriptor: int) -> bool:
        try:
            context = _idle().pop()
        except IndexError:
            return True
        offsets, targets = plan.addresses & MAX_OFFSET, plan.starts + plan.buffer.ctypes.data
        parts = (slice(at, min(at + _READS_A_CALL, run.stop)) for at in run[::_READS_A_CALL])
        works = all(context.read(descriptor, offsets[at], plan.sizes[at], targets[at], got[at], flags) for at in parts)
        _idle().append(context)  # not after an exception, which may have left events in it
        self._files.check_unchanged(file, descriptor)
        return works
