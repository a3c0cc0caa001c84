"""Whether the quotes of a TSV enclose its cells. Many programs write TSV with no quoting, and nothing in it says so."""

from __future__ import annotations

import re

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._formats.csv.rows import Heading

# For these patterns, every tab and line break ends a cell.
_CELL_FROM_A_QUOTE = re.compile(rb'"[^\t\r\n]*')
_ENCLOSED_CELL = re.compile(rb'"(?<![^\t\r\n]")[^"\t\r\n]*(""[^"\t\r\n]*)*"(?![^\t\r\n])')
# Plain text seldom has an escaped quote by chance, but a title or a line of dialogue often stands in quotes.
_BARE_AN_ESCAPED, _ENCLOSED_A_BARE = 2, 20
_LINES_A_MISFIT = 10  # One short line does not prove that many whole ones are the text of a cell.
_DOUBTFUL_A_SURE = 10  # Nor does one damaged row prove that many doubtful ones are right.
_ENOUGH_SIGNS = 1000  # So many settle that the writer quotes, and the rest of the file is not searched.


class QuotingSigns:
    """What the blocks of a file have shown of its writer, as they are read under one heading."""

    def __init__(self, heading: Heading) -> None:
        self._heading = heading
        self._enclosed = 0  # The cells that a writer which quotes could have written.
        self._escaped = 0  # Those among them that hold a doubled quote.
        self._bare = 0  # The other cells that hold a quote.
        self._strays = 0  # The quotes that lie in no quoted cell, even if those may span lines.
        self._sure_rows = 0  # The rows that are whole only with quoting.
        self._doubtful_rows = 0  # The rows of several lines that would be whole rows themselves.
        self._first_doubtful: int | None = None

    @property
    def show_quoting(self) -> bool:
        """Whether the bare cells are so few that they are damage, and not the writer's habit."""
        are_few = self._bare <= max(self._escaped * _BARE_AN_ESCAPED, self._enclosed // _ENCLOSED_A_BARE)
        is_one_slip = self._bare == 1 and self._enclosed > 1
        return are_few or is_one_slip

    @property
    def show_quotes_as_text(self) -> bool:
        """Whether a file that is whole with quoting would lose quotes that belong to its text."""
        return bool(self._enclosed) and not (self.show_quoting or self._sure_rows or self._doubtful_rows)

    def learn(self, offset: int, block: bytes) -> None:
        if self._heading.dialect.separator != "\t" or b'"' not in block or self._is_settled():
            return
        escapes = _ENCLOSED_CELL.findall(block)
        bare = len(_CELL_FROM_A_QUOTE.findall(block)) - len(escapes)
        self._enclosed += len(escapes)
        self._escaped += sum(map(bool, escapes))
        self._bare += bare
        if bare and self._heading.dialect.has_quotes:
            self._learn_rows(offset, block)

    def require_sure_rows(self) -> None:
        """Refuse a file in which quotes join lines that are likely to be rows of their own."""
        if self._is_in_doubt():
            raise FormatError(
                "a quote opens here and closes on a later line, but the lines are also whole rows, so they may be one "
                "row or several. Save the table with commas, or as JSON Lines",
                offset=self._first_doubtful,
            )

    def _is_in_doubt(self) -> bool:
        if len(self._heading.names) == 1 and self._escaped and not self._strays:
            return False  # With one column, any line is whole, so escapes are the only sign.
        return self._doubtful_rows > max(self._sure_rows - self._strays, 0) * _DOUBTFUL_A_SURE

    def _is_settled(self) -> bool:
        has_enough = max(self._sure_rows, self._escaped - self._bare) >= _ENOUGH_SIGNS
        return self._heading.is_quoted or (has_enough and not self._is_in_doubt())

    def _learn_rows(self, offset: int, block: bytes) -> None:
        """A misfit is a line that is no whole row by itself."""
        dialect = self._heading.dialect
        plain = dialect._replace(has_quotes=False)
        line_starts, line_ends, _ = plain.rows(block)
        is_misfit = plain.cell_counts(block, line_starts, line_ends) != len(self._heading.names)
        starts, ends, _ = dialect.rows(block)
        firsts, lasts = line_starts.searchsorted(starts), line_ends.searchsorted(ends)
        lines, misfits = lasts - firsts + 1, np.add.reduceat(is_misfit, firsts, dtype=np.int64)
        is_sure = is_misfit[firsts] | is_misfit[lasts] | (misfits * _LINES_A_MISFIT >= lines)
        doubtful = starts[(lines > 1) & ~is_sure]
        self._strays += dialect.count_stray_quotes(block)
        self._sure_rows += int(is_sure.sum())
        self._doubtful_rows += len(doubtful)
        if self._first_doubtful is None and len(doubtful):
            self._first_doubtful = offset + int(doubtful[0])
