"""A CSV file of numbers alone, with a line for each sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import signature
from aioiter._formats.lines import whole_lines

_MAX_VALUE_BYTES = 64  # Far more than any number needs.
_BLANK, _TO_COMMAS = b",; \t", bytes.maketrans(b";\t", b",,")


def parse_rows(chunks: Iterable[bytes], width: int, dtype: np.dtype[Any]) -> Iterator[Array]:
    """Blocks of (lines, width). Blank lines, quotes and a separator that ends a line are passed over.

    In a line with no comma, semicolons or tabs may separate the values.
    """
    for first, text in whole_lines(chunks, width * _MAX_VALUE_BYTES):
        lines = {number: line for number, line in enumerate(text.split(b"\n"), first) if line.strip(_BLANK)}
        try:
            yield _table(list(lines.values()), width, dtype)
        except ValueError:  # Going line by line finds the one at fault.
            for number, line in lines.items():
                yield _row(line, number, width, dtype)


def _table(lines: list[bytes], width: int, dtype: np.dtype[Any]) -> Array:
    if not lines:
        return np.empty((0, width), dtype)
    # Integers go through int64, because NumPy would wrap one that is too large for a narrower type.
    parsed_as = np.dtype(np.int64 if dtype.kind == "i" else np.float64)
    text = [(line if b"," in line else line.translate(_TO_COMMAS)).rstrip(_BLANK).decode() for line in lines]
    table = np.loadtxt(text, parsed_as, delimiter=",", comments=None, quotechar='"', ndmin=2)
    if table.shape != (len(lines), width):
        raise ValueError(f"it has {table.shape[1]} values")
    with np.errstate(over="ignore"):
        cast = table.astype(dtype)
    if (cast != table if dtype.kind == "i" else np.isinf(cast) != np.isinf(table)).any():
        raise ValueError("one of its values is too large")
    return cast


def _row(line: bytes, number: int, width: int, dtype: np.dtype[Any]) -> Array:
    try:
        return _table([line], width, dtype)
    except ValueError as error:
        cause = (
            (not line.isascii() and signature(line))
            or _usual_mistake(line, number)
            or str(error).partition(" at row")[0]
        )
        raise FormatError(
            f"a line must be {width} {dtype} values with commas between them: {cause}", line=number
        ) from None


def _usual_mistake(line: bytes, number: int) -> str | None:
    if b"," in line and (b";" in line or b"\t" in line.strip()):
        return "this one has semicolons or tabs too, so its commas may be decimal commas"
    if number == 1 and line.lstrip(b'"# ')[:1].isalpha():
        return f"remove this one if it is a heading: {line[:60].decode(errors='replace')!r}"
    return "this one has spaces" if b" " in line.strip() and not set(line) & set(b",;\t") else None
