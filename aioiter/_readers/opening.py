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
from aioiter._core.errors import FormatError
from aioiter._core.urls import scheme_of
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.format import Blocks, Format
from aioiter._formats.manifest import ListedShard
from aioiter._readers.discovery.finding import Asked, files_of_all
from aioiter._readers.discovery.shard_sets import Membership, memberships_of
from aioiter._readers.indexes import IndexFinder
from aioiter._readers.open_file import OpenFile, checked_index
from aioiter._readers.recognising import compression_around, plain_name
from aioiter._readers.shards import Shard, file_digest
from aioiter._storage.derived import inflated_copy
from aioiter._storage.files import Files
from aioiter._storage.patterns import Matches, expand
from aioiter._storage.ranges import MAX_FILES
from aioiter._storage.retry import require_same_version
from aioiter._storage.store import FileInfo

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
    membership: Membership | None = None
    is_vouched_for: bool = False


def open_shards(
    files: Files, names: ShardNames, stored: Format, cancel: CancelToken, *, may_defer: bool = False
) -> list[Shard]:
    """With `may_defer`, what a manifest lists and what is compressed can wait until it is needed."""
    wanted = _find(files, names, stored, cancel)
    opener = _ShardOpener(files, stored, is_alone=[each.name for each in wanted] == names.paths[:1])
    may_defer = may_defer and stored.is_stable
    are_many = may_defer and len(wanted) > _MANY_SHARDS
    listed = [
        each.membership.shard for each in wanted if each.membership and _suffices(each.membership.shard, each, stored)
    ]
    are_compressed = may_defer and any(shard.bytes != shard.content_bytes for shard in listed)
    if len(listed) == len(wanted) and (are_many or are_compressed):
        # The first shard shows the format what the files are like. For the others, the manifest's word is enough.
        return [opener.from_manifest(each._replace(is_vouched_for=each is not wanted[0])) for each in wanted]
    _list_folders(files, [each.name for each in wanted], cancel)
    first = [opener.open(wanted[0], cancel)] if are_many else []

    def open_other(at: int) -> Shard:
        number = len(first) + at
        shard = opener.like(first[0], wanted[number], cancel) if first else None
        return shard or opener.open(
            wanted[number], cancel, inflates=not (may_defer and stored.is_sequential and number)
        )

    return first + files.each(open_other, len(wanted) - len(first), cancel)


def _suffices(listed: ListedShard, wanted: _Wanted, stored: Format) -> bool:
    """Whether a manifest's entry tells all that an epoch's order depends on."""
    if stored.is_sequential:
        return listed.plain and wanted.given_index is True
    return listed.blocks is not None or listed.tokens is not None


def _find(files: Files, names: ShardNames, stored: Format, cancel: CancelToken) -> list[_Wanted]:
    listed = files_of_all(files, names.paths, Asked([stored]), cancel)
    found = [_resolve(files, names, at, each.names, cancel) for at, each in enumerate(listed)]
    wanted = [shard for each in found for shard in each]
    if len(wanted) > MAX_FILES:
        raise ValueError(f"paths must name from 1 to {MAX_FILES:,} files, not {len(wanted):,}")
    memberships = memberships_of(files, [each.name for each in wanted], cancel)
    return [each._replace(membership=memberships.get(each.name)) for each in wanted]


def _resolve(files: Files, given: ShardNames, number: int, names: list[str], cancel: CancelToken) -> list[_Wanted]:
    """The file that one of the paths names, or those that its folder or pattern stands for."""
    path, index = given.paths[number], given.indexes[number]
    if path not in files.expansions:
        return [_Wanted(path, files.versions[path], index, (number, ""))]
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
                files.folders.entries(folder, cancel)
                files.folders.list_side_folder(folder, cancel)


