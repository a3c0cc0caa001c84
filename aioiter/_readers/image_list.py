"""An image list and the loose files that it names."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path
from aioiter._core.arrays import Indices
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, errors_in
from aioiter._formats.image_list import ImageList, parse_image_list
from aioiter._readers.dataset import Dataset
from aioiter._readers.label_options import LabelOptions
from aioiter._readers.reader import Reader
from aioiter._storage.loose import LooseFiles
from aioiter._storage.options import ReadOptions, read_options
from aioiter._storage.source import Source

_USUAL_IMAGE_BYTES = 100_000  # finding out would take a round trip for each file


class ImageListReader(Reader):
    """A `.lst` file. A sample's data is its file's bytes, and the label arguments are as for `RecordReader`.

    The list's paths are relative to `root`, which is by default the list's own folder.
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
        self._path = file_path("path", path)
        self._root = os.path.dirname(self._path) if root is None else file_path("root", root)
        self._labels = LabelOptions(label_dtype, label_layout, label_width, detection, max_objects)
        self._options = read_options(options)
        super().__init__(self._path)

    def _open(self) -> Dataset:
        return _ListDataset(self._path, self._read_list(), LooseFiles(self._root, self._options), self._labels)

    def _read_list(self) -> ImageList:
        return read_image_list(self._path, self._options)


def read_image_list(path: str, options: ReadOptions | None = None) -> ImageList:
    source = Source([path], read_options(options))
    try:
        with errors_in(path):
            return parse_image_list(source.chunks(0))
    finally:
        source.files.put_away(0)


class _ListDataset(Dataset):
    def __init__(self, path: str, images: ImageList, files: LooseFiles, labels: LabelOptions) -> None:
        self._path, self._images, self._files = path, images, files
        self._keys = np.array(images.keys, np.int64)
        self._layouts, self.label_dtype = labels.layouts, labels.dtype
        first = images.labels[0] if images.labels else b""
        self._form = labels.form(first, len(first) > 4, lambda: images.labels)
        self._path_characters = sum(map(len, images.paths))

    @property
    def known_count(self) -> int:
        return len(self._keys)

    @property
    def sample_bytes(self) -> int:
        return _USUAL_IMAGE_BYTES

    def fingerprint(self) -> tuple[int, list[int]]:
        return self.known_count, [self._path_characters]

    def fetch(self, positions: Indices) -> Columns:
        chosen = positions.tolist()
        errors: dict[int, FormatError] = {}
        contents = self._files.each(lambda row: self._read(chosen[row]), len(chosen))
        label = self._form.stack([self._images.labels[position] for position in chosen], errors)
        return Columns({"data": contents}, {"label": label}, self._keys[positions], errors, self._layouts)

    def _read(self, position: int) -> bytes:
        try:
            return self._files.read(self._images.paths[position])
        except OSError as error:
            reason = f"{error.strerror} (named by {self._path}, line {self._images.lines[position]})"
            raise type(error)(error.errno, reason, error.filename) from error.__cause__

    def keys(self) -> Indices:
        return self._keys

    def place(self, position: int) -> dict[str, Any]:
        return {"path": self._path, "line": self._images.lines[position], "listed": self._images.paths[position]}
