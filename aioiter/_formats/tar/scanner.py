"""Find the samples of an archive. A sample runs from its first member's headers to its last member's end."""

from __future__ import annotations

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import CUT_OFF, Incomplete
from aioiter._formats.scanning import Findings, HeaderScanner
from aioiter._formats.tar import members
from aioiter._formats.tar.members import BLOCK, ZERO_BLOCK

_AFTER_THE_END = "there is data after the archive's end mark: archives were joined with cat, or a stretch was zeroed"
ZEROED_END = "the archive ends in far more zeros than tar pads with, as a failed copy leaves it; copy it again"
# tar fills the file up to a multiple of 10,240 bytes, or of up to 64 KiB with the blocking factors in common use.
_USUAL_PADDING, _MOST_PADDING = 10240 + 2 * BLOCK, (64 << 10) + 2 * BLOCK


class SampleScanner(HeaderScanner):
    """Damage costs the sample that is under way, since more of its members may have been there."""

    def __init__(self, max_record_bytes: int | None) -> None:
        super().__init__(max_record_bytes)
        self._end, self._key = 0, ""
        # Checkpoints share these two dicts, so feeding the same bytes again must leave them unchanged.
        self._fields: dict[str, int] = {}  # Where each field of the current sample started.
        self._keys: dict[int, int] = {}  # Where each sample started, by the hash of its key.
        self._has_ended = False
        self._zeros = 0  # The bytes since the last block that was not all zeros.

    def _scan(self, data: bytes, first: int, found: Findings) -> None:
        while (at := self._next - first) + BLOCK <= len(data):
            if data.startswith(ZERO_BLOCK, at):
                if self._zeros == 0 and (not self._fault or self._key):
                    self._close(found)
                self._next += BLOCK
                self._zeros += BLOCK
                self._has_ended = True
                continue
            if self._has_ended and self._start is None:
                self._start, self._key, self._fault = self._next, "", _AFTER_THE_END
            self._has_ended, self._zeros = False, 0
            try:
                member = members.read_member(data, at)
            except Incomplete:
                return
            except FormatError as error:
                self._start = self._next if self._start is None else self._start
                self._fault = self._fault or error.reason
                self._next += BLOCK
                continue
            if member.key is not None:
                self._add(member.key, member.field, first + member.end, found)
                if member.is_link:
                    self._fault = self._fault or members.stored_as_link(member)
            if self._start is not None and not self._fault:
                self._fault = self._too_large(first + member.end - self._start) if member.key else None
            self._next = first + member.end

    def _add(self, key: str, field: str, end: int, found: Findings) -> None:
        if self._start is None or key != self._key:
            self._close(found)
            self._start, self._key, self._fields = self._next, key, {}
            if self._keys.setdefault(hash(key), self._next) != self._next:
                self._fault = members.not_adjacent(key)
        if self._fields.setdefault(field.lower(), self._next) != self._next:
            self._fault = self._fault or members.field_twice(key, field)
        self._end = end

    def _close(self, found: Findings) -> None:
        if self._start is not None:
            found.add(self._start, self._end - self._start, self._fault)
        self._start, self._key, self._fault = None, "", None

    def _finish(self, found: Findings) -> None:
        # With no end mark, members of the last sample may be missing, however whole it looks.
        if (self.fed and not self._has_ended) or self._held.strip(b"\0"):
            self._start = min(self._next, self.fed) if self._start is None else self._start
            self._fault = self._fault or CUT_OFF
        elif self._zeros > (_MOST_PADDING if self._keys else _USUAL_PADDING):
            self._start = self._next - self._zeros if self._start is None else self._start
            self._fault = self._fault or ZEROED_END
        self._close(found)
        self._zeros = 0
        self._has_ended = True
