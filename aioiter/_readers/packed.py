"""The `Source` of `pack`: rows of tokens, each put together from stretches of its parent's samples."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import choice, integer
from aioiter._core.arrays import NO_POSITIONS, Array, Indices, digest
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns, Fields, Roles
from aioiter._core.errors import FormatError, warn
from aioiter._core.read_plan import for_records
from aioiter._items.padding import IGNORED, LOSS_MASKS
from aioiter._order.packing import EndToEnd, WholeDocuments
from aioiter._readers.description import Description, Fingerprint, Sequences, unknown
from aioiter._readers.documents import Documents, main_field
from aioiter._readers.handle import SourceHandle
from aioiter._readers.selection import View
from aioiter._readers.source import Source, or_all
from aioiter._threads.forks import Lazy

_CHANGES = {"truncate": "truncated", "split": "split", "drop": "dropped"}


@dataclass(frozen=True)
class Packing:
    """The arguments of `pack`."""

    length: int
    lengths: Any
    eos: int | None
    overlap: int
    whole: bool
    pad_id: int | None
    too_long: str

    def __post_init__(self) -> None:
        if integer("overlap", self.overlap) >= integer("length", self.length, 1):
            raise ValueError(f"overlap must be below the length, {self.length}, not {self.overlap}")
        for name in "eos", "pad_id":
            if getattr(self, name) is not None:
                integer(name, getattr(self, name), -(2**63))
        if self.whole and self.overlap:
            raise ValueError("whole=True splits no document, so rows cannot overlap")
        if self.pad_id is not None and not self.whole:
            raise ValueError("only whole=True pads, so pad_id needs it")
        if choice("too_long", self.too_long, ("error", *_CHANGES)) != "error" and not self.whole:
            raise ValueError("without whole=True, every sample is cut where a row ends, so too_long needs it")


class Packed(View):
    """Its positions are packed rows, not the parent's samples, so it replaces every fact that goes by position."""

    def __init__(self, parent: SourceHandle, packing: Packing, cancel: CancelToken) -> None:
        super().__init__(parent.open(cancel))
        self._packing, self._buffers = packing, BufferPool()
        self._count = count = self.parent.count(cancel)
        self._documents = Documents(self.parent, count, keeps=bool(parent.maps))
        self._too_long = 0
        self._told = None if packing.lengths is None else _checked_lengths(packing.lengths, count)
        self._stored = stored = self.parent.describe().sequences
        if self._told is None and stored is None:
            self._told = self._documents.measure(parent, cancel)
        elif self._told is None and stored is not None and stored.are_digested:
            self._told = stored.lengths(np.arange(count))
        # These are not methods, as the layout would then hold this view in a cycle, and with it the kept tokens.
        self._lengths = partial(_lengths_of, self._told, stored)
        spans_of = partial(_spans_of, self._lengths, packing.eos)
        self._layout: EndToEnd | WholeDocuments
        if packing.whole:
            spans = spans_of(np.arange(count))
            self._too_long = _count_too_long(spans, packing)
            self._layout = WholeDocuments(spans, packing.length, packing.too_long, cancel.raise_if_cancelled)
        else:
            self._layout = EndToEnd(spans_of, count, packing.length, packing.overlap, self._span_totals(stored))
        self._ramp = np.arange(packing.length, dtype=np.int64)
        self._digest: Lazy[str] = Lazy()
        self._is_bare = self.parent.read(NO_POSITIONS, cancel).roles.is_bare

    def _span_totals(self, stored: Sequences | None) -> tuple[Indices, Indices] | None:
        if self._told is not None or stored is None or stored.totals is None:
            return None
        edges, totals = stored.totals
        return edges, totals + np.diff(edges) * (self._packing.eos is not None)

    @property
    def known_count(self) -> int:
        return self._layout.count

    def in_parent(self, positions: Indices) -> Indices:
        """The document that each row starts with."""
        pieces = self._layout.pieces(positions)
        return pieces.documents[pieces.rows.searchsorted(np.arange(len(positions)))]

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields.names:
            return super().read_fields(fields, positions, cancel)
        return Columns({}, or_all(positions, self, cancel))

    def marked(self, parent: Fingerprint) -> Fingerprint:
        packing = self._packing
        lengths = self._digest.get(lambda: "" if self._told is None else digest(self._told.astype(np.int64)))
        own = f"pack {packing.length} {packing.eos} {packing.overlap} {packing.whole} {lengths}"
        own += f" {packing.too_long}" if self._too_long else ""
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} {own}")

    def describe(self) -> Description:
        facts = super().describe()
        return facts._replace(
            sample_bytes=8 * self._packing.length * (3 if self._packing.whole else 2),
            most_samples=None,
            plan=for_records(facts.plan),
            storage_order=unknown,
            block_edges=partial(self._block_edges, facts),
            part_numbers=unknown,
            find_types=None,
            schema=unknown,
            sequences=None,
            count_without_index=None,
            former=None,
            too_long=facts.too_long + self._too_long,
            # Each worker process would tokenise the documents again.
            is_portable=facts.is_portable if self._documents.kept is None else unknown,
        )

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        if self._documents.kept is None or not self._documents.kept.has_all:
            super().expect_scattered_reads(cancel)

    def close(self) -> None:
        if self._documents.kept is not None:
            self._documents.kept.close()

    def sizes(self, positions: Indices) -> Array:
        return Source.sizes(self, positions)

    def _block_edges(self, parent: Description) -> Indices | None:
        edges = parent.block_edges()
        if edges is None or parent.storage_order() is not None or not self.known_count:
            return None
        return np.concatenate([[0], self._layout.first_rows(edges[1:-1].clip(0, self._count - 1)), [self.known_count]])

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if not len(positions):
            return Columns({}, [], roles=Roles(is_bare=self._is_bare))
        rows, documents, starts, ends = self._layout.pieces(positions)
        lengths = self._lengths(documents)
        # A row that starts with an `eos` needs the token before it, whose label decides that of the `eos`.
        firsts, stops = np.minimum(starts, np.maximum(lengths - 1, 0)), np.minimum(ends, lengths)
        stretches, errors = self._stretches(documents, lengths, firsts, stops, cancel)
        bad_rows = {int(rows[at]): error for at, error in errors.items()}
        if not stretches:
            return Columns({}, positions.copy(), bad_rows)
        packing, sizes = self._packing, ends - starts
        main = main_field(stretches)
        if packing.whole and "labels" not in stretches:
            stretches["labels"] = _labels_from(stretches, main)
        is_last = np.append(rows[1:] != rows[:-1], True)
        spare = np.where(is_last, (packing.length - np.bincount(rows, sizes).astype(np.int64))[rows], 0)
        layout = np.stack([starts - firsts, ends > lengths, spare], axis=1)
        fields: dict[str, Column] = {
            name: self._joined(self._parts(name, name == main, values, layout), len(positions))
            for name, values in stretches.items()
        }
        fields["position_ids"] = self._position_ids(np.stack([sizes, spare], axis=1).ravel(), len(positions))
        if "labels" in fields and main != "labels":  # A model would learn a first token from the document before it.
            np.copyto(np.asarray(fields["labels"]), IGNORED, where=np.equal(fields["position_ids"], 0))
        return Columns(fields, positions.copy(), bad_rows, Roles(data_type=dict, is_bare=self._is_bare))

    def _stretches(
        self, documents: Indices, lengths: Indices, starts: Indices, ends: Indices, cancel: CancelToken
    ) -> tuple[dict[str, Column], dict[int, FormatError]]:
        """For each field, these stretches of the documents. Those of a bad document are zeros."""
        stored = self._stored
        if stored is not None and stored.read_stretches and np.array_equal(stored.lengths(documents), lengths):
            found = stored.read_stretches(documents, starts, ends, cancel)
            if not found.errors:
                return _sequence_columns(found), {}
        _, firsts, which = np.unique(documents, return_index=True, return_inverse=True)
        order = firsts.argsort()  # The parent sees from the order whether reads are scattered.
        wanted, which = documents[firsts[order]], order.argsort()[which]
        samples = self._documents.read(wanted, lengths[firsts[order]], cancel)
        fields = [None if isinstance(sample, FormatError) else sample for sample in samples]
        names = next(filter(None, fields), {}).keys()
        spans = list(zip(map(fields.__getitem__, which.tolist()), starts.tolist(), ends.tolist(), strict=True))
        stretches: dict[str, Column] = {
            name: [
                np.zeros(end - start, np.int64) if each is None else each[name][start:end] for each, start, end in spans
            ]
            for name in names
        }
        in_rows = enumerate(samples[row] for row in which.tolist())
        errors = {at: copy.copy(sample) for at, sample in in_rows if isinstance(sample, FormatError)}
        return stretches, errors

    def _position_ids(self, counts: Indices, rows: int) -> Array:
        """They start from 0 in each of the runs, which have these lengths. A row that is one run needs no more work."""
        ids, length = self._buffers.empty((rows, self._packing.length), np.int64), self._packing.length
        ids[:] = self._ramp
        firsts = counts.cumsum() - counts
        later = np.flatnonzero((firsts % length > 0) & (counts > 0))
        # Unlike NumPy's, a memoryview's copies keep the GIL, which would take longer to win back.
        flat, ramp = ids.reshape(-1).data, self._ramp.data
        for first, count in zip(firsts[later].tolist(), counts[later].tolist(), strict=True):
            flat[first : first + count] = ramp[:count]
        return ids

    def _parts(self, name: str, is_main: bool, stretches: Column, layout: Indices) -> Column:
        """Each stretch, its `eos` and the padding after it. In other fields, an `eos` repeats the value before it.

        For each stretch, `layout` has how many tokens to skip, whether an `eos` follows, and the padding's length.
        """
        if not layout.any():
            return stretches
        eos, pad_id = self._packing.eos, self._packing.pad_id
        filler = IGNORED if name == "labels" else 0
        if is_main:
            filler = (eos or 0) if pad_id is None else pad_id
        parts: list[Any] = []
        for stretch, (skipped, has_eos, spare) in zip(stretches, layout.tolist(), strict=True):
            parts.append(stretch[skipped:] if skipped else stretch)
            if has_eos:
                before = stretch[-1] if len(stretch) else 0
                is_token = is_main or (name == "labels" and before != IGNORED)
                parts.append(_repeated(int(eos if is_token and eos is not None else before), 1, stretch.dtype))
            if spare:
                parts.append(_repeated(filler, spare, stretch.dtype))
        return parts

    def _joined(self, parts: Column, rows: int) -> Array:
        joined = self._buffers.empty((rows, self._packing.length), np.int64)
        if not isinstance(parts, list):
            parts = [parts.reshape(-1)]
        elif all(part.dtype == parts[0].dtype and part.flags.c_contiguous for part in parts):
            # NumPy would drop the GIL for each part, and winning it back takes longer than the copy.
            parts = [np.frombuffer(b"".join(parts), parts[0].dtype)]
        np.concatenate(parts, out=joined.reshape(-1), casting="unsafe")
        return joined


