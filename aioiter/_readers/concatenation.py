"""Several readers, one after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import NO_POSITIONS, Array, Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.excerpts import Excerpt
from aioiter._core.protocols import Fingerprint, Source
from aioiter._core.read_plan import ReadPlan, with_local_jobs_of
from aioiter._order.groups import class_labels
from aioiter._readers.handle import SourceHandle
from aioiter._readers.reader import Reader, handle_of
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.parallel import parallel_map

_LOCAL_JOB_BYTES = 7 << 20
_PARTS_AT_ONCE = 16
_PROBED_SAMPLES = 16


def concat(readers: Iterable[Reader], *, offset_labels: bool = False) -> Reader:
    """A view of several readers, one after another. They may be of any formats whose inputs agree.

    Args:
        readers: The parts. Their labels may be of different numeric types, and come as one that holds them all.
        offset_labels: Add to each part's labels the previous part's largest new label plus 1, so that no two parts
            share a label. Opening then reads the labels.
    """
    parts = [readers] if isinstance(readers, Reader) else list(readers)
    if isinstance(readers, Reader) or not parts or not all(isinstance(part, Reader) for part in parts):
        raise TypeError(f"concat needs a list of one or more readers, not {shown(readers)}")
    handles = list(map(handle_of, parts))
    is_async = any(handle.is_async for handle in handles)
    return Reader(handles[0].name, partial(_Concatenation, handles, offset_labels), is_async=is_async)


class _Concatenation(Source):
    """The `Source` of a `concat`. It never closes its parts."""

    def __init__(self, handles: list[SourceHandle], offset_labels: bool, cancel: CancelToken) -> None:
        self._helpers = ProcessLocal(lambda: JobQueue(executor().waiting, _PARTS_AT_ONCE))
        self._parts = parallel_map(
            lambda at: handles[at].open(cancel), len(handles), self._helpers(), _PARTS_AT_ONCE, cancel
        )
        self._edges = np.cumsum([0, *(part.count(cancel, allow_damage=True) for part in self._parts)])
        examples = {number: _example(part, cancel) for number, part in enumerate(self._parts)}
        sound = {number: example for number, example in examples.items() if example is not None}
        _require_agreement(sound, [part.read(NO_POSITIONS, cancel) for part in self._parts])
        self._label_types = {
            name: np.result_type(*(np.asarray(each.label[name]).dtype for each in sound.values()))
            for first in list(sound.values())[:1]
            for name, column in first.label.items()
            if _kind(column) == "numbers"
        }
        self._offsets = self._find_offsets(cancel) if offset_labels else [0] * len(self._parts)

    def _find_offsets(self, cancel: CancelToken) -> list[int]:
        offsets = [0]
        for part, count in zip(self._parts, np.diff(self._edges).tolist(), strict=True):
            labels = class_labels(part.labels(None, cancel), count, "offset_labels=True") if count else NO_POSITIONS
            if (
                labels.dtype.kind not in "biuf"
                or (labels.dtype.kind == "f" and (labels % 1).any())
                or (labels < 0).any()
            ):
                raise ValueError(
                    f"offset_labels=True needs whole labels from 0 up, unlike those of part {len(offsets) - 1}"
                )
            offsets.append(offsets[-1] + (int(labels.max()) + 1 if count else 0))
        for name, dtype in self._label_types.items():
            is_float = dtype.kind == "f"
            if dtype.kind == "b" or offsets[-1] - 1 > (
                2 ** (np.finfo(dtype).nmant + 1) if is_float else np.iinfo(dtype).max
            ):
                self._label_types[name] = np.dtype(np.float64 if is_float else np.int64)
        return offsets[:-1]

    @property
    def known_count(self) -> int:
        return int(self._edges[-1])

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        for part in self._parts if limit is None and not allow_damage else ():
            part.count(cancel)
        return self.known_count

    def _by_part(self, positions: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each part that has some of the positions, which rows those are, and their positions in the part."""
        numbers = self._edges.searchsorted(positions, "right") - 1
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            rows = np.flatnonzero(numbers == number)
            yield number, rows, positions[rows] - self._edges[number]

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        shares = list(self._by_part(positions)) or [(int(np.diff(self._edges).argmax()), positions, positions)]

        def read_share(at: int) -> Columns:
            number, _, own = shares[at]
            columns = self._parts[number].read(own, cancel).stacked(allow_ragged=True)
            has_labels = len(columns.errors) < len(columns) or not len(columns)
            return replace(columns, label=self._adjusted(columns.label, number)) if has_labels else columns

        threads = _PARTS_AT_ONCE if self.plan.has_latency else 1
        joined = Columns.join(parallel_map(read_share, len(shares), self._helpers(), threads, cancel))
        return joined if len(shares) == 1 else joined.take(np.concatenate([rows for _, rows, _ in shares]).argsort())

    def _adjusted(self, labels: dict[str, Any], number: int) -> dict[str, Any]:
        return _cast_and_offset(labels, self._label_types, self._offsets[number])

    def excerpt(self, positions: Indices) -> Excerpt:
        numbers, runs = self._edges.searchsorted(positions, "right") - 1, []
        for run in equal_runs(numbers):
            number = numbers[run.start]
            runs.append((self._parts[number].excerpt(positions[run] - self._edges[number]), self._offsets[number]))
        return partial(_chain, runs, self._label_types)

    def labels(self, positions: Indices | None, cancel: CancelToken) -> dict[str, Array]:
        if positions is None or not len(positions):
            parts = [
                self._adjusted(part.labels(positions, cancel), at)
                for at, part in enumerate(self._parts)
                if part.known_count
            ]
            return {name: np.concatenate([each[name] for each in parts]) for name in (parts[0] if parts else ())}
        shares = list(self._by_part(positions))
        parts = [self._adjusted(self._parts[number].labels(own, cancel), number) for number, _, own in shares]
        order = np.concatenate([rows for _, rows, _ in shares]).argsort(kind="stable")
        return {name: np.concatenate([each[name] for each in parts])[order] for name in parts[0]}

    def part_numbers(self) -> tuple[int, Array]:
        parts = len(self._parts)
        return parts, np.arange(parts, dtype=np.min_scalar_type(parts)).repeat(np.diff(self._edges))

    def fingerprint(self) -> Fingerprint:
        return self._joined([part.fingerprint() for part in self._parts])

    def contents(self, cancel: CancelToken) -> list[str]:
        return [digest for part in self._parts for digest in part.contents(cancel)]

    def sorted_by_name(self, cancel: CancelToken) -> tuple[Indices, Fingerprint] | None:
        formers = [part.sorted_by_name(cancel) for part in self._parts]
        if not any(formers):
            return None
        positions, fingerprints = np.arange(self.known_count), [part.fingerprint() for part in self._parts]
        for number, former in enumerate(formers):
            if former is not None:
                start, end = self._edges[number : number + 2]
                positions[start:end], fingerprints[number] = start + former[0], former[1]
        return positions, self._joined(fingerprints)

    def _joined(self, parts: list[Fingerprint]) -> Fingerprint:
        described = f" concat {self._edges.tolist()} {self._offsets} {[part.digest for part in parts]}"
        return Fingerprint(self.known_count, [size for part in parts for size in part.sizes], described)

    @property
    def sample_bytes(self) -> int:
        total = sum(part.sample_bytes * (part.known_count or 0) for part in self._parts)
        return max(total // max(self.known_count, 1), 1)

    def sizes(self, positions: Indices) -> Array:
        sizes = np.empty(len(positions), np.int64)
        for number, rows, own in self._by_part(positions):
            sizes[rows] = self._parts[number].sizes(own)
        return sizes

    @property
    def plan(self) -> ReadPlan:
        """That of the part whose storage is hardest to read. Each part gets a share of a job, so jobs are larger."""
        plan = max((part.plan for part in self._parts), key=lambda each: (each.slow_seeks, each.has_latency, each.jobs))
        return with_local_jobs_of(plan, _LOCAL_JOB_BYTES)

    @property
    def requests(self) -> int:
        return sum(part.requests for part in dict.fromkeys(self._parts))

    def keys(self, cancel: CancelToken) -> Array:
        parts = [part.keys(cancel) for part in self._parts]
        are_alike = len({each.dtype.kind for each in parts}) == 1
        return np.concatenate(parts if are_alike else [each.astype(object) for each in parts])

    def storage_order(self) -> Indices | None:
        orders = [part.storage_order() for part in self._parts]
        if all(order is None for order in orders):
            return None
        spans = zip(orders, self._edges, self._edges[1:], strict=False)
        return np.concatenate(
            [np.arange(start, end) if order is None else order + start for order, start, end in spans]
        )

    def locate(self, position: int) -> dict[str, Any]:
        ((number, _, own),) = self._by_part(np.array([position]))
        return self._parts[number].locate(int(own[0]))


def _cast_and_offset(labels: dict[str, Any], types: dict[str, np.dtype[Any]], offset: int) -> dict[str, Any]:
    adjusted = dict(labels)
    for name, dtype in types.items():
        if isinstance(column := labels.get(name), np.ndarray) and not column.dtype.hasobject:
            adjusted[name] = column.astype(dtype)
            adjusted[name] += dtype.type(offset)
    return adjusted


def _chain(runs: list[tuple[Excerpt, int]], label_types: dict[str, np.dtype[Any]]) -> Iterator[Columns]:
    for excerpt, offset in runs:
        for piece in excerpt():
            columns = piece.stacked(allow_ragged=True)
            yield replace(columns, label=_cast_and_offset(columns.label, label_types, offset))


def _example(source: Source, cancel: CancelToken) -> Columns | None:
    """One of the first sound samples."""
    for position in range(min(source.known_count or 0, _PROBED_SAMPLES)):
        if not (columns := source.read(np.array([position]), cancel)).errors:
            return columns.cast_data().stacked(allow_ragged=True)
    return None


def _kind(column: Column) -> str:
    return (
        type(column[0]).__name__ if isinstance(column, list) else "numbers" if column.dtype.kind in "biuf" else "text"
    )


def _require_agreement(examples: dict[int, Columns], schemas: Sequence[Columns]) -> None:
    """A source with no fixed schema may have samples of any shape, so only its example's rank must agree."""
    if not examples:
        return
    first = min(examples)
    for number in examples:
        is_fixed = bool(schemas[first].data and schemas[number].data)
        expected, found = (_described(examples[at], is_fixed) for at in (first, number))
        if found != expected:
            raise ValueError(
                f"the parts of a concat must have inputs that agree: part {first} has {expected}, "
                f"and part {number} has {found}"
            )


def _described(example: Columns, with_shapes: bool) -> dict[str, str]:
    described = {}
    for role, inputs in ("data", example.data), ("label", example.label):
        for name, column in inputs.items():
            text = _kind(column)
            if isinstance(column, np.ndarray):
                text = column.dtype.name if role == "data" and text == "numbers" else text
                text += f" of shape {column.shape[1:]}" if with_shapes else f" with {column.ndim - 1} axes"
            layout = example.layouts.get(name) or "N"
            described[name if name == role else f"{role} {name}"] = text + f" as {layout}" * (layout[0] != "N")
    return described
