"""`ImageIter` and `ImageDetIter`.

Records are read ahead, but decoded and augmented only when their batch is asked for. As in MXNet, users'
augmenters then run one at a time and in order, so `random.seed` makes them repeatable.
"""

from __future__ import annotations

import os
import random
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import StrPath, choice, file_path
from aioiter._core.arrays import Array
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import with_location
from aioiter._core.protocols import Source
from aioiter._formats.image_list import ImageList
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import FILLER, parse_objects
from aioiter._readers.image_list import ListedFiles, read_image_list
from aioiter._readers.reader import handle_of
from aioiter._storage.files import Opener
from aioiter._threads.bridge import wait_for
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy
from aioiter._threads.future import Future
from aioiter.mx._augmenters import CreateAugmenter, box_augmenters
from aioiter.mx._labels import ListedLabels, fit_label, label_descriptor
from aioiter.mx._parts import part_of
from aioiter.mx._pixels import imdecode
from aioiter.mx._protocol import BatcherIter, DataBatch, DataDesc, arranged, as_described, descriptor, last_batch_policy
from aioiter.mx.nd import _wrap
from aioiter.mx.recordio import unpack


class _LooseImages:
    """Images from a `.lst` or a Python list. The labels may differ in length, so they are kept aside, by position."""

    def __init__(self, path: StrPath | None, root: StrPath | None, entries: Sequence[Any] | None) -> None:
        self.name = file_path("path_imglist", path or "imglist")
        self._root = os.path.dirname(self.name) if root is None else file_path("path_root", root)
        self._entries = None if path else entries
        self.labels: list[bytes] = []

    def open(self, cancel: CancelToken) -> Source:
        opener = Opener(aioiter.ReadOptions())
        images = read_image_list(self.name, opener, cancel) if self._entries is None else ImageList()
        for number, (*label, path) in enumerate(self._entries or (), 1):
            images.keys.append(number)
            images.lines.append(number)
            images.labels.append(np.asarray(label, "<f4").tobytes())
            images.paths.append(os.fspath(path))
        self.labels, images.labels = images.labels, [bytes(4)] * len(images.labels)
        labels = LabelOptions(None, None, None, False, None)
        return ListedFiles(self.name, images, self._root, labels, opener.open(self._root), cancel)


