"""A folder of images, which may have a folder for each class, or a table of metadata."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path, shown
from aioiter._core.arrays import Array
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, Columns, Roles
from aioiter._core.errors import FormatError, warn
from aioiter._core.urls import join, shared_folder
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.image_list import ImageList
from aioiter._formats.label_options import LabelOptions
from aioiter._items.samples import snapshot
from aioiter._items.values import type_of
from aioiter._readers.class_folders import ClassFolders, class_folders, image_list
from aioiter._readers.discovery.finding import Asked, Found, files_of
from aioiter._readers.discovery.tree import Tree
from aioiter._readers.image_list import ListedFiles
from aioiter._readers.image_metadata import described_images
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.selection import Changed
from aioiter._readers.source import Source, as_array
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options


class ImageFolderReader(Reader):
    """The images in a folder. The data is each file's bytes, and what is no image is named in the log.

    With class folders, the label is the class, numbered as `aioiter pack` numbers them: in the order of their names,
    unless all are plain numbers. With a `metadata.jsonl` or `metadata.csv` that has a column `file_name`, the label is
    a dict of its other columns. Otherwise there is none.

    Args:
        root: The folder.
        classes: The name of each label, such as the `classes` of a training set. Any other folder is an error, and
            metadata is passed over.
        label_dtype: The labels' type.
        label_layout: The labels' layout.
        options: How the storage is used.
    """

    def __init__(
        self,
        root: StrPath,
        *,
        classes: Sequence[str] | None = None,
        label_dtype: DTypeLike | None = "int64",
        label_layout: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        names = None if classes is None else list(classes)
        if names is not None and (isinstance(classes, str) or len(set(names)) < len(names)):
            raise ValueError(f"classes must be a list of different names, not {shown(classes)}")
        labels = LabelOptions(label_dtype, label_layout, None, False, None)
        self._opening = _Opening(file_path("root", root), names, labels, Opener(read_options(options)))
        super().__init__(self._opening.run, self._opening.root)

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        if self._opening.found is None:
            handle_of(self).wait_until_open()
        assert self._opening.found is not None
        return list(self._opening.found.classes)


class _Opening:
    """Walks the folder once. A pickled copy keeps the result, so that its positions are the same."""

    def __init__(self, root: str, classes: list[str] | None, labels: LabelOptions, opener: Opener) -> None:
        self.root, self._classes, self._labels, self._opener = root, classes, labels, opener
        self.found: FolderImages | None = None

    def run(self, cancel: CancelToken) -> Source:
        return self._opener.open_with(self._open, cancel, self.root)

    def _open(self, files: Files, cancel: CancelToken) -> Source:
        if self.found is None:
            self.found = FolderImages.under(self.root, self._classes, files, cancel)
        return self.found.open_samples(self._labels, files, cancel)


class FolderImages(NamedTuple):
    """The images that were found under a root. `columns` has those of their metadata."""

    root: str
    images: ImageList
    classes: list[str]
    columns: dict[str, Array]

    @classmethod
    def under(cls, root: str, classes: list[str] | None, files: Files, cancel: CancelToken) -> FolderImages:
        found = files_of(files, root, Asked([], as_one_set=classes is None), cancel)
        return cls.of([root], [found], classes, files, cancel)

    @classmethod
    def of(
        cls, paths: list[str], found: list[Found], classes: list[str] | None, files: Files, cancel: CancelToken
    ) -> FolderImages:
        tree, whole = _one_tree(paths, found)
        if classes is None and (described := described_images(tree, whole, files, cancel)):
            names = described.pop("path")
            columns = {name: as_array(values) for name, values in described.items()}
            return cls(tree.root, image_list(names, [0] * len(names)), [], columns)
        numbered = class_folders(tree, classes)
        if not numbered.images.paths:
            raise FormatError("; ".join(["there is no image in it", *numbered.report()]), path=tree.root)
        for line in numbered.report():
            warn(f"{tree.root}: {line}")
        return cls(tree.root, numbered.images, numbered.classes, {})

    def open_samples(self, labels: LabelOptions, files: Files, cancel: CancelToken) -> Source:
        source = ListedFiles(self.root, self.images, self.root, labels, files, cancel)
        return source if self.classes else self._with(source, "data", self.columns, are_labels=True)

    def open_rows(self, files: Files, cancel: CancelToken) -> Source:
        labels = LabelOptions("int64", None, None, False, None)
        source = ListedFiles(self.root, self.images, self.root, labels, files, cancel)
        columns = {"path": as_array([*self.images.paths]), **self.columns}
        if self.classes:
            columns["label"] = np.frombuffer(b"".join(self.images.labels), "<f4").astype(np.int64)
        return self._with(source, "image", columns, are_labels=False)

    def _with(self, source: Source, image: str, columns: dict[str, Array], *, are_labels: bool) -> Source:
        types = {name: type_of(values.tolist()) for name, values in columns.items()}
        if are_labels:
            roles = Roles(tuple(columns), label_type=dict if columns else None)
        else:
            roles = Roles(("label",) if self.classes else (), data_type=dict)
        step = partial(_with_columns, image, roles._replace(types=types))
        return Changed(source, step, partial(operator.ne, KEYS), labels=columns, owns_parent=True)


def packed_classes(
    root: str, classes: list[str] | None, skips: bool, files: Files, cancel: CancelToken
) -> ClassFolders:
    """The labelled images for `aioiter pack`. With `skips`, those in no class folder are left out, not an error."""
    tree, _ = _one_tree([root], [files_of(files, root, Asked([], as_one_set=classes is None), cancel)])
    if skips and (loose := [path for path in tree.files if "/" not in path and is_named_as_image(path)]):
        tree.left_out["images that are in no class folder"] = loose
        tree.files = [path for path in tree.files if "/" in path or not is_named_as_image(path)]
    found = class_folders(tree, classes)
    if tree.root.rstrip("/") != root.rstrip("/"):
        raise FormatError(f"its class folders are in {tree.root}; name that", path=root)
    if found.images.paths and not found.classes:
        raise FormatError("its images are in no class folder, so they have no labels; move them into one", path=root)
    return found


def _with_columns(image: str, roles: Roles, listed: Columns, columns: dict[str, Array]) -> Columns:
    fields = {image: listed.fields["data"]} if "data" in listed.fields else {}
    fields |= {name: list(map(snapshot, each)) if each.dtype.hasobject else each for name, each in columns.items()}
    return replace(listed, fields=fields, roles=roles)


def _one_tree(paths: list[str], found: list[Found]) -> tuple[Tree, Tree]:
    """The tree of the images, and the tree of all splits. Several paths give one tree under their shared folder."""
    trees = [each.images for each in found if each.images]
    if len(trees) < len(found):
        raise FormatError("some of the paths are images and some are not", path=paths[0])
    if len(trees) == 1:
        return trees[0], found[0].whole_tree or trees[0]
    names = [join(tree.root, path) for tree in trees for path in tree.files]
    root = shared_folder(names)
    shared = Tree(root, [name.removeprefix(root).lstrip("/") for name in names])
    return shared, shared
