"""The header of an IDX file: `00 00 type rank`, then a big-endian uint32 size for each axis."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import describe

_DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(name)
    for code, name in {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}.items()
}
MAX_RANK = 32  # Every supported NumPy can hold this many axes.
_MAX_ITEM_BYTES, _MAX_EMPTY_ITEMS = 1 << 44, 1 << 20


@dataclass(frozen=True)
class Header:
    """The type and the shape of a file's values."""

    dtype: np.dtype[Any]  # It is big-endian, as it is stored.
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return 4 + 4 * len(self.shape)

    @property
    def count(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def item_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def file_bytes(self) -> int:
        return self.offset(self.count)

    def offset(self, position: int) -> int:
        return self.nbytes + position * self.item_bytes

    def encode(self) -> bytes:
        codes = [code for code, dtype in _DTYPES.items() if dtype == self.dtype]
        if not codes:
            choices = ", ".join(dtype.name for dtype in _DTYPES.values())
            raise ValueError(f"IDX cannot store {self.dtype.name}; cast the array to one of {choices}")
        if len(self.shape) > MAX_RANK or max(self.shape, default=0) >= 2**32:
            raise ValueError(f"IDX stores up to {MAX_RANK} axes, each shorter than 2**32, not shape {self.shape}")
        return struct.pack(f">2xBB{len(self.shape)}I", codes[0], len(self.shape), *self.shape)

    def whole_items(self, file_bytes: int) -> int:
        """How many items a file of this size holds. Raises unless it is complete or merely cut off."""
        if file_bytes == self.file_bytes:
            return self.count
        swapped = Header(self.dtype, tuple(int.from_bytes(size.to_bytes(4), "little") for size in self.shape))
        if swapped.file_bytes == file_bytes:
            raise FormatError(
                f"the sizes in the header look byte-swapped: it claims shape {self.shape}, but the file holds "
                f"exactly {swapped.shape}. IDX is big-endian, and this was written little-endian",
                offset=4,
            )
        if file_bytes > self.file_bytes:
            raise FormatError(
                f"the file goes on after the {self.count:,} items that its header describes, so the header is "
                "wrong or something was appended",
                offset=self.file_bytes,
            )
        return (file_bytes - self.nbytes) // self.item_bytes

    def cut_off(self, whole_items: int) -> FormatError:
        return FormatError(
            f"the file is truncated: it is cut off after {whole_items:,} of the {self.count:,} items that its header "
            "describes; copy or download it again",
            offset=self.offset(whole_items),
            key=whole_items,
        )


def header_bytes(head: bytes) -> int:
    """How many bytes `parse_header` needs, judging by those that have arrived."""
    return 4 + 4 * min(head[3], MAX_RANK) if len(head) >= 4 else 4


def parse_header(head: bytes) -> Header:
    """Parse the start of a file: at least its `header_bytes`, or all of it if it is shorter."""
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _DTYPES:
        swapped = head[2:4] == b"\0\0" and head[1] in _DTYPES
        cause = "its header looks byte-swapped (little-endian)" if swapped else describe(head)
        raise FormatError(f"not an IDX file: {cause}", offset=0)
    rank = head[3]
    if rank > MAX_RANK:
        raise FormatError(f"the header claims {rank} axes, and the limit is {MAX_RANK}", offset=3)
    if len(head) < header_bytes(head):
        raise FormatError("the file is truncated: it is cut off inside its header", offset=len(head))
    header = Header(_DTYPES[head[2]], struct.unpack_from(f">{rank}I", head, 4))
    if math.prod(size or 1 for size in header.shape[1:]) > _MAX_ITEM_BYTES:
        raise FormatError(f"the header claims the impossible shape {header.shape}; it may be byte-swapped", offset=4)
    if header.count > _MAX_EMPTY_ITEMS and not header.item_bytes:  # The file's size could not confirm the count.
        raise FormatError(f"the header claims {header.count:,} items of the empty shape {header.shape[1:]}", offset=4)
    return header
