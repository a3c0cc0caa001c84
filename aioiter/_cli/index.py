"""Build the index that a file of records lacks or, for a folder, the indexes and the manifests of its shards."""

from __future__ import annotations

import argparse
import contextlib
import os
from functools import partial
from typing import Any

from aioiter import FormatError
from aioiter._cli.common import SOUND, UsageError, add_force, add_input, one_line, progress_bar, refuse_to_overwrite
from aioiter._cli.inputs import Input
from aioiter._cli.sets import files_under
from aioiter._readers.verifying import surveyed
from aioiter._storage.files import with_files
from aioiter._writers.indexed_file import may_replace_as_index, usable_index_name
from aioiter._writers.indexing import by_manifest, manifest_entry, write_index, write_manifest, write_record_index
from aioiter._writers.shards import stored_manifest

_WITH_MANIFESTS = {".rec", ".tfrecord", ".tar", ".jsonl", ".parquet", ".arrow", ".bin"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a RecordIO, TFRecord, tar or JSON Lines file, or a folder of shards of any format")
    add_force(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.lower().endswith(".idx"):
        raise UsageError(f"{args.file} is named like an index; give the .rec")
    refuse_to_overwrite(True, args.file)
    if not os.path.isdir(args.file):
        _index_file(Input(args, args.file), args.force)
        return SOUND
    entries: dict[str, list[Any]] = {}
    for source in files_under(args, args.file):
        if source.suffix in _WITH_MANIFESTS:
            entries.setdefault(os.path.dirname(source.path), []).append(_entry(source))
    for folder, own in entries.items():
        _write_manifests(args, folder, own)
    return SOUND


def _write_manifests(args: argparse.Namespace, folder: str, entries: list[Any]) -> None:
    for name, shards in by_manifest(entries).items():
        path = os.path.join(folder, name)
        earlier = stored_manifest(path)
        if earlier and not earlier.finished and not args.force:
            reason = "the set is unfinished, so it may mix old and new shards. To take them as they are, pass --force"
            raise FormatError(reason, path=path)
        listed = {each.name for each in earlier.shards} if earlier else set()
        for gone in sorted(listed - {each.name for each in entries}):
            print(f"{one_line(path)}: {one_line(gone)} is no longer there")
        write_manifest(path, shards, earlier)
        print(f"{one_line(path)}: {len(shards):,} shards, {sum(each.records for each in shards):,} records")


def _entry(source: Input) -> Any:
    """What a manifest says of a shard, which is indexed first unless it has a sound index."""
    assert source.format is not None
    describe = partial(with_files, partial(manifest_entry, source.path, source.format))
    if not source.format.is_sequential:
        return describe()
    if not source.args.force:
        with contextlib.suppress(FormatError):
            if source.index and not source.index.endswith(".lines.idx"):  # That one is moved to its new place.
                return describe()
        with open(source.path, "rb") as file:
            if not any(file.read(512)) and not (source.index and not source.size):
                raise FormatError("the shard is empty; if it is meant to be, pass --force", path=source.path)
    _index_file(source, force=True)
    return describe()


def _index_file(source: Input, force: bool) -> None:
    if source.format is None or not source.format.is_sequential or source.suffix not in _WITH_MANIFESTS:
        raise UsageError(f"{source.path} ({source.name}) needs no index. For a manifest, give its folder")
    path, args = usable_index_name(source.path, source.format), source.args
    refuse_to_overwrite(force, path)
    if not may_replace_as_index(path):
        raise UsageError(f"{path} is no index, so it is not replaced; rename it or the records")
    if not source.is_rec:
        print(f"{one_line(path)}: {with_files(partial(write_index, source.path, source.format, path)):,} records")
        return
    bar = partial(progress_bar, "reading", unit="B")
    found = with_files(partial(surveyed, source.path, args.parts, bar, ids=args.header))
    by_id = write_record_index(source.path, found, path)
    print(f"{one_line(path)}: {len(found.offsets):,} records, keyed by {'id' if by_id else 'position'}")
