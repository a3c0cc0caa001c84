"""The stored form of `aioiter-cache-1`.

An entry is stored as pages that each end in a CRC-32 of the entry's name, the page's number and its bytes. Every read
checks the pages that it uses, so damage of any kind is only a miss.
"""

from __future__ import annotations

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
        try:
            seed = _seed(path)
            return all(_read_piece(descriptor, seed, start, target) for start, target in pieces)
        finally:
            os.close(descriptor)
    except OSError:
        return False


def _read_piece(descriptor: int, seed: int, start: int, target: memoryview) -> bool:
    first, skip = divmod(start, PAGE_BYTES)
    size = len(target)
    stored = memoryview(bytearray(-(-(skip + size) // PAGE_BYTES) * _STORED_PAGE))
    stored = stored[: system.read_into(descriptor, stored, first * _STORED_PAGE)]
    filled = 0
    for page_seed, at in enumerate(range(0, len(stored), _STORED_PAGE), seed + first):
        page = stored[at : at + _STORED_PAGE]
        if crc32(page, page_seed) != _RESIDUE:
            return False
        data = page[skip:-4][: size - filled]
        target[filled : (filled := filled + len(data))] = data
        skip = 0
    return filled == size


def _seed(path: str) -> int:
    return crc32(path.rpartition(os.sep)[2].encode()) >> 1
