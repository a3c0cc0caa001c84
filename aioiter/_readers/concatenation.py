"""Several readers, one after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import NO_POSITIONS, Array, Indices, equal_runs, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import NOT_NUMBERS, Column, Columns, Fields, Numbers, Types, unmasked
from aioiter._items.samples import in_common_form
from aioiter._items.stacking import compact
from aioiter._items.values import common_types
from aioiter._order.groups import class_labels
from aioiter._readers.dataset import Dataset
from aioiter._readers.description import Description
from aioiter._readers.excerpts import Excerpt, excerpt_of
from aioiter._readers.handle import SourceHandle
from aioiter._readers.parts import by_part, described_together
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.source import Source, find_types, labels_of, or_all
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy, ProcessLocal
from aioiter._threads.parallel import parallel_map

_PARTS_AT_ONCE = 16
_PROBED_SAMPLES = 16


def concat(readers: Iterable[Reader], *, offset_labels: bool = False) -> Reader:
    """A view of several readers, one after another. They may be of any formats whose fields agree.

    Like any view, it leaves its parts open when it is closed.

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
    if len({isinstance(part, Dataset) for part in parts}) > 1:
        raise TypeError("the parts of a concat must all come from aioiter.dataset, or else none, as their rows differ")
    joined = (Dataset if isinstance(parts[0], Dataset) else Reader)(
        partial(_Concatenation, handles, offset_labels), handles[0].name, is_async=is_async
    )
    handle_of(joined).maps = tuple(each for handle in handles for each in handle.maps)
    joined._spelling = f"concat({parts[0]._spelling} and {len(parts) - 1:,} more)"
    return joined


