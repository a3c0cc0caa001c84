"""Cut text that arrives in chunks into pieces of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import describe

# Parsing a piece holds the GIL, so its size bounds how long an event loop waits.
_PIECE_BYTES = 128 << 10
MAX_LINE_BYTES = 4 << 20


def whole_lines(chunks: Iterable[bytes], longest: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield (number of the first line, lines), with no BOM and every line ended by LF alone.

    A format whose lines may be very long raises the limit with `longest`.
    """
    line, rest, limit = 1, b"", max(longest, MAX_LINE_BYTES)
    for chunk in chunks:
        for at in range(0, len(chunk), _PIECE_BYTES):
            text = rest + chunk[at : at + _PIECE_BYTES]
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1  # A final CR may be half of a CRLF.
            rest = text[end:]
            if end:
                piece = _tidy(text[:end])
                yield line, piece
                line += piece.count(b"\n")
            if len(rest) > limit:
                raise FormatError(f"the line is longer than {limit:,} bytes: {describe(rest)}", line=line)
    if rest:
        yield line, _tidy(rest + b"\n")


def _tidy(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:  # Files joined with `cat` have one in the middle.
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text
