"""A folder of images for each class."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path, shown
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, warn
from aioiter._formats.label_options import LabelOptions
from aioiter._readers.class_folders import ClassFolders, scan_class_folders
from aioiter._readers.image_list import ListedFiles
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.source import Source
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options


class ImageFolderReader(Reader):
    """The images in a folder of class folders, numbered as `aioiter pack` numbers them. The data is each file's bytes.

    Classes are numbered in the order of their names. Folders that are all plain numbers keep those numbers. What is no
    image, or lies in no class folder and so has no label, is named in the log.

    Args:
        root: The folder.
        classes: The name of each label, such as the `classes` of a training set. Any other folder is an error.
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
        self.found: ClassFolders | None = None

    def run(self, cancel: CancelToken) -> Source:
        return self._opener.open_with(self._open, cancel, self.root)

    def _open(self, files: Files, cancel: CancelToken) -> Source:
        if self.found is None:
            found = scan_class_folders(files, self.root, self._classes, cancel)
            if not found.images.paths:
                raise FormatError(
                    "; ".join(["there is no image in its class folders", *found.report()]), path=self.root
                )
            for line in found.report():
                warn(f"{self.root}: {line}")
            self.found = found
        return ListedFiles(self.root, self.found.images, self.root, self._labels, files, cancel)
