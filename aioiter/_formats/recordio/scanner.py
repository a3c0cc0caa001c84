"""Find where records start and end in RecordIO bytes that arrive in pieces of any size.

No record is buffered, and runs of single-frame records cost no Python per record. Damage does not stop the
search: it is reported in the place of one record, and the next record is found by its magic.
"""

from __future__ import annotations

import numpy as np

from aioiter._formats.diagnose import CUT_OFF
from aioiter._formats.recordio.frames import (
    FIRST,
    LAST,
    LENGTH_BITS,
    LENGTH_MASK,
    MAGIC,
    WHOLE,
    frame_bytes,
    frame_fault,
)
from aioiter._formats.scanning import Findings, ScannedRecords

_COPIED_BYTES = 256 << 10
_OVERLAP = (
    "the record's length runs over the start of another record, so the file is damaged. If its writer lets data "
    'contain the magic, as SageMaker\'s does, pass parts="concat"'
)


class _Frames:
    """Every place in a piece that looks like the start of a frame."""

    def __init__(self, piece: bytes | memoryview, offset: int) -> None:
        self._offset = offset
        self._words = np.frombuffer(piece, "<u4", len(piece) // 4)
        marks = np.flatnonzero(self._words[:-1] == MAGIC)
        after = self._words[marks + 1].astype(np.int64)
        self.starts = offset + 4 * marks
        self.sizes = 8 + ((after & LENGTH_MASK) + 3) // 4 * 4
        self._kinds = after >> LENGTH_BITS
        plain = (self._kinds[:-1] == WHOLE) & (self.starts[:-1] + self.sizes[:-1] == self.starts[1:])
        self._irregular = np.append(np.flatnonzero(~plain), len(marks) - 1)
        self._openers = self.starts[self._kinds <= FIRST]

    def plain_run(self, start: int) -> slice:
        """The single-frame records from `start` on, each of which is directly followed by another frame."""
        first = int(self.starts.searchsorted(start))
        if first == len(self.starts) or self.starts[first] != start:
            return slice(0, 0)
        return slice(first, int(self._irregular[self._irregular.searchsorted(first)]))

    def header(self, start: int) -> tuple[int, int, int]:
        at = (start - self._offset) // 4
        magic, word = self._words[at : at + 2].tolist()
        return magic, word >> LENGTH_BITS, word & LENGTH_MASK

    def next_opener(self, start: int) -> int | None:
        at = self._openers.searchsorted(start)
        return int(self._openers[at]) if at < len(self._openers) else None


class RecordScanner:
    """The `Scanner` of RecordIO."""

    def __init__(self, parts: str, max_record_bytes: int | None = None) -> None:
        self.fed = 0
        self.variant = parts
        self._limit = max_record_bytes
        self._tail = b""  # What was fed, and may still be the start of a frame's header.
        self._record: int | None = None  # Where the record under way starts.
        self._body = 0  # Where its latest frame's data starts.
        self._next = 0  # Where the next frame starts.
        self._payload_bytes = 0
        self._continues = False
        self._lost = False
        self._found = Findings()

    @property
    def keep_from(self) -> int:
        """No record that is still to be reported starts before this offset."""
        return self._next if self._record is None else self._record

    @property
    def next_needed(self) -> int:
        return self.fed  # Damage is found by the magic number, which could be anywhere.

    def feed(self, chunk: bytes | memoryview) -> ScannedRecords:
        """The records that end within `chunk`. An empty chunk marks the end of the file."""
        self._found = Findings()
        if len(chunk) > _COPIED_BYTES:  # Only the seam is copied.
            seam = 8 - self.fed % 4
            self._walk(self._tail + chunk[:seam], seam)
            self._walk(memoryview(chunk)[seam - 4 :], len(chunk) - seam)
        else:
            self._walk(self._tail + chunk, len(chunk))
        if not chunk and not self._lost and self.keep_from < self.fed:
            self._give_up(CUT_OFF)
        return self._found.records()

    def _walk(self, piece: bytes | memoryview, new_bytes: int) -> None:
        self.fed += new_bytes
        frames = _Frames(piece, self.fed - len(piece))
        while self._advance(frames):
            pass
        self._tail = bytes(piece[-(4 + self.fed % 4) :])

    def _advance(self, frames: _Frames) -> bool:
        """Take one step. False means that more bytes are needed."""
        if self._lost:
            opener = frames.next_opener(self._next)
            self._lost = opener is None
            self._next = max(self._next, self.fed - self.fed % 4 - 4) if opener is None else opener
            return not self._lost
        if self._record is not None:
            # MXNet's writer never leaves an aligned magic in the data, so one proves the length wrong.
            inside = frames.next_opener(self._body) if self.variant == "mxnet" else None
            if inside is not None and inside + 8 <= self._next:
                self._give_up(_OVERLAP)
                self._next = inside
                return True
            if self._next > self.fed:
                return False
            if not self._continues:
                self._found.add(self._record, self._next - self._record)
                self._record = None
        if self._record is None:
            self._take_plain_run(frames)
        if self._next + 8 > self.fed:
            return False
        self._enter_frame(*frames.header(self._next))
        return True

    def _take_plain_run(self, frames: _Frames) -> None:
        run = frames.plain_run(self._next)
        starts, sizes = frames.starts[run], frames.sizes[run]
        if len(starts) and (self._limit is None or sizes.max() - 8 <= self._limit):
            self._found.add_many(starts, sizes)
            self._next = int(starts[-1] + sizes[-1])

    def _enter_frame(self, magic: int, kind: int, length: int) -> None:
        continues = self._record is not None
        if fault := frame_fault(magic, kind, length, continues=continues, parts=self.variant):
            self._give_up(fault)
            self._next += 0 if continues else 4  # A frame that cuts a record short may start a sound one.
            return
        # Each further part counts 4 bytes, for the magic that it stands for, so empty parts cannot pile up.
        self._payload_bytes = (self._payload_bytes + 4 if continues else 0) + length
        if self._limit is not None and self._payload_bytes > self._limit:
            self._give_up(f"the record is larger than max_record_bytes={self._limit:,}; raise that if it is sound")
            self._next += 8
            return
        self._record = self.keep_from
        self._continues = kind not in (WHOLE, LAST)
        self._body = self._next + 8
        self._next += frame_bytes(length)

    def _give_up(self, reason: str) -> None:
        self._found.add(self.keep_from, 0, reason)
        self._record, self._lost = None, True
