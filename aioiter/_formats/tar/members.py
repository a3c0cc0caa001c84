"""One member of a ustar, GNU or PAX archive, and the sample that its name puts it in."""

from __future__ import annotations

import re
import zlib
from typing import NamedTuple

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import Incomplete

BLOCK = 512
ZERO_BLOCK = bytes(BLOCK)
BAD_HEADER = "a member's header has the wrong checksum; the archive is damaged"

_FILES, _LINKS, _WITHOUT_CONTENT, _EXTENSIONS = b"0\x007", b"12", b"3456", b"xXgLK"
SORTING_ADVICE = "make the archive with tar --sort=name"
_MOST_EXTENSION_BYTES = 1 << 20
_ADLER_MODULUS = 65521
_OCTAL = re.compile(rb" *([0-7]*)[ \0]*")
_PAX_LINE = re.compile(rb"(\d{1,9}) ([^=]+)=")
_NAME = re.compile(r"(?!__[^/]*__/|__[^/]*__$)((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)


class Member(NamedTuple):
    """`key` is None for what belongs to no sample: a folder, metadata or a hidden file."""

    key: str | None
    field: str  # In the case that the archive has.
    start: int  # Where its content starts.
    size: int
    is_link: bool = False

    @property
    def end(self) -> int:
        return self.start + padded(self.size)


def padded(size: int) -> int:
    return size + -size % BLOCK


def key_and_field(name: str) -> tuple[str | None, str]:
    """The key runs up to the first dot of the last part of the name."""
    return (match[1], match[2]) if (match := _NAME.fullmatch(name)) else (None, "")


def is_header(block: bytes) -> bool:
    if len(block) < BLOCK or not (stored := _OCTAL.fullmatch(block[148:156])) or not stored[1]:
        return False
    # The low half of an Adler checksum is the sum of the bytes, and is far quicker to get than by `sum`.
    total = (zlib.adler32(block, 0) & 0xFFFF) - sum(stored[0]) + 8 * ord(" ")
    return (total - int(stored[1], 8)) % _ADLER_MODULUS == 0


def read_member(data: bytes | memoryview, at: int) -> Member:
    """The member whose headers start here. Its content need not be in `data`."""
    first, overrides = at, dict[bytes, bytes]()
    while True:
        if len(block := bytes(data[at : at + BLOCK])) < BLOCK:
            raise Incomplete(at + BLOCK)
        if not is_header(block):
            raise FormatError(BAD_HEADER)
        kind, size, at = block[156], _size(block[124:136]), at + BLOCK
        if kind not in _EXTENSIONS:
            break
        if at + size - first > _MOST_EXTENSION_BYTES:
            raise FormatError(f"a member's headers have more than {_MOST_EXTENSION_BYTES:,} bytes")
        if at + size > len(data):
            raise Incomplete(at + padded(size) + BLOCK)
        if kind == ord("L"):
            overrides[b"path"] = bytes(data[at : at + size]).partition(b"\0")[0]
        elif kind in b"xX":
            overrides |= _pax_fields(bytes(data[at : at + size]))
        at += padded(size)
    name = block[:100].partition(b"\0")[0]
    if block[345] and block[257:263] == b"ustar\0":  # GNU's format keeps other things there.
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    if kind == ord("S") or any(field.startswith(b"GNU.sparse") for field in overrides):
        raise FormatError("a member is stored as a sparse file; make the archive again without --sparse")
    if stated := overrides.get(b"size"):
        if not stated.isdigit() or len(stated) > 18:
            raise FormatError("a member's PAX size is no number; the archive is damaged")
        size = int(stated)
    if kind not in _FILES + _LINKS:
        return Member(None, "", at, 0 if kind in _WITHOUT_CONTENT else size)
    key, field = key_and_field((overrides.get(b"path") or name).decode(errors="surrogateescape"))
    return Member(key, field, at, 0 if kind in _LINKS else size, kind in _LINKS)


def _size(stored: bytes) -> int:
    if stored[0] == 0x80:
        return int.from_bytes(stored[1:], "big")
    if not (match := _OCTAL.fullmatch(stored)):
        raise FormatError("a member's size is no number; the archive is damaged")
    return int(match[1] or b"0", 8)


def _pax_fields(text: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(text) and text[at]:
        match = _PAX_LINE.match(text, at)
        if not match or (end := at + int(match[1])) <= match.end() or text[end - 1 : end] != b"\n":
            raise FormatError("a member's PAX header is malformed; the archive is damaged")
        fields[match[2]], at = text[match.end() : end - 1], end
    return fields


def field_twice(key: str, field: str) -> str:
    return f"the sample {key!r:.100} has the field {field.lower()!r:.40} twice"


def not_adjacent(key: str) -> str:
    return f"the members of the sample {key!r:.100} are not next to each other; {SORTING_ADVICE}"


def stored_as_link(member: Member) -> str:
    name = f"{member.key}.{member.field}"
    return f"{name!r:.100} is a link, with no content of its own; make the archive with tar -h --hard-dereference"