class _Concatenation(Source):
    """The `Source` of a `concat`. It never closes its parts."""

    def __init__(self, handles: list[SourceHandle], offset_labels: bool, cancel: CancelToken) -> None:
        self._helpers = ProcessLocal(lambda: JobQueue(executor().waiting, _PARTS_AT_ONCE))
        self._parts = parallel_map(
            lambda at: handles[at].open(cancel), len(handles), self._helpers(), _PARTS_AT_ONCE, cancel
        )
        self._edges = np.cumsum([0, *(part.count(cancel, allow_damage=True) for part in self._parts)])
        self._description: Lazy[Description] = Lazy()
        found = {number: _example(part, cancel) for number, part in enumerate(self._parts)}
        examples = {number: example for number, example in found.items() if example is not None}
        stacked = {number: compact(example) for number, example in examples.items()}
        _require_agreement(examples, stacked, [part.read(NO_POSITIONS, cancel) for part in self._parts])
        tables = {number: example.roles.types for number, example in examples.items()}
        self._own_types = {} if None in tables.values() else cast(dict[int, Types], tables)
        self._types: Lazy[Types | None] = Lazy()
        forms = {(*each.fields, each.roles.data_type, each.roles.label_type) for each in examples.values()}
        self._are_alike = len(forms) <= 1
        self._label_types: dict[str, np.dtype[Any]] = {}
        label_names = next(iter(stacked.values())).roles.label if stacked else ()
        for name in label_names:
            columns = [example.fields[name] for example in stacked.values()]
            types = {np.asarray(column).dtype for column in columns if _kind(column) == "numbers"}
            if len(types) > 1 or (types and offset_labels):
                self._label_types[name] = np.result_type(*types)
        if offset_labels and stacked and not label_names:
            raise ValueError("offset_labels=True needs readers that have labels, such as those with label=")
        self._offsets = self._find_offsets(cancel) if offset_labels else [0] * len(self._parts)

    def _find_offsets(self, cancel: CancelToken) -> list[int]:
        offsets = [0]
        for part, count in zip(self._parts, np.diff(self._edges).tolist(), strict=True):
            labels = class_labels(labels_of(part, cancel), count, "offset_labels=True") if count else NO_POSITIONS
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
            if dtype.kind == "b" or offsets[-1] - 1 > _largest_exact_integer(dtype):
                self._label_types[name] = np.dtype(np.float64 if dtype.kind == "f" else np.int64)
        return offsets[:-1]

    @property
    def known_count(self) -> int:
        return int(self._edges[-1])

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        if limit is None and not allow_damage:
            for part in self._parts:
                part.count(cancel)  # This raises if damage puts the part's count in doubt.
        return self.known_count

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        def read_part(part: Source, own: Indices) -> Columns:
            columns = part.read(own, cancel)
            return columns if self._are_alike else in_common_form(columns)

        columns = self._gather(positions, read_part, cancel)
        if self._own_types and self._are_alike:
            return replace(columns, roles=columns.roles._replace(types=self._types.value or columns.roles.types))
        return columns if self._own_types else replace(columns, roles=columns.roles._replace(types=None))

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        wanted = or_all(positions, self, cancel)
        if fields.names and self._own_types:  # If any part has the field, the others may lack it.
            firsts = (
                self._parts[number].read_fields(fields, np.zeros(1, np.int64), cancel) for number in self._own_types
            )
            fields = fields._replace(may_lack=fields.may_lack or any(not each.errors for each in firsts))
        columns = self._gather(wanted, lambda part, own: part.read_fields(fields, own, cancel), cancel)
        return columns if columns.roles.types is None else compact(columns)

    def _gather(self, positions: Indices, read: Callable[[Source, Indices], Columns], cancel: CancelToken) -> Columns:
        shares = list(by_part(self._edges, positions)) or [(int(np.diff(self._edges).argmax()), positions, positions)]

        def read_share(at: int) -> Columns:
            number, _, own = shares[at]
            return _adjusted(read(self._parts[number], own), self._label_types, self._offsets[number])

        threads = _PARTS_AT_ONCE if self.describe().plan.has_latency else 1
        joined = Columns.join(parallel_map(read_share, len(shares), self._helpers(), threads, cancel))
        rows = np.concatenate([rows for _, rows, _ in shares])
        return joined if is_ascending(rows) else joined.take(rows.argsort())

    def excerpt(self, positions: Indices) -> Excerpt:
        numbers, runs = self._edges.searchsorted(positions, "right") - 1, []
        for run in equal_runs(numbers):
            number = numbers[run.start]
            runs.append((excerpt_of(self._parts[number], positions[run] - self._edges[number]), self._offsets[number]))
        return partial(_chain, runs, self._label_types)

    def contents(self, cancel: CancelToken) -> list[str]:
        return [digest for part in self._parts for digest in part.contents(cancel)]

    def describe(self) -> Description:
        """The parts are counted, so what they say holds from now on, and need not be asked for again."""
        facts = self._description.get(
            lambda: described_together([part.describe() for part in self._parts], self._edges, self._offsets)
        )
        return facts._replace(find_types=self._find_types if self._own_types else None)

    def _find_types(self, cancel: CancelToken) -> Types | None:
        """Every batch has the columns of all parts, in types that suit them all."""

        def find() -> Types | None:
            found = [find_types(self._parts[number], cancel) or own for number, own in self._own_types.items()]
            return functools.reduce(_common_fields, found)

        return self._types.get(find)

    def sizes(self, positions: Indices) -> Array:
        sizes = np.empty(len(positions), np.int64)
        for number, rows, own in by_part(self._edges, positions):
            sizes[rows] = self._parts[number].sizes(own)
        return sizes

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        for part in self._parts:
            part.expect_scattered_reads(cancel)

    def locate(self, position: int) -> dict[str, Any]:
        ((number, _, own),) = by_part(self._edges, np.array([position]))
        return self._parts[number].locate(int(own[0]))


def _common_fields(one: Types, other: Types) -> Types:
    """Rows that are dicts may differ in their keys."""
    common = common_types(one, other)
    mine, theirs = one.get("data"), other.get("data")
    if isinstance(mine, Mapping) and isinstance(theirs, Mapping):
        common["data"] = common_types(mine, theirs)
    return common


def _largest_exact_integer(dtype: np.dtype[Any]) -> int:
    if dtype.kind == "f":
        return int(2 ** (np.finfo(dtype).nmant + 1))
    return int(np.iinfo(dtype).max)


