"""From the names that a reader is given to its shards, with no more I/O than it takes to start."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arguments import file_path
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent, errors_in
from aioiter._core.urls import scheme_of
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.format import Format
from aioiter._formats.manifest import ListedShard
from aioiter._formats.records import RecordFormat, RecordIndex
from aioiter._readers.indexes import IndexFinder
from aioiter._readers.recognising import compression_around, is_of_format, plain_name
from aioiter._readers.shard_sets import Listing, find_shards, listings_of
from aioiter._readers.shards import Shard, file_digest
from aioiter._storage.files import CHUNK_BYTES, Files
from aioiter._storage.patterns import Matches, expand
from aioiter._storage.ranges import MAX_FILES
from aioiter._storage.store import FileInfo

_LEAST_FIRST_READ = 64 << 10
_MANY_SHARDS = 32  # Fewer open side by side in the time of one, and then any damage shows at once.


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
    listing: Listing | None = None


def open_shards(
    files: Files, names: ShardNames, stored: Format, cancel: CancelToken, *, may_defer: bool = False
) -> list[Shard]:
    """With `may_defer`, what a manifest lists and what is compressed can wait until it is needed."""
    wanted = _find(files, names, stored, cancel)
    is_alone = [each.name for each in wanted] == names.paths[:1]
    opener = (
        _RecordShardOpener(files, stored, is_alone) if isinstance(stored, RecordFormat) else _ShardOpener(files, stored)
    )
    are_many = may_defer and len(wanted) > _MANY_SHARDS
    listed = [each.listing.shard for each in wanted if each.listing and opener.can_plan_with(each, each.listing.shard)]
    are_compressed = may_defer and any(shard.bytes != shard.content_bytes for shard in listed)
    if len(listed) == len(wanted) and (are_many or are_compressed):
        return list(map(opener.from_manifest, wanted))

    _list_folders(files, [each.name for each in wanted], cancel)
    first = [opener.open(wanted[0], cancel)] if are_many else []

    def open_other(at: int) -> Shard:
        number = len(first) + at
        shard = opener.like(first[0], wanted[number], cancel) if first else None
        return shard or opener.open(wanted[number], cancel, inflates=not (may_defer and number))

    return first + files.each(open_other, len(wanted) - len(first), cancel)


def _find(files: Files, names: ShardNames, stored: Format, cancel: CancelToken) -> list[_Wanted]:
    if scheme_of(names.paths[0]):  # That takes no request, so even the first file is opened beside the others.
        files.decide_plan(names.paths[0], cancel)
    found = files.each(lambda at: _resolve(files, names, at, stored, cancel), len(names.paths), cancel)
    wanted = [shard for each in found for shard in each]
    if len(wanted) > MAX_FILES:
        raise ValueError(f"paths must name from 1 to {MAX_FILES:,} files, not {len(wanted):,}")
    listings = listings_of(files, [each.name for each in wanted], cancel)
    return [each._replace(listing=listings.get(each.name)) for each in wanted]


def _resolve(files: Files, given: ShardNames, number: int, stored: Format, cancel: CancelToken) -> list[_Wanted]:
    """The file that one of the paths names, or those that its folder or pattern stands for."""
    path, index = given.paths[number], given.indexes[number]
    if path not in files.expansions:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, MaybeAbsent):
            return [_Wanted(path, files.stat(path, cancel), index, (number, ""))]
    names = find_shards(files, path, partial(is_of_format, files, stored, cancel), cancel)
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


def _list_folders(files: Files, names: list[str], cancel: CancelToken) -> None:
    """In a bucket, one request shows for a thousand names which are there."""
    for folder, count in Counter(map(os.path.dirname, names)).items():
        if count > _MANY_SHARDS and scheme_of(folder):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                files.listing(folder, cancel)


class _ShardOpener:
    """Opens the shards of a format that finds its samples by itself."""

    def __init__(self, files: Files, stored: Format) -> None:
        self._files, self._format = files, stored

    def can_plan_with(self, wanted: _Wanted, listed: ListedShard) -> bool:
        """Whether a manifest's entry tells all that an epoch's order depends on."""
        return listed.blocks is not None or listed.tokens is not None

    def from_manifest(self, wanted: _Wanted) -> Shard:
        """This does no I/O."""
        assert wanted.listing is not None
        listed = wanted.listing.shard
        self._files.unopened += wanted.name, *self._format.index_names(wanted.name)
        return Shard(
            FileInfo(wanted.name, listed.content_bytes, ()),
            compressed_bytes=listed.bytes if listed.bytes != listed.content_bytes else 0,
            digest=listed.digest,
            rank_by_name=wanted.rank_by_name,
            deferred=partial(self.open, wanted),
            listing=wanted.listing,
        )

    def like(self, first: Shard, wanted: _Wanted, cancel: CancelToken) -> Shard | None:
        """The shard, if `first` makes it needless to ask for the file itself."""
        return None

    def open(self, wanted: _Wanted, cancel: CancelToken, *, inflates: bool = True) -> Shard:
        files, file = self._files, wanted.file or self._stat(wanted, cancel)
        # On slow storage, these wait side by side.
        steps: list[Callable[[], Any]] = [
            partial(files.read_head, file, HEAD_BYTES, cancel),
            partial(self._listed_digest, file, wanted.listing, cancel),
            partial(self._index_file, wanted, cancel),
        ]
        head, digest, index_file = files.each(lambda at: steps[at](), len(steps), cancel)
        shard = Shard(file, head, digest=digest, rank_by_name=wanted.rank_by_name)
        if compression_around(self._format, shard.head):
            shard.compressed_bytes = file.size
            if not inflates:
                return replace(shard, head=b"", deferred=partial(self.open, wanted._replace(file=file)))
            shard.file = files.inflated(file, cancel)
            shard.head = files.read_at(shard.file, 0, HEAD_BYTES, cancel)
        if wanted.listing and shard.file.size != wanted.listing.shard.content_bytes:
            raise wanted.listing.misfit(f"it inflates to {shard.file.size:,} bytes")
        self._add_index(shard, wanted, index_file, cancel)
        return shard

    def _stat(self, wanted: _Wanted, cancel: CancelToken) -> FileInfo:
        try:
            return self._files.stat(wanted.name, cancel)
        except FileNotFoundError:
            if wanted.listing is None:
                raise
            raise wanted.listing.absence() from None

    def _listed_digest(self, file: FileInfo, listing: Listing | None, cancel: CancelToken) -> str:
        if listing is None:
            return ""
        if file.size != listing.shard.bytes:
            raise listing.misfit(f"it has {file.size:,} bytes in place of {listing.shard.bytes:,}")
        if file_digest(self._files, file, cancel) != listing.shard.digest:
            raise listing.misfit("its content differs")
        return listing.shard.digest

    def _index_file(self, wanted: _Wanted, cancel: CancelToken) -> FileInfo | None:
        return None

    def _add_index(self, shard: Shard, wanted: _Wanted, index_file: FileInfo | None, cancel: CancelToken) -> None:
        pass


class _RecordShardOpener(_ShardOpener):
    """Also gives each shard the index beside it. A file that `is_alone` may be empty."""

    _format: RecordFormat

    def __init__(self, files: Files, record_format: RecordFormat, is_alone: bool) -> None:
        super().__init__(files, record_format)
        self._finder, self._is_alone = IndexFinder(files, record_format), is_alone

    def can_plan_with(self, wanted: _Wanted, listed: ListedShard) -> bool:
        return listed.plain and wanted.given_index is True

    def like(self, first: Shard, wanted: _Wanted, cancel: CancelToken) -> Shard | None:
        """From its index alone, with no head. None if anything suggests that it differs from the first."""
        is_usual = wanted.given_index is True and not wanted.listing and plain_name(wanted.name) == wanted.name
        if not is_usual or first.compressed_bytes or first.index is None:
            return None
        file = self._files.listed_version(wanted.name, first.file, cancel)
        if file is None or (index_file := self._finder.find(wanted.name, cancel)) is None:
            return None
        try:
            index = self._parse_index(index_file, file, cancel)
        except FormatError:
            return None
        if not len(index.sizes) or not index.sizes.all():
            return None
        return replace(
            first,
            file=file,
            head=b"",
            index=index,
            index_name=index_file.name,
            digest="",
            rank_by_name=wanted.rank_by_name,
        )

    def _add_index(self, shard: Shard, wanted: _Wanted, index_file: FileInfo | None, cancel: CancelToken) -> None:
        files, name = self._files, wanted.name
        with errors_in(name):
            starts_well = self._format.check_start(shard.head)
        if index_file:
            self._read_index(shard, index_file, cancel)
            # If a writer has swapped both files meanwhile, this raises. A server's next answer does so unasked.
            if not scheme_of(name):
                files.stat(name, cancel)
        elif not starts_well and not self._has_records_early(shard, cancel):
            raise FormatError(f"not a {self._format.name} file: {describe(shard.head)}", path=name, offset=0)
        elif not (any(shard.head) or self._is_alone or wanted.listing or self._finder.find(name, cancel)):
            raise FormatError(
                "the shard is empty or starts with zeros, as a failed copy leaves it. If it is meant to have no "
                "records, give it an index with `aioiter index`",
                path=name,
            )

    def _index_file(self, wanted: _Wanted, cancel: CancelToken) -> FileInfo | None:
        if isinstance(wanted.given_index, str):
            return self._files.stat(wanted.given_index, cancel)
        if not wanted.given_index:
            return None
        # Whoever made the manifest has seen to it that the usual name is no other file's, which saves asking.
        usual = wanted.listing and self._files.stat_if_there(self._format.index_names(wanted.name)[0], cancel)
        return usual or self._finder.find(wanted.name, cancel)

    def _has_records_early(self, shard: Shard, cancel: CancelToken) -> bool:
        return bool(self._format.scanner().feed(self._files.read_at(shard.file, 0, CHUNK_BYTES, cancel)).sizes.any())

    def _parse_index(self, index_file: FileInfo, file: FileInfo, cancel: CancelToken) -> RecordIndex:
        with errors_in(index_file.name):
            index = self._format.parse_index(self._files.chunks(index_file, cancel), file.size)
        self._files.release(index_file)
        return index

    def _read_index(self, shard: Shard, index_file: FileInfo, cancel: CancelToken) -> None:
        index, size = self._parse_index(index_file, shard.file, cancel), self._format.record_bytes(shard.head)
        if not len(index.offsets):
            if size is not None:
                reason = (
                    f"the index lists no record, but {shard.file.name} is not empty; pass index=False to do without it"
                )
                raise FormatError(reason, path=index_file.name, line=1)
        elif not index.is_exact:
            # The first record shows whether entries follow one another, as they do unless the index is of a subset.
            first, size = int(index.offsets.argmin()), size or 0
            shard.lists_most_records = not index.offsets[first] and index.sizes[first] <= size + _LEAST_FIRST_READ // 16
            usual = 8 * int(np.mean(index.sizes[:4096])) if shard.lists_most_records else 2 * size
            shard.first_read = max(usual, _LEAST_FIRST_READ)
        shard.index, shard.index_name = index, index_file.name