def _repeated(value: int, count: int, dtype: np.dtype[Any]) -> Array:
    """`count` copies of a value, in `dtype` if it fits, since parts of one type are quicker to join."""
    return np.full(count, value, dtype if np.can_cast(np.min_scalar_type(value), dtype) else np.int64)


def _checked_lengths(lengths: Any, count: int) -> Array:
    array = np.asarray(lengths)
    if array.shape != (count,) or (count and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise ValueError(
            f"lengths must be a whole number from 0 up for each of the {count:,} samples, not {array!r:.60}"
        )
    return array


def _lengths_of(told: Array | None, stored: Sequences | None, documents: Indices) -> Indices:
    if told is not None:
        return np.asarray(told[documents], np.int64)
    assert stored is not None
    return stored.lengths(documents)


def _spans_of(lengths: Callable[[Indices], Indices], eos: int | None, documents: Indices) -> Indices:
    return lengths(documents) + (eos is not None)


def _count_too_long(spans: Indices, packing: Packing) -> int:
    positions = np.flatnonzero(spans > packing.length)
    if len(positions) and packing.too_long == "error":
        raise ValueError(
            f"the sample at position {positions[0]} takes {spans[positions[0]]:,} tokens, but whole=True has rows of "
            f'{packing.length:,}. For the {len(positions):,} that are too long, pass too_long="truncate", "split" or '
            '"drop"'
        )
    if len(positions):
        change = _CHANGES[packing.too_long]
        warn(f"pack has {change} {len(positions):,} of {len(spans):,} samples, as a row has {packing.length:,} tokens")
    return len(positions)


def _labels_from(stretches: dict[str, Column], main: str) -> Column:
    labels = stretches[main]
    for masks in (stretches[name] for name in LOSS_MASKS if name in stretches):
        labels = [np.where(mask, each.astype(np.int64), IGNORED) for each, mask in zip(labels, masks, strict=True)]
    return labels


def _sequence_columns(columns: Columns) -> dict[str, Column]:
    """The stretches that a source has read, by the names that a document would have."""
    return {
        "labels" if columns.roles.label == (name,) == ("label",) else name: column
        for name, column in columns.fields.items()
        if np.ndim(column[0])
    }
