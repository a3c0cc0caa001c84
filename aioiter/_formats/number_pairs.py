"""Parse an index that has two integers on each line."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import signature
from aioiter._formats.lines import whole_lines

_INT64_MAX = 2**63 - 1
_COPIED_BYTES = 2 << 20  # Copying a larger index would raise the peak memory by more than it saves.
# A comma or semicolon is no separator after a blank one: "7<TAB>1,024" must not read as offset 1.
_LINE = re.compile(
    rb"""\s* ("?)([-+]?\d{1,19})\1 (?: \s+ ("?)(\d{1,19})\3 (?:\ *\t.*|\ +(?!\d{3}\b).*)?
                                     | \s*([,;])\s* ("?)(\d{1,19})\6 \s*(?:\5.*)? )""",
    re.VERBOSE,
)
_OUT_OF_RANGE = re.compile(rb"\s*\d+[\s,;]+(-\d+|\d{20,})\s*$")


def parse_pairs(chunks: Iterable[bytes], max_second: int, meaning: str) -> tuple[Indices, Indices]:
    """The first and the second numbers, in the order of their lines. `meaning` says what they are, for errors."""
    keys, offsets = bytearray(), bytearray()  # These grow in place. Joining arrays would double the memory.
    for first_line, text in whole_lines(chunks):
        pairs = _parse_regular(text, max_second)
        if pairs is None:
            pairs = _parse_each_line(text, first_line, max_second, meaning)
        keys += pairs[:, 0].tobytes()
        offsets += pairs[:, 1].tobytes()
    # Growing leaves holes in the heap. A copy frees the grown buffers, so that the next index can reuse their memory.
    if len(keys) < _COPIED_BYTES:
        keys, offsets = keys.copy(), offsets.copy()
    return np.frombuffer(keys, np.int64), np.frombuffer(offsets, np.int64)


def _parse_regular(text: bytes, max_second: int) -> Indices | None:
    """Lines that are just two numbers with a tab or a space between them, without Python for each."""
    skeleton = text.translate(None, b"0123456789")
    lines = len(skeleton) // 2
    if skeleton not in (b"\t\n" * lines, b" \n" * lines) or len(skeleton) == len(text):
        return None
    numbers = np.fromstring(text, np.int64, sep=" ")  # A number that overflows becomes the largest int64.
    if len(numbers) != 2 * lines or numbers.max() == _INT64_MAX or numbers[1::2].max() > max_second:
        return None
    return numbers.reshape(lines, 2)


def _parse_each_line(text: bytes, first_line: int, max_second: int, meaning: str) -> Indices:
    pairs = []
    for number, line in enumerate(text.split(b"\n"), first_line):
        if match := _LINE.fullmatch(line):
            key, offset = int(match[2]), int(match[4] or match[7])
            if abs(key) > _INT64_MAX or offset > max_second:
                raise FormatError(f"a number is too large in {line.decode('latin-1')!r}", line=number)
            pairs.append((key, offset))
        elif _OUT_OF_RANGE.match(line):
            reason = (
                f"the offset in {line[:60].decode('latin-1')!r} is negative or too large, as if it had wrapped around"
            )
            raise FormatError(f"{reason}; `aioiter index --force` builds the index again", line=number)
        elif line.strip(b" \t,;"):
            found = (number == 1 and signature(line)) or f"found {line[:60].decode(errors='replace')!r}"
            raise FormatError(f"an index line must be two integers, {meaning}, but {found}", line=number)
    return np.array(pairs, np.int64).reshape(-1, 2)
