"""MXNet's views of a data set: `num_parts` and `part_index`, and its refusal of one that is empty."""

from __future__ import annotations

from functools import partial

from aioiter._core.arguments import integer
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._readers.handle import SourceHandle
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.selection import Selection
from aioiter._readers.source import Source


def part_of(whole: Reader, parts: int, index: int, *, as_stored: bool = False) -> Reader:
    """One of several parts, which differ in size by one at most. `as_stored` first sorts by place in the files."""
    if integer("part_index", index) >= integer("num_parts", parts, 1):
        raise ValueError(f"part_index must be below num_parts={parts}, not {index}")
    if parts == 1 and not as_stored:
        return whole
    return Reader(partial(_open, handle_of(whole), parts, index, as_stored), handle_of(whole).name)


def _open(handle: SourceHandle, parts: int, index: int, as_stored: bool, cancel: CancelToken) -> Source:
    whole = handle.open(cancel)
    count = whole.count(cancel, allow_damage=whole.known_count is not None)
    part = range(index * count // parts, (index + 1) * count // parts)
    order = whole.describe().storage_order() if as_stored else None
    return Selection(whole, part if order is None else order[part.start : part.stop])


def never_empty(records: Reader) -> Reader:
    return Reader(partial(_open_unless_empty, handle_of(records)), handle_of(records).name)


def _open_unless_empty(handle: SourceHandle, cancel: CancelToken) -> Source:
    if not (source := handle.open(cancel)).count(cancel, 1, allow_damage=True):
        raise FormatError("it has no records", path=str(handle.name))
    return source
