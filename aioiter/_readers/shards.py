"""Open the files of a record data set, each with its index if it has one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core import progress
from aioiter._core.arguments import file_path
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent, errors_in
from aioiter._core.protocols import FileInfo, RecordFormat, RecordIndex
from aioiter._core.urls import scheme_of
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._readers.indexes import IndexFinder
from aioiter._storage.files import CHUNK_BYTES, Files
from aioiter._storage.inflate import compression_of, inflated
from aioiter._storage.patterns import expand
from aioiter._storage.ranges import MAX_FILES
from aioiter._storage.spill import is_spilled

_LEAST_FIRST_READ = 64 << 10


@dataclass
class Shard:
    """One opened file of records."""

    file: FileInfo
    head: bytes
    index: RecordIndex | None = None
    index_name: str | None = None
    # An index may leave records out, so the bytes up to its next entry can be far more than a record has.
    first_read: int = 2**31
    lists_most_records: bool = True


class ShardNames(NamedTuple):
    """A reader's checked arguments. An index is a name, True for the one beside the file if there is one, or False."""

    paths: list[str]
    indexes: list[str | bool]

    @classmethod
    def of(cls, paths: Any, index: Any) -> ShardNames:
        names = [file_path("paths", path) for path in _listed(paths)]
        if not 0 < len(names) <= MAX_FILES:
            raise ValueError(f"paths must name from 1 to {MAX_FILES:,} files, not {len(names):,}")
        given = [index] * len(names) if isinstance(index, bool | None) else _listed(index)
        if len(given) != len(names):
            raise ValueError(f"index must name one file for each of the {len(names)} paths, not {len(given)}")
        return cls(
            names, [each is not False if isinstance(each, bool | None) else file_path("index", each) for each in given]
        )


def _listed(paths: Any) -> list[Any]:
    is_one = isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read") or not isinstance(paths, Iterable)
    return [paths] if is_one else list(paths)


def open_shards(files: Files, names: ShardNames, record_format: RecordFormat, cancel: CancelToken) -> list[Shard]:
    finder = IndexFinder(files, record_format)
    if scheme_of(names.paths[0]):  # That takes no request, so even the first file is opened beside the others.
        files.decide_plan(names.paths[0], cancel)
    found = files.each(
        lambda at: _resolve(files, names.paths[at], names.indexes[at], record_format, cancel), len(names.paths), cancel
    )
    pairs = [pair for each in found for pair in each]
    if len(pairs) > MAX_FILES:
        raise ValueError(f"paths must name from 1 to {MAX_FILES:,} files, not {len(pairs):,}")
    return files.each(lambda at: _open(files, *pairs[at], record_format, finder, cancel), len(pairs), cancel)


def _resolve(
    files: Files, path: str, index: str | bool, record_format: RecordFormat, cancel: CancelToken
) -> list[tuple[FileInfo | str, str | bool]]:
    """The file, or the names that its folder or pattern stands for, each with its index."""
    if path not in files.expansions:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, MaybeAbsent):
            return [(files.stat(path, cancel), index)]
    names = expand(files, path, partial(_is_of_format, files, record_format, cancel), cancel)
    if not isinstance(index, str) or (len(names) == 1 and files.stat_if_there(index, cancel)):
        return [(name, index) for name in names]
    if len(indexes := [index] if files.stat_if_there(index, cancel) else expand(files, index, None, cancel)) != len(
        names
    ):
        raise ValueError(f"index must name one file for each of the {len(names)} files of {path}, not {len(indexes)}")
    return list(zip(names, indexes, strict=True))


def _is_of_format(files: Files, record_format: RecordFormat, cancel: CancelToken, name: str) -> bool:
    """A data set's folder also holds lists, metadata and benchmarks."""
    base = os.path.basename(name).lower()
    if re.search(rf"{re.escape(record_format.suffix)}s?([-.]\d.*)?(\.(gz|xz|zlib|zz))?$", base):
        return True
    return record_format.record_bytes(plain_head(files, files.stat(name, cancel), record_format, cancel)) is not None


