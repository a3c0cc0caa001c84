"""`MNISTIter`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import StrPath, file_path
from aioiter.mx._converting import ConvertingBatcher
from aioiter.mx._errors import as_mxnet_errors
from aioiter.mx._native import NativeIter, native_keywords, warn_of_unknown
from aioiter.mx._parts import part_of
from aioiter.mx._protocol import DataBatch, DataDesc, arranged, as_described


class MNISTIter(NativeIter):
    """Pixels / 256 from IDX files, plain or compressed. The order is the same each epoch, and the tail is dropped."""

    @native_keywords
    def __init__(
        self,
        *,
        image: StrPath = "./train-images-idx3-ubyte",
        label: StrPath = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike | None = None,
        data_dtype: DTypeLike | None = None,
        layout: str | None = None,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        **others: Any,
    ) -> None:
        warn_of_unknown(self, others, "input_shape data_shape round_batch")  # MXNet's own examples pass these.
        self._dtype = np.dtype(data_dtype or dtype or np.float32)
        self._flat, self._layout, self._data_name = bool(flat), layout, data_name
        self._label = label_name, label_dtype or np.float32, label_layout
        self._paths = file_path("image", image), file_path("label", label)
        reader = aioiter.IdxReader(image, label, dtype=self._dtype, scale=1 / 256 if self._dtype.kind == "f" else None)
        part = part_of(reader, num_parts, part_index)
        super().__init__(ConvertingBatcher(part, batch_size, shuffle=bool(shuffle), seed=seed, last_batch="discard"))

    @property
    @as_mxnet_errors()
    def provide_data(self) -> list[DataDesc]:
        return [self._describe_data(self._batcher.provide_data[0].shape)]

    @property
    @as_mxnet_errors()
    def provide_label(self) -> list[DataDesc]:
        return [self._describe_label(self._batcher.provide_label[0].shape)]

    def _describe_data(self, stored: tuple[int, ...]) -> DataDesc:
        count, *item = stored
        if not item:
            raise aioiter.FormatError(
                "this holds labels, not images; are image and label swapped?", path=self._paths[0]
            )
        if self._flat:
            return arranged(self._data_name, (count, int(np.prod(item))), self._dtype, self._layout)
        shape = (count, *item, 1) if self._layout == "NHWC" else (count, 1, *item)
        return arranged(self._data_name, shape, self._dtype, self._layout)

    def _describe_label(self, stored: tuple[int, ...]) -> DataDesc:
        name, dtype, layout = self._label
        if len(stored) > 2:
            raise aioiter.FormatError(
                "this holds images, not labels; are image and label swapped?", path=self._paths[1]
            )
        return arranged(name, stored, dtype, layout)

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        data, label = batch.data[0], batch.label[0]
        rows = data.reshape(len(data), -1) if self._flat else data[:, None]
        images = as_described(rows, self._describe_data(data.shape))
        labels = as_described(label, self._describe_label(label.shape))
        return DataBatch([images], [labels], 0, batch.index)

    def reset(self) -> None:
        self._batcher.hard_reset()
        self._current = None

    hard_reset = reset
