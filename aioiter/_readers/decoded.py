"""Where the decoded rows of large blocks wait: in memory for reads in order, and else on the local disk."""

from __future__ import annotations

import contextlib
import errno
import os
import pickle
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns, Roles
from aioiter._core.errors import FormatError, StorageError
from aioiter._formats.gathering import gather
from aioiter._storage.files import Opener
from aioiter._storage.options import ReadOptions
from aioiter._storage.ranges import OFFSET_BITS
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import process_lock

RECENT_BYTES = 64 << 20
_OPEN_BLOCKS = 16
_SOUND = np.uint64(0x9E3779B97F4A7C15)  # What a stored row adds up to. It is not 0, so zeros are damage.
_TRAILER = struct.Struct("<QQ")  # Where a file's table of offsets starts, and where its header does.

# It gives a block's rows in pieces, of which damage ends with a piece that is just the error.
Decode: TypeAlias = Callable[[int], Iterator[Columns | FormatError]]


class _Decoding:
    """How far a block has been decoded. Its lock makes threads that want the same rows wait for one decoder."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pieces: Iterator[Columns | FormatError] | None = None
        self.row = 0


class RecentRows:
    """The pieces that were decoded last. It belongs to one process."""

    def __init__(self, decode: Decode, row_counts: Indices) -> None:
        self._decode, self._row_counts = decode, row_counts
        self._lock = threading.Lock()
        self._decodings: dict[int, _Decoding] = {}
        self._pieces: dict[tuple[int, int], tuple[Columns, int]] = {}  # By block and first row, with their bytes.
        self.restarts = 0  # How often a block has been begun.

    def read(self, block: int, rows: Indices, cancel: CancelToken) -> Iterator[Columns]:
        """`rows` ascend."""
        with self._lock:
            decoding = self._decodings[block] = self._decodings.pop(block, _Decoding())
            for oldest in list(self._decodings)[:-_OPEN_BLOCKS]:
                del self._decodings[oldest]
        while len(rows):
            cancel.raise_if_cancelled()
            with decoding.lock:
                found = self._piece_with(block, int(rows[0])) or self._advance(block, decoding, int(rows[0]))
            if isinstance(found, FormatError):
                yield failed(found, len(rows))
                return
            if found is not None:
                first, piece = found
                end = int(rows.searchsorted(first + len(piece)))
                yield piece.take(rows[:end] - first)
                rows = rows[end:]

    def _piece_with(self, block: int, row: int) -> tuple[int, Columns] | None:
        with self._lock:
            for (own, first), (piece, _) in self._pieces.items():
                if own == block and first <= row < first + len(piece):
                    self._pieces[own, first] = self._pieces.pop((own, first))
                    return first, piece
        return None

    def _advance(self, block: int, decoding: _Decoding, row: int) -> tuple[int, Columns] | FormatError | None:
        """Decode one more piece, and give it if it holds the row."""
        pieces, decoding.pieces = decoding.pieces, None  # After a failure, the block starts again.
        if pieces is None or decoding.row > row:
            pieces, decoding.row, self.restarts = self._decode(block), 0, self.restarts + 1
        piece = next(pieces)
        if isinstance(piece, FormatError):
            return piece
        first, nbytes = decoding.row, piece.nbytes
        decoding.row += len(piece)
        decoding.pieces = pieces if decoding.row < self._row_counts[block] else None
        with self._lock:
            self._pieces[block, first] = piece, nbytes
            total = sum(size for _, size in self._pieces.values())
            for oldest in list(self._pieces)[:-1]:
                if total > RECENT_BYTES or len(self._pieces) > 256:
                    total -= self._pieces.pop(oldest)[1]
        return (first, piece) if row < decoding.row else None


def failed(error: FormatError, count: int) -> Columns:
    return Columns({}, np.zeros(count, np.int64), {row: FormatError(error.reason) for row in range(count)})


class _Header(NamedTuple):
    """What a stored block's rows look like. A field with a type holds Python's numbers, which are quicker to store."""

    names: tuple[str, ...]
    types: tuple[np.dtype[Any] | None, ...]
    roles: Roles


class _Place(NamedTuple):
    number: int  # Among the open files.
    table_at: int
    header: int  # Among the different headers.


class StoredRows:
    """A file for each block, in which each row is a checksum and a pickle. Only this user can write to its folder."""

    def __init__(self, scratch: Scratch, decode: Decode, row_counts: Indices) -> None:
        self.scratch, self._decode, self._row_counts = scratch, decode, row_counts
        self._files = Opener(ReadOptions()).open()
        weakref.finalize(self, self._files.close)  # At exit, Windows could not remove files that are still open.
        self._lock = process_lock()
        self._stored = np.full((len(row_counts), len(_Place._fields)), -1)
        self._infos: list[FileInfo] = []
        self._headers: list[_Header] = []

    def missing(self, blocks: Indices) -> list[int]:
        return list(dict.fromkeys(blocks[self._stored[blocks, 0] < 0].tolist()))

    def store(self, block: int, cancel: CancelToken) -> None:
        path = self.scratch.obtain(
            block, partial(_write, self._decode(block), int(self._row_counts[block]), cancel), cancel
        )
        info = self._files.stat(path, cancel)
        with self._checked(info):
            table_at, header_at = _TRAILER.unpack(self._files.read_at(info, info.size - _TRAILER.size, 16, cancel))
            stored = self._files.read_at(info, header_at, info.size - _TRAILER.size - header_at, cancel)
            if not stored:
                raise struct.error
            (header,) = _loaded(np.frombuffer(stored, np.uint8), np.zeros(1, np.int64), np.array([len(stored)]))
        with self._lock():
            self._headers += [] if header in self._headers else [header]
            self._infos.append(info)
            self._stored[block] = _Place(len(self._infos) - 1, table_at, self._headers.index(header))

    def read(self, blocks: Indices, rows: Indices, cancel: CancelToken) -> Columns:
        """Rows of blocks that have been stored."""
        numbers, tables, headers = self._stored[blocks].T
        files = numbers << OFFSET_BITS
        buffer, starts = self._files.read(self._infos, files + tables + 8 * rows, np.full(len(rows), 16), cancel)
        offsets, ends = gather(buffer, starts, 16).view("<i8").T
        with self._checked(*(self._infos[number] for number in np.unique(numbers))):
            if not ((offsets >= 0) & (offsets < ends) & (ends <= tables)).all():
                raise struct.error
            buffer, starts = self._files.read(self._infos, files + offsets, ends - offsets, cancel)
            values = _loaded(buffer, starts, ends - offsets)
        groups = [np.flatnonzero(headers == each) for each in np.unique(headers)]
        parts = [
            _columns(self._headers[headers[group[0]]], [values[row] for row in group.tolist()]) for group in groups
        ]
        return parts[0] if len(parts) == 1 else Columns.join(parts).take(np.concatenate(groups).argsort())

    @contextlib.contextmanager
    def _checked(self, *infos: FileInfo) -> Iterator[None]:
        try:
            yield
        except struct.error:
            for info in infos:
                with contextlib.suppress(OSError):
                    os.remove(info.name)
            reason = "rows that were decoded to the local disk are damaged, and have been removed. Make a new reader"
            raise StorageError(errno.EIO, reason, self.scratch.folder) from None

    def close(self) -> None:
        self._files.close()
        self.scratch.close()


def _dumped(values: list[Any]) -> tuple[Array, Indices]:
    """The pickles end to end, and their sizes. Each is padded to whole words, and ends in one that checks their sum."""
    parts = []
    for value in values:
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        parts += [content, bytes(8 + -len(content) % 8)]
    sizes = np.fromiter(map(len, parts), np.int64).reshape(-1, 2).sum(axis=1)
    words, ends = np.frombuffer(bytearray().join(parts), np.uint64), sizes.cumsum() // 8
    if values:
        words[ends - 1] = _SOUND - np.add.reduceat(words, ends - sizes // 8)
    return words, sizes


def _loaded(buffer: Array, starts: Indices, sizes: Indices) -> list[Any]:
    """Summing is many times quicker than a CRC for each row, which would cost as much as unpickling it."""
    if ((starts | sizes) % 8).any():
        raise struct.error
    words, ends = buffer[: len(buffer) // 8 * 8].view(np.uint64), starts + sizes
    firsts, rows = np.unique(starts // 8, return_index=True)
    lasts = ends[rows] // 8 - 1
    sums = np.add.reduceat(words, np.column_stack([firsts, lasts]).ravel())[::2] + words[lasts]
    if (sums != _SOUND).any():
        raise struct.error
    view = buffer.data
    return [pickle.loads(view[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _write(pieces: Iterator[Columns | FormatError], count: int, cancel: CancelToken, file: IO[bytes]) -> None:
    sizes: list[int] = []
    header: _Header | None = None
    for piece in pieces:
        cancel.raise_if_cancelled()
        if isinstance(piece, FormatError):
            rows: list[Any] = [piece.reason] * (count - len(sizes))
        else:
            header = header or _header_of(piece)
            columns = [
                _plain(piece.fields[name], dtype) for name, dtype in zip(header.names, header.types, strict=True)
            ]
            rows = list(zip(*columns, strict=True)) or [()] * len(piece)
            for row, error in piece.errors.items():
                rows[row] = error.reason
        words, row_sizes = _dumped(rows)
        sizes += row_sizes.tolist()
        file.write(words.data)
    table_at = file.tell()
    file.write(np.cumsum([0, *sizes], dtype="<i8").tobytes())
    header_at = file.tell()
    file.write(_dumped([header or _Header((), (), Roles())])[0].tobytes() + _TRAILER.pack(table_at, header_at))


def _header_of(piece: Columns) -> _Header:
    types = [
        each.dtype if isinstance(each, np.ndarray) and each.ndim == 1 and each.dtype.kind in "biuf" else None
        for each in piece.fields.values()
    ]
    return _Header(tuple(piece.fields), tuple(types), piece.roles)


def _plain(column: Column, dtype: np.dtype[Any] | None) -> list[Any]:
    return column.tolist() if dtype is not None and isinstance(column, np.ndarray) else list(column)


def _columns(header: _Header, rows: list[Any]) -> Columns:
    errors = (
        {row: FormatError(each) for row, each in enumerate(rows) if isinstance(each, str)}
        if str in map(type, rows)
        else {}
    )
    for row in errors:
        rows[row] = (0,) * len(header.names)
    fields: dict[str, Column] = {}
    for name, dtype, values in zip(header.names, header.types, zip(*rows, strict=True), strict=True):
        if dtype is None:
            fields[name] = list(values)
        elif None in values:
            fields[name] = [None if each is None else dtype.type(each) for each in values]
        else:
            fields[name] = np.array(values, dtype)
    return Columns(fields, np.zeros(len(rows), np.int64), errors, header.roles)
