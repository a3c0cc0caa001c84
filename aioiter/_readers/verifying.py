"""Checks that go further than a reader's: of every shard of a set, and of a whole .rec and its index."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in, with_location
from aioiter._core.progress import Progress
from aioiter._formats.format import Blocks, Format
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.recordio.index import distances_to_next, parse_index
from aioiter._readers.file_source import FileSource
from aioiter._readers.indexes import IndexFinder
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.records import every_label
from aioiter._readers.survey import Survey, survey
from aioiter._storage.files import Files


def require_whole(paths: list[str], stored: Format, files: Files, cancel: CancelToken) -> None:
    """Compare every shard with its manifest and its neighbours, which opening it alone does not."""
    open_shards(files, ShardNames.of(paths, False), stored, cancel)


def indexes_beside(path: str, stored: Format, files: Files, cancel: CancelToken) -> list[str]:
    return IndexFinder(files, stored).all_of(path, cancel)


def surveyed(
    path: str, parts: str, begin: Callable[[int], Progress], files: Files, cancel: CancelToken, *, ids: bool = False
) -> Survey:
    """`begin` is given the number of bytes to read."""
    (shard,) = open_shards(files, ShardNames.of(path, False), RecordIO(parts=parts), cancel)
    with contextlib.closing(begin(shard.file.size)) as bar:
        return survey(files, shard.file, parts, cancel, bar.update, ids=ids)


def stored_labels(path: str, parts: str, found: Survey, files: Files, cancel: CancelToken) -> list[bytes]:
    stored = RecordIO(parts=parts)
    (shard,) = open_shards(files, ShardNames.of(path, False), stored, cancel)
    shard.blocks = Blocks(found.offsets, distances_to_next(found.offsets, shard.file.size))
    return list(every_label(FileSource(files, [shard], stored, cancel), cancel))


def check_index(
    path: str, index: str, found: Survey, known: list[FormatError], files: Files, cancel: CancelToken
) -> tuple[list[FormatError], int]:
    """The index's own problems, and how many records it leaves out. The `known` problems are given their keys."""
    try:
        with errors_in(index):
            keys, offsets = parse_index(files.chunks(files.stat(index, cancel), cancel), 2**62)
    except FormatError as error:
        return [error], 0
    if not len(keys) and len(found.offsets):
        return [FormatError("the index lists no record", path=index)], 0
    by_offset, own = {error.offset: error for error in known}, []
    are_doubtful = ~_contains(found.offsets, offsets) | _contains(np.array(list(by_offset), np.int64), offsets)
    for key, offset in zip(keys[are_doubtful].tolist(), offsets[are_doubtful].tolist(), strict=True):
        if offset in by_offset:
            with_location(by_offset[offset], key=key)
        else:
            reason = f"no sound record starts here: the file is damaged or cut off, or {index} belongs to another file"
            own.append(FormatError(reason, path=path, key=key, offset=offset))
    return own + repeated(keys, index), int((~_contains(offsets, found.offsets)).sum())


def repeated(keys: Indices, path: str) -> list[FormatError]:
    ordered = _ordered(keys)
    repeats = np.unique(ordered[1:][ordered[1:] == ordered[:-1]]).tolist()
    return [FormatError("the key occurs more than once", path=path, key=key) for key in repeats]


def _contains(known: Indices, values: Indices) -> Array:
    """As `np.isin`, but much quicker for the usual case, in which both ascend and are equal."""
    if np.array_equal(known, values) or not len(known):
        return np.full(len(values), bool(len(known)))
    ordered = _ordered(known)
    return np.asarray(ordered.take(ordered.searchsorted(values), mode="clip") == values)


def _ordered(values: Indices) -> Indices:
    return values if is_ascending(values) else np.sort(values)
