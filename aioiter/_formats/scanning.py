"""Find the records of a file from its bytes alone."""

from __future__ import annotations

import array
from typing import NamedTuple, Protocol

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._formats.diagnose import CUT_OFF
from aioiter._formats.tar.members import SORTING_ADVICE

MAX_RECORD_BYTES = 2**31 - 4


class ScannedRecords(NamedTuple):
    """Records in file order. A damaged one has size 0, and the reason is in `damage` under its start."""

    starts: Indices
    sizes: Indices
    damage: dict[int, str]


class Scanner(Protocol):
    """Finds the records in bytes that arrive in pieces. `copy.copy` gives an independent checkpoint."""

    fed: int  # The offset at which the next piece must start.
    variant: str  # What tells its findings from those of the format's other scanners, in the cache.

    @property
    def keep_from(self) -> int:
        """No record that is still to be reported starts before this offset."""

    @property
    def next_needed(self) -> int:
        """It has no use for the bytes before this offset, so a caller may move `fed` up to it."""

    def feed(self, chunk: bytes) -> ScannedRecords:
        """The records that end within this piece. An empty piece marks the end of the file."""


class Findings:
    """Collects the records that one piece completes."""

    def __init__(self) -> None:
        self._starts = array.array("q")
        self._sizes = array.array("q")
        self._damage: dict[int, str] = {}

    def add(self, start: int, size: int, damage: str | None = None) -> None:
        self._starts.append(start)
        self._sizes.append(0 if damage else size)
        if damage:
            self._damage[start] = damage

    def add_many(self, starts: Indices, sizes: Indices) -> None:
        self._starts.frombytes(starts.astype(np.int64, copy=False).tobytes())
        self._sizes.frombytes(sizes.astype(np.int64, copy=False).tobytes())

    def records(self) -> ScannedRecords:
        return ScannedRecords(np.frombuffer(self._starts, np.int64), np.frombuffer(self._sizes, np.int64), self._damage)


class HeaderScanner:
    """A `Scanner` that holds only the bytes of a header that is not yet whole."""

    variant = ""

    def __init__(self, max_record_bytes: int | None) -> None:
        self.fed = 0
        self._limit = min(MAX_RECORD_BYTES if max_record_bytes is None else max_record_bytes, MAX_RECORD_BYTES)
        self._next = 0  # The offset of the next header.
        self._held = b""  # The bytes from there up to `fed`.
        self._start: int | None = None  # Where the record or the damage that is under way starts.
        self._fault: str | None = None  # What is wrong with it, if anything.

    @property
    def keep_from(self) -> int:
        return min(self._next, self.fed) if self._start is None or self._fault else self._start

    @property
    def next_needed(self) -> int:
        return max(self._next, self.fed)

    def feed(self, chunk: bytes) -> ScannedRecords:
        data, found = self._held + chunk, Findings()
        first, self.fed = self.fed - len(self._held), self.fed + len(chunk)
        self._scan(data, first, found)
        self._held = data[self._next - first :]
        if not chunk:
            self._finish(found)
            self._held = b""
            self._next = self.fed
        return found.records()

    def _too_large(self, size: int) -> str | None:
        if size <= self._limit:
            return None
        return f"the record has {size:,} bytes, which is more than max_record_bytes={self._limit:,}"

    def _scan(self, data: bytes, first: int, found: Findings) -> None:
        """`data` starts at the offset `first`."""
        raise NotImplementedError

    def _finish(self, found: Findings) -> None:
        raise NotImplementedError


def records_in_stretch(reason: str, stretch_bytes: int, usual_bytes: float) -> int | None:
    """About how many records a scan has lost to this damage. None if what is lost has left no trace."""
    if reason == CUT_OFF or SORTING_ADVICE in reason:
        return None
    is_one_record = "max_record_bytes" in reason or not usual_bytes
    return 1 if is_one_record else max(round(stretch_bytes / usual_bytes), 1)
