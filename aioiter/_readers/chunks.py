"""Decoded rows in a form that a batch can be gathered from with a few calls, wherever its rows lie.

A chunk is some consecutive rows. All of a row's arrays lie side by side, so one copy fetches them. Each of Arrow's
columns is a section in its stream format. Only the lists of a user's format are pickled, row by row.

Stored, a chunk is its rows, its sections, a header as JSON, and the size of that. The header comes last so that rows
can be written as they are decoded. Each of these parts starts on a multiple of 64 bytes.
"""

from __future__ import annotations

import functools
import itertools
import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Column, Columns, LazyColumn, Roles
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_values import ArrowColumn, as_table
from aioiter._storage.mapping import drop_pages

_ALIGNMENT = 64
_SECTION_BYTES = 32 << 20  # A chunk's sections wait in memory until it ends.
_KEYS = "\0keys"  # No field of a file is called so.
_NULLS = "nulls"
_STRIP_BYTES = 768 << 10  # So much of the rows stays in the processor's cache while each column is copied into it.


class _Layout(NamedTuple):
    """What the rows of a chunk look like. Chunks that agree in this are gathered together."""

    names: tuple[str, ...]  # Of all fields, in their order.
    fixed: tuple[str, ...]  # Those that are arrays.
    row_type: np.dtype[Any]


class Chunk(NamedTuple):
    """`rows` has the arrays, and `columns` all other fields. Both share the memory that the chunk is stored in."""

    layout: _Layout
    rows: Array
    columns: Columns
    has_nulls: bool
    mapping: Array | None  # Its part of a mapped file.


class _Pickles(LazyColumn):
    """A list whose values are unpickled when their rows are taken."""

    def __init__(self, stored: Array, count: int) -> None:
        self._edges, self._stored = stored[: 8 * (count + 1)].view("<i8"), stored[8 * (count + 1) :].data

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, rows: Any) -> list[Any]:
        spans = zip(self._edges[rows].tolist(), self._edges[rows + 1].tolist(), strict=True)
        return [pickle.loads(self._stored[start:end]) for start, end in spans]


def is_table(columns: Columns) -> bool:
    """Whether these rows can be stored with no pickle."""
    return columns.roles.types is not None and not any(isinstance(each, list) for each in columns.fields.values())


def dumped(pieces: Iterable[Columns], *, has_keys: bool) -> Iterator[bytes | memoryview]:
    """Consecutive pieces share a chunk while they are alike."""
    waiting = 0

    def chunk_of(piece: Columns) -> object:
        nonlocal waiting
        arrays = {name: each for name, each in piece.fields.items() if isinstance(each, np.ndarray)}
        waiting += piece.nbytes
        if is_table(piece):  # A table's arrays are written at once, so they do not wait in memory.
            waiting -= sum(each.nbytes for each in arrays.values())
        look = piece.pending, list(piece.fields), [each.dtype for each in arrays.values()]
        return (look, waiting // _SECTION_BYTES) if piece.fields else object()

    for _, run in itertools.groupby(filter(len, pieces), chunk_of):
        yield from _chunk(run, has_keys=has_keys)


def _chunk(pieces: Iterator[Columns], *, has_keys: bool) -> Iterator[bytes | memoryview]:
    first = next(pieces)
    as_is = is_table(first) or not first.fields
    if not as_is:
        first = Columns.join([first, *pieces]).completed()
    fields = _with_keys(first, has_keys=has_keys)
    fixed = {name: each for name, each in fields.items() if isinstance(each, np.ndarray) and not each.dtype.hasobject}
    row_type = _row_type([(each.dtype, each.shape[1:]) for each in fixed.values()])
    rests, has_nulls = [], False
    for piece in itertools.chain([first], pieces):
        own = _with_keys(piece, has_keys=has_keys)
        arrays = [own.pop(name) for name in fixed]
        has_nulls |= any(hasattr(each, "mask") for each in arrays)
        rests.append(Columns(own, np.broadcast_to(np.int8(0), len(piece)), piece.errors, piece.roles, piece.pending))
        yield _side_by_side(arrays, len(piece), row_type)
    columns = Columns.join(rests)
    yield _padding(len(columns) * row_type.itemsize)
    sections: list[tuple[str, str, Any]] = []
    for name, column in columns.fields.items():
        if isinstance(column, ArrowColumn):
            sections.append((name, "arrow", column.dumped()))
        else:
            pickles = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in column]
            edges = np.cumsum([0, *map(len, pickles)], dtype="<i8")
            sections.append((name, "pickles", b"".join([edges.tobytes(), *pickles])))
    if not as_is:
        sections.append(("", "roles", pickle.dumps(columns.roles)))
    header = {
        "count": len(columns),
        "names": list(fields),
        "fixed": [[name, np.lib.format.dtype_to_descr(each.dtype), each.shape[1:]] for name, each in fixed.items()],
        "sections": [[name, kind, memoryview(content).nbytes] for name, kind, content in sections],
        "has_nulls": has_nulls,
        "label": columns.roles.label,
        "is_dict": columns.roles.data_type is dict,
        "errors": [[row, error.reason] for row, error in columns.errors.items()] if fields else [],
        "failure": next(iter(columns.errors.values())).reason if columns.errors and not fields else None,
    }
    for _, _, content in sections:
        yield content
        yield _padding(len(content))
    encoded = json.dumps(header).encode()
    yield encoded + _padding(len(encoded) + 8) + len(encoded).to_bytes(8)


