"""Formats that store one record after another. They can also be scanned a piece at a time, streamed and salvaged."""

from __future__ import annotations

import itertools
import os
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.columns import Columns, Fields
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import CUT_OFF
from aioiter._formats.format import Blocks, Chosen, File, Format


class RecordIndex(NamedTuple):
    """Where records are. A size is an upper bound, and is 0 for a record that is damaged or past the file's end."""

    offsets: Indices
    sizes: Array
    keys: Indices | None = None  # Without them, keys are positions or come from the records.
    is_exact: bool = False  # It lists every record, and each is read with just its size.


class ScannedRecords(NamedTuple):
    """Records in file order. A damaged one has size 0, and the reason is in `damage` under its start."""

    starts: Indices
    sizes: Indices
    damage: dict[int, str]


class Scanner(Protocol):
    """Finds the records in bytes that arrive in pieces. `copy.copy` gives an independent checkpoint."""

    fed: int  # The offset at which the next piece must start.

    @property
    def keep_from(self) -> int:
        """No record that is still to be reported starts before this offset."""

    @property
    def next_needed(self) -> int:
        """It has no use for the bytes before this offset, so a caller may move `fed` up to it."""

    def feed(self, chunk: bytes) -> ScannedRecords:
        """The records that end within this piece. An empty piece marks the end of the file."""


class Decoded(NamedTuple):
    """Decoded records. The mappings are by row."""

    columns: Columns
    incomplete: dict[int, int]  # How many bytes a record needs at least, where it was given too few.
    flaws: Mapping[int, str] = {}  # What was wrong with a record that is still usable.


class RecordFormat(Format):
    """Each record is a block of one row. Apart from `index`, it does no I/O."""

    suffix: str  # What the names of its files usually contain, such as ".rec".
    least_record_bytes = 8
    keys_are_stored = False
    has_lines = False  # Whether it is text, so that an error names its line.

    @abstractmethod
    def check_start(self, head: bytes) -> bool:
        """Whether a record starts the file. Raises if these first bytes show that it is of another kind."""

    @abstractmethod
    def index_names(self, name: str) -> list[str]:
        """Where the file's index may be, best first."""

    @abstractmethod
    def parse_index(self, chunks: Iterable[bytes], file_bytes: int) -> RecordIndex: ...

    @abstractmethod
    def scanner(self, max_record_bytes: int | None = None) -> Scanner: ...

    @abstractmethod
    def record_bytes(self, head: bytes) -> int | None:
        """The least size of the record that starts with these bytes, or None if none starts there."""

    @abstractmethod
    def decode_records(self, buffer: Array, starts: Indices, sizes: Indices, keys: Indices) -> Decoded:
        """Decode records, each from a range that starts at its first byte and may go on past its last."""

    def only(self, fields: Fields) -> RecordFormat:
        return self

    @property
    def head_bytes(self) -> int | None:
        """How much of a record this decoder usually needs, if that is not all."""
        return None

    def fitted_to(self, file: File) -> RecordFormat:
        """The decoder for a data set that starts with this file."""
        return self

    def is_named(self, name: str) -> bool:
        """Whether a file has this format's suffix, perhaps before a shard's number."""
        pattern = rf"{re.escape(self.suffix)}s?([-.]\d.*)?$"
        return bool(re.search(pattern, os.path.basename(name).lower()))

    def matches(self, name: str, head: bytes) -> bool:
        return self.is_named(name) or self.record_bytes(head) is not None

    def index(self, file: File) -> Blocks:
        scanner = self.scanner()
        found = [scanner.feed(chunk) for chunk in itertools.chain(file.chunks(), [b""])]
        for piece in found:
            for offset, reason in piece.damage.items():
                raise FormatError(reason, offset=offset)
        return Blocks(np.concatenate([each.starts for each in found]), np.concatenate([each.sizes for each in found]))

    def decode(self, chosen: Chosen) -> Columns:
        columns, incomplete, _ = self.decode_records(*chosen.fetch(), chosen.keys)
        columns.errors |= {row: FormatError(CUT_OFF) for row in incomplete}
        return columns
