"""An image list and the loose files that it names."""

from __future__ import annotations

import contextlib
import hashlib
import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path
from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.casts import cast_labels
from aioiter._core.columns import KEYS, LABELS, Columns, Fields, Roles
from aioiter._core.errors import FormatError, Warnings, errors_in, with_location
from aioiter._core.urls import join
from aioiter._formats.image_list import ImageList, parse_image_list
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import LabelForm
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.excerpts import Excerpt, reopened
from aioiter._readers.reader import Reader
from aioiter._readers.source import Source, or_all
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options
from aioiter._threads.forks import Lazy

_USUAL_IMAGE_BYTES = 100_000  # Finding out would take a round trip for each file.


class ImageListReader(Reader):
    """The images that a `.lst` file names. A sample's data is its file's bytes.

    Args:
        path: The list's path or URL.
        root: What the list's paths are relative to. By default that is the list's own folder.
        label_width: Make every label a vector of this length, filled with -1. By default all must be like the first.
        detection: Make each label an array of (max_objects, values of an object), filled with -1.
        max_objects: The rows of such a label. Without it, opening reads every label to find out.
        label_dtype: The labels' type. A cast that changes a value is a `FormatError`.
        label_layout: The labels' axes in a batch, such as "N". The samples go along the `N`.
        options: How the storage is used.
    """

    def __init__(
        self,
        path: StrPath,
        root: StrPath | None = None,
        *,
        label_width: int | None = None,
        detection: bool = False,
        max_objects: int | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        name = file_path("path", path)
        folder = os.path.dirname(name) if root is None else file_path("root", root)
        labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        super().__init__(partial(_open, name, folder, labels, Opener(read_options(options))), name)


def _open(path: str, root: str, labels: LabelOptions, opener: Opener, cancel: CancelToken) -> Source:
    return ListedFiles(path, read_image_list(path, opener, cancel), root, labels, opener.open(root), cancel)


def _reopen(
    opener: Opener, path: str, images: ImageList, root: str, labels: LabelOptions, form: LabelForm, cancel: CancelToken
) -> Source:
    """The labels keep the form that the whole list gave them."""
    return ListedFiles(path, images, root, labels, opener.open(root), cancel, form)


def read_image_list(path: str, opener: Opener, cancel: CancelToken) -> ImageList:
    def read(files: Files, cancel: CancelToken) -> ImageList:
        with contextlib.closing(files), errors_in(path):
            return parse_image_list(files.chunks(files.stat(path, cancel), cancel))

    return opener.open_with(read, cancel)


class ListedFiles(Source):
    """Loose files under a root, each read whole. `path` names their list in errors."""

    def __init__(
        self,
        path: str,
        images: ImageList,
        root: str,
        labels: LabelOptions,
        files: Files,
        cancel: CancelToken,
        form: LabelForm | None = None,
    ) -> None:
        self._path, self._images, self._root, self._files, self._labels = path, images, root, files, labels
        self._keys = np.array(images.keys, np.int64)
        first = images.labels[0] if images.labels else b""
        with errors_in(path):
            self._form: LabelForm = form or labels.form(first, len(first) > 4, lambda: images.labels)
        self._all_labels: Lazy[Columns] = Lazy()
        self._digest: Lazy[str] = Lazy()
        self._warnings = Warnings()
        self._path_characters = sum(map(len, images.paths))
        self._recent_bytes = _USUAL_IMAGE_BYTES
        files.decide_plan(root, cancel)

    @property
    def known_count(self) -> int:
        return len(self._keys)

    def sizes(self, positions: Indices) -> Array:
        return np.full(len(positions), self._recent_bytes)

    def describe(self) -> Description:
        return Description(
            partial(Fingerprint, self.known_count, [self._path_characters]),
            _USUAL_IMAGE_BYTES,
            plan=replace(self._files.plan, slow_seeks=False),
            is_portable=lambda: self._files.is_portable,
            storages=[self._files],
        )

    def contents(self, cancel: CancelToken) -> list[str]:
        return [self._digest.get(lambda: hashlib.sha256(ascii(self._images.paths).encode()).hexdigest())]

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        chosen = positions.tolist()
        names = [join(self._root, self._images.paths[position]) for position in chosen]
        try:
            contents = list(self._files.read_whole(names, cancel))
        except OSError as error:
            if error.filename not in names or not (line := self._images.lines[chosen[names.index(error.filename)]]):
                raise
            reason = f"{error.strerror} (named by {self._path}, line {line})"
            raise type(error)(error.errno, reason, error.filename) from error.__cause__
        self._recent_bytes = max(sum(map(len, contents)) // len(contents), 4096) if contents else self._recent_bytes
        columns = self._labelled(positions)
        columns.fields = {"data": contents, **columns.fields}
        return columns

    def _labelled(self, positions: Indices) -> Columns:
        errors: dict[int, FormatError] = {}
        flaws: dict[int, str] = {}
        label = self._form.stack([self._images.labels[position] for position in positions.tolist()], errors, flaws)
        for row, flaw in flaws.items():
            self._warnings.add(with_location(FormatError(flaw), **self.locate(int(positions[row]))))
        columns = Columns({"label": label}, self._keys[positions], errors, Roles(("label",), self._labels.layouts))
        if self._labels.dtype is not None:
            cast_labels(columns, self._labels.dtype)
        return columns

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields == KEYS:
            return Columns({}, self._keys[or_all(positions, self, cancel)])
        if fields != LABELS:
            return super().read_fields(fields, positions, cancel)
        every = self._all_labels.get(lambda: self._labelled(np.arange(self.known_count)))
        return every if positions is None else every.take(positions)

    def excerpt(self, positions: Indices) -> Excerpt:
        arguments = self._path, self._images.take(positions.tolist()), self._root, self._labels, self._form
        return reopened(partial(_reopen, self._files.opener([]), *arguments), np.arange(len(positions)))

    def locate(self, position: int) -> dict[str, Any]:
        line, listed = self._images.lines[position] or None, self._images.paths[position]
        return {"path": self._path, "line": line, "listed": listed}

    def close(self) -> None:
        self._files.close()