def _with_keys(columns: Columns, *, has_keys: bool) -> dict[str, Column]:
    return columns.fields | ({_KEYS: columns.keys} if has_keys and columns.fields else {})


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def loaded(stored: Array, *, is_trusted: bool, is_mapped: bool) -> Iterator[Chunk]:
    """The chunks in `stored`, from the last to the first. Unless it `is_trusted`, a pickle is a `ValueError`."""

    def section(size: int) -> Array:
        nonlocal stored
        if not 0 <= (start := len(stored) - size - len(_padding(size))) <= len(stored):
            raise ValueError("these rows are cut off")
        content, stored = stored[start : start + size], stored[:start]
        return content

    while len(rest := stored):
        header = json.loads(section(8 + int.from_bytes(stored[-8:].tobytes()))[:-8].tobytes())
        count, roles = header["count"], Roles(tuple(header["label"]), data_type=dict if header["is_dict"] else None)
        layout = _layout(json.dumps([header["names"], header["fixed"]]))
        if layout.row_type.hasobject or not (is_trusted or all(kind == "arrow" for _, kind, _ in header["sections"])):
            raise ValueError("these rows hold objects")
        fields: dict[str, Any] = {}
        is_plain = True
        for name, kind, size in reversed(header["sections"]):
            content = section(size)
            if kind == "arrow":
                fields[name] = ArrowColumn.loaded(content, checks=not is_trusted)
            elif kind == "pickles":
                fields[name] = _Pickles(content, count)
            else:
                roles, is_plain = pickle.loads(content.data), False
        row_bytes = layout.row_type.itemsize
        rows = section(count * row_bytes).view(f"V{row_bytes}").reshape(count)
        reasons = (
            dict(header["errors"]) if header["failure"] is None else dict.fromkeys(range(count), header["failure"])
        )
        errors = {reason: FormatError(reason) for reason in set(reasons.values())}
        keys = np.broadcast_to(np.int64(0), count)
        columns = Columns(fields, keys, {row: errors[reason] for row, reason in reasons.items()}, roles)
        if is_plain and layout.names:
            model = as_table(_apart(layout, rows[:0], columns.take(slice(0)), has_nulls=False))
            columns = replace(columns, roles=model.roles, pending=model.pending)
        yield Chunk(layout, rows, columns, header["has_nulls"], rest[len(stored) :] if is_mapped else None)


def gathered(shares: Sequence[tuple[Chunk, Indices]], order: Indices, *, drops_pages: bool) -> Columns:
    """Some rows of each chunk, end to end, and then in this order."""
    first, has_nulls = shares[0][0], any(chunk.has_nulls for chunk, _ in shares)
    if len(shares) > 1 and any(chunk.layout != first.layout or chunk.columns.errors for chunk, _ in shares):
        parts = [gathered([(chunk, own)], np.arange(len(own)), drops_pages=drops_pages) for chunk, own in shares]
        return Columns.join(parts).take(order)
    rows, parts, done = np.empty(len(order), first.rows.dtype), [], 0
    for chunk, own in shares:
        chunk.rows.take(own, out=rows[done : done + len(own)], mode="clip")  # Another mode would go through a buffer.
        if chunk.columns.fields or chunk.columns.errors:
            parts.append(chunk.columns.take(own))
        done += len(own)
        if drops_pages and chunk.mapping is not None:
            drop_pages(chunk.mapping)
    others = Columns.join(parts).take(order) if parts else replace(first.columns, keys=order)
    return _apart(first.layout, rows.take(order), others, has_nulls=has_nulls)


@functools.lru_cache(64)
def _layout(described: str) -> _Layout:
    """Chunks that are alike get the same object, which is then quick to compare."""
    names, fixed = json.loads(described)
    row_type = _row_type([(np.lib.format.descr_to_dtype(kind), shape) for _, kind, shape in fixed])
    return _Layout(tuple(names), tuple(name for name, _, _ in fixed), row_type)


def _row_type(arrays: list[tuple[np.dtype[Any], Sequence[int]]]) -> np.dtype[Any]:
    """A bit for each array says whether its value is null. Every row has those, so that all chunks look alike."""
    fields = [(f"f{number}", dtype, tuple(shape)) for number, (dtype, shape) in enumerate(arrays)]
    return np.dtype([*fields, (_NULLS, np.dtype(np.uint8), (len(arrays) // 8 + 1,))], align=True)


def _side_by_side(arrays: list[Any], count: int, row_type: np.dtype[Any]) -> memoryview:
    rows = np.zeros(count, row_type)
    pairs = [(rows[f"f{number}"], np.asarray(each)) for number, each in enumerate(arrays)]
    step = max(_STRIP_BYTES // rows.itemsize, 1024)
    for at in range(0, count, step):
        for target, values in pairs:
            target[at : at + step] = values[at : at + step]
    for number, each in enumerate(arrays):
        if hasattr(each, "mask") and each.ndim == 1:
            rows[_NULLS][:, number // 8] |= np.ma.getmaskarray(each).view(np.uint8) << number % 8
    return rows.view(np.uint8).data


def _apart(layout: _Layout, rows: Array, columns: Columns, *, has_nulls: bool) -> Columns:
    """Undo `_side_by_side`: give each array in `rows` a field of its own, beside those of `columns`."""
    fields = dict(columns.fields)
    rows = rows.view(layout.row_type)
    nulls = np.unpackbits(rows[_NULLS], axis=1, bitorder="little").view(bool) if has_nulls else None
    for number, name in enumerate(layout.fixed):
        fields[name] = rows[f"f{number}"].copy()
        if nulls is not None and nulls[:, number].any():
            fields[name] = np.ma.MaskedArray(fields[name], nulls[:, number].copy())
    keys = fields.get(_KEYS, columns.keys)
    return replace(columns, fields={name: fields[name] for name in layout.names if name != _KEYS}, keys=keys)
