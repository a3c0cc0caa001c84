"""The items of one IDX file: from memory if it fits, else from the file or from an inflated copy."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Generator, Iterable

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, is_ascending
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in, with_location
from aioiter._core.urls import join
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.gathering import gather
from aioiter._formats.idx import Header, parse_header
from aioiter._formats.manifest import DIGEST_END_BYTES
from aioiter._storage.compression import Inflater, compression_of
from aioiter._storage.derived import inflated_copy
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import Lazy, process_lock

_FEWEST_IN_A_RUN = 16


class IdxFile:
    """Opening reads the header. A compressed file is inflated too, as only its end holds its size and checksum."""

    header: Header

    def __init__(self, files: Files, path: str, cancel: CancelToken) -> None:
        self.path, self._files = path, files
        self._file = _stat(files, path, cancel)
        self._memory: Array | None = None
        self._in_memory: Array | None = None  # Which items `_memory` holds, until it holds them all.
        self._digest: Lazy[str] = Lazy()
        self._lock, self._buffers = process_lock(), BufferPool()
        with errors_in(path):
            head = files.read_at(self._file, 0, HEAD_BYTES, cancel)
            self.is_compressed = compression_of(head) is not None
            if self.is_compressed:
                size = self._inflate(cancel)
            else:
                self.header, size = parse_header(head), self._file.size
            self.whole_items = self.header.whole_items(size)
        self.fits_in_memory = size <= files.options.memory_bytes
        if self.fits_in_memory and self._memory is None:
            self._memory = np.empty((self.whole_items, *self.header.shape[1:]), self.header.dtype)
            self._in_memory = np.zeros(self.whole_items * bool(self.header.item_bytes), bool)

    @property
    def is_loaded(self) -> bool:
        return self._memory is not None and self._in_memory is None

    def digest(self, cancel: CancelToken) -> str:
        """A digest of the items at both ends, which is the same however the file is compressed."""
        count = min(-(-DIGEST_END_BYTES // max(self.header.item_bytes, 1)), self.whole_items)
        ends = np.concatenate([np.arange(count), np.arange(self.whole_items - count, self.whole_items)])
        is_at_hand = self.is_loaded or not self.header.item_bytes
        return self._digest.get(lambda: digest((self.items if is_at_hand else self._read)(ends, cancel)))

    def cut_off(self) -> FormatError:
        return with_location(self.header.cut_off(self.whole_items), path=self.path)

    def items(self, positions: Indices, cancel: CancelToken) -> Array:
        """Whole items, in a new array of the stored type."""
        shape = len(positions), *self.header.shape[1:]
        if not len(positions) or not self.header.item_bytes:
            return np.empty(shape, self.header.dtype)
        if self._memory is None:
            return self._read(positions, cancel)
        if (in_memory := self._in_memory) is not None and not in_memory[positions].all():
            # A rank that reads in order or by blocks needs only its share. Scattered reads cost more than the whole.
            if len(positions) >= _FEWEST_IN_A_RUN and is_ascending(positions) and self._files.plan.has_latency:
                self._memory[positions] = self._read(positions, cancel)
                in_memory[positions] = True
            else:
                self._load(self._memory, cancel)
        # With its default mode, `take` would fill a temporary array first.
        return self._memory.take(positions, 0, self._buffers.empty(shape, self.header.dtype), "clip")

    def _read(self, positions: Indices, cancel: CancelToken) -> Array:
        size = self.header.item_bytes
        offsets = self.header.nbytes + positions * size
        buffer, starts = self._files.read([self._file], offsets, np.full(len(positions), size), cancel)
        return gather(buffer, starts, size).view(self.header.dtype).reshape(len(positions), *self.header.shape[1:])

    def _load(self, memory: Array, cancel: CancelToken) -> None:
        with self._lock():
            if self._in_memory is not None:
                rest = memory.reshape(-1).view(np.uint8)
                for chunk in self._files.runs(self._file, cancel, self.header.nbytes, zeros_are_data=True):
                    rest[: len(chunk)] = np.frombuffer(chunk, np.uint8)[: len(rest)]
                    rest = rest[len(chunk) :]
                self._in_memory = None
                self._files.release(self._file)

    def _inflate(self, cancel: CancelToken) -> int:
        """Returns the inflated size."""
        with contextlib.closing(_inflated_idx(self._files.chunks(self._file, cancel))) as pieces:
            held = bytearray(next(pieces))
            self.header = parse_header(bytes(held[:HEAD_BYTES]))
            if self.header.file_bytes > self._files.options.memory_bytes:
                self._file = inflated_copy(self._files, self._file, cancel, _inflated_idx)
                return self._file.size
            for piece in pieces:
                held += piece
        shape = self.header.whole_items(len(held)), *self.header.shape[1:]
        items: Array = np.ndarray(shape, self.header.dtype, held, self.header.nbytes)
        self._memory = items if items.flags.aligned else items.copy()  # Or `take` would copy it all, every time.
        self._files.release(self._file)
        return len(held)


def _inflated_idx(chunks: Iterable[bytes]) -> Generator[bytes, None, None]:
    """The first piece holds the header. A file that is cut off is no error here, since its items come first."""
    inflater = Inflater(is_kept=True)
    pieces = itertools.chain.from_iterable(map(inflater.feed, itertools.chain(chunks, [b""])))
    head, size = b"", 0
    while len(head) < HEAD_BYTES and (piece := next(pieces, b"")):
        head += piece
    if len(head) < 4:
        inflater.require_end()
    file_bytes = parse_header(head).file_bytes
    for piece in itertools.chain([head], pieces):
        yield piece
        if (size := size + len(piece)) > file_bytes:
            return  # The file will be refused, so the rest is not needed.
    if size == file_bytes:
        inflater.require_end()


def _stat(files: Files, path: str, cancel: CancelToken) -> FileInfo:
    """Some tools unpack MNIST with a dot before "idx", and some leave it packed."""
    try:
        return files.stat(path, cancel)
    except FileNotFoundError as error:
        folder, name = os.path.split(path.removesuffix(".gz"))
        spellings = [re.sub(r"[-.](?=idx\d)", mark, name) + suffix for mark in "-." for suffix in ("", ".gz")]
        for other in (join(folder, spelling) for spelling in spellings if "idx" in name):
            if files.stat_if_there(other, cancel):
                raise FileNotFoundError(error.errno, f"{error.strerror} (but there is {other})", path) from None
        raise
