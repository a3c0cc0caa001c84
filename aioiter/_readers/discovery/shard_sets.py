"""The checks that a set of shards is whole, by their names and their manifests. Nothing here opens a shard."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, errors_in
from aioiter._core.urls import SIDE_FOLDER, join
from aioiter._formats import manifest
from aioiter._formats.manifest import ListedShard, Manifest, former_place, manifest_names
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo

HOW_TO_MEND = "Write or copy the set again. If the files are as you want them, `aioiter index FOLDER` mends it"
_N_OF_M = re.compile(r"(.*?)([0-9]+)([-_]of[-_])([0-9]{1,9})(.*)", re.DOTALL)
_COPY_MARK = re.compile(r"( ?\([0-9]+\)|( - |[ _-])copy( [0-9]+)?)(?=\.|$)", re.IGNORECASE)


class Membership(NamedTuple):
    """What a manifest says of one shard."""

    manifest: str
    shard: ListedShard
    number: int

    @property
    def path(self) -> str:
        folder = os.path.dirname(self.manifest)
        return join(os.path.dirname(folder) if os.path.basename(folder) == SIDE_FOLDER else folder, self.shard.name)

    def misfit(self, cause: str) -> FormatError:
        reason = f"the shard is damaged or was replaced, as it does not fit {self.manifest}: {cause}"
        return FormatError(f"{reason}. {HOW_TO_MEND}", path=self.path)

    def absence(self) -> FormatError:
        return FormatError(f"this shard is missing, though {self.manifest} lists it. {HOW_TO_MEND}", path=self.path)


def in_order_and_whole(
    files: Files, names: list[str], globs: list[str] | None, cancel: CancelToken, *, is_whole: bool = True
) -> list[str]:
    """For the shards that `globs` have found, or else a folder's. With `is_whole`, all of each series must be there."""
    _require_no_copies(names)
    _require_one_series(files, names, is_whole=is_whole)
    return _by_manifests(files, names, globs, cancel)


def _require_no_copies(names: Sequence[str]) -> None:
    present = set(names)
    for name in names:
        folder, base = os.path.split(name)
        originals = [base[: match.start()] for match in re.finditer(r"[.~]", base)]
        originals += [_COPY_MARK.sub("", base), re.sub(r"\.tgz$", ".tar", base)]
        for original in (join(folder, each) for each in originals if each != base):
            if original in present:
                raise FormatError(
                    f"this is named like a copy of {original}, so its samples would come twice. Remove one of them, "
                    "or name the shards by a pattern that leaves it out",
                    path=name,
                )


def _require_one_series(files: Files, names: Sequence[str], *, is_whole: bool) -> None:
    """Check names such as `train-00002-of-00004`."""
    series: dict[tuple[str, str], list[re.Match[str]]] = defaultdict(list)
    for name in names:
        folder, base = os.path.split(name)
        if match := _N_OF_M.fullmatch(base):
            series[folder, match[1]].append(match)
    for (folder, _), matches in series.items():
        first, numbers = matches[0], {int(match[2]) for match in matches}
        if other := next((match for match in matches if int(match[4]) != int(first[4])), None):
            reason = f"this and {first[0]} are from different sets, one of which is left over; remove that one"
            raise FormatError(reason, path=join(folder, other[0]))
        total = int(first[4])
        start = 1 if total in numbers else 0
        absent = next((number for number in range(start, start + total) if number not in numbers), None)
        if is_whole and absent is not None:
            name = f"{first[1]}{absent:0{len(first[2])}}{first[3]}{first[4]}{first[5]}"
            if files.folders.showed(join(folder, name), default=False):  # A README has chosen only some.
                continue
            raise FormatError(
                f"this shard is missing: there are only {len(numbers):,} of {total:,}. To read just those, name them "
                "by a glob",
                path=join(folder, name),
            )


def _by_manifests(files: Files, names: list[str], globs: list[str] | None, cancel: CancelToken) -> list[str]:
    """Check that no shard is missing, and put the shards of each set in its order."""
    memberships, present = memberships_of(files, names, cancel), set(names)
    for path in {membership.manifest for membership in memberships.values()}:
        for number, shard in enumerate(read_manifest(files, files.versions[path], cancel).shards):
            name = (membership := Membership(path, shard, number)).path
            is_wanted = globs is None or any(fnmatch.fnmatchcase(name, glob) for glob in globs)
            if is_wanted and name not in present:
                raise membership.absence()
    members = defaultdict(list)
    for name in sorted(memberships, key=lambda name: memberships[name].number, reverse=True):
        members[memberships[name].manifest].append(name)
    return [members[memberships[name].manifest].pop() if name in memberships else name for name in names]


def memberships_of(files: Files, names: Sequence[str], cancel: CancelToken) -> dict[str, Membership]:
    """What manifests say of these shards. Raises if a set is unfinished, or a shard is left over from an older one."""
    possible = {name: _possible_manifests(name) for name in names}
    # Where the folder has not been listed, asking for a manifest pays only if several shards could be in it.
    votes = Counter(path for paths in possible.values() for path in paths)
    for folder in {os.path.dirname(name) for name in names}:
        files.folders.list_side_folder(folder, cancel)
    places = {
        path: [each for each in (path, former_place(path)) if files.folders.showed(each, default=count > 1)]
        for path, count in votes.items()
    }
    wanted = [path for path in places if places[path]]

    def find(at: int) -> FileInfo | None:
        known = (files.versions.get(each) for each in places[wanted[at]])
        stored = (files.stat_if_there(each, cancel) for each in places[wanted[at]])
        return next(filter(None, itertools.chain(known, stored)), None)

    sets: dict[str, dict[str, Membership]] = {}
    found = {path: file for path, file in zip(wanted, files.each(find, len(wanted), cancel), strict=True) if file}
    for path, file in found.items():
        stored = read_manifest(files, file, cancel)
        if not stored.finished:
            raise FormatError(
                "the set of shards is unfinished: it is being written, or its writer was stopped, so it may mix old "
                "and new shards. Write it again",
                path=file.name,
            )
        sets[path] = {shard.name: Membership(file.name, shard, at) for at, shard in enumerate(stored.shards)}
    memberships = {}
    for name, paths in possible.items():
        base, own = os.path.basename(name), [path for path in paths if path in sets]
        if membership := next((sets[path][base] for path in own if base in sets[path]), None):
            memberships[name] = membership
        elif own:
            reason = (
                f"{found[own[0]].name} does not list this shard, so it was added later or is left from an older set"
            )
            raise FormatError(f"{reason}. {HOW_TO_MEND}", path=name)
    return memberships


def _possible_manifests(name: str) -> list[str]:
    base = os.path.basename(name)
    return [name.removesuffix(base) + each for each in manifest_names(base)]


def read_manifest(files: Files, file: FileInfo, cancel: CancelToken) -> Manifest:
    if file not in files.manifests:
        if file.size > manifest.MAX_BYTES:
            raise FormatError(f"a manifest may have at most {manifest.MAX_BYTES:,} bytes", path=file.name)
        with errors_in(file.name):
            files.manifests[file] = manifest.parse_manifest(files.read_at(file, 0, file.size, cancel))
        files.release(file)
    stored: Manifest = files.manifests[file]
    return stored
