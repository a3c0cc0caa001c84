"""The rows of large blocks, decoded once for reads that jump about.

Consecutive blocks make a segment, which is decoded when one of its rows is first wanted. A little data is held in
memory. Otherwise each segment is a local copy, which the processes of a machine share and map.
"""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices, between, sorted_with_places
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import StorageError
from aioiter._formats.format import Format
from aioiter._readers import chunks
from aioiter._readers.catalog import Catalog
from aioiter._readers.chosen import ChosenBlocks
from aioiter._storage.derived import scratch_for, version_name
from aioiter._storage.mapping import mapped
from aioiter._storage.scratch import Scratch
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import Lazy, ProcessLocal, process_lock

HELD_BYTES = 32 << 20  # A data set of up to this size stays in memory. A process holds four times as much.
_SEGMENT_BYTES = 32 << 20
_MOST_SEGMENTS = 16384  # Linux allows a process about 65,000 mappings.
_DECODERS = 8
_VERSION = 2
_MOST_OVERESTIMATE = 8  # What a file says of its rows' size can be this far above the truth.

_holders: ProcessLocal[weakref.WeakSet[StoredRows]] = ProcessLocal(weakref.WeakSet)
_holders_lock = process_lock()


class _Segment(NamedTuple):
    chunks: list[chunks.Chunk]
    edges: Indices  # The first row of each chunk, and the count.
    nbytes: int


