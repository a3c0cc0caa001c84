"""Open the files of a record data set, each with its index if it has one."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core import progress
from aioiter._core.arguments import file_path
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent, errors_in
from aioiter._core.urls import scheme_of
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.format import Format
from aioiter._formats.manifest import DIGEST_END_BYTES, shard_digest
from aioiter._formats.records import RecordFormat, RecordIndex
from aioiter._readers.indexes import IndexFinder
from aioiter._readers.shard_sets import HOW_TO_MEND, Listing, find_shards, listings_of
from aioiter._storage.compression import COMPRESSED_SUFFIXES, compression_of, inflated
from aioiter._storage.files import CHUNK_BYTES, Files
from aioiter._storage.patterns import Matches, expand
from aioiter._storage.ranges import MAX_FILES
from aioiter._storage.shared_copies import SharedCopy
from aioiter._storage.spill import Spilled
from aioiter._storage.store import FileInfo

_LEAST_FIRST_READ = 64 << 10
_MANY_SHARDS = 32  # Fewer open side by side in the time of one, and then any damage shows at once.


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
    digest: str = ""  # It is read when it is first needed.
    rank_by_name: tuple[int, str] = (0, "")  # Its place among the shards when every pattern's matches are sorted.
    deferred: Deferred | None = None  # With this, `file` has only a name and a size until the shard is needed.


class Deferred(NamedTuple):
    """A shard that is known from a manifest."""

    listing: Listing
    open: Callable[[Files, CancelToken], Shard]


class OpenFile(NamedTuple):
    """A `File`, for as long as one call of a format lasts."""

    files: Files
    info: FileInfo
    cancel: CancelToken

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def size(self) -> int:
        return self.info.size

    def read(self, offset: int, size: int) -> bytes:
        return self.files.read_at(self.info, offset, size, self.cancel)

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        places, lengths = np.array(offsets, np.int64), np.array(sizes, np.int64)
        require_within(places, lengths, self.info)
        buffer, starts = self.files.read([self.info], places, lengths, self.cancel)
        return [buffer.data[start : start + size] for start, size in zip(starts.tolist(), sizes, strict=True)]

    def chunks(self) -> Iterator[bytes]:
        return self.files.chunks(self.info, self.cancel)

    def beside(self, name: str) -> OpenFile | None:
        found = self.files.stat_if_there(name, self.cancel)
        return found and self._replace(info=found)


def require_within(offsets: Indices, sizes: Indices, file: FileInfo) -> None:
    outside = (offsets < 0) | (sizes < 0) | (sizes > file.size - offsets)
    if outside.any():
        reason = (
            f"the file is truncated or damaged: it has {file.size:,} bytes, but lists a part that lies outside them"
        )
        raise FormatError(reason, path=file.name, offset=int(offsets[outside.argmax()]))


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


class _Wanted(NamedTuple):
    """A shard to open."""

    name: str
    file: FileInfo | None  # If it has been looked at already.
    given_index: str | bool
    rank_by_name: tuple[int, str]


def open_shards(
    files: Files, names: ShardNames, record_format: Format, cancel: CancelToken, *, may_defer: bool = False
) -> list[Shard]:
    """Only the shards of a `RecordFormat` get indexes. With `may_defer`, a large set opens no more than it must."""
    finder = IndexFinder(files, record_format) if isinstance(record_format, RecordFormat) else None
    if scheme_of(names.paths[0]):  # That takes no request, so even the first file is opened beside the others.
        files.decide_plan(names.paths[0], cancel)
    found = files.each(lambda at: _resolve(files, names, at, record_format, cancel), len(names.paths), cancel)
    wanted = [shard for each in found for shard in each]
    if len(wanted) > MAX_FILES:
        raise ValueError(f"paths must name from 1 to {MAX_FILES:,} files, not {len(wanted):,}")
    listings = listings_of(files, [each.name for each in wanted], cancel)
    may_defer &= len(wanted) > _MANY_SHARDS and all(each.given_index is True for each in wanted)
    if may_defer and all(each.name in listings and listings[each.name].shard.plain for each in wanted):
        return [_deferred(files, each, listings[each.name], record_format) for each in wanted]
    _list_folders(files, [each.name for each in wanted], cancel)
    is_alone = [each.name for each in wanted] == names.paths[:1]

    def open_one(number: int) -> Shard:
        shard = _open(files, wanted[number], record_format, finder, cancel)
        if listing := listings.get(shard.file.name):
            _require_as_listed(files, shard, listing, cancel)
        elif finder and not (is_alone or any(shard.head) or shard.index or finder.find(shard.file.name, cancel)):
            raise FormatError(
                "the shard is empty or starts with zeros, as a failed copy leaves it. If it is meant to have no "
                "records, give it an index with `aioiter index`",
                path=shard.file.name,
            )
        return shard

    if not may_defer or listings or finder is None or not isinstance(record_format, RecordFormat):
        return files.each(open_one, len(wanted), cancel)
    first = open_one(0)

    def open_other(number: int) -> Shard:
        return _from_listing(files, wanted[number + 1], first, finder, record_format, cancel) or open_one(number + 1)

    return [first, *files.each(open_other, len(wanted) - 1, cancel)]


def _list_folders(files: Files, names: list[str], cancel: CancelToken) -> None:
    """In a bucket, one request shows for a thousand names which are there."""
    for folder, count in Counter(map(os.path.dirname, names)).items():
        if count > _MANY_SHARDS and scheme_of(folder):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                files.listing(folder, cancel)


def _deferred(files: Files, wanted: _Wanted, listing: Listing, record_format: Format) -> Shard:
    files.unopened.append(wanted.name)
    if isinstance(record_format, RecordFormat):
        files.unopened += record_format.index_names(wanted.name)
    deferred = Deferred(listing, partial(_open_listed, wanted, listing, record_format))
    file = FileInfo(wanted.name, listing.shard.content_bytes, ())
    return Shard(file, b"", digest=listing.shard.digest, rank_by_name=wanted.rank_by_name, deferred=deferred)


def _open_listed(wanted: _Wanted, listing: Listing, record_format: Format, files: Files, cancel: CancelToken) -> Shard:
    finder = IndexFinder(files, record_format) if isinstance(record_format, RecordFormat) else None
    try:
        shard = _open(files, wanted, record_format, finder, cancel)
    except FileNotFoundError:
        reason = f"this shard is missing, though {listing.manifest} lists it. {HOW_TO_MEND}"
        raise FormatError(reason, path=wanted.name) from None
    _require_as_listed(files, shard, listing, cancel)
    return shard


def _from_listing(
    files: Files, wanted: _Wanted, like: Shard, finder: IndexFinder, record_format: RecordFormat, cancel: CancelToken
) -> Shard | None:
    """A shard from its index alone, with no head. None if anything suggests that it is not `like` the first."""
    if is_copy(like.file) or like.index is None or plain_name(wanted.name) != wanted.name:
        return None
    file = files.listed_version(wanted.name, cancel)
    if file is None or (index_file := finder.find(wanted.name, cancel)) is None:
        return None
    try:
        index = record_format.parse_index(files.chunks(index_file, cancel), file.size)
    except FormatError:
        return None
    files.release(index_file)
    if not len(index.sizes) or not index.sizes.all():
        return None
    return Shard(file, b"", index, index_file.name, like.first_read, like.lists_most_records, "", wanted.rank_by_name)


def is_copy(file: FileInfo) -> bool:
    return isinstance(file, Spilled | SharedCopy)


def _resolve(files: Files, given: ShardNames, number: int, record_format: Format, cancel: CancelToken) -> list[_Wanted]:
    """The file that one of the paths names, or those that its folder or pattern stands for."""
    path, index = given.paths[number], given.indexes[number]
    if path not in files.expansions:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, MaybeAbsent):
            return [_Wanted(path, files.stat(path, cancel), index, (number, ""))]
    names = find_shards(files, path, partial(is_of_format, files, record_format, cancel), cancel)
    indexes: dict[str, str | bool] = dict.fromkeys(names, index)
    if isinstance(index, str):
        found = (
            Matches(index, [index], False, []) if files.stat_if_there(index, cancel) else expand(files, index, cancel)
        )
        if len(found.names) != len(names):
            raise ValueError(
                f"index must name one file for each of the {len(names)} files of {path}, not {len(found.names)}"
            )
        indexes = dict(zip(sorted(names) if found.is_listed else names, found.names, strict=True))
    return [_Wanted(name, None, indexes[name], (number, name)) for name in names]


def digest_of(files: Files, shard: Shard, cancel: CancelToken) -> str:
    if not shard.digest:
        shard.digest = file_digest(files, shard.file, cancel)
    return shard.digest


def digests_of(files: Files, shards: list[Shard], cancel: CancelToken) -> list[str]:
    unknown = [shard for shard in shards if not shard.digest]
    files.each(lambda at: digest_of(files, unknown[at], cancel), len(unknown), cancel)
    return [shard.digest for shard in shards]


def file_digest(files: Files, file: FileInfo, cancel: CancelToken) -> str:
    head = files.read_at(file, 0, DIGEST_END_BYTES, cancel, sparse=True)
    tail = files.read_at(file, max(file.size - DIGEST_END_BYTES, 0), DIGEST_END_BYTES, cancel, sparse=True)
    return shard_digest(file.size, head, tail)


def _require_as_listed(files: Files, shard: Shard, listing: Listing, cancel: CancelToken) -> None:
    if shard.file.size != listing.shard.content_bytes:
        cause = f"it has {shard.file.size:,} bytes, and {listing.manifest} says {listing.shard.content_bytes:,}"
    elif digest_of(files, shard, cancel) != listing.shard.digest:
        cause = f"its content is not what {listing.manifest} says"
    else:
        return
    raise FormatError(f"the shard is damaged or was replaced: {cause}. {HOW_TO_MEND}", path=shard.file.name)


def is_of_format(files: Files, stored: Format, cancel: CancelToken, name: str) -> bool:
    """A data set's folder also holds lists, metadata and benchmarks."""
    if not stored.may_be_shard(plain_name(name)):
        return False
    with contextlib.suppress(ModuleNotFoundError):
        if stored.matches(plain_name(name), b""):
            return True
    return recognise_format(files, name, [stored], cancel) is not None


