"""Copy many ranges out of the page cache in a few system calls, on Linux.

A `pread` for each record drops the GIL and must win it back, which beside a busy Python thread takes
milliseconds. io_submit(2) makes a whole list of reads while the GIL is dropped once, and with RWF_NOWAIT it never
waits for storage. Whatever it does not deliver whole, for any reason, is left to ordinary reads.
"""

from __future__ import annotations

import ctypes
import errno
import platform
import sys

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._storage.store import Reads
from aioiter._threads.forks import ProcessLocal

# These are io_setup, io_submit and io_getevents, which the C library does not wrap.
_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}.get(platform.machine())
AVAILABLE = sys.platform == "linux" and sys.maxsize > 2**32 and _CALLS is not None

_READS_A_CALL = 256  # Contexts draw on a limit that the whole machine shares, so they are small and few.
_CONTEXTS = 4
_FEWEST_READS = 8
_RWF_NOWAIT = 8
# These come from linux/aio_abi.h, as little-endian 64-bit words. An iocb's opcode is 0, for a read.
_IOCB_WORDS, _DATA, _FLAGS, _DESCRIPTOR, _BUFFER, _SIZE, _OFFSET = 8, 0, 1, 2, 3, 4, 5
_EVENT_WORDS, _RESULT = 4, 2

if AVAILABLE:
    _syscall, _syscall_with_gil = ctypes.CDLL(None, use_errno=True).syscall, ctypes.PyDLL(None, use_errno=True).syscall
    for _function in _syscall, _syscall_with_gil:
        _function.argtypes, _function.restype = [ctypes.c_long] * 6, ctypes.c_long


class _Context:
    """One of the kernel's AIO contexts, with the memory for its requests and their results."""

    def __init__(self) -> None:
        self._id = ctypes.c_long(0)  # It is made on first use, and kept: destroying one takes tens of milliseconds.
        self._requests = np.zeros((_READS_A_CALL, _IOCB_WORDS), np.int64)
        self._requests[:, _DATA] = np.arange(_READS_A_CALL)
        self._pointers = self._requests.ctypes.data + self._requests.strides[0] * np.arange(_READS_A_CALL)
        self._events = np.zeros((_READS_A_CALL, _EVENT_WORDS), np.int64)
        self._addresses = self._pointers.ctypes.data, self._events.ctypes.data

    def read(self, descriptors: Indices, reads: Reads, got: Indices, flags: int) -> bool:
        """Fill in `got`, the bytes that each read delivered. False if the kernel or file system cannot do this."""
        assert _CALLS is not None
        setup, submit, get_events = _CALLS
        if not self._id and _syscall(setup, _READS_A_CALL, ctypes.addressof(self._id), 0, 0, 0):
            return False
        requests = self._requests[: len(got)]
        requests[:, _FLAGS], requests[:, _DESCRIPTOR] = flags << 32, descriptors << 32
        requests[:, _BUFFER] = reads.starts + reads.buffer.ctypes.data
        requests[:, _SIZE], requests[:, _OFFSET] = reads.sizes, reads.offsets
        left = submitted = _syscall(submit, self._id.value, len(got), self._addresses[0], 0, 0)
        # Buffered reads finish within io_submit, so the first call cannot wait, and may keep the GIL.
        collect, at_least = _syscall_with_gil, 0
        while left > 0:
            count = collect(get_events, self._id.value, at_least, left, self._addresses[1], 0)
            if count < 0 and ctypes.get_errno() != errno.EINTR:
                raise OSError(ctypes.get_errno(), "io_getevents failed")
            collect, at_least, count = _syscall, 1, max(count, 0)
            got.put(self._events[:count, _DATA], self._events[:count, _RESULT])  # Indexing would drop the GIL.
            left -= count
        return bool(submitted > 0)


_idle: ProcessLocal[list[_Context]] = ProcessLocal(lambda: [_Context() for _ in range(_CONTEXTS)])


class BulkReader:
    """Makes many reads in one call, until the kernel or the file system refuses. With `waits`, they may block."""

    def __init__(self, *, waits: bool) -> None:
        self._flags = 0 if waits else _RWF_NOWAIT
        self._works = AVAILABLE

    def read(self, descriptors: Indices, reads: Reads) -> Indices:
        """Each read has a descriptor. Returns the numbers of the reads that are still to be made."""
        got = np.zeros(len(descriptors), np.int64)
        if self._works and len(got) >= _FEWEST_READS and (context := _take_context()):
            parts = (slice(at, at + _READS_A_CALL) for at in range(0, len(got), _READS_A_CALL))
            self._works = all(context.read(descriptors[at], reads.take(at), got[at], self._flags) for at in parts)
            _idle().append(context)  # This is skipped after an exception, which may have left events in it.
        missing: Indices = (got != reads.sizes).nonzero()[0]
        return missing


def _take_context() -> _Context | None:
    try:
        return _idle().pop()
    except IndexError:
        return None
