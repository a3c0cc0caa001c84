"""Build the missing .idx, keyed by the records' ids if those are unique, else by position."""

from __future__ import annotations

import argparse

import numpy as np

from aioiter import FormatError
from aioiter._cli.common import SOUND, UsageError, add_force, add_input, one_line, refuse_to_overwrite
from aioiter._cli.salvage import surveyed
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.index import index_lines
from aioiter._writers.atomic import replacing
from aioiter._writers.indexed_file import may_replace_as_index, usable_index_name

_LINES_AT_ONCE = 1 << 16


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a .rec")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.lower().endswith(".idx"):
        raise UsageError(f"{args.file} is named like an index; give the .rec")
    path = usable_index_name(args.file, RecordIO())
    refuse_to_overwrite(args.force, path)
    if not may_replace_as_index(path):
        raise UsageError(f"{path} is no index, so it is not replaced; rename it or the records")
    found = surveyed(args, ids=args.header)
    for position, reason in found.damage.items():
        raise FormatError(
            f"{reason}; `aioiter unpack` salvages the rest", path=args.file, offset=int(found.offsets[position])
        )
    ids = found.ids
    ordered = ids if ids is None or (ids[1:] > ids[:-1]).all() else np.sort(ids)
    by_id = ordered is not None and (ordered[1:] > ordered[:-1]).all() and ordered.max(initial=0) < 2**63
    keys = ids.view("<i8") if ids is not None and by_id else np.arange(len(found.offsets))
    with replacing(path) as file:
        for at in range(0, len(keys), _LINES_AT_ONCE):
            file.write(index_lines(keys[at : at + _LINES_AT_ONCE], found.offsets[at : at + _LINES_AT_ONCE]))
    print(f"{one_line(path)}: {len(keys):,} records, keyed by {'id' if by_id else 'position'}")
    return SOUND
