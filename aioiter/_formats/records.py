"""Formats that store one record after another. They can also be scanned a piece at a time, streamed and salvaged."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.diagnose import CUT_OFF, HEAD_BYTES, describe, recognise
from aioiter._formats.format import Block, Blocks, Chosen, File, Format
from aioiter._formats.scanning import MAX_RECORD_BYTES, Scanner

_SEARCHED_BYTES = 1 << 20  # A file whose start is damaged must show a record this early.


class Decoded(NamedTuple):
    """Decoded records. The mappings are by row."""

    columns: Columns
    incomplete: dict[int, int]  # How many bytes a record needs at least, where it was given too few.
    flaws: Mapping[int, str] = {}  # What was wrong with a record that is still usable.


class RecordFormat(Format):
    """Each record is a block of one row, whose `about` is the name of its file's index, if that has one."""

    is_sequential = is_stable = True
    stores_keys = False
    least_record_bytes = 8

    @abstractmethod
    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> Blocks: ...

    @abstractmethod
    def scanner(self, max_record_bytes: int | None = None) -> Scanner: ...

    @abstractmethod
    def record_bytes(self, head: bytes) -> int | None:
        """The least size of the record that starts with these bytes, or None if none starts there."""

    @abstractmethod
    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        """The parser, which streams use too. Each range starts at a record's first byte, and may go past its last."""

    def matches(self, name: str, head: bytes) -> bool:
        """The suffix may come before a shard's number."""
        is_named = re.search(rf"{re.escape(self.suffix)}s?([-.]\d.*)?$", os.path.basename(name).lower())
        return bool(is_named) or self.record_bytes(head) is not None

    def check_start(self, head: bytes) -> bool:
        """Whether a record starts the file. Raises if these first bytes show that it is of another kind.

        A format accepts the starts that it knows, and leaves the others to this.
        """
        if kind := recognise(head):
            raise FormatError(f"not a {self.name} file: {kind}", offset=0)
        return False

    def index(self, file: File) -> Blocks:
        head, index = file.head, file.index_file
        starts_well = head is None or self.check_start(head)
        if index is None:
            if not starts_well and not self.scanner().feed(file.read(0, _SEARCHED_BYTES)).sizes.any():
                raise FormatError(f"not a {self.name} file: {describe(head or b'')}", offset=0)
            return Blocks((), (), scanner=self.scanner)
        with errors_in(index.name):
            blocks = self.parse_index(index.chunks(), file.size)
        if head and len(blocks.offsets):
            self._mark_cut_record(file, np.asarray(blocks.offsets), np.asarray(blocks.sizes))
        elif head and self.record_bytes(head) is not None:
            reason = f"the index lists no record, but {file.name} is not empty; pass index=False to do without it"
            raise FormatError(reason, path=index.name, line=1)
        return blocks._replace(about=index.name)

    def _mark_cut_record(self, file: File, offsets: Indices, sizes: Array) -> None:
        """Give size 0 to the last listed record, if the file ends inside it."""
        if offsets[last := offsets.argmax()] >= file.size:
            last = np.where(offsets < file.size, offsets, -1).argmax()
        if (left := file.size - int(offsets[last])) > 0:
            needed = self.record_bytes(file.peek(int(offsets[last]), HEAD_BYTES)) or 0
            if left < max(needed, self.least_record_bytes):
                sizes[last] = 0

    def decode(self, chosen: Chosen) -> Columns:
        """Records that turn out to be longer than what was fetched of them are fetched again."""
        buffer, starts, sizes = chosen.fetch()
        columns, incomplete, flaws = self.decode_records(buffer, starts, sizes, chosen.keys)
        for row, flaw in flaws.items():
            chosen.warn(row, flaw)
        if not columns.errors and not incomplete:
            return columns
        longer, doubtful = {}, list({**columns.errors, **incomplete})
        for row, block in zip(doubtful, chosen.part(doubtful).blocks, strict=True):
            head = buffer[starts[row] : starts[row] + min(sizes[row], HEAD_BYTES)].tobytes()
            if row in incomplete:
                try:
                    longer[row] = min(max(incomplete[row], 2 * sizes[row]), self._room_for(block, incomplete[row]))
                except FormatError as error:
                    columns.errors[row] = error.with_traceback(None)
            elif block.about and head and not self.has_lines and self.record_bytes(head) is None:
                columns.errors[row].reason += f", or the index {block.about} belongs to another file"
        if not longer:
            return columns
        again = self.decode(chosen.part(list(longer), list(longer.values())))
        columns.errors |= dict.fromkeys(longer, FormatError(CUT_OFF))  # This marks the rows that are replaced.
        rows = np.arange(len(columns))
        rows[list(longer)] = len(columns) + np.arange(len(longer))
        return Columns.join([columns, again]).take(rows)

    def _room_for(self, block: Block, needed: int) -> int:
        """How long a record can be. It may outgrow its entry only if it is the index's next entry that is wrong."""
        if needed <= block.size:
            return block.size
        if block.offset >= block.file.size:
            raise FormatError(
                f"the file ends at byte {block.file.size:,}, before this record: it is truncated, or the index "
                f"{block.about} belongs to another file"
            )
        if block.size and self.record_bytes(block.file.read(block.offset + block.size, HEAD_BYTES)) is not None:
            raise FormatError("the record's length runs over the start of the next record; the file is damaged")
        room = min(block.file.size - block.offset, MAX_RECORD_BYTES)
        if not block.size or needed > room:
            raise FormatError(CUT_OFF)
        return room
