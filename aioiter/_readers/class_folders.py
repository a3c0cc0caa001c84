"""Number the classes of a folder of images, which has a folder for each."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aioiter._core.errors import FormatError
from aioiter._core.urls import join
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.image_list import ImageList
from aioiter._formats.labels import pack_exactly
from aioiter._readers.discovery.tree import Tree

_LARGEST_OWN_NUMBER = 1 << 22
_EXAMPLES = 5


class ClassFolders(NamedTuple):
    """The images, the name of each label, and the paths that were left out, by the reason."""

    images: ImageList
    classes: list[str]
    left_out: dict[str, list[str]]

    def report(self) -> list[str]:
        """A line for each reason."""
        lines = []
        for reason, paths in self.left_out.items():
            more = ", ..." if len(paths) > _EXAMPLES else ""
            lines.append(f"left out {len(paths):,} {reason}: {', '.join(paths[:_EXAMPLES])}{more}")
        return lines


def class_folders(tree: Tree, classes: Sequence[str] | None) -> ClassFolders:
    """With no class folders, there are no classes, and each label is 0."""
    tree.require_no_broken_folders()
    root = tree.root
    left_out = defaultdict(list, {why: list(paths) for why, paths in tree.left_out.items()})
    found: dict[str, list[str]] = defaultdict(list)
    for path in tree.files:
        if is_named_as_image(path):
            found[path.partition("/")[0] if "/" in path else ""].append(path)
        else:
            left_out["files that are not named as images"].append(path)
    loose = found.pop("", None)
    if loose and (found or classes is not None):
        reason = "this image is in no class folder, so it has no label. Move it into one, or away"
        raise FormatError(reason, path=join(root, loose[0]))
    if loose:
        return ClassFolders(image_list(loose, [0] * len(loose)), [], dict(left_out))
    if empty := [name for name in tree.folders if "/" not in name and name not in found]:
        left_out["folders with no image"] = empty
    names = _number(list(found), empty) if classes is None else list(classes)
    labels = {name: label for label, name in enumerate(names)}
    if unknown := [name for name in found if name not in labels]:
        raise FormatError(
            f"the folder {unknown[0]!r} is not among the {len(names):,} classes that were given", path=root
        )
    in_order = sorted(found, key=labels.__getitem__)
    paths = [path for name in in_order for path in found[name]]
    return ClassFolders(
        image_list(paths, [labels[name] for name in in_order for _ in found[name]]), names, dict(left_out)
    )


def image_list(paths: list[str], labels: list[int]) -> ImageList:
    packed = {label: pack_exactly([label]) for label in set(labels)}
    return ImageList(
        array("q", range(len(paths))), array("q", [0]) * len(paths), [packed[each] for each in labels], paths
    )


def _number(names: list[str], empty: list[str]) -> list[str]:
    """The name of each label. Folders that are all plain numbers, as `unpack` writes them, keep those numbers.

    A folder with no image keeps its number too, as the same class may have images in another split.
    """
    if not names or not all(map(_is_number, names)):
        return sorted(names + empty)
    names = sorted([*names, *filter(_is_number, empty)], key=lambda name: (int(name), name))
    are_labels = all(name == str(int(name)) for name in names) and int(names[-1]) <= _LARGEST_OWN_NUMBER
    return list(map(str, range(int(names[-1]) + 1))) if are_labels else names


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdecimal()
