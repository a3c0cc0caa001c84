"""A record is a length, a checksum of that, the payload and a checksum of that. Both are masked CRC32C."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, read_only
from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra
from aioiter._formats.diagnose import CUT_OFF
from aioiter._formats.gathering import gather
from aioiter._formats.scanning import Findings, HeaderScanner

HEADER = struct.Struct("<QI")
FRAME_BYTES = 16
BAD_LENGTH = "the checksum of the record's length is wrong; the file is damaged"

_SEARCH_BYTES = 64 << 10


@functools.cache
def crc32c() -> Callable[[Any], int]:
    with needs_extra("tfrecord", "TFRecord"):
        import google_crc32c
    return google_crc32c.value  # type: ignore[no-any-return]


def masked(crc: Any) -> Any:
    """Apply TFRecord's mask to one checksum, or to an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    parts = len(payload).to_bytes(8, "little"), payload
    return b"".join(each for part in parts for each in (part, masked(crc32c()(part)).to_bytes(4, "little")))


def record_bytes(head: bytes) -> int | None:
    if len(head) < HEADER.size:
        return None
    length, checksum = HEADER.unpack_from(head)
    return length + FRAME_BYTES if checksum == masked(crc32c()(head[:8])) else None


@functools.cache
def _length_tables() -> tuple[int, Array]:
    """A CRC is linear, so that of eight bytes is that of eight zeros, changed by one table entry for each byte."""
    zero = crc32c()(bytes(8))
    changes = [[crc32c()((value << 8 * at).to_bytes(8, "little")) ^ zero for value in range(256)] for at in range(8)]
    return zero, np.array(changes, np.uint32).ravel()


def _sound_lengths(heads: Array) -> Array:
    zero, tables = _length_tables()
    crcs = np.bitwise_xor.reduce(tables.take(heads[:, :8].T + np.arange(0, 2048, 256)[:, None]), 0) ^ np.uint32(zero)
    return masked(crcs) == heads.view("<u4")[:, 2]  # type: ignore[no-any-return]


def unframe(
    buffer: Array, starts: Indices, sizes: Indices
) -> tuple[Indices, Indices, dict[int, FormatError], dict[int, int]]:
    """Where each payload starts and ends, the rows that are bad, and the bytes that the incomplete ones need."""
    heads = gather(buffer, starts, HEADER.size)
    words = heads.view("<u4").astype(np.int64)
    needed = words[:, 0] + (np.minimum(words[:, 1], 1 << 20) << 32) + FRAME_BYTES
    is_framed = _sound_lengths(heads) & (sizes >= HEADER.size)
    is_whole = is_framed & (needed == sizes)
    begins = np.where(is_whole, starts + HEADER.size, 0)
    ends = np.where(is_whole, starts + sizes - 4, 0)
    # The library refuses memory that could be written to.
    fixed = read_only(buffer)
    checksum = crc32c()
    crcs = np.array(
        [checksum(fixed[begin:end]) for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)], np.uint32
    )
    errors, incomplete = {}, {}
    for row in np.flatnonzero(~is_whole | (masked(crcs) != gather(buffer, ends, 4).view("<u4")[:, 0])).tolist():
        begins[row] = ends[row] = 0
        if sizes[row] < HEADER.size or (is_framed[row] and needed[row] > sizes[row]):
            incomplete[row] = int(needed[row]) if is_framed[row] else FRAME_BYTES
        elif is_whole[row]:
            errors[row] = FormatError("the checksum of the record's content is wrong; the file is damaged")
        else:
            errors[row] = FormatError("the record is shorter than its index says" if is_framed[row] else BAD_LENGTH)
    return begins, ends, errors, incomplete


class FrameScanner(HeaderScanner):
    """After a damaged length, it goes on at the next place where a length has the right checksum."""

    _is_searching = False

    def _scan(self, data: bytes, first: int, found: Findings) -> None:
        at, last = self._next - first, len(data) - HEADER.size
        while at <= len(data):
            if self._start is not None and not self._is_searching:
                found.add(self._start, first + at - self._start, self._fault)
                self._start = self._fault = None
            if at > last:
                break
            if self._is_searching:
                places = np.arange(at, min(at + _SEARCH_BYTES, last + 1))
                is_start = _sound_lengths(gather(np.frombuffer(data, np.uint8), places, HEADER.size))
                self._is_searching = not is_start.any()
                at += len(places) if self._is_searching else int(is_start.argmax())
            elif (size := record_bytes(data[at : at + HEADER.size])) is None:
                self._start, self._fault, self._is_searching = first + at, BAD_LENGTH, True
            elif too_large := self._too_large(size):
                found.add(first + at, 0, too_large)
                at += size
            else:
                self._start, self._fault = first + at, None
                at += size
        self._next = first + at

    def _finish(self, found: Findings) -> None:
        if self._start is not None or self._held:
            found.add(self._next if self._start is None else self._start, 0, self._fault or CUT_OFF)
        self._start = None
