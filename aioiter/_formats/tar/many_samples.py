"""Take apart many samples at once, if they all have the same fields in the same order under plain headers."""

from __future__ import annotations

import re

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._formats.gathering import gather
from aioiter._formats.tar.members import BLOCK, key_and_field

_FEWEST_ROWS = 8
_SIZE_DIGITS, _CHECKSUM_DIGITS = np.arange(124, 135), np.arange(148, 154)
_DIGITS = np.concatenate([_SIZE_DIGITS, _CHECKSUM_DIGITS])
# A row of digits times this gives the size, the stored checksum, and what the checksum's own digits add to the sum.
_WEIGHTS = np.zeros((len(_DIGITS), 3))
_WEIGHTS[:11, 0], _WEIGHTS[11:, 1], _WEIGHTS[11:, 2] = 8.0 ** np.arange(11)[::-1], 8.0 ** np.arange(6)[::-1], 1
_ODD_KEY = re.compile(rb"\.[^/\0]*\0|/\0|\0\0|\0__")
_TIMES_ONLY = re.compile(rb"(?:\d\d [acm]time=[\d.]+\n|\0+)*+")


def common_fields(
    buffer: Array, starts: Indices, sizes: Indices
) -> tuple[list[str], dict[str, tuple[Indices, Indices]]] | None:
    """The keys, and where each field starts and ends in each row. None means that the rows are not so regular."""
    if len(starts) < _FEWEST_ROWS or not sizes.all():
        return None
    at, ends = starts, starts + sizes
    keys = b""
    fields: dict[str, tuple[Indices, Indices]] = {}
    while (at < ends).all():
        blocks = gather(buffer, at, BLOCK)
        if (lengths := _content_sizes(blocks)) is None:
            return None
        begins = at + BLOCK
        at = begins + (lengths + BLOCK - 1 & -BLOCK)
        if blocks[0, 156] == ord("x"):  # Python's tarfile writes one of these for the fraction of a second.
            longest = int(lengths.max())
            if longest > BLOCK or not _TIMES_ONLY.fullmatch(gather(buffer, begins, longest + 1).tobytes()):
                return None
            continue
        names = np.ndarray(len(blocks), "S100", blocks, strides=(BLOCK,)).tolist()
        key, field = key_and_field(names[0].decode(errors="surrogateescape"))
        if key is None or blocks[0, 156] != ord("0") or field.lower() in fields or blocks[:, 345].any():
            return None
        joined, ending = b"\0".join([*names, b""]), f".{field}\0".encode(errors="surrogateescape")
        stems = joined.replace(ending, b"\0")
        keys = keys or stems
        if len(joined) - len(stems) != len(names) * (len(ending) - 1) or stems != keys:
            return None
        fields[field.lower()] = begins, begins + lengths
    listed = keys.decode(errors="surrogateescape").split("\0")[:-1]
    is_plain = len(listed) == len(starts) and not _ODD_KEY.search(b"\0" + keys)
    # A shard's last sample may run on to the end mark.
    is_whole = all(at[row] < ends[row] and not buffer[at[row] : ends[row]].any() for row in np.flatnonzero(at != ends))
    return (listed, fields) if is_plain and is_whole else None


def _content_sizes(blocks: Array) -> Indices | None:
    """The size that each header states, or None unless all are sound headers of one type."""
    digits = blocks[:, _DIGITS] - ord("0")
    sizes, stored, own = np.einsum("rd,dn->nr", digits, _WEIGHTS).astype(np.int64)
    # The checksum is six digits, a zero and a space, and is taken as if it were eight spaces.
    total = np.einsum("rb->r", blocks, dtype=np.uint32) - own - 6 * ord("0") + 7 * ord(" ")
    is_odd = (
        (total != stored) | (blocks[:, 156] != blocks[0, 156]) | (blocks[:, 135] > ord(" ")) | (blocks[:, 154] != 0)
    )
    return None if digits.max() > 7 or is_odd.any() else sizes
