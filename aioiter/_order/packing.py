"""Which documents make up which row. Saved states depend on the result. Nothing here does I/O."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import Indices

Lengths: TypeAlias = Callable[[Indices], Indices]

_STRIDE = 64  # Only every so many documents have their place noted, which keeps that small.
_AT_ONCE = 1 << 20
_ROWS_A_POOL = 128


class Pieces(NamedTuple):
    """The stretches of documents that fill some rows, one row after another. A document's `eos` counts as its last."""

    rows: Indices
    documents: Indices
    starts: Indices
    ends: Indices


class EndToEnd:
    """Rows that are cut from all documents laid end to end."""

    def __init__(self, lengths: Lengths, documents: int, length: int, overlap: int) -> None:
        self._lengths, self._documents, self._length, self._step = lengths, documents, length, length - overlap
        sums = [np.zeros(1, np.int64)]
        for at in range(0, documents, _AT_ONCE):
            part = lengths(np.arange(at, min(at + _AT_ONCE, documents)))
            sums.append(np.add.reduceat(part, np.arange(0, len(part), _STRIDE)))
        self._marks = np.concatenate(sums).cumsum()
        self.count = max((int(self._marks[-1]) - length) // self._step + 1, 0)

    def pieces(self, rows: Indices) -> Pieces:
        firsts, offsets = self._find(rows * self._step)
        lasts, _ = self._find(rows * self._step + self._length - 1)
        counts = lasts - firsts + 1
        own, openings = np.arange(len(rows)).repeat(counts), counts.cumsum() - counts
        documents = np.arange(len(own)) + (firsts - openings)[own]
        starts, lengths = np.zeros(len(own), np.int64), self._lengths(documents)
        starts[openings] = offsets
        before = (lengths - starts).cumsum() - (lengths - starts)
        return Pieces(
            own, documents, starts, np.minimum(lengths, starts + self._length - (before - before[openings][own]))
        )

    def first_rows(self, documents: Indices) -> Indices:
        """About the row in which each of these documents starts."""
        strides, within = np.divmod(documents, _STRIDE)
        starts = self._marks[strides] + (self._nearby(strides) * (np.arange(self._width) < within[:, None])).sum(axis=1)
        rows: Indices = np.minimum(starts // self._step, self.count)
        return rows

    @property
    def _width(self) -> int:
        return min(_STRIDE, self._documents)

    def _nearby(self, strides: Indices) -> Indices:
        documents = strides[:, None] * _STRIDE + np.arange(self._width)
        lengths = self._lengths(np.minimum(documents, self._documents - 1).ravel()).reshape(documents.shape)
        return np.where(documents < self._documents, lengths, 0)

    def _find(self, tokens: Indices) -> tuple[Indices, Indices]:
        """The document that holds each token, and the token's place in it."""
        strides = self._marks.searchsorted(tokens, "right") - 1
        lengths, left = self._nearby(strides), tokens - self._marks[strides]
        are_before = lengths.cumsum(axis=1) <= left[:, None]
        return strides * _STRIDE + are_before.sum(axis=1), left - (lengths * are_before).sum(axis=1)


class WholeDocuments:
    """Rows of whole documents. Each pool of neighbours is packed by best fit, longest first, so reads stay local."""

    def __init__(self, lengths: Indices, length: int, check: Callable[[], None]) -> None:
        self._lengths, totals = lengths, lengths.cumsum()
        self._members, sizes = np.empty(len(lengths), np.int64), [np.zeros(1, np.int64)]
        pools = np.unique(
            [0, *totals.searchsorted(np.arange(0, totals[-1:].sum(), _ROWS_A_POOL * length)[1:]), len(lengths)]
        )
        for first, end in itertools.pairwise(pools.tolist()):
            check()
            rows = _best_fit(lengths[first:end], length)
            self._members[first:end] = first + rows.argsort(kind="stable")
            sizes.append(np.bincount(rows))
        self._edges = np.concatenate(sizes).cumsum()
        self.count = len(self._edges) - 1

    def pieces(self, rows: Indices) -> Pieces:
        counts = self._edges[rows + 1] - self._edges[rows]
        own = np.arange(len(rows)).repeat(counts)
        documents = self._members[np.arange(len(own)) + (self._edges[rows] - counts.cumsum() + counts)[own]]
        return Pieces(own, documents, np.zeros(len(own), np.int64), self._lengths[documents])

    def first_rows(self, documents: Indices) -> Indices:
        return self._edges.searchsorted(documents).astype(np.int64)


def _best_fit(lengths: Indices, length: int) -> Indices:
    """The row of each document."""
    order = (-lengths).argsort(kind="stable")
    rooms: list[tuple[int, int]] = []  # What is free in each row, and its number, in ascending order.
    chosen = []
    for size in lengths[order].tolist():
        at = bisect.bisect_left(rooms, (size, 0))
        room, row = rooms.pop(at) if at < len(rooms) else (length, len(rooms))
        bisect.insort(rooms, (room - size, row))
        chosen.append(row)
    rows = np.empty(len(lengths), np.int64)
    rows[order] = chosen
    return rows
