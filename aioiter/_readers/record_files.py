"""Open .rec files with their indexes, and read the records at given addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats import recordio
from aioiter._formats.diagnose import HEAD_BYTES, describe, recognise
from aioiter._formats.record_index import index_beside, parse_index
from aioiter._formats.recordio import MAGIC_BYTES, Records
from aioiter._storage.options import ReadOptions
from aioiter._storage.ranges import MAX_OFFSET, SPAN_BYTES, address, file_and_offset
from aioiter._storage.source import Source

_MAX_ROOM = 2**31 - 4
_FIRST_READ, _LABEL_READ = 64 << 10, 2 << 10
_PIECE = 1 << 18  # rows; bounds the temporary arrays for a large index


class Entries(NamedTuple):
    """Where records are. `rooms` are the bytes up to the next known record, or 0 where none can be."""

    addresses: Indices
    rooms: Array
    keys: Indices

    def take(self, rows: Array | slice) -> Entries:
        return Entries(self.addresses[rows], self.rooms[rows], self.keys[rows])


class RecordFiles:
    def __init__(
        self, paths: Sequence[str], indexes: Sequence[str | bool], header: bool, parts: str, options: ReadOptions
    ) -> None:
        """An index is a path, True for the one beside the file if there is one, or False."""
        self.paths, self.header, self.parts = paths, header, parts
        self.damage: dict[int, str] = {}  # what scanning found, by address
        self._indexes = indexes
        self._index_paths = [
            index if isinstance(index, str) else index_beside(path) for path, index in zip(paths, indexes, strict=True)
        ]
        self.source = Source([*paths, *self._index_paths], options)
        self._indexed: set[int] = set()
        self._first_read = _FIRST_READ

    def open(self, file: int) -> Entries | None:
        """What the file's index lists, or None if it has no index."""
        head = self.source.read_at(file, 0, HEAD_BYTES)
        strange = not MAGIC_BYTES.startswith(head[:4])
        entries = None if strange and recognise(head) else self._read_index(file)
        if (
            strange
            and entries is None
            and (recognise(head) or MAGIC_BYTES not in self.source.read_at(file, 0, SPAN_BYTES))
        ):
            raise FormatError(f"not a RecordIO file: {describe(head)}", path=self.paths[file], offset=0)
        return entries

    def _read_index(self, file: int) -> Entries | None:
        index, path = len(self.paths) + file, self._index_paths[file]
        if not self._indexes[file]:
            return None
        try:
            self.source.size(index)
        except FileNotFoundError:
            if self._indexes[file] is True:
                return None
            raise
        with errors_in(path):
            keys, offsets = parse_index(self.source.chunks(index), MAX_OFFSET)
        self.source.files.put_away(index)
        if not len(keys) and self.source.size(file):
            reason = (
                f"the index lists no record, but {self.paths[file]} is not empty; pass index=False to do without it"
            )
            raise FormatError(reason, path=path, line=1)
        self._indexed.add(file)
        rooms = _rooms(offsets, self.source.size(file))
        offsets += address(file)
        return Entries(offsets, rooms, keys)

    def read(self, addresses: Indices, rooms: Array) -> Records:
        # An index may leave records out, so a room can be far larger than its record: read what records have needed.
        sizes = np.minimum(rooms, self._first_read).astype(np.int64)
        records = self._decode(addresses, sizes)
        for row, error in records.errors.items():
            self._blame_index(error, int(addresses[row]))
        if records.incomplete:
            self._complete(records, addresses, rooms.astype(np.int64), sizes)
        if len(addresses) and sizes.max() == self._first_read:
            self._first_read = max(
                2 * max(map(len, records.contents)) + 2 * max(map(len, records.labels)) + 64 & ~3, 64
            )
        return records

    def _decode(self, addresses: Indices, sizes: Indices) -> Records:
        return recordio.decode(*self.source.read(addresses, sizes), sizes, header=self.header, parts=self.parts)

    def _complete(self, records: Records, addresses: Indices, rooms: Indices, sizes: Indices) -> None:
        """Read again the records that are longer than what was read."""
        while records.incomplete:
            wanted, records.incomplete = records.incomplete, {}
            for row, needed in wanted.items():
                if needed > rooms[row]:
                    try:
                        rooms[row] = self._more_room(int(addresses[row]), int(rooms[row]), needed)
                    except FormatError as error:
                        records.errors[row] = error.with_traceback(None)
                sizes[row] = min(max(needed, 2 * sizes[row]), rooms[row])
            rows = [row for row in wanted if row not in records.errors]
            again = self._decode(addresses[rows], sizes[rows])
            for number, row in enumerate(rows):
                records.contents[row], records.labels[row] = again.contents[number], again.labels[number]
            records.errors |= {rows[number]: error for number, error in again.errors.items()}
            records.incomplete = {rows[number]: needed for number, needed in again.incomplete.items()}
            self._first_read = max(self._first_read, int(sizes[rows].max(initial=0)))

    def _more_room(self, address: int, room: int, needed: int) -> int:
        """A record may outgrow its room only if it is the next index entry that is wrong."""
        file, offset = file_and_offset(address)
        left = self.source.size(file) - offset
        if address in self.damage:
            raise FormatError(self.damage[address])
        if left <= 0:
            raise FormatError(
                f"the file ends at byte {self.source.size(file):,}, before this record: it is truncated, or the index "
                f"{self._index_paths[file]} belongs to another file"
            )
        if self.source.read_at(file, offset + room, 4) == MAGIC_BYTES:
            raise FormatError("the record's length runs over the start of the next record; the file is damaged")
        if needed > min(left, _MAX_ROOM):
            raise FormatError(recordio.CUT_OFF)
        return min(left, _MAX_ROOM)

    def _blame_index(self, error: FormatError, address: int) -> None:
        file, offset = file_and_offset(address)
        if file in self._indexed and self.source.read_at(file, offset, 4) != MAGIC_BYTES:
            error.reason += f", or the index {self._index_paths[file]} belongs to another file"

    def read_labels(self, addresses: Indices, rooms: Array) -> list[bytes]:
        """Just the packed labels, reading little else. Those of damaged records are empty."""
        sizes = np.minimum(rooms, _LABEL_READ).astype(np.int64)
        buffer, starts = self.source.read(addresses, sizes)
        heads = (buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))
        labels = [recordio.leading_label(head) or b"" for head in heads]
        rows = [row for row, label in enumerate(labels) if not label]
        for row, label in zip(rows, self.read(addresses[rows], rooms[rows]).labels, strict=True):
            labels[row] = label
        return labels

    def has_vector_label(self, address: int) -> bool:
        return recordio.has_vector_label(self.source.read_at(*file_and_offset(address), 12))

    def place(self, address: int) -> dict[str, Any]:
        file, offset = file_and_offset(address)
        return {"path": self.paths[file], "offset": offset}


def _rooms(offsets: Indices, file_bytes: int) -> Array:
    ascending = bool((offsets[1:] > offsets[:-1]).all())
    ordered = offsets if ascending else np.sort(offsets)
    rooms = np.empty(len(offsets), np.uint32)
    for at in range(0, len(offsets), _PIECE):
        starts = offsets[at : at + _PIECE]
        following = ordered[at + 1 : at + 1 + _PIECE] if ascending else _following(ordered, starts, file_bytes)
        ends = np.full(len(starts), file_bytes)
        np.minimum(following, file_bytes, out=ends[: len(following)])
        rooms[at : at + _PIECE] = np.clip(ends - starts, 0, _MAX_ROOM)
    return rooms


def _following(ordered: Indices, starts: Indices, end: int) -> Indices:
    places = ordered.searchsorted(starts, "right")
    return np.where(places < len(ordered), ordered.take(places, mode="clip"), end)
