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
from aioiter._readers.discovery.images import images_of_split, without_figures
from aioiter._readers.discovery.json_files import is_layout_file
from aioiter._readers.discovery.kinds import IMAGES, by_kind
from aioiter._readers.discovery.shard_sets import in_order_and_whole
from aioiter._readers.discovery.splits import WHOLE, SeveralSplits, by_split, chosen_split, one_of
from aioiter._readers.discovery.tree import Tree, is_side_file, require_no_log, require_no_log_above, walk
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
    if scheme_of(paths[0]):  # A URL's plan takes no request, so even the first file can open beside the others.
        files.decide_plan(paths[0], cancel)
    return files.each(lambda at: files_of(files, paths[at], asked, cancel), len(paths), cancel)


def paths_of_split(paths: list[str], split: str | None) -> tuple[list[str], str | None]:
    """The paths to read, and the split still to choose. That is None if the paths' names have settled it."""
    if split is None or len(paths) < 2:
        return paths, split
    root = shared_folder(paths)
    by_path = {f"{own}/": path for own, path in zip(_relative(root, paths), paths, strict=True)}
    splits = by_split(root, list(by_path), split)
    if list(splits) == [WHOLE]:
        return paths, split
    return [by_path[each] for each in splits[chosen_split(splits, split, root)]], None


def every_split(path: str, asked: Asked, files: Files, cancel: CancelToken) -> list[Found]:
    """The files of every split of a path, or of just the split that is asked for."""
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
    if asked.takes_images and all(map(is_named_as_image, names)):
        return _images_in(Tree(root, paths), asked)
    if asked.split is not None:
        splits = by_split(root, paths, asked.split)
        if len(splits) > 1 or asked.split != WHOLE:
            split = chosen_split(splits, asked.split, root)
            names = [join(root, path) for path in splits[split]]
    return Found(names, split)


def _relative(root: str, names: list[str]) -> list[str]:
    return [name.removeprefix(root).lstrip("/") for name in names]


def _by_pattern(files: Files, pattern: str, asked: Asked, cancel: CancelToken) -> Found:
    matches, root = expand(files, pattern, cancel), fixed_part(pattern)
    names = _without_side_files(files, root, matches.names, pattern, cancel)
    if not names:
        raise matches.nothing_found()
    if matches.globs:
        _require_no_logs(files, root, names, cancel)
    found = _among(root, names, asked)
    if matches.globs and asked.as_one_set and found.images is None:
        return found._replace(names=in_order_and_whole(files, found.names, matches.globs, cancel, is_whole=False))
    return found


def _require_no_logs(files: Files, root: str, names: list[str], cancel: CancelToken) -> None:
    require_no_log_above(files, root, cancel)
    above = {path[: slash.start()] for path in _relative(root, names) for slash in re.finditer("/", path)}
    for folder in root, *(join(root, each) for each in above):
        require_no_log(files, folder, cancel)


def _without_side_files(files: Files, root: str, names: list[str], pattern: str, cancel: CancelToken) -> list[str]:
    """A file that a pattern names in full is wanted, whatever it is called."""
    kept = []
    for name, path in zip(names, _relative(root, names), strict=True):
        folder, base = os.path.split(path)
        if base == os.path.basename(pattern):
            if not is_side_file(f"{folder}/"):
                kept.append(name)
        elif not is_side_file(path) and not is_layout_file(files, name, cancel):
            kept.append(name)
    return kept


def _in_folder(files: Files, root: str, asked: Asked, cancel: CancelToken) -> Found:
    _require_no_logs(files, root, [], cancel)
    card = read_card(files, root, cancel) if asked.as_one_set else ""
    folder, globs = chosen_config(card, asked.name, root)
    root = join(root, folder) if folder else root
    if globs and (found := _as_configured(files, root, globs, asked, cancel)):
        return found
    tree = walk(files, root, cancel)
    tree.files = without_figures(tree.files, card)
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
    splits = by_split(root, paths, asked.split, has_folder_each=has_folder_each)
    split = chosen_split(splits, asked.split, root)
    chosen = {join(root, path) for path in splits[split]}
    require_one_kind({kind: among for kind, own in kinds.items() if (among := sorted(chosen.intersection(own)))}, root)
    return Found(in_order_and_whole(files, sorted(chosen), None, cancel), split)


def _as_configured(
    files: Files, root: str, globs: dict[str, list[str]], asked: Asked, cancel: CancelToken
) -> Found | None:
    """None if the reader of one format has chosen nothing, and the README lists no file of that format."""
    split = chosen_split(globs, asked.split, root)
    matched = [
        _without_side_files(files, root, matching(files, root, glob, cancel), glob, cancel) for glob in globs[split]
    ]
    names = list(dict.fromkeys(name for each in matched for name in each))
    said = f"the README says that the split {split!r} is"
    for glob, own in zip(globs[split], matched, strict=True):
        if not own:
            raise FormatError(f"{said} {glob}, but no file matches", path=root)
    _require_no_logs(files, root, names, cancel)
    kinds = by_kind(files, names, asked.formats, cancel, takes_any=asked.takes_any)
    require_one_kind(kinds, root)
    if IMAGES in kinds or (not asked.formats and any(map(is_named_as_image, names))):
        folder = join(root, shared_folder([join(fixed_part(glob), "") for glob in globs[split]]))
        return _images_in(Tree(folder, _relative(folder, names)), asked._replace(split=None))._replace(split=split)
    data = {name for own in kinds.values() for name in own}
    if not data and asked == Asked(asked.formats):
        return None
    whole_globs = [join(root, glob) for glob in globs[split]]
    for name in names:
        if name not in data and (name in whole_globs or not data):
            raise FormatError(f"{said} this file, but that is not of the format that is read", path=name)
    return Found(in_order_and_whole(files, [name for name in names if name in data], whole_globs, cancel), split)


def require_one_kind(kinds: dict[str, list[str]], path: str) -> None:
    if len(kinds) > 1:
        listed = " and ".join(f"{kind} ({names[0]})" for kind, names in kinds.items())
        raise FormatError(f"it holds several formats: {listed}. Choose one with format= or by a glob", path=path)


def _images_in(tree: Tree, asked: Asked) -> Found:
    tree.require_no_broken_folders()
    split, own = images_of_split(tree, asked.split) if asked.as_one_set else (WHOLE, tree)
    return Found([], split, own, tree)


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
    more = ", ..." if len(others) > 10 else ""
    listed = f", only {', '.join(others[:10])}{more}"
    return FormatError(f"the folder holds no {wanted}{listed}", path=tree.root)
