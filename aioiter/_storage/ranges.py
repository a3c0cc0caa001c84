"""Plan reads: sort byte ranges and merge neighbours. An address is a file's number and an offset, in one integer."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices

OFFSET_BITS = 44
MAX_OFFSET = (1 << OFFSET_BITS) - 1
MAX_FILES = 1 << (63 - OFFSET_BITS)

_FEW = 500
_MAX_GAP = 4096  # the kernel reads whole pages anyway
SPAN_BYTES = 1 << 20  # a merged read takes no more ranges past this, so that a long run is shared among threads


def address(file: int, offset: int = 0) -> int:
    return file << OFFSET_BITS | offset


def file_and_offset(address: int) -> tuple[int, int]:
    return address >> OFFSET_BITS, address & MAX_OFFSET


class Spans(NamedTuple):
    """Reads to make, sorted by file: each fills its target from its offset on."""

    files: list[int]
    offsets: list[int]
    targets: list[memoryview]
    # Makes the reads from one number to another in a single call if it can, and returns the first not made.
    at_once: Callable[[int, int], int] | None = None


class Plan(NamedTuple):
    """Merged reads in the order of their addresses, and the one buffer that they fill."""

    addresses: Indices
    sizes: Indices
    starts: Indices  # in the buffer
    buffer: Array

    def take(self, chosen: Array | slice) -> Plan:
        return Plan(self.addresses[chosen], self.sizes[chosen], self.starts[chosen], self.buffer)

    def spans(self, at_once: Callable[[int, int], int] | None = None) -> Spans:
        addresses, view = self.addresses, self.buffer.data
        places = zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)
        targets = [view[start:end] for start, end in places]
        return Spans((addresses >> OFFSET_BITS).tolist(), (addresses & MAX_OFFSET).tolist(), targets, at_once)


def _sorting_order(values: Indices) -> Indices:
    if len(values) > _FEW:
        return values.argsort()
    # NumPy drops the GIL to sort, and winning it back takes longer than this.
    return np.array(sorted(range(len(values)), key=values.tolist().__getitem__))


def plan_reads(addresses: Indices, sizes: Indices) -> tuple[Plan, Indices]:
    """The plan for one or more ranges, and where each will be in its buffer. They may overlap and repeat."""
    order = _sorting_order(addresses)
    begins = addresses[order]
    ends = begins + sizes[order]
    opens = np.ones(len(begins), bool)
    opens[1:] = begins[1:] > np.maximum.accumulate(ends)[:-1] + _MAX_GAP
    stretches = (begins - np.maximum.accumulate(begins * opens)) // SPAN_BYTES
    opens[1:] |= stretches[1:] != stretches[:-1]
    firsts = opens.nonzero()[0]
    span_addresses = begins[firsts]
    span_sizes = np.maximum.reduceat(ends, firsts) - span_addresses
    span_ends = span_sizes.cumsum()
    span_starts = span_ends - span_sizes
    starts = np.empty_like(begins)
    starts[order] = begins + (span_starts - span_addresses)[opens.cumsum() - 1]
    return Plan(span_addresses, span_sizes, span_starts, np.empty(span_ends[-1], np.uint8)), starts