class StoredRows:
    """`decode` gives the rows of some consecutive blocks, in pieces."""

    def __init__(self, catalog: Catalog, stored: Format, decode: Callable[[Indices], Iterator[Columns]]) -> None:
        assert catalog.edges is not None
        self._catalog, self._format, self._decode = catalog, stored, decode
        self._files = catalog.shards.files
        count = max(min(catalog.total_bytes // _SEGMENT_BYTES, _MOST_SEGMENTS), 1)
        starts = catalog.edges[:-1] // -(-max(catalog.count, 1) // count)
        self._first_blocks = np.append(np.unique(starts, return_index=True)[1], len(starts))
        self._edges = catalog.edges[self._first_blocks]
        self._segments: dict[int, Lazy[_Segment]] = {}  # The oldest comes first.
        self._sizes: dict[int, int] = {}
        self._scratch: Lazy[Scratch] = Lazy()
        self._room = 0
        self._is_closed = False
        self.must_fit = False  # Whether it is an error if not all segments can be kept at once.
        with _holders_lock():
            held = sum(other.held_bytes for other in _holders())
            is_small = catalog.total_bytes <= min(HELD_BYTES, 4 * HELD_BYTES - held)
            self.held_bytes: int = max(catalog.total_bytes, 1) if is_small else 0
            if is_small:
                _holders().add(self)

    def require_room(self) -> None:
        """Raise if both the files' own word and the segments so far show that the rows cannot fit."""
        if self.held_bytes:
            return
        scratch, stated = self._scratch.get(self._open_scratch), self._catalog.total_bytes
        sizes = self._sizes.copy()
        rows = sum(int(self._edges[number + 1] - self._edges[number]) for number in sizes)
        projected = sum(sizes.values()) * self._catalog.count // rows if rows else stated // _MOST_OVERESTIMATE
        if max(min(stated, projected), sum(sizes.values())) > self._room:
            reason = (
                f"reading {self._format.name} in a random order decodes it to the local disk once, which takes about "
                f"{(projected if rows else stated) / 1e6:,.0f} MB, but there is room for {self._room / 1e6:,.0f}. Use "
                "shuffle=BlockShuffle(), or set TMPDIR or cache_dir to a folder with room, or raise "
                "scratch_bytes if that is set"
            )
            raise StorageError(errno.ENOSPC, reason, scratch.folder)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        ascending, places = sorted_with_places(positions)
        wanted = between(self._edges, ascending)
        onces = [self._segments.setdefault(number, Lazy()) for number, _ in wanted]
        absent = [at for at, once in enumerate(onces) if once.value is None]
        if absent:
            threads = min(max(self._files.plan.jobs, usable_cores()), _DECODERS)
            load = partial(self._load_once, [(wanted[at][0], onces[at]) for at in absent], cancel)
            self._files.each(load, len(absent), cancel, threads=threads)
        shares = []
        for once, (_, rows) in zip(onces, wanted, strict=True):
            assert once.value is not None
            found = once.value.chunks
            within = between(once.value.edges, rows) if len(found) > 1 else [(0, rows)]
            shares += [(found[at], own) for at, own in within]
        # Under a block shuffle, the windows' budget is to bound the memory.
        return chunks.gathered(shares, places, drops_pages=not self.must_fit)

    def close(self) -> None:
        self._is_closed = True
        self._segments.clear()
        self.held_bytes = 0
        if self._scratch.value is not None:
            self._scratch.value.close()

    def _load_once(self, wanted: list[tuple[int, Lazy[_Segment]]], cancel: CancelToken, at: int) -> None:
        number, once = wanted[at]
        if self.must_fit:
            self.require_room()
        once.get(partial(self._load, number, cancel))

    def _load(self, number: int, cancel: CancelToken) -> _Segment:
        blocks = np.arange(*self._first_blocks[number : number + 2])
        shards = np.unique(self._catalog.shards_of(blocks))
        self._catalog.open(shards, cancel)  # Opening may fail, and that is no fault of one row.
        try:
            return (self.held_bytes and self._held(blocks, cancel)) or self._copied(number, blocks, shards, cancel)
        finally:
            for shard in shards.tolist():  # A concat of many readers would otherwise run out of descriptors.
                self._files.release(self._catalog.shards.infos[shard])

    def _held(self, blocks: Indices, cancel: CancelToken) -> _Segment | None:
        """None if the rows turn out to be far larger than their file says."""
        content = bytearray()
        for piece in self._content(blocks, cancel):
            content += piece
            if len(content) > 2 * HELD_BYTES:
                self.held_bytes = 0
                return None
        self.held_bytes = max(self.held_bytes, len(content))
        return _segment(np.frombuffer(content, np.uint8), is_trusted=True, is_mapped=False)

    def _copied(self, number: int, blocks: Indices, shards: Indices, cancel: CancelToken) -> _Segment:
        scratch = self._scratch.get(self._open_scratch)
        # The folder may be named after a manifest, which misses a changed shard. So the name has the shards' versions.
        version = version_name(
            self._files, f"{blocks[0]} {len(blocks)}", [self._catalog.shards.infos[at] for at in shards]
        )
        is_own = False

        def content() -> Generator[bytes | memoryview, None, None]:
            nonlocal is_own
            is_own = True
            pieces = self._content(blocks, cancel)
            yield from _with_checksum(pieces) if scratch.is_kept else pieces

        while True:
            if self._is_closed:
                raise ValueError("the reader is closed")
            path = scratch.obtain(int(version, 16), content, cancel)
            with contextlib.suppress(FileNotFoundError):  # Someone has removed it already.
                segment = _opened(path, is_checked=scratch.is_kept)
                if segment is not None and segment.edges[-1] == self._edges[number + 1] - self._edges[number]:
                    break
                if is_own:
                    raise StorageError(errno.EIO, "rows that were just decoded to the local disk are damaged", path)
                os.remove(path)
        self._sizes[number] = segment.nbytes
        if self.must_fit:
            self.require_room()
        else:
            self._let_go()
        return segment

    def _let_go(self) -> None:
        """A copy that was removed to make room keeps its place on the disk for as long as it is mapped."""
        for oldest in list(self._sizes)[:-1]:
            if sum(self._sizes.copy().values()) <= self._room * 7 // 8:
                break
            self._sizes.pop(oldest, None)
            self._segments.pop(oldest, None)

    def _open_scratch(self) -> Scratch:
        shards, stored = self._catalog.shards, self._format
        sources = [self._files.versions[each.manifest] for each in shards.memberships] or shards.infos
        # A format that is not stable may decode otherwise in the next run, or in the next reader.
        decoder = repr(stored) if stored.is_stable else secrets.token_hex(8)
        kind = f"rows {_VERSION} {decoder} {[each.number for each in shards.memberships]}"
        no_rows = stored.decode(ChosenBlocks(self._catalog, self._first_blocks[:0], CancelToken()))
        scratch = scratch_for(self._files, kind, sources, may_keep=stored.is_stable and chunks.is_table(no_rows))
        self._room = scratch.room()
        weakref.finalize(self, self._segments.clear)  # At exit, Windows could not remove files that are still mapped.
        return scratch

    def _content(self, blocks: Indices, cancel: CancelToken) -> Iterator[bytes | memoryview]:
        for content in chunks.dumped(self._decode(blocks), has_keys=self._format.stores_keys):
            cancel.raise_if_cancelled()
            yield content


def _with_checksum(content: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    checksum = 0
    for piece in content:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield checksum.to_bytes(4)


def _opened(path: str, *, is_checked: bool) -> _Segment | None:
    """None if it is damaged. A cache may have been copied from elsewhere, so nothing in it is trusted."""
    stored = mapped(path)
    if is_checked:
        checksum, left = 0, len(stored) - 4
        with open(path, "rb") as file:  # Going through the mapping would read a page at a time.
            while left > 0 and (piece := file.read(min(left, 1 << 20))):
                checksum, left = zlib.crc32(piece, checksum), left - len(piece)
            if file.read() != checksum.to_bytes(4):
                return None
    try:
        return _segment(stored[:-4] if is_checked else stored, is_trusted=not is_checked, is_mapped=True)
    except (ValueError, LookupError, TypeError, OSError, StopIteration):
        return None


def _segment(stored: Array, *, is_trusted: bool, is_mapped: bool) -> _Segment:
    found = list(chunks.loaded(stored, is_trusted=is_trusted, is_mapped=is_mapped))[::-1]
    return _Segment(found, np.cumsum([0, *(len(chunk.columns) for chunk in found)]), len(stored))