def plain_head(files: Files, file: FileInfo, record_format: RecordFormat, cancel: CancelToken) -> bytes:
    """A file's first bytes, inflated if need be."""
    head = files.read_at(file, 0, HEAD_BYTES, cancel)
    if kind := compression_around(record_format, head):
        with contextlib.suppress(FormatError):
            return next(inflated(files.chunks(file, cancel), kind), b"")[:HEAD_BYTES]
    return head


def compression_around(record_format: RecordFormat, head: bytes) -> str | None:
    is_plain = not record_format.may_be_compressed or record_format.record_bytes(head) is not None
    return None if is_plain else compression_of(head)


def _inflate(files: Files, file: FileInfo, kind: str, cancel: CancelToken) -> Shard:
    def chunks() -> Iterator[bytes]:
        with contextlib.closing(progress.begin(f"inflating {file.name} to the local disk", file.size)) as bar:
            for chunk in files.chunks(file, cancel):
                yield chunk
                bar.update(len(chunk))

    copy = files.spill(file.name, inflated(chunks(), kind))
    files.release(file)
    return Shard(copy, files.read_at(copy, 0, HEAD_BYTES, cancel))


def reopen(files: Files, shard: Shard, cancel: CancelToken) -> Shard:
    """A shard that another process has opened, and whose index it has sent."""
    file = files.stat(shard.file.name, cancel)
    if is_spilled(shard.file) and (kind := compression_of(files.read_at(file, 0, HEAD_BYTES, cancel))):
        file = _inflate(files, file, kind, cancel).file
    return replace(shard, file=file)


def _open(
    files: Files,
    given: FileInfo | str,
    index: str | bool,
    record_format: RecordFormat,
    finder: IndexFinder,
    cancel: CancelToken,
) -> Shard:
    file = files.stat(given, cancel) if isinstance(given, str) else given
    name = file.name
    shard = Shard(file, files.read_at(file, 0, HEAD_BYTES, cancel))
    with errors_in(name):
        if kind := compression_around(record_format, shard.head):
            file = (shard := _inflate(files, file, kind, cancel)).file
        starts_well = record_format.check_start(shard.head)
    index_file = files.stat(index, cancel) if isinstance(index, str) else None
    if index is True:
        index_file = finder.find(name, cancel)
    if index_file is not None:
        _read_index(files, shard, index_file, record_format, cancel)
        # If a writer has swapped both files meanwhile, this raises. So does a server's next answer, which saves asking.
        if not scheme_of(name):
            files.stat(name, cancel)
    elif not starts_well and not record_format.scanner().feed(files.read_at(file, 0, CHUNK_BYTES, cancel)).sizes.any():
        raise FormatError(f"not a {record_format.name} file: {describe(shard.head)}", path=name, offset=0)
    return shard


def _read_index(files: Files, shard: Shard, file: FileInfo, record_format: RecordFormat, cancel: CancelToken) -> None:
    with errors_in(file.name):
        index = record_format.parse_index(files.chunks(file, cancel), shard.file.size)
    files.release(file)
    if not len(index.offsets):
        if record_format.record_bytes(shard.head) is not None:
            reason = f"the index lists no record, but {shard.file.name} is not empty; pass index=False to do without it"
            raise FormatError(reason, path=file.name, line=1)
    elif not index.is_exact:
        # The first record shows whether entries follow one another, as they do unless the index is of a subset.
        first, size = int(index.offsets.argmin()), record_format.record_bytes(shard.head) or 0
        shard.lists_most_records = not index.offsets[first] and index.sizes[first] <= size + _LEAST_FIRST_READ // 16
        usual = 8 * int(np.mean(index.sizes[:4096])) if shard.lists_most_records else 2 * size
        shard.first_read = max(usual, _LEAST_FIRST_READ)
    shard.index, shard.index_name = index, file.name
