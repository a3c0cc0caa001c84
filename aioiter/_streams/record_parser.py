"""The records of any `RecordFormat`, from bytes that arrive in pieces. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Callable, Generator

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, Warnings, costing, errors_in, with_location
from aioiter._formats.diagnose import CUT_OFF, HEAD_BYTES
from aioiter._formats.records import Decoded, RecordFormat
from aioiter._formats.scanning import ScannedRecords, records_in_stretch
from aioiter._readers.recognising import compression_around
from aioiter._storage.compression import Inflater
from aioiter._streams.stream import NO_ROWS, Parser, pieces


class NotASample(FormatError):
    """A decoder gives this for a sound record that is to be passed over in silence."""


class RecordParser:
    """Holds the bytes of the record that is under way, and no others."""

    def __init__(
        self,
        name: str,
        record_format: RecordFormat,
        max_record_bytes: int,
        decode: Callable[[Array, Indices, Indices, Indices], Decoded] | None = None,
    ) -> None:
        self._name = name
        self._format = record_format
        self._decode_rows = decode or record_format.decode_records
        self._scanner = record_format.scanner(max_record_bytes)
        self._buffer = bytearray()  # It ends where the scanner has got to.
        self._count = self._sound = self._sound_bytes = 0
        self._lines = 0  # How many lines came before the buffer.
        self._stretch: FormatError | None = None  # Damage that has been reported, and whose end has not been seen.
        self._warnings = Warnings()
        self._ended = False

    def run(self) -> Parser:
        chunk = b""
        while (
            not self._ended and len(chunk) < HEAD_BYTES and (len(chunk) < 8 or self._format.record_bytes(chunk) is None)
        ):
            chunk += yield from self._next_chunk()
        kind = compression_around(self._format, chunk)
        inflater = Inflater(kind) if kind else None
        with errors_in(self._name):
            if inflater is None:
                self._format.check_start(chunk[:HEAD_BYTES])
            while chunk:
                for plain in inflater.feed(chunk) if inflater else [chunk]:
                    if inflater and not self._scanner.fed and len(plain) >= HEAD_BYTES:
                        self._format.check_start(plain[:HEAD_BYTES])
                    for piece in pieces(plain):
                        yield from self._feed(piece)
                chunk = yield from self._next_chunk()
            if inflater:
                inflater.require_end()
        yield from self._feed(b"") + self._end_stretch(self._scanner.fed)

    def _next_chunk(self) -> Generator[int, bytes, bytes]:
        chunk = b"" if self._ended else (yield 0)
        self._ended = not chunk
        return chunk

    def _feed(self, piece: bytes) -> list[Columns]:
        self._buffer += piece
        found = self._scanner.feed(piece)
        first = self._scanner.fed - len(self._buffer)
        items = self._decode(found, first) if len(found.starts) else [NO_ROWS]
        if done := self._scanner.keep_from - first:
            if self._format.has_lines:
                self._lines += self._buffer.count(b"\n", 0, done)
            self._buffer = self._buffer[done:]  # This copies, since views of the old one may live on in an error.
        return items

    def _decode(self, found: ScannedRecords, first: int) -> list[Columns]:
        starts, keys = found.starts.tolist(), self._count + np.arange(len(found.starts))
        self._count += len(starts)
        in_buffer = np.maximum(found.starts - first, 0)
        columns, incomplete, flaws = self._decode_rows(
            np.frombuffer(self._buffer, np.uint8), in_buffer, found.sizes, keys
        )
        for row, flaw in flaws.items():
            self._warnings.add(FormatError(flaw, path=self._name, offset=starts[row], key=columns.key(row)))
        columns.errors |= {row: FormatError(found.damage.get(starts[row], CUT_OFF)) for row in incomplete}
        for row, error in columns.errors.items():
            line = self._lines + self._buffer.count(b"\n", 0, in_buffer[row]) + 1 if self._format.has_lines else None
            with_location(error, path=self._name, offset=starts[row], line=line, key=columns.key(row))
        self._sound += int(np.count_nonzero(found.sizes))
        self._sound_bytes += int(found.sizes.sum())
        if not columns.errors and self._stretch is None:
            return [columns]

        kept: list[Columns] = []
        for row, start in enumerate(starts):
            kept += self._end_stretch(start)
            error = columns.errors.get(row)
            if error is not None and start in found.damage:
                self._stretch = costing(error, records_in_stretch(error.reason, 0, 0))
            if not isinstance(error, NotASample):
                kept.append(columns.take(slice(row, row + 1)))
        return [Columns.join(kept)] if kept else []

    def _end_stretch(self, end: int) -> list[Columns]:
        """Damage is reported at once, as one record. If it turns out to have held more, a second error says so."""
        first, self._stretch = self._stretch, None
        if first is None:
            return []
        usual = self._sound_bytes / max(self._sound, 1)
        more = (records_in_stretch(first.reason, end - (first.offset or 0), usual) or 1) - 1
        error = FormatError(
            f"about {more:,} more records were lost with this one", path=self._name, offset=first.offset
        )
        return [Columns({}, [first.key], {0: costing(error, more)})] if more else []
