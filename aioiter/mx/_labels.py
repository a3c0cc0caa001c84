"""Labels as the image iterators find and shape them."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter import FormatError
from aioiter._core.arguments import StrPath, file_path, integer
from aioiter._core.arrays import Array
from aioiter._formats.image_list import parse_image_list, parse_spaced_labels
from aioiter._threads.forks import Lazy
from aioiter.mx._chunks import chunks_of
from aioiter.mx._protocol import DataDesc, arranged


class ListedLabels:
    """The labels of a `.lst` by key, which replace those in the records. The file is read on first use.

    With a `width`, it is read as `ImageRecordIter` does: further labels are ignored, and spaces may separate fields.
    """

    def __init__(self, path: StrPath, width: int = 0) -> None:
        self._path, self._width = file_path("path_imglist", path), max(width, 0)
        self._labels: Lazy[dict[int, bytes]] = Lazy()

    def _read(self) -> dict[int, bytes]:
        try:
            with chunks_of(self._path) as chunks:
                images = parse_image_list(chunks)
        except FormatError:
            with contextlib.suppress(FormatError), chunks_of(self._path) as chunks:  # The first error says more.
                if self._width:
                    return parse_spaced_labels(chunks, self._width)
            raise
        return {key: label[: 4 * self._width or None] for key, label in zip(images.keys, images.labels, strict=True)}

    def __getitem__(self, key: int) -> Array:
        packed = self._labels.get(self._read)
        if key not in packed:
            raise FormatError(f"{self._path} has no line for the id {key}")
        return np.frombuffer(packed[key], "<f4")


def fit_label(label: Any, width: int, *, broadcast: bool) -> Array:
    values = np.asarray(label, np.float32).ravel()
    if len(values) != width and not (broadcast and len(values) == 1):
        raise FormatError(f"the label has {len(values)} values, but label_width is {width}")
    return np.broadcast_to(values, width) if width > 1 else values.reshape(())


def label_descriptor(name: str, batch_size: int, width: int, dtype: DTypeLike | None, layout: str | None) -> DataDesc:
    shape = (batch_size, width) if integer("label_width", width, 1) > 1 else (batch_size,)
    return arranged(name, shape, dtype or np.float32, layout)