class _ShardOpener:
    """Finds each shard's index, and has the format find its blocks. A file that `is_alone` may be empty."""

    def __init__(self, files: Files, stored: Format, *, is_alone: bool) -> None:
        self._files, self._format, self._is_alone = files, stored, is_alone
        self._finder = IndexFinder(files, stored)

    def from_manifest(self, wanted: _Wanted) -> Shard:
        """This does no I/O."""
        assert wanted.membership is not None
        listed = wanted.membership.shard
        self._files.unopened += wanted.name, *self._format.index_names(wanted.name)
        return Shard(
            FileInfo(wanted.name, listed.content_bytes, ()),
            compressed_bytes=listed.bytes if listed.bytes != listed.content_bytes else 0,
            digest=listed.digest,
            rank_by_name=wanted.rank_by_name,
            deferred=partial(self.open, wanted),
            membership=wanted.membership,
        )

    def like(self, first: Shard, wanted: _Wanted, cancel: CancelToken) -> Shard | None:
        """Open a shard from its index alone, without reading its head. None if it may differ from `first`."""
        is_usual = wanted.given_index is True and not wanted.membership and plain_name(wanted.name) == wanted.name
        if not is_usual or first.compressed_bytes or first.index_name is None:
            return None
        file = self._files.folders.version_of(wanted.name, first.file, cancel)
        if file is None or (index := self._finder.find(wanted.name, cancel)) is None:
            return None
        require_same_version(self._files.versions.setdefault(file.name, file), file)
        with contextlib.suppress(FormatError):
            blocks = self._blocks(file, None, index, cancel)
            if len(blocks.sizes) and np.all(blocks.sizes):
                return Shard(file, b"", blocks, index.name, rank_by_name=wanted.rank_by_name)
        return None

    def open(self, wanted: _Wanted, cancel: CancelToken, *, inflates: bool = True) -> Shard:
        files, file = self._files, wanted.file or self._stat(wanted, cancel)
        # On slow storage, these wait side by side.
        steps: list[Callable[[], Any]] = [
            partial(files.read_head, file, HEAD_BYTES, cancel),
            partial(self._listed_digest, file, wanted.membership, cancel),
            partial(self._index_file, wanted, cancel),
        ]
        head, digest, index_file = files.each(lambda at: steps[at](), len(steps), cancel)
        shard = Shard(file, head, digest=digest, rank_by_name=wanted.rank_by_name)
        if compression_around(self._format, shard.head):
            shard.compressed_bytes = file.size
            if not inflates:
                return replace(shard, head=b"", deferred=partial(self.open, wanted._replace(file=file)))
            shard.file = inflated_copy(files, file, cancel)
            shard.head = files.read_at(shard.file, 0, HEAD_BYTES, cancel)
        if wanted.membership and shard.file.size != wanted.membership.shard.content_bytes:
            raise wanted.membership.misfit(f"it inflates to {shard.file.size:,} bytes")
        shard.blocks = self._blocks(shard.file, None if wanted.is_vouched_for else shard.head, index_file, cancel)
        shard.index_name = index_file and index_file.name
        # If a writer has swapped the file and its index meanwhile, this raises. Remote reads check that anyway.
        if index_file and not scheme_of(wanted.name):
            files.stat(wanted.name, cancel)
        is_blank = not shard.is_counted and not any(shard.head)
        if is_blank and not (self._is_alone or wanted.membership or self._finder.find(wanted.name, cancel)):
            raise FormatError(
                "the shard is empty or starts with zeros, as a failed copy leaves it. If it is meant to have no "
                "records, give it an index with `aioiter index`",
                path=wanted.name,
            )
        return shard

    def _blocks(self, file: FileInfo, head: bytes | None, index: FileInfo | None, cancel: CancelToken) -> Blocks:
        index_file = index and OpenFile(self._files, index, cancel)
        return checked_index(self._format, OpenFile(self._files, file, cancel, head, index_file))

    def _stat(self, wanted: _Wanted, cancel: CancelToken) -> FileInfo:
        try:
            return self._files.stat(wanted.name, cancel)
        except FileNotFoundError:
            if wanted.membership is None:
                raise
            raise wanted.membership.absence() from None

    def _listed_digest(self, file: FileInfo, membership: Membership | None, cancel: CancelToken) -> str:
        if membership is None:
            return ""
        if file.size != membership.shard.bytes:
            raise membership.misfit(f"it has {file.size:,} bytes in place of {membership.shard.bytes:,}")
        if file_digest(self._files, file, cancel) != membership.shard.digest:
            raise membership.misfit("its content differs")
        return membership.shard.digest

    def _index_file(self, wanted: _Wanted, cancel: CancelToken) -> FileInfo | None:
        if isinstance(wanted.given_index, str):
            return self._files.stat(wanted.given_index, cancel)
        names = self._format.index_names(wanted.name)
        if not wanted.given_index or not names:
            return None
        # Whoever made the manifest has seen to it that the usual name is no other file's, which saves asking.
        usual = wanted.membership and self._files.stat_if_there(names[0], cancel)
        return usual or self._finder.find(wanted.name, cancel)
