"""Plan reads: sort byte ranges and merge neighbours. An address is a file's number and an offset, in one integer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._storage.store import FileInfo, Reads

OFFSET_BITS = 44
MAX_OFFSET = (1 << OFFSET_BITS) - 1
MAX_FILES = 1 << (62 - OFFSET_BITS)

_MANY_RANGES = 128  # Fewer ranges can all be in flight at once, so merging them gains nothing.
_PAGE_BYTES = 4096  # The kernel reads whole pages anyway.


def address(file: int, offset: int = 0) -> int:
    return file << OFFSET_BITS | offset


def file_and_offset(address: int) -> tuple[int, int]:
    return address >> OFFSET_BITS, address & MAX_OFFSET


class MergedRanges(NamedTuple):
    """Reads in the order of their addresses, which fill one buffer from end to end."""

    addresses: Indices
    sizes: Indices
    wanted_starts: Indices  # Where in that buffer each of the ranges that were asked for starts.

    def into(self, files: Sequence[FileInfo], buffer: Array) -> Reads:
        numbers, offsets, sizes = self.addresses >> OFFSET_BITS, self.addresses & MAX_OFFSET, self.sizes
        return Reads(files, numbers, offsets, sizes, sizes.cumsum() - sizes, buffer, np.zeros(len(sizes), bool))


def merge_ranges(addresses: Indices, sizes: Indices, gap_bytes: int, request_bytes: int) -> MergedRanges:
    """Merge one or more ranges, which may overlap and repeat. A read takes no more ranges past `request_bytes`."""
    order = addresses.argsort()
    begins = addresses[order]
    ends = begins + sizes[order]
    reach = np.maximum.accumulate(ends)
    gaps = begins[1:] - reach[:-1]
    # Reading through gaps pays where there are many, and most are small. Otherwise it would only take from the link.
    is_dense = gap_bytes <= _PAGE_BYTES or (
        len(gaps) >= _MANY_RANGES and 2 * (gaps > gap_bytes).sum() < (gaps > _PAGE_BYTES).sum()
    )
    opens = np.ones(len(begins), bool)
    opens[1:] = gaps > (gap_bytes if is_dense else _PAGE_BYTES)
    stretches = (begins - np.maximum.accumulate(begins * opens)) // request_bytes
    opens[1:] |= stretches[1:] != stretches[:-1]
    firsts = opens.nonzero()[0]
    merged_sizes = reach[np.concatenate([firsts[1:], [0]]) - 1] - begins[firsts]
    starts = np.empty_like(begins)
    starts[order] = begins + (merged_sizes.cumsum() - merged_sizes - begins[firsts])[opens.cumsum() - 1]
    return MergedRanges(begins[firsts], merged_sizes, starts)
