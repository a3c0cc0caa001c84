"""The text index of a RecordIO file: a line of `key<TAB>offset` for each record."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._formats.number_pairs import parse_pairs
from aioiter._formats.scanning import MAX_RECORD_BYTES

MAX_OFFSET = 2**44 - 1
_ROWS_AT_ONCE = 1 << 18  # This bounds the temporary arrays for a large index.


def index_names(path: str) -> list[str]:
    """The name that writers use, and then the one that version 0.1.0 used, if that differs."""
    stem, suffix = os.path.splitext(path)
    replaced = stem + (".IDX" if suffix.isupper() else ".idx")
    return [replaced] if suffix in (".rec", ".REC", "") else [f"{path}.idx", replaced]


def distances_to_next(offsets: Indices, file_bytes: int) -> Array:
    """The bytes from each offset to the next higher one, or to the file's end."""
    ascending = bool((offsets[1:] > offsets[:-1]).all())
    ordered = offsets if ascending else np.sort(offsets)
    distances = np.empty(len(offsets), np.uint32)
    for at in range(0, len(offsets), _ROWS_AT_ONCE):
        starts = offsets[at : at + _ROWS_AT_ONCE]
        following = np.arange(at + 1, at + 1 + len(starts)) if ascending else ordered.searchsorted(starts, "right")
        ends = np.minimum(ordered.take(following, mode="clip"), file_bytes)
        ends[following >= len(ordered)] = file_bytes
        distances[at : at + _ROWS_AT_ONCE] = np.clip(ends - starts, 0, MAX_RECORD_BYTES)
    return distances


def parse_index(chunks: Iterable[bytes], max_offset: int) -> tuple[Indices, Indices]:
    """The keys and the offsets, in the order of their lines."""
    return parse_pairs(chunks, max_offset, "a key and an offset")


def index_line(key: object, offset: int) -> bytes:
    return f"{key}\t{offset}\n".encode()
