"""Which files make up a set of shards, and the checks that the set is whole. Nothing here opens a shard."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent, errors_in
from aioiter._core.urls import join
from aioiter._formats import manifest
from aioiter._formats.manifest import ListedShard, Manifest, is_manifest_name, manifest_names
from aioiter._storage.files import Files
from aioiter._storage.patterns import Matches, expand
from aioiter._storage.store import FileInfo

INDEX_SUFFIXES = ".idx", ".index", ".tfindex"
HOW_TO_MEND = "Write or copy the set again. If the files are as you want them, `aioiter index FOLDER` mends it"
_N_OF_M = re.compile(r"(.*?)([0-9]+)([-_]of[-_])([0-9]{1,9})(.*)", re.DOTALL)
_TFDS_SPLIT = re.compile(r".+-(\w+)\.tfrecord-[0-9]+-of-[0-9]+")
_USUAL_SPLIT = re.compile(r"(?<![a-z])(train|test|val|valid|validation|dev|eval)(?:ing)?(?![a-z])")
_COPY_MARK = re.compile(r"( ?\([0-9]+\)|( - |[ _-])copy( [0-9]+)?)(?=\.|$)", re.IGNORECASE)


class Membership(NamedTuple):
    """What a manifest says of one shard."""

    manifest: str
    shard: ListedShard
    number: int

    @property
    def path(self) -> str:
        return join(os.path.dirname(self.manifest), self.shard.name)

    def misfit(self, cause: str) -> FormatError:
        reason = f"the shard is damaged or was replaced, as it does not fit {self.manifest}: {cause}"
        return FormatError(f"{reason}. {HOW_TO_MEND}", path=self.path)

    def absence(self) -> FormatError:
        return FormatError(f"this shard is missing, though {self.manifest} lists it. {HOW_TO_MEND}", path=self.path)


def files_of(
    files: Files, path: str, is_shard: Callable[[str], bool], cancel: CancelToken, *, as_one_set: bool = True
) -> list[str]:
    """The file that a path names, or else those of its folder or pattern. `as_one_set` checks that they are whole."""
    if path not in files.expansions:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError, MaybeAbsent):
            return [files.stat(path, cancel).name]
    if as_one_set:
        return _find_shards(files, path, is_shard, cancel)
    matches = expand(files, path, cancel)
    if not (names := _candidates(files, matches, is_shard, cancel)):
        raise matches.nothing_found()
    return names


def _find_shards(files: Files, pattern: str, is_shard: Callable[[str], bool], cancel: CancelToken) -> list[str]:
    """The shards that a folder or a pattern stands for. `is_shard` tells a folder's shards from its other files."""
    if pattern not in files.expansions:
        matches = expand(files, pattern, cancel)
        names = _candidates(files, matches, is_shard, cancel)
        if not names:
            _require_no_subfolders(files, pattern, cancel)
            raise matches.nothing_found()
        if matches.is_listed:
            _require_no_copies(names)
            _require_one_series(names, is_whole=matches.is_folder)
            if matches.is_folder:
                _require_one_split(names, pattern)
            names = _by_manifests(files, names, matches, cancel)
        files.expansions[pattern] = names
    return files.expansions[pattern]


def _candidates(files: Files, matches: Matches, is_shard: Callable[[str], bool], cancel: CancelToken) -> list[str]:
    """The matches without indexes and manifests and, for a folder, without its other files."""
    names = [
        name
        for name in matches.names
        if not name.lower().endswith(INDEX_SUFFIXES) and not is_manifest_name(os.path.basename(name))
    ]
    if not matches.is_folder:
        return names
    # A file that is named like a shard beside it is one, so damage to its first bytes cannot hide it.
    series = defaultdict(list)
    for name in names:
        series[re.sub(r"[0-9]+", "0", name)].append(name)
    groups = list(series.values())
    verdicts = files.each(lambda at: any(map(is_shard, groups[at])), len(groups), cancel)
    return sorted(name for group, are_shards in zip(groups, verdicts, strict=True) if are_shards for name in group)


def _require_no_subfolders(files: Files, folder: str, cancel: CancelToken) -> None:
    """Data sets often have a folder for each split."""
    with contextlib.suppress(OSError):
        inner = sorted(
            name
            for name, entry in files.folders.entries(folder, cancel).items()
            if "folder" in entry.kind and name[0] != "."
        )
        if inner:
            listed = ", ".join(inner[:10]) + (", ..." if len(inner) > 10 else "")
            raise FormatError(
                f"it holds no shards, but folders that may be splits: {listed}. Name one of those", path=folder
            )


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


def _require_one_series(names: Sequence[str], *, is_whole: bool) -> None:
    """Check names such as `train-00002-of-00004`. With `is_whole`, all of each series must be there."""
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
            raise FormatError(
                f"this shard is missing: there are only {len(numbers):,} of {total:,}. To read just those, name them "
                "by a glob",
                path=join(folder, name),
            )


def _require_one_split(names: Sequence[str], folder: str) -> None:
    examples: dict[str, str] = {}
    for base in map(os.path.basename, names):
        words = _TFDS_SPLIT.findall(base) or _USUAL_SPLIT.findall(base.lower())
        if words:
            examples.setdefault(words[-1], base)
    if len(examples) > 1:
        listed = ", ".join(f"{split} ({name})" for split, name in examples.items())
        reason = f"the folder holds several splits: {listed}. Choose one by a glob, such as *{next(iter(examples))}*"
        raise FormatError(reason, path=folder)


def _by_manifests(files: Files, names: list[str], matches: Matches, cancel: CancelToken) -> list[str]:
    """Check that no shard is missing, and put the shards of each set in its order."""
    memberships, present = memberships_of(files, names, cancel), set(names)
    for path in {membership.manifest for membership in memberships.values()}:
        for number, shard in enumerate(read_manifest(files, files.versions[path], cancel).shards):
            name = (membership := Membership(path, shard, number)).path
            is_wanted = matches.is_folder or any(fnmatch.fnmatchcase(name, glob) for glob in matches.globs)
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
    wanted = [path for path, count in votes.items() if files.folders.showed(path, default=count > 1)]

    def find(at: int) -> FileInfo | None:
        return files.versions.get(wanted[at]) or files.stat_if_there(wanted[at], cancel)

    found = files.each(find, len(wanted), cancel)
    sets: dict[str, dict[str, Membership]] = {}
    for file in filter(None, found):
        stored = read_manifest(files, file, cancel)
        if not stored.finished:
            raise FormatError(
                "the set of shards is unfinished: it is being written, or its writer was stopped, so it may mix old "
                "and new shards. Write it again",
                path=file.name,
            )
        sets[file.name] = {shard.name: Membership(file.name, shard, at) for at, shard in enumerate(stored.shards)}
    memberships = {}
    for name, paths in possible.items():
        base, own = os.path.basename(name), [path for path in paths if path in sets]
        if membership := next((sets[path][base] for path in own if base in sets[path]), None):
            memberships[name] = membership
        elif own:
            reason = f"{own[0]} does not list this shard, so it was added later or is left from an older set"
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
