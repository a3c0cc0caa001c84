"""CSV and TSV, through pyarrow. Opening reads a file once, to count its rows and to find its columns' types."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._formats.arrow_schemas import arrow_errors, wanted_names
from aioiter._formats.csv.inference import Inference, converted
from aioiter._formats.csv.quoting import QuotingSigns
from aioiter._formats.csv.rows import TITLE_ADVICE, Heading, parse_heading
from aioiter._formats.format import Blocks, Chosen, File
from aioiter._formats.table import Table
from aioiter._formats.text import MalformedRow, blocks_of, errors_by_line, last_line_end

_Block: TypeAlias = tuple[int, int, int]  # Its offset, its size and its number of rows.


@dataclass(frozen=True)
class Csv(Table):
    _inference: Inference = field(default_factory=Inference, repr=False, compare=False)

    name = "CSV"
    suffix = ".csv"
    is_stable = False  # The types depend on all files, so none can wait to be opened.

    def matches(self, name: str, head: bytes) -> bool:
        return name.lower().endswith((".csv", ".tsv", ".tab"))

    def index(self, file: File) -> Blocks:
        with errors_by_line(file), arrow_errors("the file is no CSV"):
            heading = _read_heading(file, has_quotes=True)
            try:
                blocks, signs = self._index_under(heading, file)
            except MalformedRow as error:
                if heading.dialect.separator != "\t" or heading.is_quoted:
                    raise
                return self._index_without_quoting(file, error)
            signs.require_sure_rows()
            if signs.show_quotes_as_text:
                blocks, _ = self._index_under(_read_heading(file, has_quotes=False), file)
            return blocks

    def _index_without_quoting(self, file: File, error: MalformedRow) -> Blocks:
        """For a TSV whose cells may start with anything. `error` is what reading it with quoting gave."""
        try:
            blocks, signs = self._index_under(_read_heading(file, has_quotes=False), file)
        except FormatError as plain_error:
            # The reading that gets further is the likelier one, so its error names the line to mend.
            raise max(error, plain_error, key=lambda each: each.offset or 0) from None
        if signs.show_quoting:  # It is a damaged file, in which every quoted cell would now be wrong.
            raise error
        return blocks

    def _index_under(self, heading: Heading, file: File) -> tuple[Blocks, QuotingSigns]:
        import pyarrow

        names = [name for at, name in enumerate(heading.names) if at not in heading.nameless]
        texts = pyarrow.schema(dict.fromkeys(names, pyarrow.string()))
        facts = self._facts_of(texts)
        wanted = wanted_names(texts, self.inputs)
        found = self._survey(file, heading, wanted, signs := QuotingSigns(heading))
        offsets, sizes, rows = zip(*found, strict=True) if found else ((), (), ())
        row_bytes = file.size * len(wanted) // max(sum(rows) * len(names), 1) + 8 * len(wanted) + 1
        blocks = facts._replace(offsets=offsets, sizes=sizes, rows=rows, row_bytes=row_bytes, about=(heading, texts))
        return blocks, signs

    def _survey(self, file: File, heading: Heading, wanted: list[str], signs: QuotingSigns) -> list[_Block]:
        found = []
        for offset, block in blocks_of(file, heading.dialect.last_end):
            offset, block = _from(heading.start, offset, block)
            with _errors_from(offset):
                heading.dialect.require_closed_quotes(block)
            signs.learn(offset, block)
            offset, block = _from(heading.end, offset, block)
            with _errors_from(offset):
                cells = _parse(block, heading, wanted)
                _require_nameless_empty(cells, heading, offset)
                for name in wanted:
                    if name in self.types:
                        _require_type(block, heading, name, cells[name], self.types[name])
                    else:
                        self._inference.learn(name, cells[name])
            if count := len(cells[wanted[0]] if wanted else heading.dialect.rows(block)[0]):
                found.append((offset, len(block), count))
        return found

    def _types_for(self, schema: Any) -> dict[str, Any]:
        return {name: self._inference.type_of(name) for name in schema.names} | dict(self.types)

    def _batches(self, chosen: Chosen) -> Iterator[Any]:
        (stored,), (heading, texts) = chosen, chosen.about
        with arrow_errors("the rows have changed since the file was opened") as pyarrow:
            wanted, types = wanted_names(texts, self.inputs), self._types_for(texts)
            cells = _parse(bytes(stored), heading, wanted)
            yield pyarrow.record_batch([converted(cells[name], types[name]) for name in wanted], wanted)


def _from(start: int, offset: int, block: bytes) -> tuple[int, bytes]:
    """The offset and the bytes of what a block holds from the file's offset `start` on."""
    skipped = max(start - offset, 0)
    return offset + skipped, block[skipped:]


