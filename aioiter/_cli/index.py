"""Build the index that a file of records lacks. A .rec is keyed by its ids if those are unique, else by position."""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np

from aioiter import FormatError
from aioiter._cli import fields, inputs
from aioiter._cli.common import SOUND, UsageError, add_force, add_input, one_line, refuse_to_overwrite
from aioiter._cli.salvage import surveyed
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import errors_in
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.recordio.index import index_lines
from aioiter._formats.tar import index as tar_index
from aioiter._formats.tar.format import sample_members
from aioiter._formats.tfrecord.format import index_line as tfrecord_index_line
from aioiter._readers.sharded_records import ShardedRecords
from aioiter._readers.shards import ShardNames, compression_around, open_shards
from aioiter._storage.files import Files
from aioiter._writers.atomic import replacing
from aioiter._writers.indexed_file import may_replace_as_index, usable_index_name

_LINES_AT_ONCE = 1 << 16


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a RecordIO, TFRecord or tar file")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.lower().endswith(".idx"):
        raise UsageError(f"{args.file} is named like an index; give the .rec")
    refuse_to_overwrite(True, args.file)
    kind = inputs.kind_of(args.file)
    path = usable_index_name(args.file, inputs.format_of(kind))
    refuse_to_overwrite(args.force, path)
    if not may_replace_as_index(path):
        raise UsageError(f"{path} is no index, so it is not replaced; rename it or the records")
    if kind in fields.FORMATS:
        print(f"{one_line(path)}: {inputs.with_files(partial(_index_for_dali, args.file, kind, path)):,} records")
        return SOUND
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


def _index_for_dali(name: str, kind: str, path: str, files: Files, cancel: CancelToken) -> int:
    stored, file = inputs.format_of(kind), files.stat(name, cancel)
    if compression := compression_around(stored, files.read_at(file, 0, HEAD_BYTES, cancel)):
        raise UsageError(f"{name} is compressed with {compression}, so no index can point into it; unpack it first")
    records = ShardedRecords(files, open_shards(files, ShardNames.of(name, False), stored, cancel), stored, cancel)
    count, entries = records.count(cancel), records.table.entries
    with replacing(path) as index, errors_in(name):
        index.write(tar_index.index_title(count) if kind == fields.TAR else b"")
        for offset, size in zip(entries.addresses.tolist(), entries.sizes.tolist(), strict=True):
            if kind == fields.TAR:
                members = sample_members(files.read_at(file, offset, size, cancel))
                index.write(tar_index.index_line([each._replace(start=offset + each.start) for each in members]))
            else:
                index.write(tfrecord_index_line(offset, size))
    return count
