"""Expand a folder, a glob, `train-{000..511}.tar` or `train@512` into the names of files."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.urls import join, scheme_of
from aioiter._storage.files import Files
from aioiter._storage.ranges import MAX_FILES

_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})(?:\.\.(\d{1,18}))?|([^{}]*,[^{}]*))\}")
_SHARD_COUNT = re.compile(r"(.*)@(\d{1,18})(\.[^/@]*)?")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_FILES = "file", "other"  # A broken link counts as a file, so that a shard that has gone missing is an error.


class Matches(NamedTuple):
    """The files that a name stands for. Those of a folder or a glob are sorted, and a range keeps its own order."""

    pattern: str
    names: list[str]
    is_folder: bool
    globs: list[str]

    @property
    def is_listed(self) -> bool:
        """Whether the storage chose the names, so that nothing but a check shows that one is missing."""
        return self.is_folder or bool(self.globs)

    def nothing_found(self) -> FileNotFoundError:
        reason = "no file matches this pattern" if self.globs else os.strerror(errno.ENOENT)
        if self.is_folder:
            reason = "there is no such file in this folder"
        return FileNotFoundError(errno.ENOENT, reason, self.pattern)


def expand(files: Files, pattern: str, cancel: CancelToken) -> Matches:
    """Expand a name that is not a file's. A missing member of a range fails only later, when it is opened."""
    if is_folder(files, pattern, cancel):
        return Matches(
            pattern, sorted(join(pattern, name) for name in _visible(files, pattern, _FILES, cancel)), True, []
        )
    names: list[str] = []
    globs: list[str] = []
    spelt = _spell_out(pattern)
    for each in spelt:
        if wildcard := _WILDCARD.search(each):
            globs.append(each)
            start = each.rfind("/", 0, wildcard.start()) + 1
            names += sorted(_match(files, each[:start], each[start:].split("/"), cancel))
        else:
            names.append(each)
    if spelt == [pattern] and not globs and scheme_of(pattern):
        files.stat(pattern, cancel)  # This raises what the server says.
    return Matches(pattern, [name for name in dict.fromkeys(names) if name != pattern], False, globs)


def is_folder(files: Files, name: str, cancel: CancelToken) -> bool:
    """In a bucket, a folder is a prefix of at least one object's name."""
    try:
        return bool(files.folders.entries(name, cancel)) or not scheme_of(name)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:  # A range of names needs no right to list.
        if not scheme_of(name):
            raise
        return False


def fixed_part(pattern: str) -> str:
    """The folder that all of a pattern's matches are under."""
    first = min((match.start() for each in (_WILDCARD, _BRACES) if (match := each.search(pattern))), default=None)
    return os.path.dirname(pattern[:first])


def matching(files: Files, folder: str, glob: str, cancel: CancelToken) -> list[str]:
    """The files under `folder` that match `glob`. The folder's own name is taken literally."""
    return sorted(_match(files, join(folder, ""), glob.split("/"), cancel))


def _spell_out(pattern: str) -> list[str]:
    if match := _SHARD_COUNT.fullmatch(pattern):
        count, width = int(match[2]), max(len(match[2].lstrip("0")), 5)
        pattern = f"{match[1]}-{{{0:0{width}}..{max(count - 1, 0):0{width}}}}-of-{count:0{width}}{match[3] or ''}"
    choices: list[Sequence[str | int]] = []
    template, end = "", 0
    for match in _BRACES.finditer(pattern):
        first, last, step, listed = match.groups()
        is_padded = listed is None and any(len(each) > 1 and each[0] == "0" for each in (first, last))
        template += pattern[end : match.start()].replace("%", "%%") + (
            f"%0{max(len(first), len(last))}d" if is_padded else "%s"
        )
        if listed is None:
            direction = 1 if int(first) <= int(last) else -1
            choices.append(range(int(first), int(last) + direction, direction * max(int(step or 1), 1)))
        else:
            choices.append(listed.split(","))
        end = match.end()
    if math.prod(map(len, choices)) > MAX_FILES:
        raise ValueError(f"{pattern} stands for more than {MAX_FILES:,} files")
    template += pattern[end:].replace("%", "%%")
    return [template % values for values in itertools.product(*choices)]


def _match(files: Files, folder: str, parts: list[str], cancel: CancelToken) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        yield from _match(files, folder, rest or ["*"], cancel)
        # Links are not followed, as they could lead in a circle.
        for name in _visible(files, folder, ["folder"], cancel):
            yield from _match(files, f"{folder}{name}/", parts, cancel)
    elif rest and not _WILDCARD.search(part):
        yield from _match(files, f"{folder}{part}/", rest, cancel)
    elif rest:
        for name in _visible(files, folder, ["folder", "linked folder"], cancel):
            if fnmatch.fnmatchcase(name, part):
                yield from _match(files, f"{folder}{name}/", rest, cancel)
    else:
        yield from (
            folder + name for name in _visible(files, folder, _FILES, cancel) if fnmatch.fnmatchcase(name, part)
        )


def _visible(files: Files, folder: str, kinds: Sequence[str], cancel: CancelToken) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return [
            name
            for name, entry in files.folders.entries(folder, cancel).items()
            if entry.kind in kinds and not name.startswith(".")
        ]
    return []