def _read_heading(file: File, *, has_quotes: bool) -> Heading:
    offset, block = next(blocks_of(file, last_line_end), (0, b""))
    is_tsv = not has_quotes or bool(re.search(r"\.(tsv|tab)(\.\w+)?$", file.name.lower()))
    with _errors_from(offset):
        heading = parse_heading(block, is_tsv=is_tsv, has_quotes=has_quotes)
    return heading._replace(start=heading.start + offset, end=heading.end + offset)


@contextlib.contextmanager
def _errors_from(offset: int) -> Iterator[None]:
    """Turn an error's offset within the block that starts at `offset` into one within the file."""
    try:
        yield
    except FormatError as error:
        error.offset = offset + (error.offset or 0)
        raise


def _parse(block: bytes, heading: Heading, wanted: list[str]) -> dict[Any, Any]:
    """The cells of the wanted columns by name, and of the nameless ones by number, as text."""
    import pyarrow.csv

    dialect, count = heading.dialect, len(heading.names)
    starts, ends, has_blanks = dialect.rows(block)
    counts = dialect.cell_counts(block, starts, ends)
    misfits = np.flatnonzero(counts != count)
    if len(misfits):
        row = misfits[0]
        reason = f"the row has {counts[row]:,} {'cell' if counts[row] == 1 else 'cells'}, but the heading has {count:,}"
        if counts[row] > count:
            remedy = "Put quotes around" if dialect.has_quotes else "This file has no quoting, so change"
            reason += f". {remedy} a cell that holds {dialect.separator!r}. {TITLE_ADVICE}"
        raise MalformedRow(reason, offset=int(starts[row]))
    numbers = {name: at for at, name in reversed(list(enumerate(heading.names)))}
    chosen: dict[Any, str] = {name: str(numbers[name]) for name in wanted} | {at: str(at) for at in heading.nameless}
    if not len(starts):
        return dict.fromkeys(chosen, pyarrow.nulls(0, pyarrow.string()))
    if has_blanks:  # pyarrow passes over only those lines that are wholly empty.
        block = b"\n".join(block[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
    # Copy the block into Arrow's own memory, since Arrow's threads must not need the GIL to free it.
    buffer = pyarrow.allocate_buffer(len(block))
    memoryview(buffer).cast("B")[:] = block
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(buffer),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, column_names=list(map(str, range(count)))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.has_quotes and '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(chosen.values(), pyarrow.string()),
            include_columns=list(chosen.values()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return {name: table[number].combine_chunks() for name, number in chosen.items()}


def _require_nameless_empty(cells: dict[Any, Any], heading: Heading, offset: int) -> None:
    for at in heading.nameless:
        if cells[at].null_count < len(cells[at]):
            reason = f"the heading has no name for column {at + 1}, which holds values. {TITLE_ADVICE}"
            raise FormatError(reason, offset=heading.start - offset)


def _require_type(block: bytes, heading: Heading, name: str, cells: Any, kind: Any) -> None:
    if _fails(cells, kind, len(cells)):
        row = bisect.bisect_left(range(1, len(cells) + 1), True, key=partial(_fails, cells, kind))
        reason = f"the column {name!r} has {cells[row].as_py()!r:.60}, which is no {kind} as schema= says"
        raise FormatError(reason, offset=int(heading.dialect.rows(block)[0][row]))


def _fails(cells: Any, kind: Any, count: int) -> bool:
    """Whether one of the first so many cells is not of this type."""
    import pyarrow

    try:
        converted(cells[:count], kind)
    except pyarrow.ArrowException:
        return True
    return False
