"""Plain text with a row for each line, and what it shares with CSV: cutting a file into blocks of whole rows."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator

from aioiter._core.columns import NOT_NUMBERS, Columns, Roles
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.format import Blocks, Chosen, File, Format

_BLOCK_BYTES, _MOST_ROW_BYTES = 1 << 20, 64 << 20
_STRING_BYTES = 60  # What Python needs for a string, beside its characters.


class MalformedRow(FormatError):
    """A row has no end, a stray quote or the wrong number of cells, so it may be sound if quotes are taken as text."""


class Text(Format):
    """A line ends in LF, CRLF or CR. A blank one is a row too."""

    name = "text"
    suffix = ".txt"
    is_stable = True
    stores_keys = False

    def matches(self, name: str, head: bytes) -> bool:
        return name.lower().endswith((".txt", ".text"))

    def index(self, file: File) -> Blocks:
        with errors_by_line(file):
            found = [(offset, len(block), _count_lines(block)) for offset, block in blocks_of(file, last_line_end)]
        offsets, sizes, rows = zip(*found, strict=True) if found else ((), (), ())
        return Blocks(offsets, sizes, rows, file.size // max(sum(rows), 1) + _STRING_BYTES)

    def decode(self, chosen: Chosen) -> Columns:
        try:
            lines = [line.decode() for block in chosen for line in bytes(block).splitlines()]
        except UnicodeDecodeError:
            raise FormatError("the file was UTF-8 when it was opened, but this part is not") from None
        return Columns({"text": lines}, chosen.keys, roles=Roles(data_type=dict, types={"text": NOT_NUMBERS}))


def blocks_of(file: File, last_end: Callable[[bytes], int]) -> Iterator[tuple[int, bytes]]:
    """Each block of a file in UTF-8, with its offset. `last_end` says where the last whole row of some bytes ends.

    Orders rest on the blocks, so those do not depend on the pieces in which the storage gives the bytes.
    """
    head = file.head or file.read(0, HEAD_BYTES)
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.match(rb"\0?([^\0]\0){3}", head)
    if is_utf16 or head.startswith((b"version https://git-lfs", b"PK\x03\x04", bytes(8))):
        cause = "it is UTF-16 text; save it as UTF-8" if is_utf16 else describe(head)
        raise FormatError(f"not a file of UTF-8 text: {cause}", offset=0)
    offset, held, size = 0, b"", _BLOCK_BYTES
    for chunk in file.chunks():
        if not offset and not held and chunk.startswith(codecs.BOM_UTF8):
            offset, chunk = len(codecs.BOM_UTF8), chunk.removeprefix(codecs.BOM_UTF8)
        held += chunk
        while len(held) > size:
            if end := last_end(held[:size].removesuffix(b"\r")):  # That may be half of a CRLF.
                yield offset, _checked(held[:end], offset)
                offset, held, size = offset + end, held[end:], _BLOCK_BYTES
            elif (size := 2 * size) > _MOST_ROW_BYTES:
                reason = f"the row is longer than {_MOST_ROW_BYTES:,} bytes, or has a quote that is never closed"
                raise MalformedRow(reason, offset=offset)
    if held:
        yield offset, _checked(held, offset)


def _checked(block: bytes, offset: int) -> bytes:
    try:
        block.decode()
    except UnicodeDecodeError as error:
        reason = f"the byte {block[error.start]:#x} is not UTF-8, so the file has another encoding; save it as UTF-8"
        raise FormatError(reason, offset=offset + error.start) from None
    return block


@contextlib.contextmanager
def errors_by_line(file: File) -> Iterator[None]:
    """Give an error its line in place of its offset. Lines are counted only then."""
    try:
        yield
    except FormatError as error:
        if error.offset is not None:
            line, last = 1, b""
            for start in range(0, error.offset, _BLOCK_BYTES):
                chunk = file.read(start, min(_BLOCK_BYTES, error.offset - start))
                line += _count_line_ends(last + chunk) - _count_line_ends(last)
                last = chunk[-1:]
            error.line, error.offset = line, None
        raise


def last_line_end(content: bytes) -> int:
    return max(content.rfind(b"\n"), content.rfind(b"\r")) + 1


def _count_line_ends(content: bytes) -> int:
    count = content.count(b"\n")
    if b"\r" in content:
        count += content.count(b"\r") - content.count(b"\r\n")
    return count


def _count_lines(block: bytes) -> int:
    return _count_line_ends(block) + (not block.endswith((b"\n", b"\r")))