def recognise_format(files: Files, name: str, formats: Sequence[Format], cancel: CancelToken) -> Format | None:
    """By the file's first bytes, inflated if need be. Where those are damaged or say nothing, by its name."""
    file = files.stat(name, cancel)
    heads = [files.read_at(file, 0, HEAD_BYTES, cancel)]
    if kind := compression_of(heads[0]):
        with contextlib.suppress(FormatError):
            heads.append(next(inflated(files.chunks(file, cancel), kind), b"")[:HEAD_BYTES])
    for shown_name, head in [*(("", head) for head in heads), (plain_name(name), heads[-1])]:
        for stored in formats:
            with contextlib.suppress(ModuleNotFoundError):  # Without its extra, a format is known by its name alone.
                if stored.matches(shown_name, head):
                    return stored
    return None


def plain_name(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in COMPRESSED_SUFFIXES else name


def compression_around(stored: Format, head: bytes) -> str | None:
    kind = compression_of(head) if stored.may_be_compressed else None
    return None if kind is None or stored.matches("", head) else kind


def _inflate(files: Files, file: FileInfo, kind: str, cancel: CancelToken) -> Shard:
    def chunks() -> Iterator[bytes]:
        with contextlib.closing(progress.begin(f"inflating {file.name} to the local disk", file.size)) as bar:
            for chunk in files.chunks(file, cancel):
                yield chunk
                bar.update(len(chunk))

    copy = files.shared_copy(file, lambda: inflated(chunks(), kind), cancel)
    files.release(file)
    return Shard(copy, files.read_at(copy, 0, HEAD_BYTES, cancel))


def reopen(files: Files, shard: Shard, cancel: CancelToken) -> Shard:
    """A shard that another process has opened, and whose index it has sent."""
    file = files.stat(shard.file.name, cancel)
    if is_copy(shard.file) and (kind := compression_of(files.read_at(file, 0, HEAD_BYTES, cancel))):
        file = _inflate(files, file, kind, cancel).file
    return replace(shard, file=file)


def _open(
    files: Files,
    wanted: _Wanted,
    record_format: Format,
    finder: IndexFinder | None,
    cancel: CancelToken,
) -> Shard:
    name, index, file = wanted.name, wanted.given_index, wanted.file or files.stat(wanted.name, cancel)
    shard = Shard(file, files.read_at(file, 0, HEAD_BYTES, cancel))
    with errors_in(name):
        if kind := compression_around(record_format, shard.head):
            file = (shard := _inflate(files, file, kind, cancel)).file
        shard.rank_by_name = wanted.rank_by_name
        if finder is None or not isinstance(record_format, RecordFormat):
            return shard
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
