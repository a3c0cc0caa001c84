"""Open files as a given format, or as the one that they turn out to be."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.arrow import Arrow
from aioiter._formats.csv.format import Csv
from aioiter._formats.format import Format
from aioiter._formats.json_array import JsonArray
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._readers.discovery.finding import require_one_kind
from aioiter._readers.discovery.json_files import require_rows
from aioiter._readers.discovery.kinds import kind_by_name
from aioiter._readers.file_source import FileSource
from aioiter._readers.json_rows import JsonRows
from aioiter._readers.open_file import OpenFile
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.partitions import open_partitioned
from aioiter._readers.recognising import built_in_format_of, recognise_format
from aioiter._readers.records import open_records
from aioiter._readers.source import Source
from aioiter._storage.files import Files


def open_format(names: ShardNames, stored: Format, files: Files, cancel: CancelToken) -> FileSource:
    return FileSource(files, open_shards(files, names, stored, cancel, may_defer=True), stored, cancel)


def _open_tfrecords(names: ShardNames, stored: TFRecord, files: Files, cancel: CancelToken) -> Source:
    """The first file that is not empty shows which features are lists."""
    source = open_format(names, stored, files, cancel)
    for number, file in enumerate(source.shards.infos):
        if file.size:
            source.catalog.open(np.array([number]), cancel)
        if source.shards.infos[number].size:  # A compressed file may have turned out to be empty.
            return source.decoded_as(stored.fitted_to(OpenFile(files, source.shards.infos[number], cancel)))
    return source


# Some formats do not say what shape their fields have, so their readers look at some records first. Tables may have
# columns in the names of their folders.
_OPENINGS: dict[type[Format], Callable[..., Source]] = {
    RecordIO: open_records,
    TFRecord: _open_tfrecords,
    **dict.fromkeys([Jsonl, JsonArray], partial(open_partitioned, JsonRows)),
    **dict.fromkeys([Parquet, Arrow, Csv], partial(open_partitioned, open_format)),
}


def open_as(names: ShardNames, stored: Format, files: Files, cancel: CancelToken) -> Source:
    return _OPENINGS.get(type(stored), open_format)(names, stored, files, cancel)


def format_of_all(path: str, names: list[str], formats: Sequence[Format], files: Files, cancel: CancelToken) -> Format:
    """The one format that all these files must share. Errors name `path`, the folder or pattern that gave them."""
    firsts = {re.sub(r"[0-9]+", "0", name): name for name in reversed(names)}
    examples = {kind_by_name(name, formats) or name: name for name in firsts.values()}
    by_name = {each.name: each for each in formats}
    kinds: dict[str, list[str]] = {}
    for kind, name in reversed(examples.items()):
        found = recognise_format(files, name, formats, cancel)
        if found or kind != name:
            kinds.setdefault(found.name if found else kind, [name])
    require_one_kind(kinds, path)
    kind = next(iter(kinds), None) or built_in_format_of(names[0], files, cancel).name
    if kind not in by_name:
        raise FormatError(f"aioiter does not read {kind} in this way; save it as Parquet or CSV", path=names[0])
    if kind == Jsonl.name:
        require_rows(files, names, cancel)
    return by_name[kind]
