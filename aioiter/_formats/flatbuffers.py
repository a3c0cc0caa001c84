"""As much of FlatBuffers as finding Arrow's batches takes. Anything out of bounds raises `struct.error`."""

from __future__ import annotations

import struct


def root(buffer: bytes) -> int:
    """Where the outermost table is."""
    return int(struct.unpack_from("<I", buffer)[0])


def scalar(buffer: bytes, table: int, number: int, code: str) -> int:
    place = _field(buffer, table, number)
    return int(struct.unpack_from(code, buffer, place)[0]) if place else 0


def child(buffer: bytes, table: int, number: int) -> int:
    """Where the table or the vector of a field is, or 0 if it has none."""
    return _field(buffer, table, number) + scalar(buffer, table, number, "<I")


def structs(buffer: bytes, table: int, number: int, code: str) -> list[tuple[int, ...]]:
    """A field that is a vector of structs."""
    if not (vector := child(buffer, table, number)):
        return []
    size = struct.unpack_from("<I", buffer, vector)[0] * struct.calcsize(code)
    if vector + 4 + size > len(buffer):
        raise struct.error
    return list(struct.iter_unpack(code, buffer[vector + 4 : vector + 4 + size]))


def _field(buffer: bytes, table: int, number: int) -> int:
    """Where a table keeps a field, or 0 if it has the default."""
    layout = table - struct.unpack_from("<i", buffer, table)[0]
    entry = 4 + 2 * number
    if layout < 0:
        raise struct.error
    if entry >= struct.unpack_from("<H", buffer, layout)[0]:
        return 0
    (distance,) = struct.unpack_from("<H", buffer, layout + entry)
    return int(table + distance) if distance else 0
