"""One JSON array of objects. Each is a record, which is found by counting brackets, and then read where it lies."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import CUT_OFF, describe
from aioiter._formats.jsonl import ARRAY_OF_OBJECTS, BLANK, Jsonl
from aioiter._formats.scanning import MAX_RECORD_BYTES, Findings, ScannedRecords

_NO_ROWS = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[\s*(\]\s*)?")
_IS_MARK = bytes(code in b'"[]{},' for code in range(256))
_STEPS = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)
_KEY = re.compile(rb'"([^"]{0,200})"\s*:\s*\[\s*$')
_KEPT_BYTES = 512


@dataclass(frozen=True)
class JsonArray(Jsonl):
    name = "JSON array"
    suffix = ".json"
    has_lines = False
    _unit = "row"

    def matches(self, name: str, head: bytes) -> bool:
        is_array = ARRAY_OF_OBJECTS.match(head) or _NO_ROWS.fullmatch(head)
        return bool(is_array) and name.lower().endswith(self.suffix)

    def check_start(self, head: bytes) -> bool:
        if not self.matches(self.suffix, head):
            raise FormatError(f"not a JSON array of objects: {describe(head)}", line=1)
        return True

    def index_names(self, name: str) -> list[str]:
        return []

    def scanner(self, max_record_bytes: int | None = None) -> _ArrayScanner:  # type: ignore[override]
        return _ArrayScanner()


class _Nesting(NamedTuple):
    """Where in its structure some JSON has got to."""

    depth: int = 0
    is_in_string: bool = False
    is_escaped: bool = False

    def after(self, chunk: bytes) -> tuple[_Nesting, Indices, Array, Indices]:
        """The next state and, for each bracket and comma outside strings, its place, its byte and the new depth."""
        if self.is_escaped:
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        places = np.flatnonzero(np.frombuffer(chunk.translate(_IS_MARK), bool))
        marks = np.frombuffer(chunk, np.uint8)[places]
        is_quote = marks == ord('"')
        is_outside = ~is_quote & (np.logical_xor.accumulate(is_quote) == self.is_in_string)
        places, marks = places[is_outside], marks[is_outside]
        depths = self.depth + _STEPS[marks].cumsum(dtype=np.int64)
        is_in_string = self.is_in_string != bool(np.count_nonzero(is_quote) % 2)
        state = _Nesting(int(depths[-1]) if len(depths) else self.depth, is_in_string, chunk.endswith(b"\\"))
        return state, places, marks, depths


class _ArrayScanner:
    """A record is all that lies between two of the array's own commas or brackets."""

    variant = ""

    def __init__(self) -> None:
        self.fed, self._nesting = 0, _Nesting()
        self._start: int | None = None  # Where the record under way starts.
        self._has_content = self._has_rows = self._is_closed = self._has_failed = False

    @property
    def keep_from(self) -> int:
        return self.fed if self._start is None or self._is_closed else self._start

    @property
    def next_needed(self) -> int:
        return self.fed

    def feed(self, chunk: bytes) -> ScannedRecords:
        first = self.fed
        self.fed += len(chunk)
        found = Findings()
        if not chunk and not self._is_closed:
            found.add(self._start or 0, 0, CUT_OFF)
        end = 0 if self._is_closed or not chunk else self._scan(chunk, first, found)
        if self._is_closed and not self._has_failed and chunk[end:].strip():
            self._has_failed = True
            advice = 'If it has an array on each line, pass format="jsonl"'
            found.add(first + end, 0, f"the array ends here, but the file goes on. {advice}")
        return found.records()

    def _scan(self, chunk: bytes, first: int, found: Findings) -> int:
        """Returns where in the chunk the last record ends."""
        self._nesting, places, marks, depths = self._nesting.after(chunk)
        if self._start is None:
            if not len(places):
                return 0
            self._start = first + int(places[0]) + 1
        closing = places[depths == 0][:1]
        commas = places[(marks == ord(",")) & (depths == 1) & (places < closing.min(initial=len(chunk)))] + first
        starts = np.append(self._start, commas + 1)
        sizes = commas - starts[:-1]
        if sizes.all() and sizes.max(initial=0) <= MAX_RECORD_BYTES:
            found.add_many(starts[:-1], sizes)
        else:
            for start, size in zip(starts.tolist(), sizes.tolist(), strict=False):
                found.add(start, size, _fault(size))
        self._start = int(starts[-1])
        end = int(closing.min(initial=len(chunk)))
        if len(commas):
            self._has_rows = True
            self._has_content = False
        self._has_content = self._has_content or bool(chunk[max(self._start - first, 0) : end].strip())
        if len(closing):
            self._is_closed = True
            size = first + end - self._start if self._has_content else 0
            if self._has_content or self._has_rows:
                found.add(self._start, size, _fault(size))
        return end + 1


def _fault(size: int) -> str | None:
    if size > MAX_RECORD_BYTES:
        return f"the row has {size:,} bytes, but at most {MAX_RECORD_BYTES:,} can be read"
    return None if size else "the array has a comma with no row after it, which JSON does not allow; remove it"


def lone_object(chunks: Iterable[bytes]) -> list[str] | None:
    """If a file is just one object, those of its keys that hold lists of objects. Otherwise None."""
    nesting, before, has_begun, is_closed = _Nesting(), b"", False, False
    keys: dict[str, None] = {}
    for chunk in chunks:
        if not has_begun and (start := chunk.lstrip(BLANK)[:1]) != b"{":
            if start:
                return None
            continue
        has_begun, end = True, 0
        if not is_closed:
            nesting, places, marks, depths = nesting.after(chunk)
            end = int(places[depths == 0].min(initial=len(chunk))) + 1
            is_closed = end <= len(chunk)
            is_first = np.append(True, marks[:-1] == ord("["))
            for place in places[is_first & (marks == ord("{")) & (depths == 3) & (places < end)][:100].tolist():
                if key := _KEY.search((before + chunk[max(place - _KEPT_BYTES, 0) : place])[-_KEPT_BYTES:]):
                    keys[key[1].decode(errors="replace")] = None
            before = (before + chunk[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        if chunk[end:].strip():
            return None
    return list(keys) if is_closed else None
