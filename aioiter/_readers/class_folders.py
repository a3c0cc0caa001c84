"""Find the images in a folder that has a folder for each class, and number the classes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.urls import join
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.image_list import ImageList
from aioiter._formats.labels import pack_exactly
from aioiter._storage.files import Files

_LARGEST_OWN_NUMBER = 1 << 22
_EXAMPLES = 5
_MADE_BY_TOOLS = {"__MACOSX", "__pycache__", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class ClassFolders(NamedTuple):
    """The images, the name of each label, and the paths that were left out, by the reason."""

    images: ImageList
    classes: list[str]
    left_out: dict[str, list[str]]

    def report(self) -> list[str]:
        """A line for each reason."""
        return [
            f"left out {len(paths):,} {reason}: {', '.join(paths[:_EXAMPLES])}{', ...' * (len(paths) > _EXAMPLES)}"
            for reason, paths in self.left_out.items()
        ]


def scan_class_folders(files: Files, root: str, classes: Sequence[str] | None, cancel: CancelToken) -> ClassFolders:
    files.decide_plan(root, cancel)
    top = _Walk(files, root, cancel)
    loose, folders = top.look_in("")
    if loose:
        top.left_out["images that are in no class folder"] = loose
    walks = files.each(lambda at: _Walk(files, root, cancel).walk(*folders[at], ("",)), len(folders), cancel)
    left_out, found = top.left_out, {}
    for (name, _), walk in zip(folders, walks, strict=True):
        for reason, paths in walk.left_out.items():
            left_out[reason] += paths
        if walk.images:
            found[name] = walk.images
        else:
            left_out["folders with no image"].append(name)
    names = _number(list(found), left_out.get("folders with no image", [])) if classes is None else list(classes)
    labels = {name: label for label, name in enumerate(names)}
    if unknown := [name for name in found if name not in labels]:
        raise FormatError(
            f"the folder {unknown[0]!r} is not among the {len(names):,} classes that were given", path=root
        )
    images = ImageList()
    for name in sorted(found, key=labels.__getitem__):
        images.paths += found[name]
        images.labels += [pack_exactly([labels[name]])] * len(found[name])
    images.keys.extend(range(len(images.paths)))
    images.lines.extend([0] * len(images.paths))
    return ClassFolders(images, names, dict(left_out))


def _number(names: list[str], empty: list[str]) -> list[str]:
    """The name of each label. Folders that are all plain numbers, as `unpack` writes them, keep those numbers.

    A folder with no image keeps its number too, as the same class may have images in another split.
    """
    if not names or not all(map(_is_number, names)):
        return sorted(names + [name for name in empty if name not in _MADE_BY_TOOLS])
    names = sorted([*names, *filter(_is_number, empty)], key=lambda name: (int(name), name))
    are_labels = all(name == str(int(name)) for name in names) and int(names[-1]) <= _LARGEST_OWN_NUMBER
    return list(map(str, range(int(names[-1]) + 1))) if are_labels else names


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdecimal()


class _Walk:
    """Collects what is under one folder, in the order of the names."""

    def __init__(self, files: Files, root: str, cancel: CancelToken) -> None:
        self._files, self._root, self._cancel = files, root, cancel
        self.images: list[str] = []
        self.left_out: dict[str, list[str]] = defaultdict(list)

    def walk(self, folder: str, is_link: bool, ancestors: tuple[str, ...]) -> _Walk:
        if is_link and self._location(folder) in map(self._location, ancestors):
            self.left_out["links that lead in a circle"].append(folder)
            return self
        images, folders = self.look_in(folder)
        self.images += images
        for inner in folders:
            self.walk(*inner, (*ancestors, folder))
        return self

    def look_in(self, folder: str) -> tuple[list[str], list[tuple[str, bool]]]:
        """The images in a folder, and its subfolders, each with whether it is a link."""
        images, folders = [], []
        for name, kind, *_ in sorted(self._files.store_of(self._root).list(join(self._root, folder), self._cancel)):
            path = f"{folder}/{name}" if folder else name
            if name.startswith("."):
                self.left_out["hidden files and folders"].append(path)
            elif kind in ("folder", "linked folder"):
                folders.append((path, kind == "linked folder"))
            elif is_named_as_image(name):  # If it is a broken link, reading it says so.
                images.append(path)
            elif kind == "other" and (not folder or "." not in name):
                reason = (
                    "this is a broken link or a special file, where a folder of images may be meant; mend or remove it"
                )
                raise FormatError(reason, path=join(self._root, path))
            else:
                self.left_out["files that are not named as images"].append(path)
        return images, folders

    def _location(self, folder: str) -> str:
        return self._files.location(join(self._root, folder))
