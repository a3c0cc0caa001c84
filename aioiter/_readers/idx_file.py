"""The items of one IDX file: from memory if it fits, else from the file or from an inflated copy."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError, errors_in, with_location
from aioiter._formats.idx import MAX_HEADER_BYTES, Header, parse_header
from aioiter._storage.inflate import Inflater, is_compressed
from aioiter._storage.ranges import address
from aioiter._storage.source import Source
from aioiter._storage.spool import Spool
from aioiter._threads.once import Lazy


class IdxFile:
    """Opening reads the header. A compressed file is inflated too, as only its end holds its size and checksum."""

    header: Header

    def __init__(self, source: Source, file: int, memory_bytes: int) -> None:
        self.path = source.files.paths[file]
        self._source, self._file = source, file
        self._spool: Spool | None = None
        self._loaded: Lazy[Array] = Lazy()
        with errors_in(self.path):
            head = source.read_at(file, 0, MAX_HEADER_BYTES)
            if is_compressed(head):
                self._spool = self._inflate(memory_bytes)
            else:
                self.header = parse_header(head)
            size = self._spool.size if self._spool else source.size(file)
            self.whole_items = self.header.whole_items(size)
        self._fits = size <= memory_bytes

    def cut_off(self) -> FormatError:
        return with_location(self.header.cut_off(self.whole_items), path=self.path)

    def items(self, positions: Indices, *, load_all: bool) -> Array:
        """Whole items, in a new array of the stored type."""
        if not len(positions) or not self.header.item_bytes:
            return np.empty((len(positions), *self.header.shape[1:]), self.header.dtype)
        if self._fits and (load_all or self._spool):
            return self._loaded.get(self._load).take(positions, axis=0)
        offsets = self.header.nbytes + positions * self.header.item_bytes
        sizes = np.full(len(positions), self.header.item_bytes)
        buffer, starts = (self._spool or self._source).read(offsets + address(0 if self._spool else self._file), sizes)
        return self._as_items(sliding_window_view(buffer, self.header.item_bytes)[starts], 0, len(positions))

    def _load(self) -> Array:
        if self._spool and self._spool.memory is not None:
            return self._as_items(self._spool.memory, self.header.nbytes, self.whole_items)
        content, at = np.empty(self._source.size(self._file), np.uint8), 0
        for chunk in self._source.chunks(self._file, self.header.nbytes):
            content[at : at + len(chunk)] = np.frombuffer(chunk, np.uint8)
            at += len(chunk)
        self._source.files.put_away(self._file)
        return self._as_items(content, 0, self.whole_items)

    def _as_items(self, buffer: bytearray | Array, offset: int, count: int) -> Array:
        items: Array = np.ndarray((count, *self.header.shape[1:]), self.header.dtype, buffer, offset)
        return items if items.flags.aligned else items.copy()  # or `take` would copy it all, every time

    def _inflate(self, memory_bytes: int) -> Spool:
        inflater, spool = Inflater(), Spool(memory_bytes)
        chunks = itertools.chain(self._source.chunks(self._file), [b""])
        pieces = itertools.chain.from_iterable(map(inflater.feed, chunks))
        head = b""
        while len(head) < MAX_HEADER_BYTES and (piece := next(pieces, b"")):
            head += piece
        if len(head) < 4:
            inflater.require_end()
        self.header = parse_header(head)
        for piece in itertools.chain([head], pieces):
            spool.write(piece)
            if spool.size > self.header.file_bytes:
                return spool  # which will be refused, so the rest is not needed
        if spool.size == self.header.file_bytes:  # with less, the items that are there come before the error
            inflater.require_end()
        self._source.files.put_away(self._file)
        return spool
