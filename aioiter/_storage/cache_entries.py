"""The stored form of `aioiter-cache-1`.

An entry is stored as pages that each end in a CRC-32 of the entry's name, the page's number and its bytes. Every read
checks the pages that it uses, so damage of any kind is only a miss.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable
from zlib import crc32

from aioiter._storage.local import system

PAGE_BYTES = 4096
_STORED_PAGE = PAGE_BYTES + 4
_RESIDUE = 0x2144DF1C  # This is the CRC-32 of any bytes that end in their own.


def entry_name(location: str, *traits: object) -> str:
    return hashlib.blake2b(ascii((location, traits)).encode(), digest_size=16).hexdigest()


def encode_entry(path: str, content: bytes | memoryview) -> bytes:
    seed, view = _seed(path), memoryview(content)
    pieces: list[bytes | memoryview] = []
    for number, at in enumerate(range(0, len(content), PAGE_BYTES)):
        page = view[at : at + PAGE_BYTES]
        pieces += page, crc32(page, seed + number).to_bytes(4, "little")
    return b"".join(pieces)


def read_entry(path: str, pieces: Iterable[tuple[int, memoryview]]) -> bool:
    """Fill each target from its offset in the entry. False if the entry is missing, or any of that is damaged."""
    try:
        descriptor = system.open_for_reading(path)
    except OSError:
        return False
    try:
        seed = _seed(path)
        for start, target in pieces:
            first, skip = divmod(start, PAGE_BYTES)
            size, filled = len(target), 0
            stored = memoryview(
                system.read_at(descriptor, -(-(skip + size) // PAGE_BYTES) * _STORED_PAGE, first * _STORED_PAGE)
            )
            for at in range(0, len(stored), _STORED_PAGE):
                if crc32(page := stored[at : at + _STORED_PAGE], seed + first + at // _STORED_PAGE) != _RESIDUE:
                    return False
                length = min(len(page) - 4 - skip, size - filled)
                target[filled : filled + length] = page[skip : skip + length]
                filled, skip = filled + length, 0
            if filled != size:
                return False
        return True
    except (OSError, ValueError):  # The latter is for an entry that ends before the piece starts.
        return False
    finally:
        os.close(descriptor)


@functools.lru_cache(4096)
def _seed(path: str) -> int:
    return crc32(path.rpartition(os.sep)[2].encode()) >> 1
