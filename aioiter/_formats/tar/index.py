"""DALI's index: `v1.2 <samples>`, and then a line a sample, with `field offset size name` for each member."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import describe
from aioiter._formats.fields import unfitting_index
from aioiter._formats.format import Blocks
from aioiter._formats.lines import whole_lines
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tar.members import BLOCK, Member, not_adjacent

_LONGEST_WITH_SPACES = 64 << 10  # This bounds the time that `_SAME_KEY` takes.
_TITLE = re.compile(rb"\s*v1\.([12])\s+(\d{1,18})\s*", re.IGNORECASE)
# Each finds the last member of a line. Version 1.1 has no names.
_LAST = {
    b"1": re.compile(rb"(?:.*\s)?\S+\s+(\d{1,15})\s+(\d{1,15})"),
    b"2": re.compile(rb"(?:.*\s)?\S+\s+(\d{1,15})\s+(\d{1,15})\s+(?:.*/)?[^./]+\.[^/]*"),
}
# DALI's tool lists a member with no dot, such as LICENSE, as a sample.
_WITHOUT_FIELD = re.compile(rb"([^./\s]+) \d{1,15} \d{1,15} (?:\S*/)?\1")
_ESCAPES = {ord(each): f"%{ord(each):02X}" for each in "% \t\v\f"}
# Names may hold spaces and numbers, but all members of a line have the same key, and a name ends in its field.
_SAME_KEY = re.compile(
    rb"([^/]{1,255}?) (\d{1,15}) (\d{1,15}) ((?:[^./]*+(?:\.[^/]*+)?/)*?[^./]++)\.\1"
    rb"(?: ([^/]{1,255}?) (\d{1,15}) (\d{1,15}) \4\.\5(?= |$))*"
)


def parse_index(chunks: Iterable[bytes], file_bytes: int) -> Blocks:
    """A sample's range reaches back to the one before it, so that reading it shows any that the index left out."""
    title = None
    ends: list[int] = []
    keys: set[bytes] = set()
    others = 0  # The lines that list no sample.
    for first, text in whole_lines(chunks):
        for number, line in enumerate(text.split(b"\n"), first):
            words = line.split()
            key = words[3][: -len(words[0]) - 1] if len(words) > 3 and len(words) % 4 == 0 else b""
            if title and key and words[-1] == key + b"." + words[-4] and _are_numbers(words[-3] + words[-2]):
                offset, size = words[-3], words[-2]
            elif not words:
                continue
            elif title is None:
                if not (title := _TITLE.fullmatch(line)):
                    raise FormatError(f"a tar index must start like 'v1.2 1000', but {describe(line)}", line=number)
                continue
            elif len(line) < _LONGEST_WITH_SPACES and (match := _SAME_KEY.fullmatch(line.rstrip())):
                offset, size, key = match[6] or match[2], match[7] or match[3], match[4]
            elif match := _LAST[title[1]].fullmatch(line.strip()[-1000:]):
                offset, size, key = match[1], match[2], b""
            elif _WITHOUT_FIELD.fullmatch(line.strip()[:1000]):
                others += 1
                continue
            else:
                raise FormatError(
                    f"a line must end in a field, an offset, a size and a name, not {line[-60:]!r}", line=number
                )
            if key and key in keys:
                raise FormatError(not_adjacent(key.decode(errors="replace")), line=number)
            keys.add(key)
            ends.append(min(int(offset) + int(size), file_bytes))
    if (stated := int(title[2]) if title else 0) != len(ends) + others:
        raise FormatError(
            f"the index announces {stated:,} samples and has {len(ends):,}; it is cut off or edited", line=1
        )
    bounds = -(-np.array([0, *ends], np.int64) // BLOCK) * BLOCK
    if ends and bounds[-1] + BLOCK > file_bytes:
        raise unfitting_index(f"the shard ends at byte {file_bytes:,}, before its last sample or its end mark")
    if (np.diff(bounds) <= 0).any():
        raise unfitting_index("its samples are not in the order of the archive")
    bounds[-1] = file_bytes
    if (sizes := np.diff(bounds)).max(initial=0) > MAX_RECORD_BYTES:
        raise unfitting_index(f"it leaves a sample more than {MAX_RECORD_BYTES:,} bytes")
    return Blocks(bounds[:-1], sizes.astype(np.uint32))


def _are_numbers(digits: bytes) -> bool:
    return digits.isdigit() and len(digits) <= 30


def index_title(count: int) -> bytes:
    return b"v1.2 %d\n" % count


def index_line(members: Sequence[Member], offset: int) -> bytes:
    """The members' starts count from `offset`. DALI splits a line at spaces, so those in names are escaped."""
    words = (
        word for each in members for word in (each.field, offset + each.start, each.size, f"{each.key}.{each.field}")
    )
    line = " ".join(str(word).translate(_ESCAPES) for word in words)
    if "\n" in line or "\r" in line:
        raise FormatError(f"the name {members[0].key!r:.100} has a line break, which an index cannot hold")
    return line.encode(errors="surrogateescape") + b"\n"
