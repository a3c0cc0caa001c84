"""From a file, a folder or a pattern to the files of a data set. docs/folders.md has the rules."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent
from aioiter._core.urls import join, scheme_of, shared_folder
from aioiter._formats.format import Format
from aioiter._formats.image_header import is_named_as_image
from aioiter._readers.discovery.card import chosen_config, read_card
from aioiter._readers.discovery.kinds import IMAGES, by_kind
from aioiter._readers.discovery.shard_sets import in_order_and_whole
from aioiter._readers.discovery.splits import WHOLE, SeveralSplits, by_split, chosen_split, one_of, usual_split
from aioiter._readers.discovery.tree import Tree, is_side_file, require_no_log, walk
from aioiter._storage.files import Files
from aioiter._storage.patterns import expand, fixed_part, is_folder, matching


class Asked(NamedTuple):
    """What to look for. Unless it `takes_any`, files of other formats are passed over, and no format means images."""

    formats: Sequence[Format]
    split: str | None = None
    name: str | None = None
    takes_any: bool = False
    as_one_set: bool = True  # Without this, all splits come together, and nothing checks that they are whole.

    @property
    def takes_images(self) -> bool:
        return self.takes_any or not self.formats


class Found(NamedTuple):
    """The files in their order, or else `images`, which is all that lies under the folder of those."""

    names: list[str]
    split: str = WHOLE
    images: Tree | None = None
    whole_tree: Tree | None = None  # For images, that of all splits.


def files_of_all(files: Files, paths: list[str], asked: Asked, cancel: CancelToken) -> list[Found]:
    if scheme_of(paths[0]):  # That takes no request, so even the first file is opened beside the others.
        files.decide_plan(paths[0], cancel)
    return files.each(lambda at: files_of(files, paths[at], asked, cancel), len(paths), cancel)


def every_split(path: str, asked: Asked, files: Files, cancel: CancelToken) -> list[Found]:
    """Or just the one that is asked for."""
    try:
        return [files_of(files, path, asked, cancel)]
    except SeveralSplits as several:
        return [_in_folder(files, path, asked._replace(split=name), cancel) for name in several.names]


def files_of(files: Files, path: str, asked: Asked, cancel: CancelToken) -> Found:
    """A reader's first answer for a path stands, so that its positions stay the same in a pickled copy."""
    if path in files.expansions:
        return Found(files.expansions[path])
    with contextlib.suppress(FileNotFoundError, IsADirectoryError, MaybeAbsent):
        if path not in files.folders.plain_files:
            files.folders.plain_files.add(files.stat(path, cancel).name)
        return _among(os.path.dirname(path), [path], asked)
    if is_folder(files, path, cancel):
        found = _in_folder(files, path, asked, cancel)
    else:
        found = _by_pattern(files, path, asked, cancel)
    if found.images is None and asked.as_one_set:
        files.expansions[path] = found.names
    return found


def _among(root: str, names: list[str], asked: Asked) -> Found:
    """Files that the user has named are all wanted, unless a split is named too."""
    if asked.name not in (None, "default"):
        one_of("configuration", asked.name, [], root)
    split, paths = WHOLE, _relative(root, names)
    if asked.split is not None:
        splits = by_split(root, paths)
        if len(splits) > 1 or asked.split != WHOLE:
            paths = splits[split := chosen_split(splits, asked.split, root)]
            names = [join(root, path) for path in paths]
    if asked.takes_images and all(map(is_named_as_image, names)):
        return _images_at(root, paths, split)
    return Found(names, split)


def _images_at(root: str, paths: list[str], split: str) -> Found:
    tree = Tree(root, paths)
    return Found([], split, tree, tree)


def _relative(root: str, names: list[str]) -> list[str]:
    return [name.removeprefix(root).lstrip("/") for name in names]


def _by_pattern(files: Files, pattern: str, asked: Asked, cancel: CancelToken) -> Found:
    matches, root = expand(files, pattern, cancel), fixed_part(pattern)
    names = _without_side_files(root, matches.names, os.path.basename(pattern))
    if not names:
        raise matches.nothing_found()
    if matches.globs:
        above = {path[: slash.start()] for path in _relative(root, names) for slash in re.finditer("/", path)}
        for folder in root, *(join(root, each) for each in above):
            require_no_log(files, folder, cancel)
    found = _among(root, names, asked)
    if matches.globs and asked.as_one_set and found.images is None:
        return found._replace(names=in_order_and_whole(files, found.names, matches.globs, cancel, is_whole=False))
    return found


def _without_side_files(root: str, names: list[str], last_part: str) -> list[str]:
    """A file that a pattern names in full is wanted, whatever it is called."""
    kept = []
    for name, path in zip(names, _relative(root, names), strict=True):
        folder, base = os.path.split(path)
        if not is_side_file(f"{folder}/{'' if base == last_part else base}"):
            kept.append(name)
    return kept


