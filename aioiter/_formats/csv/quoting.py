"""Whether the quotes of a TSV enclose its cells. Many programs write TSV with no quoting, and nothing in it says so."""

from __future__ import annotations

from aioiter._core.errors import FormatError
from aioiter._formats.csv.rows import Heading

_JOINED_LINES_A_MISFIT = 10  # One short line does not prove that many whole ones are the text of a cell.


class QuotingSigns:
    """What the blocks of a file have shown of its writer, as they are read under one heading."""

    def __init__(self, heading: Heading) -> None:
        self._heading = heading
        self._doubled = self._lone = 0  # Within a cell, a writer that quotes doubles each quote, and others do not.
        self._joined_lines = 0  # The lines that quoting adds to the row before them.
        self._misfits = 0  # The lines that are no whole rows by themselves.
        self._first_joined: int | None = None

    @property
    def show_quoting(self) -> bool:
        return self._heading.is_quoted or self._doubled > self._lone

    def learn(self, offset: int, block: bytes) -> None:
        dialect = self._heading.dialect
        if dialect.separator != "\t" or b'"' not in block:
            return
        doubled, lone = dialect.inner_quote_counts(block)
        self._doubled += doubled
        self._lone += lone
        if self.show_quoting or not dialect.has_quotes:
            return
        plain = dialect._replace(has_quotes=False)
        line_starts, line_ends, _ = plain.rows(block)
        starts, ends, _ = dialect.rows(block)
        self._joined_lines += len(line_starts) - len(starts)
        self._misfits += int((plain.cell_counts(block, line_starts, line_ends) != len(self._heading.names)).sum())
        joined = starts[ends > line_ends[line_starts.searchsorted(starts)]]
        if self._first_joined is None and len(joined):
            self._first_joined = offset + int(joined[0])

    def require_sure_rows(self) -> None:
        """Refuse a file in which quotes join lines that are likely to be rows of their own."""
        if not self.show_quoting and self._joined_lines > _JOINED_LINES_A_MISFIT * self._misfits:
            raise FormatError(
                "a quote opens here and closes on a later line, but the lines are also whole rows, so they may be one "
                "row or several. Save the table with commas, or as JSON Lines",
                offset=self._first_joined,
            )
