"""The text index of a RecordIO file: a line of `key<TAB>offset` for each record."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import signature
from aioiter._formats.lines import whole_lines

MAX_OFFSET = 2**44 - 1
MAX_RECORD_BYTES = 2**31 - 4
_INT64_MAX = 2**63 - 1
_ROWS_AT_ONCE = 1 << 18  # This bounds the temporary arrays for a large index.
# A comma or semicolon is no separator after a blank one: "7<TAB>1,024" must not read as offset 1.
_LINE = re.compile(
    rb"""\s* ("?)([-+]?\d{1,19})\1 (?: \s+ ("?)(\d{1,19})\3 (?:\ *\t.*|\ +(?!\d{3}\b).*)?
                                     | \s*([,;])\s* ("?)(\d{1,19})\6 \s*(?:\5.*)? )""",
    re.VERBOSE,
)
_OUT_OF_RANGE = re.compile(rb"\s*\d+[\s,;]+(-\d+|\d{20,})\s*$")


def index_names(path: str) -> list[str]:
    """The name that writers use, and then the one that version 0.1.0 used, if that differs."""
    stem, suffix = os.path.splitext(path)
    replaced = stem + (".IDX" if suffix.isupper() else ".idx")
    return [replaced] if suffix in (".rec", ".REC", "") else [f"{path}.idx", replaced]


def distances_to_next(offsets: Indices, file_bytes: int) -> Array:
    """The bytes from each offset to the next higher one, or to the file's end."""
    ascending = bool((offsets[1:] > offsets[:-1]).all())
    ordered = offsets if ascending else np.sort(offsets)
    distances = np.empty(len(offsets), np.uint32)
    for at in range(0, len(offsets), _ROWS_AT_ONCE):
        starts = offsets[at : at + _ROWS_AT_ONCE]
        following = np.arange(at + 1, at + 1 + len(starts)) if ascending else ordered.searchsorted(starts, "right")
        ends = np.minimum(ordered.take(following, mode="clip"), file_bytes)
        ends[following >= len(ordered)] = file_bytes
        distances[at : at + _ROWS_AT_ONCE] = np.clip(ends - starts, 0, MAX_RECORD_BYTES)
    return distances


def parse_index(chunks: Iterable[bytes], max_offset: int) -> tuple[Indices, Indices]:
    """The keys and the offsets, in the order of their lines."""
    keys, offsets = bytearray(), bytearray()  # these grow in place, where joining arrays would double the memory
    for first_line, text in whole_lines(chunks):
        pairs = _parse_regular(text, max_offset)
        if pairs is None:
            pairs = _parse_each_line(text, first_line, max_offset)
        keys += pairs[:, 0].tobytes()
        offsets += pairs[:, 1].tobytes()
    return np.frombuffer(keys, np.int64), np.frombuffer(offsets, np.int64)


def _parse_regular(text: bytes, max_offset: int) -> Indices | None:
    """Lines that are just two numbers with a tab or a space between them, without Python for each."""
    skeleton = text.translate(None, b"0123456789")
    lines = len(skeleton) // 2
    if skeleton not in (b"\t\n" * lines, b" \n" * lines) or len(skeleton) == len(text):
        return None
    numbers = np.fromstring(text, np.int64, sep=" ")  # which saturates where a number overflows
    if len(numbers) != 2 * lines or numbers.max() == _INT64_MAX or numbers[1::2].max() > max_offset:
        return None
    return numbers.reshape(lines, 2)


def _parse_each_line(text: bytes, first_line: int, max_offset: int) -> Indices:
    pairs = []
    for number, line in enumerate(text.split(b"\n"), first_line):
        if match := _LINE.fullmatch(line):
            key, offset = int(match[2]), int(match[4] or match[7])
            if abs(key) > _INT64_MAX or offset > max_offset:
                raise FormatError(f"the key or the offset is too large in {line.decode('latin-1')!r}", line=number)
            pairs.append((key, offset))
        elif _OUT_OF_RANGE.match(line):
            reason = (
                f"the offset in {line[:60].decode('latin-1')!r} is negative or too large, as if it had wrapped around"
            )
            raise FormatError(f"{reason}; `aioiter index --force` builds the index again", line=number)
        elif line.strip(b" \t,;"):
            found = (number == 1 and signature(line)) or f"found {line[:60].decode(errors='replace')!r}"
            raise FormatError(f"an index line must be two integers, a key and an offset, but {found}", line=number)
    return np.array(pairs, np.int64).reshape(-1, 2)


def index_line(key: object, offset: int) -> bytes:
    return f"{key}\t{offset}\n".encode()


def index_lines(keys: Indices, offsets: Indices) -> bytes:
    """As `index_line` for each pair."""
    return b"%d\t%d\n" * len(keys) % tuple(np.column_stack([keys, offsets]).ravel().tolist())
