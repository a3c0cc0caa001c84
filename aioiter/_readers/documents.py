"""The samples that `pack` is given, each as its sequences of tokens by name."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Mapping

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._items.padding import BESIDE_TOKENS
from aioiter._items.samples import Sample, entries_of, samples_of, samples_or_errors
from aioiter._items.stacking import are_numeric
from aioiter._readers.handle import SourceHandle
from aioiter._readers.kept_tokens import Document, KeptTokens
from aioiter._readers.passes import Workers, each_piece
from aioiter._readers.source import Source, located
from aioiter._threads.forks import ProcessLocal


class Documents:
    """Reads documents. Those that a `map` makes are kept, as it may be slow and a document can span many rows."""

    def __init__(self, source: Source, count: int, *, keeps: bool) -> None:
        self._source = source
        self._first: tuple[int, set[str]] | None = None  # A document's position, and the names of its sequences.
        self.kept = KeptTokens(count, source.describe().storages) if keeps else None
        self._making = ProcessLocal(threading.Lock)

    def measure(self, handle: SourceHandle, cancel: CancelToken) -> Indices:
        """The length of each, from one pass."""
        lengths, done = [np.empty(0, np.int64)], 0
        with contextlib.closing(each_piece(handle, _documents_of, Workers(None, False), "packing", cancel)) as pieces:
            for documents in pieces:
                self._require_alike(dict(enumerate(documents, done)))
                lengths.append(np.array([len(each[main_field(each)]) for each in documents], np.int64))
                if self.kept is not None:
                    self.kept.add(dict(enumerate(documents, done)), cancel)
                done += len(documents)
        return np.concatenate(lengths)

    def read(self, positions: Indices, lengths: Indices, cancel: CancelToken) -> list[Document | FormatError]:
        """No position may come twice. A document of another length is a `ValueError`."""
        expected = dict(zip(positions.tolist(), lengths.tolist(), strict=True))
        found: dict[int, Document | FormatError] = {}
        if self.kept is not None:
            found.update(self.kept.get(expected))
        if wanted := [position for position in expected if position not in found]:
            columns = self._source.read(np.array(wanted), cancel)
            if self.kept is None:
                found |= self._completed(columns, wanted, expected)
            else:
                found |= self._completed_once(self.kept, columns, wanted, expected, cancel)
        self._require_alike(found)
        return [found[position] for position in expected]

    def _require_alike(self, documents: Mapping[int, Document | FormatError]) -> None:
        for position, document in documents.items():
            if isinstance(document, dict):
                first, names = self._first = self._first or (position, set(document))
                if document.keys() != names:
                    raise ValueError(
                        f"the samples to pack must all have the same sequences, but only one of those at positions "
                        f"{first} and {position} has {min(names ^ document.keys())!r}"
                    )

    def _completed(
        self, columns: Columns, positions: list[int], lengths: dict[int, int]
    ) -> dict[int, Document | FormatError]:
        samples = samples_or_errors(located(columns.completed(), self._source, positions))
        return {
            position: sample if isinstance(sample, FormatError) else _document(sample, lengths[position])
            for position, sample in zip(positions, samples, strict=True)
        }

    def _completed_once(
        self, kept: KeptTokens, columns: Columns, positions: list[int], lengths: dict[int, int], cancel: CancelToken
    ) -> dict[int, Document | FormatError]:
        """Other threads may have read the same samples meanwhile, and only the first is to call the function."""
        with cancel.holding(self._making()) if kept.has_room else contextlib.nullcontext():
            found = kept.get({position: lengths[position] for position in positions})
            rows = [row for row, position in enumerate(positions) if position not in found]
            made = (
                self._completed(columns.take(np.array(rows)), [positions[row] for row in rows], lengths) if rows else {}
            )
            kept.add({position: each for position, each in made.items() if isinstance(each, dict)}, cancel)
        return {**found, **made}


def main_field(names: Collection[str]) -> str:
    others = [name for name in names if name not in BESIDE_TOKENS]
    return "input_ids" if "input_ids" in names else next(iter(others or names))


def _documents_of(columns: Columns) -> list[Document]:
    return [_document(sample, None) for sample in samples_of(columns)]


def _document(sample: Sample, length: int | None) -> Document:
    """Without the tokenizer's padding, and without its mask, with which a model would join the documents of a row."""
    sequences = _sequences(sample)
    mask = sequences.pop("attention_mask", None)
    if not sequences:
        raise TypeError(
            f"pack needs sequences of tokens, but the sample with key {sample.key} has none. Tokenise with map"
        )
    if mask is not None and not mask.all():
        sequences = {name: each[mask != 0] if len(each) == len(mask) else each for name, each in sequences.items()}
    length = len(sequences[main_field(sequences)]) if length is None else length
    for name, values in sequences.items():
        if len(values) != length:
            raise ValueError(
                f"pack expects {length:,} tokens for key {sample.key}, but its {name!r} has {len(values):,}"
            )
    return sequences


def _sequences(sample: Sample) -> dict[str, Array]:
    """The fields that are sequences of numbers. A label that is one counts as "labels"."""
    found = {}
    for name, value in entries_of(sample, "data", "labels").items():
        is_list = isinstance(value, list | tuple | range) and (not value or are_numeric(list(value[:1])))
        is_sequence = is_list or (hasattr(value, "ndim") and value.ndim > 0)
        if is_sequence and name != "position_ids":
            found[name] = array = np.asarray(value)
            if array.ndim != 1 or (len(array) and array.dtype.kind not in "biu"):
                raise TypeError(
                    f"pack takes vectors of integers, but {name!r} is {array.dtype} of shape {array.shape} in the "
                    f"sample with key {sample.key}"
                )
    # An empty list beside tokens, such as one of tags, does not show that it is meant for numbers.
    known = "input_ids", *BESIDE_TOKENS
    return {name: each for name, each in found.items() if len(each) or name in known} or found
