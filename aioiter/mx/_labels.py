"""Labels as the image iterators find and shape them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter import FormatError, ReadOptions
from aioiter._core.arguments import StrPath, file_path, integer
from aioiter._core.arrays import Array
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._readers.image_list import read_image_list
from aioiter._storage.files import Opener
from aioiter._threads.forks import Lazy
from aioiter.mx._protocol import DataDesc, arranged


class ListedLabels:
    """The labels of a `.lst` by key, which replace those in the records. The file is read on first use."""

    def __init__(self, path: StrPath) -> None:
        self._path = file_path("path_imglist", path)
        self._labels: Lazy[dict[int, bytes]] = Lazy()

    def packed(self) -> dict[int, bytes]:
        return self._labels.get(self._read)

    def _read(self) -> dict[int, bytes]:
        images = read_image_list(self._path, Opener(ReadOptions()), NEVER_CANCELLED)
        return dict(zip(images.keys, images.labels, strict=True))

    def __getitem__(self, key: int) -> Array:
        if key not in self.packed():
            raise FormatError(f"{self._path} has no line for the id {key}")
        return np.frombuffer(self.packed()[key], "<f4")


def fit_label(label: Any, width: int, *, broadcast: bool) -> Array:
    values = np.asarray(label, np.float32).ravel()
    if len(values) != width and not (broadcast and len(values) == 1):
        raise FormatError(f"the label has {len(values)} values, but label_width is {width}")
    return np.broadcast_to(values, width) if width > 1 else values.reshape(())


def label_descriptor(name: str, batch_size: int, width: int, dtype: DTypeLike | None, layout: str | None) -> DataDesc:
    shape = (batch_size, width) if integer("label_width", width, 1) > 1 else (batch_size,)
    return arranged(name, shape, dtype or np.float32, layout)
