"""DALI's index: `v1.2 <samples>`, and then a line a sample, with `field offset size name` for each member."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from aioiter._core.errors import FormatError
from aioiter._core.protocols import RecordIndex
from aioiter._formats.diagnose import describe
from aioiter._formats.fields import unfitting_index
from aioiter._formats.lines import whole_lines
from aioiter._formats.scanning import MAX_RECORD_BYTES
from aioiter._formats.tar.members import BLOCK, Member, not_adjacent

_TITLE = re.compile(rb"\s*v1\.([12])\s+(\d{1,18})\s*", re.IGNORECASE)
# Each finds the last member of a line. Version 1.1 has no names, and a name may have spaces.
_LAST = {
    b"1": re.compile(rb"(?:.*\s)?\S+\s+(\d{1,15})\s+(\d{1,15})()"),
    b"2": re.compile(rb"(?:.*\s)?\S+\s+(\d{1,15})\s+(\d{1,15})\s+((?:.*/)?[^./]+)\.[^/]*"),
}


def parse_index(chunks: Iterable[bytes], file_bytes: int) -> RecordIndex:
    """A sample's range reaches back to the one before it, so that reading it shows any that the index left out."""
    title, ends, keys = None, list[int](), set[bytes]()
    for first, text in whole_lines(chunks):
        for number, line in enumerate(text.split(b"\n"), first):
            words = line.rsplit(None, 4)
            if (
                title
                and len(words) > 3
                and words[-1].endswith(b"." + words[-4])
                and _are_numbers(words[-3] + words[-2])
            ):
                offset, size, key = words[-3], words[-2], words[-1][: -len(words[-4]) - 1]
            elif not words:
                continue
            elif title is None:
                if not (title := _TITLE.fullmatch(line)):
                    raise FormatError(f"a tar index must start like 'v1.2 1000', but {describe(line)}", line=number)
                continue
            elif match := _LAST[title[1]].fullmatch(line.strip()[-1000:]):
                offset, size, key = match[1], match[2], b""
            else:
                raise FormatError(
                    f"a line must end in a field, an offset, a size and a name, not {line[-60:]!r}", line=number
                )
            if key and key in keys:
                raise FormatError(not_adjacent(key.decode(errors="replace")), line=number)
            keys.add(key)
            ends.append(min(int(offset) + int(size), file_bytes))
    if (stated := int(title[2]) if title else 0) != len(ends):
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
    return RecordIndex(bounds[:-1], sizes.astype(np.uint32), is_exact=True)


def _are_numbers(digits: bytes) -> bool:
    return digits.isdigit() and len(digits) <= 30


def index_title(count: int) -> bytes:
    return b"v1.2 %d\n" % count


def index_line(members: Sequence[Member]) -> bytes:
    """The members' starts are offsets in the file."""
    line = " ".join(f"{each.field} {each.start} {each.size} {each.key}.{each.field}" for each in members)
    if "\n" in line or "\r" in line:
        raise FormatError(f"the name {members[0].key!r:.100} has a line break, which an index cannot hold")
    return line.encode(errors="surrogateescape") + b"\n"
