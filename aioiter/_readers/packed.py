"""The `Source` of `pack`: rows of tokens, each put together from stretches of its parent's samples."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import NO_POSITIONS, Array, Indices, digest
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns, Fields, Roles
from aioiter._core.errors import FormatError
from aioiter._items.samples import Sample, as_sample, is_absent, samples_or_errors
from aioiter._items.stacking import are_numeric
from aioiter._order.packing import EndToEnd, WholeDocuments
from aioiter._readers.description import Description, Fingerprint, Sequences, unknown
from aioiter._readers.handle import SourceHandle
from aioiter._readers.passes import Workers, compute
from aioiter._readers.selection import View
from aioiter._readers.source import Source, located, or_all
from aioiter._threads.forks import Lazy

_IGNORED = -100  # PyTorch's losses leave this label out.


@dataclass(frozen=True)
class Packing:
    """The arguments of `pack`."""

    length: int
    lengths: Any
    eos: int | None
    overlap: int
    whole: bool
    pad_id: int | None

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


class Packed(View):
    """Its positions are rows, so the facts that go by position are its own."""

    def __init__(self, parent: SourceHandle, packing: Packing, cancel: CancelToken) -> None:
        super().__init__(parent.open(cancel))
        self._packing, self._buffers = packing, BufferPool()
        self._documents = count = self.parent.count(cancel)
        self._told = None if packing.lengths is None else _checked_lengths(packing.lengths, count)
        self._stored = stored = self.parent.describe().sequences
        if self._told is None and stored is None:
            self._told = compute(parent, _length_of, Workers(None, False), cancel).astype(np.int64)
        elif self._told is None and stored is not None and stored.are_digested:
            self._told = stored.lengths(np.arange(count))
        self._layout: EndToEnd | WholeDocuments
        if packing.whole:
            self._layout = WholeDocuments(self._fitting_lengths(), packing.length, cancel.raise_if_cancelled)
        else:
            self._layout = EndToEnd(self._spans, count, packing.length, packing.overlap, self._span_totals(stored))
        self._ramp = np.arange(packing.length, dtype=np.min_scalar_type(packing.length))
        self._digest: Lazy[str] = Lazy()
        self._is_bare = self.parent.read(NO_POSITIONS, cancel).roles.is_bare

    def _lengths(self, documents: Indices) -> Indices:
        if self._told is not None:
            return np.asarray(self._told[documents], np.int64)
        assert self._stored is not None
        return self._stored.lengths(documents)

    def _spans(self, documents: Indices) -> Indices:
        return self._lengths(documents) + (self._packing.eos is not None)

    def _span_totals(self, stored: Sequences | None) -> tuple[Indices, Indices] | None:
        if self._told is not None or stored is None or stored.totals is None:
            return None
        edges, totals = stored.totals
        return edges, totals + np.diff(edges) * (self._packing.eos is not None)

    def _fitting_lengths(self) -> Indices:
        spans = self._spans(np.arange(self._documents))
        for position in np.flatnonzero(spans > self._packing.length)[:1].tolist():
            raise ValueError(
                f"the sample at position {position} takes {spans[position]:,} tokens, but whole=True has rows of "
                f"{self._packing.length:,}. Leave such samples out with select or filter, or shorten them with map"
            )
        return spans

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
        return Fingerprint(self.known_count, parent.sizes, f"{parent.digest} {own}")

    def describe(self) -> Description:
        facts = super().describe()
        return facts._replace(
            sample_bytes=8 * self._packing.length * (3 if self._packing.whole else 2),
            most_samples=None,
            storage_order=unknown,
            block_edges=partial(self._block_edges, facts),
            part_numbers=unknown,
            find_types=None,
            schema=unknown,
            sequences=None,
            count_without_index=None,
            former=None,
        )

    def sizes(self, positions: Indices) -> Array:
        return Source.sizes(self, positions)

    def _block_edges(self, parent: Description) -> Indices | None:
        edges = parent.block_edges()
        if edges is None or parent.storage_order() is not None or not self.known_count:
            return None
        return np.concatenate(
            [[0], self._layout.first_rows(edges[1:-1].clip(0, self._documents - 1)), [self.known_count]]
        )

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if not len(positions):
            return Columns({}, [], roles=Roles(is_bare=self._is_bare))
        rows, documents, starts, ends = self._layout.pieces(positions)
        lengths = self._lengths(documents)
        # A row that starts with an `eos` needs the token before it, whose label decides that of the `eos`.
        firsts, stops = np.minimum(starts, np.maximum(lengths - 1, 0)), np.minimum(ends, lengths)
        stretches, errors = self._stretches(documents, lengths, firsts, stops, cancel)
        if not stretches:
            return Columns({}, positions.copy(), {int(rows[at]): error for at, error in errors.items()})
        packing, sizes = self._packing, ends - starts
        main = _main_field(stretches)
        if packing.whole and "labels" not in stretches:
            stretches["labels"] = stretches[main]
        is_last = np.append(rows[1:] != rows[:-1], True)
        spare = np.where(is_last, (packing.length - np.bincount(rows, sizes).astype(np.int64))[rows], 0).tolist()
        layout = list(zip((starts - firsts).tolist(), (ends > lengths).tolist(), spare, strict=True))
        fields: dict[str, Column] = {
            name: self._joined(self._parts(name, name == main, values, layout), len(positions))
            for name, values in stretches.items()
        }
        counts = itertools.chain.from_iterable(zip(sizes.tolist(), spare, strict=True))
        fields["position_ids"] = self._joined([self._ramp[:count] for count in counts if count], len(positions))
        bad_rows = {int(rows[at]): error for at, error in errors.items()}
        return Columns(fields, positions.copy(), bad_rows, Roles(data_type=dict, is_bare=self._is_bare))

    def _stretches(
        self, documents: Indices, lengths: Indices, starts: Indices, ends: Indices, cancel: CancelToken
    ) -> tuple[dict[str, list[Array]], dict[int, FormatError]]:
        """For each field, these stretches of the documents. Those of a bad document are zeros."""
        stored = self._stored
        if stored is not None and stored.read_stretches and np.array_equal(stored.lengths(documents), lengths):
            found = stored.read_stretches(documents, starts, ends, cancel)
            if not found.errors:
                return _sequence_columns(found), {}
        _, firsts, which = np.unique(documents, return_index=True, return_inverse=True)
        order = firsts.argsort()  # The parent sees from the order whether reads are scattered.
        wanted, which = documents[firsts[order]], order.argsort()[which]
        samples = samples_or_errors(located(self.parent.read(wanted, cancel).completed(), self.parent, wanted))
        fields = [
            None if isinstance(sample, FormatError) else _checked_sequences(sample, length)
            for sample, length in zip(samples, lengths[firsts[order]].tolist(), strict=True)
        ]
        names = next(filter(None, fields), {}).keys()
        if any(each is not None and each.keys() != names for each in fields):
            raise ValueError(
                f"the samples to pack must all have the same sequences, but not all have just {list(names)}"
            )
        spans = list(zip(map(fields.__getitem__, which.tolist()), starts.tolist(), ends.tolist(), strict=True))
        stretches = {
            name: [
                np.zeros(end - start, np.int64) if each is None else each[name][start:end] for each, start, end in spans
            ]
            for name in names
        }
        errors = {at: copy.copy(samples[row]) for at, row in enumerate(which.tolist()) if fields[row] is None}
        return stretches, errors

    def _parts(
        self, name: str, is_main: bool, stretches: list[Array], layout: list[tuple[int, bool, int]]
    ) -> list[Any]:
        """Each stretch, its `eos` and the padding after it. In other fields, an `eos` repeats the value before it."""
        eos, pad_id = self._packing.eos, self._packing.pad_id
        filler = _IGNORED if name == "labels" else 0
        if is_main:
            filler = (eos or 0) if pad_id is None else pad_id
        parts: list[Any] = []
        for stretch, (skipped, has_eos, spare) in zip(stretches, layout, strict=True):
            parts.append(stretch[skipped:] if skipped else stretch)
            if has_eos:
                before = stretch[-1] if len(stretch) else int(name == "attention_mask")
                is_token = is_main or (name == "labels" and before != _IGNORED)
                parts.append(_repeated(int(eos if is_token and eos is not None else before), 1, stretch.dtype))
            if spare:
                parts.append(_repeated(filler, spare, stretch.dtype))
        return parts

    def _joined(self, parts: list[Any], rows: int) -> Array:
        joined = self._buffers.empty((rows, self._packing.length), np.int64)
        if all(part.dtype == parts[0].dtype and part.flags.c_contiguous for part in parts):
            # NumPy would drop the GIL for each part, and winning it back takes longer than the copy.
            parts = [np.frombuffer(b"".join(parts), parts[0].dtype)]
        np.concatenate(parts, out=joined.reshape(-1), casting="unsafe")
        return joined


def _repeated(value: int, count: int, dtype: np.dtype[Any]) -> Array:
    """In this type if the value fits it, since parts of one type are joined sooner."""
    return np.full(count, value, dtype if np.can_cast(np.min_scalar_type(value), dtype) else np.int64)


def _checked_lengths(lengths: Any, count: int) -> Array:
    array = np.asarray(lengths)
    if array.shape != (count,) or (count and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise ValueError(
            f"lengths must be a whole number from 0 up for each of the {count:,} samples, not {array!r:.60}"
        )
    return array


def _sequences(sample: Sample) -> dict[str, Array]:
    """The fields that are sequences of numbers. A label that is one counts as "labels"."""
    named: dict[str, Any] = {}
    for default, part in ("data", sample.data), ("labels", sample.label):
        named |= part if isinstance(part, Mapping) else {default: part} if not is_absent(part) else {}
    found = {}
    for name, value in named.items():
        is_list = isinstance(value, list) and (not value or are_numeric(value[:1]))
        is_sequence = is_list or (hasattr(value, "ndim") and value.ndim > 0)
        if is_sequence and name != "position_ids":
            found[name] = array = np.asarray(value)
            if array.ndim != 1 or (len(array) and array.dtype.kind not in "biu"):
                raise TypeError(f"pack takes vectors of integers, but {name!r} is {array.dtype} of shape {array.shape}")
    if not found:
        raise TypeError(
            f"pack needs sequences of tokens, but the sample with key {sample.key} has none. Tokenise with map"
        )
    return found


def _sequence_columns(columns: Columns) -> dict[str, list[Array]]:
    """As `_sequences`, for the stretches that a source has read."""
    return {
        "labels" if columns.roles.label == (name,) == ("label",) else name: list(column)
        for name, column in columns.fields.items()
        if np.ndim(column[0])
    }


def _main_field(fields: Mapping[str, Any]) -> str:
    others = [name for name in fields if name not in ("labels", "attention_mask")]
    return "input_ids" if "input_ids" in fields else next(iter(others or fields))


def _length_of(item: Any) -> int:
    sequences = _sequences(as_sample(item))
    return len(sequences[_main_field(sequences)])


def _checked_sequences(sample: Sample, length: int) -> dict[str, Array]:
    sequences = _sequences(sample)
    for name, values in sequences.items():
        if len(values) != length:
            raise ValueError(
                f"pack expects {length:,} tokens for key {sample.key}, but its {name!r} has {len(values):,}"
            )
    return sequences
