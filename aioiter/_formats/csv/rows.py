"""Where the rows of CSV lie, by pyarrow's rules for quotes, and what its heading says. Offsets are within a block."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from typing import Final, NamedTuple

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Array, Indices
from aioiter._core.errors import FormatError
from aioiter._formats.text import MalformedRow

_QUOTE, _LINE_ENDS = ord('"'), list(b"\r\n")
_SEPARATORS = "\t;,"  # The first wins a tie, as it is the least likely to be part of a name.
_BLANK_LINES = re.compile(rb"(?:[ \t,;]*[\r\n])*")
_SEPARATOR_LINE = re.compile(rb'"?sep=([\t;,|])"?[\r\n]+')  # Excel's way of naming it.
# Before the separator is known, a quote opens a cell after any of them.
_QUOTED = re.compile(rb'(?<![^\t;,|\r\n])"[^"]*(?:""[^"]*)*"')
_HEADING = re.compile(rb"(?:%s|[^\r\n])*" % _QUOTED.pattern)
_LINE = re.compile(rb"[^\r\n]*")
_NUMBER = re.compile(r" *-?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)? *", re.IGNORECASE)
TITLE_ADVICE = "If a title stands above the heading, remove it"


class Dialect(NamedTuple):
    """Without `has_quotes`, a quote is a character like any other."""

    separator: str
    has_quotes: bool

    def last_end(self, block: bytes) -> int:
        ends = self._outside_quotes(np.frombuffer(block, np.uint8), _LINE_ENDS)
        return int(ends[-1]) + 1 if len(ends) else 0

    def rows(self, block: bytes) -> tuple[Indices, Indices, bool]:
        """The start and the end of each row, and whether there are blank ones that hold spaces or bare separators."""
        content, blank = np.frombuffer(block, np.uint8), f" \t{self.separator}".encode()
        ends = np.append(self._outside_quotes(content, _LINE_ENDS), len(block))
        starts = np.append(0, ends[:-1] + 1)
        starts, ends = starts[starts < ends], ends[starts < ends]
        doubtful = np.flatnonzero(_is_among(content[starts], list(blank))).tolist()
        blanks = [row for row in doubtful if not block[starts[row] : ends[row]].strip(blank)]
        return np.delete(starts, blanks), np.delete(ends, blanks), bool(blanks)

    def cell_counts(self, block: bytes, starts: Indices, ends: Indices) -> Indices:
        separators = self._outside_quotes(np.frombuffer(block, np.uint8), [ord(self.separator)])
        return separators.searchsorted(ends) - separators.searchsorted(starts) + 1

    def require_closed_quotes(self, block: bytes) -> None:
        """pyarrow would drop such quotes, or join the rows between two of them."""
        content = np.frombuffer(block + b"\n", np.uint8)
        quotes = self._quotes(content)
        is_sound = _is_among(content[quotes[1::2] + 1], [_QUOTE, ord(self.separator), *_LINE_ENDS])
        if not is_sound.all() or len(quotes) % 2:
            start = quotes[-1] if is_sound.all() else quotes[2 * is_sound.argmin()]
            raise MalformedRow(
                'a cell starts with a quote, but does not end with one. Within quotes, a quote is written ""',
                offset=int(start),
            )

    def count_stray_quotes(self, block: bytes) -> int:
        """How many lie in cells that are not quoted."""
        return block.count(b'"') - len(self._quotes(np.frombuffer(block, np.uint8)))

    def _outside_quotes(self, content: Array, characters: list[int]) -> Indices:
        places = np.flatnonzero(_is_among(content, characters))
        return places.compress(self._quotes(content).searchsorted(places) % 2 == 0)

    def _quotes(self, content: Array) -> Indices:
        """The places of the quotes that open and close cells. One inside a plain cell, as in `5" pipe`, is text."""
        places = np.flatnonzero(content == _QUOTE) if self.has_quotes else NO_POSITIONS
        starts_cell = _is_among(content[places - 1], [ord(self.separator), *_LINE_ENDS]) | (places == 0)
        if (starts_cell | (content[places - 1] == _QUOTE))[::2].all():
            return places
        kept: list[int] = []
        for place, is_first in zip(places.tolist(), starts_cell.tolist(), strict=True):
            if len(kept) % 2 or is_first or kept[-1:] == [place - 1]:
                kept.append(place)
        return np.array(kept, np.int64)


def _is_among(content: Array, characters: list[int]) -> Array:
    return np.asarray(np.logical_or.reduce([content == each for each in characters]))


class Heading(NamedTuple):
    """`names` has an entry for each cell of a row, and `end` is where the rows start."""

    dialect: Dialect
    names: list[str]
    start: int
    end: int
    is_quoted: bool  # Whether it is one line, and all of its names stand in quotes.

    @property
    def nameless(self) -> list[int]:
        """The columns that are there only because lines end in a separator. pandas leaves its first one nameless."""
        return [at for at, name in enumerate(self.names) if at and not name.strip()]


def parse_heading(block: bytes, *, is_tsv: bool, has_quotes: bool) -> Heading:
    named = _SEPARATOR_LINE.match(block)
    start = _end_of(_BLANK_LINES, block, named.end() if named else 0)
    end = _end_of(_HEADING if has_quotes else _LINE, block, start)
    if not (line := block[start:end].decode(errors="replace")):
        raise FormatError("the file is empty: it has no heading", offset=0)
    bare = _QUOTED.sub(b"", block[start:end]).decode(errors="replace") if has_quotes else line
    separator = "\t" if is_tsv and "\t" in bare else max(_SEPARATORS, key=bare.count)
    if named:
        separator = named[1].decode()
    elif separator not in bare:
        separator = "|"
    if separator not in bare and not named:
        separator = "\t" if is_tsv else ","
        _require_one_column(block[end:], start, "" if is_tsv else "\t;")
    quoting: Final = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    try:
        names = next(csv.reader(io.StringIO(line, newline=""), delimiter=separator, quoting=quoting))
    except csv.Error as error:
        raise FormatError(f"this is no heading: {error}", offset=start) from None
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name.strip()]:
        raise FormatError(f"the heading has the name {repeated[0]!r} more than once; rename one", offset=start)
    numbers = list(filter(_NUMBER.fullmatch, names))
    is_row = len(numbers) == len(names) or 2 * sum("." in each for each in numbers) > len(names)
    if is_row and names != list(map(str, range(len(names)))):  # pandas numbers the columns that have no names.
        raise FormatError("the file starts with numbers; add a heading that names its columns", offset=start)
    is_quoted = not bare.strip(separator) and end == _end_of(_LINE, block, start)
    return Heading(Dialect(separator, has_quotes), names, start, end, is_quoted)


def _end_of(pattern: re.Pattern[bytes], block: bytes, start: int) -> int:
    match = pattern.match(block, start)
    return match.end() if match else start


def _require_one_column(rest: bytes, start: int, separators: str) -> None:
    """A heading of one name shows no separator. If all the next lines agree on one, it is no heading."""
    lines = [line for line in rest[: 64 << 10].splitlines()[:20] if line.strip()]
    for separator in separators:
        counts = {_QUOTED.sub(b"", line).count(separator.encode()) for line in lines}
        if len(counts) == 1 and len(lines) > 1 and (count := counts.pop()):
            reason = f"this line has one cell, but the next have {count + 1}, with {separator!r} between them"
            raise FormatError(f"{reason}. {TITLE_ADVICE}", offset=start)
