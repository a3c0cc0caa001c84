"""Which documents make up which row. Saved states depend on the result. Nothing here does I/O."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Indices

Lengths: TypeAlias = Callable[[Indices], Indices]

_STRIDE = 64  # Only one document in this many has its token offset stored, which saves memory.
_AT_ONCE = 1 << 20
_ROWS_A_POOL = 128


class Pieces(NamedTuple):
    """The stretches of documents that fill some rows, row after row. An `eos` counts as its document's last token."""

    rows: Indices
    documents: Indices
    starts: Indices
    ends: Indices


class EndToEnd:
    """Rows that are cut from all documents laid end to end.

    `totals` has the edges of some parts of the documents, and the tokens in each. A part's `lengths` are then asked for
    only once a row lies in it.
    """

    def __init__(
        self, lengths: Lengths, documents: int, length: int, overlap: int, totals: tuple[Indices, Indices] | None = None
    ) -> None:
        self._lengths, self._length, self._step = lengths, length, length - overlap
        self._width = min(_STRIDE, documents)
        self._edges = np.append(np.arange(0, documents, _AT_ONCE), documents) if totals is None else totals[0]
        strides = [np.arange(first, end, _STRIDE) for first, end in itertools.pairwise(self._edges.tolist())]
        self._firsts = np.concatenate([*strides, [documents]])  # The first document of each stride.
        self._first_strides = self._firsts.searchsorted(self._edges)
        self._is_marked = np.full(len(strides), totals is None)
        # A mark is the number of tokens before a stride. Until a part is marked, all of its marks equal its first.
        if totals is None:
            self._marks = np.concatenate([[0], *map(self._stride_totals, range(len(strides)))]).cumsum()
        else:
            self._marks = np.append(0, totals[1].cumsum()).repeat(np.append(np.diff(self._first_strides), 1))
        self._part_starts = self._marks[self._first_strides]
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
        self._mark(self._edges.searchsorted(documents, "right") - 1)
        strides = self._firsts.searchsorted(documents, "right") - 1
        within = documents - self._firsts[strides]
        starts = self._marks[strides] + (self._nearby(strides) * (np.arange(self._width) < within[:, None])).sum(axis=1)
        rows: Indices = np.minimum(starts // self._step, self.count)
        return rows

    def _stride_totals(self, part: int) -> Indices:
        lengths = self._lengths(np.arange(*self._edges[part : part + 2]))
        return np.add.reduceat(lengths, np.arange(0, len(lengths), _STRIDE))

    def _mark(self, parts: Indices) -> None:
        """Compute the marks of these parts, where that has not been done.

        Threads may race here. They write the same values, and a part's marks never mislead a search in another part.
        """
        parts = np.unique(parts[~self._is_marked[parts]])
        if len(parts):
            self._lengths(self._edges[parts])  # Asking for all parts at once lets the source open them concurrently.
        for part in parts.tolist():
            first, end = self._first_strides[part : part + 2]
            self._marks[first + 1 : end] = self._part_starts[part] + self._stride_totals(part)[:-1].cumsum()
            self._is_marked[part] = True

    def _nearby(self, strides: Indices) -> Indices:
        """The lengths of each stride's documents, filled up with zeros."""
        documents, ends = self._firsts[strides, None] + np.arange(self._width), self._firsts[strides + 1, None]
        lengths = self._lengths(np.minimum(documents, ends - 1).ravel()).reshape(documents.shape)
        return np.where(documents < ends, lengths, 0)

    def _find(self, tokens: Indices) -> tuple[Indices, Indices]:
        """The document that holds each token, and the token's place in it."""
        if not self._is_marked.all():
            self._mark(self._part_starts.searchsorted(tokens, "right") - 1)
        strides = self._marks.searchsorted(tokens, "right") - 1
        lengths, left = self._nearby(strides), tokens - self._marks[strides]
        are_before = lengths.cumsum(axis=1) <= left[:, None]
        return self._firsts[strides] + are_before.sum(axis=1), left - (lengths * are_before).sum(axis=1)


class WholeDocuments:
    """Rows of whole documents. Each pool of neighbours is packed by best fit, longest first, so reads stay local.

    A document that is longer than a row takes part as the pieces that `too_long` leaves of it.
    """

    def __init__(self, lengths: Indices, length: int, too_long: str, check: Callable[[], None]) -> None:
        self._cut = None if lengths.max(initial=0) <= length else _cut_to_fit(lengths, length, too_long)
        lengths = lengths if self._cut is None else self._cut.ends - self._cut.starts
        self._lengths = lengths
        self._members = np.empty(len(lengths), np.int64)
        sizes = [np.zeros(1, np.int64)]
        totals = lengths.cumsum()
        pool_starts = np.arange(0, totals[-1:].sum(), _ROWS_A_POOL * length)  # In tokens.
        pools = np.unique([0, *totals.searchsorted(pool_starts[1:]), len(lengths)])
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
        members = self._members[np.arange(len(own)) + (self._edges[rows] - counts.cumsum() + counts)[own]]
        if self._cut is None:
            return Pieces(own, members, np.zeros(len(own), np.int64), self._lengths[members])
        return Pieces(own, self._cut.documents[members], self._cut.starts[members], self._cut.ends[members])

    def first_rows(self, documents: Indices) -> Indices:
        members = documents if self._cut is None else self._cut.documents.searchsorted(documents)
        return self._edges.searchsorted(members).astype(np.int64)


def _cut_to_fit(lengths: Indices, length: int, too_long: str) -> Pieces:
    """What `too_long` leaves of each document. The pieces are not in rows yet."""
    counts = np.ones(len(lengths), np.int64)
    if too_long != "truncate":
        are_long = lengths > length
        counts[are_long] = -(-lengths[are_long] // length) if too_long == "split" else 0
    documents = np.arange(len(lengths)).repeat(counts)
    starts = (np.arange(len(documents)) - (counts.cumsum() - counts)[documents]) * length
    return Pieces(NO_POSITIONS, documents, starts, np.minimum(lengths[documents], starts + length))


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
