"""The decoded rows of large blocks that wait in memory, for reads that go in order."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, LazyColumn
from aioiter._threads.forks import ProcessLocal, process_lock

RECENT_BYTES = 64 << 20  # One reader keeps this much, and all others of the process together as much again.
_OPEN_BLOCKS, _MOST_PIECES = 16, 256

# Those that hold rows, with the one that decoded last at the end.
_holders: ProcessLocal[weakref.WeakValueDictionary[int, RecentRows]] = ProcessLocal(weakref.WeakValueDictionary)
_holders_lock = process_lock()


class _Decoding:
    """How far a block has been decoded. Its lock makes threads that want the same rows wait for one decoder."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pieces: Iterator[Columns] | None = None
        self.row = 0


class RecentRows:
    """The pieces that were decoded last. It belongs to one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._decodings: dict[int, _Decoding] = {}
        self._pieces: dict[tuple[int, int], tuple[Columns, int]] = {}  # By block and first row, with their bytes.
        self._bytes = 0
        self.restarts = 0  # How often a block has been begun.

    def lacks(self, blocks: list[int]) -> list[bool]:
        with self._lock:
            held = {block for block, _ in self._pieces}
        return [block not in held for block in blocks]

    def read(
        self, block: int, count: int, decode: Callable[[], Iterator[Columns]], rows: Indices, cancel: CancelToken
    ) -> Iterator[Columns]:
        """Some of the `count` rows of a block, which `decode` gives in pieces. `rows` ascend."""
        with self._lock:
            decoding = self._decodings[block] = self._decodings.pop(block, _Decoding())
            for oldest in list(self._decodings)[:-_OPEN_BLOCKS]:
                del self._decodings[oldest]
        while len(rows):
            cancel.raise_if_cancelled()
            with decoding.lock:
                found = self._piece_with(block, int(rows[0])) or self._advance(block, count, decode, decoding, rows[0])
            first, piece = found
            if end := int(rows.searchsorted(first + len(piece))):
                yield _some(piece, rows[:end] - first)
                rows = rows[end:]

    def clear(self) -> None:
        with self._lock:
            self._decodings, self._pieces, self._bytes = {}, {}, 0

    def _piece_with(self, block: int, row: int) -> tuple[int, Columns] | None:
        with self._lock:
            for (own, first), (piece, _) in reversed(self._pieces.items()):
                if own == block and first <= row < first + len(piece):
                    self._pieces[own, first] = self._pieces.pop((own, first))
                    return first, piece
        return None

    def _advance(
        self, block: int, count: int, decode: Callable[[], Iterator[Columns]], decoding: _Decoding, row: int
    ) -> tuple[int, Columns]:
        """Decode one more piece on the way to a row."""
        pieces, decoding.pieces = decoding.pieces, None  # After a failure, the block starts again.
        if pieces is None or decoding.row > row:
            pieces, decoding.row = decode(), 0
            self.restarts += 1
        first, piece = decoding.row, next(pieces)
        decoding.row += len(piece)
        decoding.pieces = pieces if decoding.row < count else None
        self._keep((block, first), piece)
        return first, piece

    def _keep(self, key: tuple[int, int], piece: Columns) -> None:
        nbytes = piece.nbytes
        with self._lock:
            self._bytes += nbytes - self._pieces.pop(key, (None, 0))[1]
            self._pieces[key] = piece, nbytes
            while len(self._pieces) > 1 and (self._bytes > RECENT_BYTES or len(self._pieces) > _MOST_PIECES):
                self._bytes -= self._pieces.pop(next(iter(self._pieces)))[1]
        with _holders_lock():
            holders = _holders()
            holders.pop(id(self), None)
            others = list(holders.values())
            while sum(other._bytes for other in others) > RECENT_BYTES or len(others) > _MOST_PIECES:
                holders.pop(id(others[0])).clear()
                del others[0]
            holders[id(self)] = self


def _some(piece: Columns, rows: Indices) -> Columns:
    """Arrow's columns cannot be changed, so all of one needs no copy."""
    if len(rows) != len(piece) or not np.array_equal(rows, np.arange(len(rows))):
        return piece.take(rows)
    fields = {name: each if isinstance(each, LazyColumn) else each.copy() for name, each in piece.fields.items()}
    return replace(piece, fields=fields, keys=piece.keys.copy(), errors=dict(piece.errors))
