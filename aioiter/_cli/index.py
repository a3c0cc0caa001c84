"""Build the index that a file of records lacks or, for a folder, the indexes and the manifests of its shards."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from aioiter import FormatError
from aioiter._cli import fields, inputs
from aioiter._cli.common import SOUND, UsageError, add_force, add_input, one_line, refuse_to_overwrite
from aioiter._cli.salvage import surveyed
from aioiter._core.arguments import numeric_dtype
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import errors_in
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.format import Blocks, Format
from aioiter._formats.manifest import ListedShard, Manifest, manifest_names, parse_manifest
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.records import RecordFormat
from aioiter._formats.tar import index as tar_index
from aioiter._formats.tar.format import sample_members
from aioiter._formats.tfrecord.format import index_line as tfrecord_index_line
from aioiter._formats.tokens import Tokens
from aioiter._readers.faces import find_layouts
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.shards import file_digest, listed_with
from aioiter._readers.source import read_sound
from aioiter._storage.files import Files
from aioiter._writers.atomic import replacing
from aioiter._writers.indexed_file import may_replace_as_index, usable_index_name

_LINES_AT_ONCE = 1 << 16


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a RecordIO, TFRecord, tar or JSON Lines file, or a folder of shards of any format")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.lower().endswith(".idx"):
        raise UsageError(f"{args.file} is named like an index; give the .rec")
    refuse_to_overwrite(True, args.file)
    if os.path.isdir(args.file):
        _index_folder(args, args.file)
    else:
        _index_file(args, inputs.kind_of(args.file))
    return SOUND


def _index_folder(args: argparse.Namespace, folder: str) -> None:
    listed: dict[str, ListedShard] = {}
    for path in inputs.expanded([folder], as_one_set=False):
        own, kind = argparse.Namespace(**vars(args) | {"file": path}), inputs.kind_of(path)
        if kind == inputs.IDX:
            continue
        stored = inputs.format_of(kind)
        stored = replace(stored, dtype=numeric_dtype("--dtype", args.dtype)) if isinstance(stored, Tokens) else stored
        describe = partial(_describe, path, stored)
        shard = None if isinstance(stored, RecordFormat) else inputs.with_files(describe)
        if inputs.index_in_use(own, kind) and not args.force:
            with contextlib.suppress(FormatError):
                shard = inputs.with_files(describe)
        if shard is None:
            if inputs.with_files(partial(_is_blank, path)) and not args.force:
                raise FormatError("the shard is empty; if it is meant to be, pass --force", path=path)
            own.force = True
            _index_file(own, kind)
            shard = inputs.with_files(describe)
        listed[shard.name] = shard
    for name, members in _sets(list(listed)).items():
        path = os.path.join(folder, name)
        manifest = Manifest([listed[member] for member in _in_earlier_order(path, members)])
        earlier = _stored(path)
        if earlier and not earlier.finished and not args.force:
            reason = "the set is unfinished, so it may mix old and new shards. To take them as they are, pass --force"
            raise FormatError(reason, path=path)
        for gone in [shard.name for shard in earlier.shards if shard.name not in listed] if earlier else ():
            print(f"{one_line(path)}: {one_line(gone)} is no longer there")
        with replacing(path) as file:
            file.write(manifest.encode())
        print(f"{one_line(path)}: {len(members):,} shards, {sum(each.records for each in manifest.shards):,} records")


def _sets(names: list[str]) -> dict[str, list[str]]:
    """The shards of each manifest. Of the numbers in a name, the one that most shards differ in is the shard's."""
    votes = Counter(each for name in names for each in manifest_names(name))
    sets: dict[str, list[str]] = {}
    for name in names:
        if possible := manifest_names(name):
            sets.setdefault(max(reversed(possible), key=votes.__getitem__), []).append(name)
    return sets


def _stored(path: str) -> Manifest | None:
    with contextlib.suppress(FileNotFoundError, FormatError):
        return parse_manifest(Path(path).read_bytes())
    return None


def _in_earlier_order(path: str, names: list[str]) -> list[str]:
    """A new manifest must not move the samples, so its order is that of the old one, or else that of the names."""
    stored = _stored(path)
    earlier = {shard.name: at for at, shard in enumerate(stored.shards if stored and stored.finished else ())}
    return sorted(names, key=lambda name: (earlier.get(name, len(earlier)), name))


def _is_blank(path: str, files: Files, cancel: CancelToken) -> bool:
    return not any(files.read_at(files.stat(path, cancel), 0, HEAD_BYTES, cancel))


def _describe(path: str, stored: Format, files: Files, cancel: CancelToken) -> ListedShard:
    """This reads the first and the last record through the index, so one of another file is an error."""
    (shard,) = shards = open_shards(files, ShardNames.of(path, True), stored, cancel)
    file = files.stat(path, cancel)
    listed = ListedShard(os.path.basename(path), file.size, shard.file.size, 0, file_digest(files, file, cancel), True)
    if not isinstance(stored, RecordFormat):
        return listed_with(listed, shard.blocks or Blocks((), ()))
    records = FileSource(files, shards, RecordIO(header=False) if isinstance(stored, RecordIO) else stored, cancel)
    count = records.count(cancel)
    read_sound(records, np.array([0, count - 1] if count else [], np.int64), cancel)
    is_faces = isinstance(stored, RecordIO) and find_layouts(records.decoded_as(stored), [0], cancel)
    return listed._replace(records=count, plain=records.describe().storage_order() is None and not is_faces)


def _index_file(args: argparse.Namespace, kind: str) -> None:
    """A .rec is keyed by its ids if those are unique, and else by position."""
    if kind == inputs.IDX or not isinstance(inputs.format_of(kind), RecordFormat):
        raise UsageError(f"a file of {kind} needs no index. For a manifest, give its folder")
    path = usable_index_name(args.file, inputs.format_of(kind))
    refuse_to_overwrite(args.force, path)
    if not may_replace_as_index(path):
        raise UsageError(f"{path} is no index, so it is not replaced; rename it or the records")
    if kind in fields.FORMATS:
        print(f"{one_line(path)}: {inputs.with_files(partial(_write_index, args.file, kind, path)):,} records")
        return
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
            pairs = np.column_stack([keys[at : at + _LINES_AT_ONCE], found.offsets[at : at + _LINES_AT_ONCE]])
            file.write(b"%d\t%d\n" * len(pairs) % tuple(pairs.ravel().tolist()))
    print(f"{one_line(path)}: {len(keys):,} records, keyed by {'id' if by_id else 'position'}")


def _write_index(name: str, kind: str, path: str, files: Files, cancel: CancelToken) -> int:
    stored = inputs.format_of(kind)
    assert isinstance(stored, RecordFormat)
    records = FileSource(files, open_shards(files, ShardNames.of(name, False), stored, cancel), stored, cancel)
    count, entries, file = records.count(cancel), records.table.entries, records.shards[0].file
    with replacing(path) as index, errors_in(name):
        index.write(tar_index.index_title(count) if kind == fields.TAR else b"")
        for offset, size in zip(entries.addresses.tolist(), entries.sizes.tolist(), strict=True):
            if kind == fields.TAR:
                members = sample_members(files.read_at(file, offset, size, cancel))
                index.write(tar_index.index_line([each._replace(start=offset + each.start) for each in members]))
            else:
                index.write(tfrecord_index_line(offset, size))
        if stored.has_lines:
            index.write(tfrecord_index_line(file.size, 0))
    return count
