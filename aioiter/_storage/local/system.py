"""The system calls that differ between platforms."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import mmap
import os
import sys

CAN_HINT = hasattr(os, "posix_fadvise")
SHARES_DESCRIPTORS = hasattr(os, "preadv")  # Without it, each thread needs a descriptor to itself.

_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_EMPTY_PATH, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS = 0x1000, 0x2000, 0x7FF


def read_into(descriptor: int, target: memoryview, offset: int) -> int:
    """Fill the target, which can take several calls. Return less than its length only at the end of the file."""
    filled = _preadv(descriptor, [target], offset)
    while filled < len(target) and (got := _preadv(descriptor, [target[filled:]], offset + filled)):
        filled += got
    return filled


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """One read of a local file, which is short only at its end, or past 2 GiB."""
    if SHARES_DESCRIPTORS:
        return os.pread(descriptor, size, offset)
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


def _seek_and_read(descriptor: int, targets: list[memoryview], offset: int, /) -> int:
    os.lseek(descriptor, offset, os.SEEK_SET)
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        return file.readinto(targets[0])


_preadv = os.preadv if SHARES_DESCRIPTORS else _seek_and_read


_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def open_for_reading(path: str) -> int:
    """Opening a FIFO by mistake must not wait for a writer, so this starts with O_NONBLOCK."""
    try:
        return os.open(path, _READ_FLAGS | getattr(os, "O_NONBLOCK", 0))
    except BlockingIOError:  # Another process holds a lease on this regular file, and is now giving it up.
        return os.open(path, _READ_FLAGS)


def fresh_stat(descriptor: int) -> os.stat_result:
    """`fstat`, past the attribute cache in which a network mount still describes a file that was replaced."""
    if _statx is not None:
        answer = ctypes.create_string_buffer(256)  # This is a struct statx. Only the refresh matters.
        _statx(descriptor, b"", _AT_EMPTY_PATH | _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, answer)
    return os.fstat(descriptor)


def expect_random_reads(descriptor: int) -> None:
    """Switch off the kernel's read-ahead, which would spend the link on bytes that nobody wants."""
    if CAN_HINT:
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)


def hint(descriptor: int, offsets: list[int], sizes: list[int]) -> None:
    """Have the kernel start these reads. This blocks while the device's queue is full."""
    with contextlib.suppress(OSError):
        for offset, size in zip(offsets, sizes, strict=True):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_WILLNEED)


def forget(descriptor: int, offset: int, size: int) -> None:
    """Drop a range from the page cache. A size of 0 means to the end."""
    if CAN_HINT:
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def bypasses_page_cache(descriptor: int) -> bool:
    """Whether a FUSE daemon opened this file for direct I/O. The kernel then refuses to map it, with ENODEV."""
    try:
        mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ).close()
    except (OSError, ValueError) as error:
        return getattr(error, "errno", None) == errno.ENODEV
    return False


def descriptor_budget() -> int:
    """How many descriptors one reader may hold: a small share of the process's limit."""
    return min(max(_open_files_limit() // 8, 4), 256)


def socket_budget() -> int:
    """How many connections all readers together may hold."""
    return max(_open_files_limit() // 4, 4)


def _open_files_limit() -> int:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return limit if limit > 0 else 1 << 20