def _adjusted(columns: Columns, types: dict[str, np.dtype[Any]], offset: int) -> Columns:
    """With the labels in their common types, and moved by the part's offset."""
    if not types:
        return columns
    columns = columns.completed()

    def adjust(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {entry: adjust(entry, each) for entry, each in value.items()}
        if name not in types or value is None:
            return value
        return (np.asarray(value).astype(types[name]) + types[name].type(offset))[()]

    labels: dict[str, Column] = {}
    for name in columns.roles.label:
        column = unmasked(columns.fields[name])
        known_as = next(iter(types)) if len(types) == 1 == len(columns.roles.label) else name
        if isinstance(column, list):
            labels[name] = [
                each if row in columns.errors else adjust(known_as, each) for row, each in enumerate(column)
            ]
        else:
            labels[name] = adjust(known_as, column)
    return replace(columns, fields=columns.fields | labels)


def _chain(runs: list[tuple[Excerpt, int]], label_types: dict[str, np.dtype[Any]]) -> Iterator[Columns]:
    for excerpt, offset in runs:
        for piece in excerpt():
            yield _adjusted(piece, label_types, offset)


def _example(source: Source, cancel: CancelToken) -> Columns | None:
    """One of the first sound samples."""
    for position in range(min(source.known_count or 0, _PROBED_SAMPLES)):
        if not (columns := source.read(np.array([position]), cancel).completed()).errors:
            return columns
    return None


def _kind(column: Column) -> str:
    if isinstance(column, list):
        return type(column[0]).__name__
    return "numbers" if column.dtype.kind in "biuf" else "text"


def _require_agreement(given: dict[int, Columns], examples: dict[int, Columns], schemas: Sequence[Columns]) -> None:
    """Shapes and types are compared only where both sources fix them, as one sample says nothing of the others."""
    first = min(examples, default=0)
    for number, example in examples.items():
        fixed = [name for name in example.fields if all(_is_fixed(schemas[at], name) for at in (first, number))]
        expected, found = _described(examples[first], fixed), _described(example, fixed)
        if given[first].roles.types is not None and given[number].roles.types is not None:
            may_lack = dict not in (given[first].roles.data_type, given[number].roles.data_type)
            may_lack &= any("data" in name for name in expected.keys() & found.keys())
            for name in expected.keys() | found.keys():
                if _shows_nothing({expected.get(name), found.get(name)}, may_lack=may_lack and "data" in name):
                    expected[name] = found[name] = ""
            for name, kinds in _clashes(given[first].roles.types or {}, given[number].roles.types or {}).items():
                expected[name], found[name] = kinds
        if found != expected:
            raise ValueError(
                f"the parts of a concat must have fields that agree: part {first} has {expected}, "
                f"and part {number} has {found}"
            )


def _clashes(one: Types, other: Types) -> dict[str, tuple[str, str]]:
    """The columns that are numbers in just one of two tables."""
    pairs = {name: (one[name], other[name]) for name in one.keys() & other.keys()}
    return {
        name: ("no numbers", "numbers") if mine == NOT_NUMBERS else ("numbers", "no numbers")
        for name, (mine, theirs) in pairs.items()
        if isinstance(mine, Numbers) and isinstance(theirs, Numbers) and mine.dtype and theirs.dtype
        if (mine == NOT_NUMBERS) != (theirs == NOT_NUMBERS)
    }


def _shows_nothing(kinds: set[str | None], *, may_lack: bool) -> bool:
    """One row of a table says nothing of a column in which it is null, holds a list, or has no key."""
    return may_lack if None in kinds else bool(kinds & {"NoneType", "list", "ndarray"})


def _is_fixed(schema: Columns, name: str) -> bool:
    return isinstance(schema.fields.get(name), np.ndarray)


def _described(example: Columns, fixed: list[str]) -> dict[str, str]:
    described = {}
    for name, column in example.fields.items():
        role, text = "label" if name in example.roles.label else "data", _kind(column)
        if isinstance(column, np.ndarray) and name in fixed:
            text = f"{column.dtype.name if role == 'data' else text} of shape {column.shape[1:]}"
        layout = example.roles.layouts.get(name) or "N"
        described[name if name == role else f"{role} {name}"] = text if layout[0] == "N" else f"{text} as {layout}"
    return described
