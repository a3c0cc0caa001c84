"""Splits by the names of files and folders, as Hugging Face's `datasets` finds them. Paths are relative."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence

from aioiter._core.errors import FormatError
from aioiter._core.urls import join

WHOLE = "train"  # The one split of a data set that has none.
_WORDS = dict.fromkeys(["train", "training"], "train") | dict.fromkeys(
    ["validation", "valid", "val", "dev"], "validation"
)
_WORDS |= dict.fromkeys(["test", "testing", "eval", "evaluation", "t10k"], "test")  # MNIST calls its test set t10k.
_WORD = re.compile(rf"(?<![^-._ 0-9])({'|'.join(_WORDS)})(?:set)?(?![^-._ 0-9])")
_HUB_NAME = re.compile(r"(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}.*\..*")
_PARTITION = re.compile(r"(?:^|/)split=([^/]*)/")
_TFDS_NAME = re.compile(r".+-(\w+)\.tfrecord-[0-9]+-of-[0-9]+")


class SeveralSplits(FormatError):
    """The data has several splits, and none was chosen. `names` lists them."""

    names: Sequence[str] = ()


def usual_split(name: str) -> str | None:
    """The split that a word in this name stands for, such as "validation" for "val", or None."""
    words = _WORD.findall(name.lower())
    return _WORDS[words[-1]] if words and "=" not in name else None


def by_split(
    root: str, paths: list[str], wanted: str | None = None, *, has_folder_each: bool = False
) -> dict[str, list[str]]:
    """The first scheme that any path follows is the data set's, and a path that does not follow it is an error.

    A partition called "split" is a column like any other, unless a split is `wanted`. Likewise, a word such as "dev"
    is a split of its own, apart from "validation", only if it is the one that is `wanted`.
    """
    own_word = wanted.lower() if wanted and _WORDS.get(wanted.lower(), wanted.lower()) != wanted.lower() else None

    def split_of(name: str) -> str | None:
        return wanted if own_word in _WORD.findall(name.lower())[-1:] else usual_split(name)

    in_data = os.path.basename(root.rstrip("/")) == "data"
    schemes: list[Callable[[str], str | None]] = [
        lambda path: path.partition("/")[0] if has_folder_each and "/" in path else None,
        lambda path: match[1] if wanted and (match := _PARTITION.search(path)) else None,
        lambda path: _numbered_split(path) if os.path.dirname(path) == "data" else None,
        lambda path: next(filter(None, map(split_of, path.split("/")[:-1])), None),
    ]
    prefixes = set(map(_numbered_split, paths)) - {None}
    if len(prefixes) > 1 or (in_data and any(usual_split(each or "") for each in prefixes)):
        schemes.append(_numbered_split)
    schemes.append(lambda path: split_of(os.path.basename(path)))
    for scheme in schemes:
        splits: dict[str | None, list[str]] = {}
        for path in paths:
            splits.setdefault(scheme(path), []).append(path)
        named = {name: own for name, own in splits.items() if name is not None}
        if named and None in splits:
            raise FormatError(
                f"this file is in none of the folder's splits, which are {_listed(named)}. Move it, or name the "
                "files that you want by their folder or a glob",
                path=join(root, splits[None][0]),
            )
        if named:
            return named
    return {WHOLE: paths}


def _numbered_split(path: str) -> str | None:
    name = os.path.basename(path)
    match = _TFDS_NAME.fullmatch(name) or _HUB_NAME.fullmatch(name)
    return match and match[1]


def _listed(splits: dict[str, list[str]]) -> str:
    return ", ".join(f"{name} ({paths[0]})" if paths else name for name, paths in splits.items())


def chosen_split(splits: dict[str, list[str]], wanted: str | None, root: str) -> str:
    """`wanted` may be another word for a usual split, such as "val"."""
    if wanted is None and len(splits) == 1:
        return next(iter(splits))
    if wanted is None:
        error = SeveralSplits(
            f"the folder holds several splits: {_listed(splits)}. Choose one with split= in aioiter.dataset, or by "
            "its folder or a glob",
            path=root,
        )
        error.names = list(splits)
        raise error
    usual = _WORDS.get(wanted.lower())
    if len(splits) == 1 and usual and usual == usual_split(os.path.basename(root.rstrip("/"))):
        return next(iter(splits))  # The folder that was named is that split.
    return usual if usual and wanted not in splits and usual in splits else one_of("split", wanted, splits, root)


def one_of(what: str, wanted: str, names: Collection[str], root: str) -> str:
    if wanted not in names:
        raise FormatError(f"there is no {what} {wanted!r}, only {', '.join(names) or 'the default'}", path=root)
    return wanted