def _in_folder(files: Files, root: str, asked: Asked, cancel: CancelToken) -> Found:
    require_no_log(files, root, cancel)
    card = read_card(files, root, cancel) if asked.as_one_set else ""
    folder, globs = chosen_config(card, asked.name, root)
    root = join(root, folder) if folder else root
    if globs and (found := _as_configured(files, root, globs, asked, cancel)):
        return found
    tree = walk(files, root, cancel)
    # The figures that a README shows are no data.
    tree.files = [path for path in tree.files if not (card and asked.formats and _is_figure(path, card, tree))]
    kinds = by_kind(files, [join(root, path) for path in tree.files], asked.formats, cancel, takes_any=asked.takes_any)
    if not asked.formats or IMAGES in kinds:
        require_one_kind(kinds, root)
        return _images_in(tree, asked)
    names = sorted(name for own in kinds.values() for name in own)
    if not names:
        raise _no_data(tree, asked)
    if not asked.as_one_set:
        return Found(names)
    paths = _relative(root, names)
    _require_each_once(files, tree, paths)
    has_folder_each = files.folders.showed(join(root, "dataset_dict.json"), default=False)
    splits = by_split(root, paths, has_folder_each=has_folder_each)
    split = chosen_split(splits, asked.split, root)
    chosen = {join(root, path) for path in splits[split]}
    require_one_kind({kind: among for kind, own in kinds.items() if (among := sorted(chosen.intersection(own)))}, root)
    return Found(in_order_and_whole(files, sorted(chosen), None, cancel), split)


def _is_figure(path: str, card: str, tree: Tree) -> bool:
    return len(tree.files) < 10_000 and is_named_as_image(path) and path in card


def _as_configured(
    files: Files, root: str, globs: dict[str, list[str]], asked: Asked, cancel: CancelToken
) -> Found | None:
    """None if a reader wants a format that the configuration has no file of."""
    split = chosen_split(globs, asked.split, root)
    names: list[str] = []
    for glob in globs[split]:
        if not (matched := _without_side_files(root, matching(files, root, glob, cancel), os.path.basename(glob))):
            raise FormatError(f"the README says that the split {split!r} is {glob}, but no file matches", path=root)
        names += matched
    names = list(dict.fromkeys(names))
    kinds = by_kind(files, names, asked.formats, cancel, takes_any=asked.takes_any)
    if IMAGES in kinds or (not asked.formats and any(map(is_named_as_image, names))):
        require_one_kind(kinds, root)
        folder = shared_folder([join(fixed_part(glob), "") for glob in globs[split]])
        return _images_at(join(root, folder), _relative(join(root, folder), names), split)
    data = {name for own in kinds.values() for name in own}
    names = [name for name in names if name in data]
    whole_globs = [join(root, glob) for glob in globs[split]]
    return Found(in_order_and_whole(files, names, whole_globs, cancel), split) if names else None


def require_one_kind(kinds: dict[str, list[str]], path: str) -> None:
    if len(kinds) > 1:
        listed = " and ".join(f"{kind} ({names[0]})" for kind, names in kinds.items())
        raise FormatError(f"it holds several formats: {listed}. Choose one with format= or by a glob", path=path)


def _images_in(tree: Tree, asked: Asked) -> Found:
    """Folders are splits only if all their siblings are, since a class may be called "train"."""
    inner = tree
    while len(tops := _folders_with_images(inner)) == 1 and "" not in tops and not usual_split(tops[0]):
        inner = inner.under(tops[0])
    if not asked.as_one_set or not tops or not all(map(usual_split, tops)):
        return Found([], chosen_split({WHOLE: []}, asked.split, tree.root), tree, tree)
    usual = [usual_split(top) or top for top in tops]
    splits = {name if usual.count(name) == 1 else top: [top] for name, top in zip(usual, tops, strict=True)}
    split = chosen_split(splits, asked.split, tree.root)
    return Found([], split, inner.under(splits[split][0]), tree)


def _folders_with_images(tree: Tree) -> list[str]:
    """The names of those at its top. "" stands for the top itself."""
    return sorted({path.partition("/")[0] if "/" in path else "" for path in tree.files if is_named_as_image(path)})


def _require_each_once(files: Files, tree: Tree, paths: list[str]) -> None:
    folders = {os.path.dirname(path): path for path in reversed(paths)}
    for folder in sorted(folders):
        above = folder
        while above:
            if (above := os.path.dirname(above)) in folders:
                raise FormatError(
                    f"{folders[above]} lies beside a folder that has more, such as {folders[folder]}, so one may be a "
                    "copy of the other. Name the files that you want by a glob, in which ** stands for any depth",
                    path=tree.root,
                )
    places: dict[str, str] = {}
    for folder in sorted(folders) if tree.links else ():
        if (other := places.setdefault(files.location(join(tree.root, folder)), folder)) != folder:
            reason = f"a link makes {other} and {folder} one folder, so its rows would come twice. Name one of them"
            raise FormatError(reason, path=tree.root)


def _no_data(tree: Tree, asked: Asked) -> Exception:
    wanted = "file of a known format" if asked.takes_any else f"{' or '.join(each.name for each in asked.formats)} file"
    others = tree.files or tree.folders
    if not others:
        return FileNotFoundError(errno.ENOENT, f"the folder holds no {wanted}", tree.root)
    listed = f", only {', '.join(others[:10])}{', ...' * (len(others) > 10)}"
    return FormatError(f"the folder holds no {wanted}{listed}", path=tree.root)