class ImageIter(BatcherIter):
    """Images from a `.rec`, a `.lst` or a Python list. Other keywords go to `CreateAugmenter`.

    `dtype` is the labels' type, as in MXNet, and `data_dtype` the images'.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: StrPath | None = None,
        path_imglist: StrPath | None = None,
        path_root: StrPath | None = None,
        path_imgidx: StrPath | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike = "float32",
        last_batch_handle: str = "pad",
        *,
        last_batch: str | None = None,
        data_dtype: DTypeLike = "float32",
        layout: str = "NCHW",
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        **augmentation: Any,
    ) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), not {data_shape}")
        self.data_shape, self.label_width, self.shuffle = tuple(data_shape), label_width, shuffle
        self.last_batch_handle = last_batch_policy(last_batch_handle, last_batch)
        self.auglist = self._augmenters(data_shape, **augmentation) if aug_list is None else aug_list
        self._data = data_name, data_dtype, choice("layout", layout, ("NCHW", "NHWC"))
        self._label = label_name, label_dtype or dtype, label_layout
        self._records = path_imgrec, path_imgidx or False
        self._listed = ListedLabels(path_imglist) if path_imgrec and path_imglist and path_imgidx else None
        self._whole: aioiter.Reader
        self._loose: _LooseImages | None = None
        if path_imgrec:
            if (path_imglist or imglist) and not self._listed:
                warnings.warn("only a path_imglist with path_imgidx replaces the records' labels", stacklevel=2)
            self._whole = aioiter.RecordReader(path_imgrec, index=path_imgidx or False, header=False)
        elif path_imglist or imglist is not None:
            self._loose = _LooseImages(path_imglist, path_root, imglist)
            self._whole = aioiter.Reader(self._loose.name, self._loose.open)
        else:
            raise ValueError("the images must come from path_imgrec, path_imglist or imglist")
        self._reader = part_of(self._whole, num_parts, part_index)
        self._share = part_index, num_parts
        seed = random.getrandbits(63) if shuffle else 0
        super().__init__(
            aioiter.Batcher(
                self._reader, batch_size, shuffle=bool(shuffle), seed=seed, last_batch=self.last_batch_handle
            )
        )
        # Decoding goes on after a timeout, so that a caller with short ones still gets further.
        self._decoding: tuple[aioiter.DataBatch, Future[DataBatch]] | None = None

    _augmenters: Any = staticmethod(CreateAugmenter)

    @property
    def provide_data(self) -> list[DataDesc]:
        (name, dtype, layout), (channels, height, width) = self._data, self.data_shape
        image = (channels, height, width) if layout == "NCHW" else (height, width, channels)
        return [descriptor(name, (self.batch_size, *image), dtype, layout)]

    @property
    def provide_label(self) -> list[DataDesc]:
        name, dtype, layout = self._label
        return [label_descriptor(name, self.batch_size, self.label_width, dtype, layout)]

    async def _await_conversion(self, batch: aioiter.DataBatch) -> DataBatch:
        if self._decoding is None or self._decoding[0] is not batch:
            self._decoding = batch, JobQueue(executor().transforming, 1).submit(lambda cancel: self._convert(batch))
        await wait_for(decoding := self._decoding[1])
        self._decoding = None
        return decoding.result()

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        assert batch.index is not None
        (data,), (label,) = self.provide_data, self.provide_label
        images, labels = np.empty(data.shape, data.dtype), []
        for row, (position, stored) in enumerate(zip(batch.index.tolist(), batch.data[0], strict=True)):
            try:
                image, sample_label = self._sample(*self._content_and_label(position, stored))
            except aioiter.FormatError as error:
                place = handle_of(self._reader).wait_until_open().locate(position)
                raise with_location(error, key=int(batch.key[row]), **place) from None
            if np.shape(image) != (*self.data_shape[1:], 3):
                raise ValueError(
                    f"the augmenters gave an image of shape {np.shape(image)}, but data_shape is {self.data_shape}"
                )
            images[row] = image if data.layout == "NHWC" else np.moveaxis(np.asarray(image), 2, 0)
            labels.append(sample_label)
        pad = batch.pad or (self.batch_size - batch.carried if batch.carried else 0)
        return DataBatch([_wrap(images)], [as_described(np.array(labels), label)], pad)

    def _content_and_label(self, position: int, stored: bytes) -> tuple[bytes, Any]:
        if self._loose is not None:
            first = self._share[0] * len(self._loose.labels) // self._share[1]
            return stored, np.frombuffer(self._loose.labels[first + position], "<f4")
        header, content = unpack(stored)
        return content, self._listed[int(self._reader.keys[position])] if self._listed else header.label

    def _sample(self, content: bytes, label: Any) -> tuple[Any, Array]:
        image = imdecode(content)
        for augmenter in self.auglist:
            image = _wrap(augmenter(image))
        return image, fit_label(label, self.label_width, broadcast=True)


class ImageDetIter(ImageIter):
    """Images stretched to `data_shape`, with labels of (max objects, width) that are filled with -1.

    An augmenter takes and returns an image and its objects.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: StrPath | None = None,
        path_imglist: StrPath | None = None,
        path_root: StrPath | None = None,
        path_imgidx: StrPath | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **options: Any,
    ) -> None:
        sources = path_imgrec, path_imglist, path_root, path_imgidx
        names = {"data_name": data_name, "label_name": label_name, "last_batch_handle": last_batch_handle}
        super().__init__(
            batch_size, data_shape, 1, *sources, shuffle, part_index, num_parts, aug_list, imglist, **names | options
        )
        self._label_shape: Lazy[tuple[int, ...]] = Lazy()

    _augmenters: Any = staticmethod(box_augmenters)

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The first use reads every label."""
        return self._label_shape.get(self._measure_labels)

    @property
    def provide_label(self) -> list[DataDesc]:
        name, dtype, layout = self._label
        return [arranged(name, (self.batch_size, *self.label_shape), dtype, layout)]

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """Make room for more objects. As in MXNet, a new `data_shape` needs augmenters that produce it."""
        if label_shape is not None:
            if len(label_shape) != 2 or label_shape[0] < self.label_shape[0] or label_shape[1] != self.label_shape[1]:
                raise ValueError(f"label_shape {tuple(label_shape)} cannot hold labels of shape {self.label_shape}")
            self._label_shape.value = tuple(label_shape)
        self.data_shape = tuple(data_shape or self.data_shape)

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give both iterators the larger of their label shapes, and return the other."""
        shape = max(self.label_shape, it.label_shape)
        for each in self, it:
            each.reshape(label_shape=shape)
        return it

    def _measure_labels(self) -> tuple[int, ...]:
        path, index = self._records
        if path and not self._listed:
            with aioiter.RecordReader(path, index=index, detection=True) as reader:
                return aioiter.Batcher(reader, 1).provide_label[0].shape[1:]
        len(self._whole)
        labels: Iterable[bytes] = self._listed.packed().values() if self._listed else getattr(self._loose, "labels", ())
        return LabelOptions(None, None, None, True, None).form(b"", False, lambda: labels).shape

    def _sample(self, content: bytes, label: Any) -> tuple[Any, Array]:
        image, objects = imdecode(content), parse_objects(np.asarray(label, "<f4").tobytes())[0]
        for augmenter in self.auglist:
            image, objects = augmenter(_wrap(image), objects)
        filled = np.full(self.label_shape, FILLER, np.float32)
        if len(objects) > len(filled) or objects.shape[1] != filled.shape[1]:
            raise aioiter.FormatError(f"objects of shape {objects.shape} do not fit label_shape {self.label_shape}")
        filled[: len(objects)] = objects
        return image, filled
