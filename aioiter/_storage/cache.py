"""Read through a local cache that is filled in large blocks.

An entry is one block, stored as pages that each end in a CRC-32 of the entry's name, the page's number and its
bytes. Every read checks the pages that it uses, so damage of any kind is only a miss.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple
from zlib import crc32

import numpy as np

from aioiter._storage import system
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.depth import Depth
from aioiter._storage.files import Files
from aioiter._storage.options import ReadOptions
from aioiter._storage.ranges import Spans
from aioiter._threads.forks import ProcessLocal, process_lock
from aioiter._threads.lane import stepping_aside

BLOCK_BYTES = 1 << 20
_PAGE = 4096
_STORED_PAGE = _PAGE + 4
_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own
_BLOCKS_AT_ONCE = 32


def encode_entry(path: str, block: bytes | memoryview) -> bytes:
    seed, view = _seed(path), memoryview(block)
    pieces: list[bytes | memoryview] = []
    for number, at in enumerate(range(0, len(block), _PAGE)):
        page = view[at : at + _PAGE]
        pieces += page, crc32(page, seed + number).to_bytes(4, "little")
    return b"".join(pieces)


def read_entry(path: str, start: int, target: memoryview) -> bool:
    """Fill the target from the block in this entry. False if that is missing or damaged."""
    first, skip = divmod(start, _PAGE)
    size = len(target)
    stored = memoryview(bytearray(-(-(skip + size) // _PAGE) * _STORED_PAGE))
    try:
        descriptor = system.open_for_reading(path)
        try:
            end = system.read_into(descriptor, stored, first * _STORED_PAGE)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    filled = 0
    for seed, at in enumerate(range(0, end, _STORED_PAGE), _seed(path) + first):
        page = stored[at : min(at + _STORED_PAGE, end)]
        if crc32(page, seed) != _RESIDUE:
            return False
        data = page[skip:-4][: size - filled]
        target[filled : (filled := filled + len(data))] = data
        skip = 0
    return filled == size


@lru_cache(4096)
def _seed(path: str) -> int:
    return crc32(path.rpartition(os.sep)[2].encode()) >> 1


def entry_name(path: str, *traits: object) -> str:
    """A name for one version of one file, which is the same wherever its file system is mounted."""
    mount = path = os.path.realpath(path)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    return hashlib.blake2b(ascii((os.path.relpath(path, mount), traits)).encode(), digest_size=16).hexdigest()


class _Piece(NamedTuple):
    """The part of a span that lies in one block."""

    file: int
    offset: int
    target: memoryview


class _Turn:
    def __init__(self) -> None:
        self.lock = threading.Lock()


class CachedReads:
    def __init__(self, files: Files, depth: Depth, options: ReadOptions, read_source: Callable[[Spans], None]) -> None:
        assert options.cache_dir is not None
        self._files, self._depth, self._read_source = files, depth, read_source
        self._names: dict[int, str] = {}
        self._looking = process_lock()
        self._own: set[str] = set()
        self._folder = CacheFolder(os.fspath(options.cache_dir), options.cache_bytes, self._own)
        self._turns: ProcessLocal[weakref.WeakValueDictionary[str, _Turn]] = ProcessLocal(weakref.WeakValueDictionary)

    def read(self, spans: Spans) -> None:
        unnamed = list(set(spans.files) - self._names.keys())
        self._depth.each(lambda number: self._name(unnamed[number]), len(unnamed))
        with self._looking():  # threads that make many quick system calls only take the GIL from each other
            missing = [piece for piece in _cut_at_blocks(spans) if not self._look_up(piece)]
        if missing and self._folder.has_room:
            blocks = [list(pieces) for _, pieces in itertools.groupby(missing, self._path)]
            with stepping_aside():
                self._depth.spread(lambda number: self._fill(blocks[number]), len(blocks), _BLOCKS_AT_ONCE)
            missing = list(itertools.chain(*blocks))
        if missing:
            files, offsets, targets = map(list, zip(*missing, strict=True))
            self._read_source(Spans(files, offsets, targets))

    def _name(self, file: int) -> None:
        # Times on object stores have whole seconds, so the first bytes help to tell twins apart.
        version = self._files.version(file)
        head = bytes(self._fetch(file, 0, _PAGE))
        name = entry_name(self._files.absolute(file), version.size, version.modified, version.changed, head)
        self._own.add(name)
        self._names[file] = name

    def _fetch(self, file: int, offset: int, size: int) -> memoryview:
        block = np.empty(min(size, self._files.version(file).size - offset), np.uint8).data
        self._read_source(Spans([file], [offset], [block]))
        return block

    def _path(self, piece: _Piece) -> str:
        return self._folder.path(self._names[piece.file], piece.offset // BLOCK_BYTES)

    def _look_up(self, piece: _Piece) -> bool:
        return read_entry(self._path(piece), piece.offset % BLOCK_BYTES, piece.target)

    def _fill(self, pieces: list[_Piece]) -> None:
        """Fetch the pieces' block, unless another thread just has. Those that were filled leave the list."""
        path, start = self._path(pieces[0]), pieces[0].offset // BLOCK_BYTES * BLOCK_BYTES
        turn = self._turns().setdefault(path, _Turn())
        with turn.lock:
            pieces[:] = [piece for piece in pieces if not self._look_up(piece)]
            if not pieces or not self._folder.has_room:
                return
            block = self._fetch(pieces[0].file, start, BLOCK_BYTES)
            self._folder.store(path, encode_entry(path, block))
        self._files.using(pieces[0].file, partial(system.forget, start, len(block)))  # or memory would hold it twice
        while pieces:
            _, offset, target = pieces.pop()
            target[:] = block[offset - start :][: len(target)]


def _cut_at_blocks(spans: Spans) -> Iterator[_Piece]:
    for file, offset, target in zip(spans.files, spans.offsets, spans.targets, strict=True):
        while len(target) > (room := BLOCK_BYTES - offset % BLOCK_BYTES):
            yield _Piece(file, offset, target[:room])
            offset, target = offset + room, target[room:]
        yield _Piece(file, offset, target)
