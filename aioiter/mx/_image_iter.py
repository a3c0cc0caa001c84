"""`ImageIter`. Records are read ahead, but decoded and augmented only when their batch is asked for."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, choice
from aioiter._core.arrays import Array
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, with_location
from aioiter._order.randomness import SampleSeeds
from aioiter._threads.cores import usable_cores
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.parallel import parallel_map
from aioiter.mx import _pixels
from aioiter.mx._array import NDArray, wrap
from aioiter.mx._augmenters import CreateAugmenter, is_built_in
from aioiter.mx._by_rows import Overridable, RowIter
from aioiter.mx._chunks import chunks_of
from aioiter.mx._errors import as_mxnet_errors
from aioiter.mx._labels import fit_label, label_descriptor
from aioiter.mx._parts import part_of
from aioiter.mx._protocol import DataBatch, DataDesc, as_described, descriptor
from aioiter.mx._stored_images import ReadAhead, StoredImage, StoredImages
from aioiter.mx.recordio import MXIndexedRecordIO, MXRecordIO

Row: TypeAlias = tuple[Array, Array]  # An image of (channels, height, width), and its label.

_HOOKS = "next_sample", "read_image", "imdecode", "check_valid_image", "augmentation_transform", "postprocess_data"


class ImageIter(RowIter[Row]):
    """Images from a `.rec`, a `.lst` or a Python list. Other keywords go to `CreateAugmenter`.

    `dtype` is the labels' type, as in MXNet, and `data_dtype` the images'. With only the built-in augmenters and no
    method overridden, a batch is decoded on every core. Otherwise its samples are made one at a time and in order.

    Attributes:
        auglist: The augmenters.
        cur: How many of the epoch's samples have been taken.
    """

    _create_augmenters: Any = staticmethod(CreateAugmenter)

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
        super().__init__(batch_size, shuffle, last_batch or last_batch_handle)
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.path_root = tuple(data_shape), label_width, path_root
        self.auglist = self._create_augmenters(data_shape, **augmentation) if aug_list is None else aug_list
        self._data = data_name, data_dtype, choice("layout", layout, ("NCHW", "NHWC"))
        self._label = label_name, label_dtype or dtype, label_layout
        self._images = StoredImages(path_imgrec, path_imgidx, path_imglist, path_root, imglist)
        self._part = part_of(self._images.reader, num_parts, part_index)
        self._in_own_order: dict[bool, ReadAhead] = {}  # By `shuffle`. It is kept, as it reads on into the next epoch.
        self._latest: StoredImage | None = None
        self._begin()

    @Overridable
    def provide_data(self) -> list[DataDesc]:
        """The images' descriptor."""
        return [self._describe_data()]

    @Overridable
    def provide_label(self) -> list[DataDesc]:
        """The labels' descriptor. A batch's labels have the shape that it gives."""
        name, dtype, layout = self._label
        return [label_descriptor(name, self.batch_size, self.label_width, dtype, layout)]

    @cached_property
    def seq(self) -> list[Any] | None:
        """The keys in the epoch's order, which a program may change. It is None for a `.rec` with no index."""
        if self._images.records and not self._images.index:
            return None
        return list(map(self._images.as_shown, self._part.keys[self._order()].tolist()))

    @Overridable
    def num_image(self) -> int:
        """How many samples an epoch has."""
        return len(vars(self).get("seq") or self._part)

    @cached_property
    def imgrec(self) -> MXRecordIO | None:
        """The `.rec`, opened for the program's own use."""
        records, index = self._images.records, self._images.index
        if not records:
            return None
        return MXIndexedRecordIO(index, records, "r") if index else MXRecordIO(records, "r")

    @Overridable
    def imgidx(self) -> list[Any] | None:
        """The keys of the `.idx`."""
        return self._images.reader.keys.tolist() if self._images.records and self._images.index else None

    @cached_property
    def imglist(self) -> dict[Any, tuple[NDArray, str]] | None:
        """The list's label and path for each key, which a program may change."""
        if self._images.list is None:
            return None
        images = self._images.list.images()
        labels = (wrap(np.frombuffer(label, "<f4").copy()) for label in images.labels)
        return dict(zip(map(self._images.as_shown, images.keys), zip(labels, images.paths, strict=True), strict=True))

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image. At the end of the epoch it raises `StopIteration`."""
        if self.cur >= vars(self).get("num_image", math.inf):
            raise StopIteration
        if not self._images.records and ("imglist" in vars(self) or self._overrides("read_image")):
            assert self.seq is not None and self.imglist is not None
            if self.cur >= len(self.seq):
                raise StopIteration
            label, name = self.imglist[self.seq[self.cur]]
            content = self.read_image(name)
        else:
            self._latest = stored = self._stored()
            with _located(stored), as_mxnet_errors():
                label, content = self._images.label_and_content(stored)
            if edited := vars(self).get("imglist"):
                label = edited[stored.key][0]
            label = wrap(label) if self._images.list else label
        self.cur += 1
        return label, content

    def read_image(self, fname: str) -> bytes:
        """The content of a file under `path_root`."""
        root = self._images.list.root if self._images.list else self.path_root or ""
        with chunks_of(os.path.join(root, fname)) as chunks:
            return b"".join(chunks)

    def imdecode(self, s: bytes) -> Any:
        """`mx.image.imdecode`."""
        return _pixels.imdecode(s)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Raise unless the shape is (3, height, width)."""
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), not {data_shape}")

    def check_valid_image(self, data: Any) -> None:
        """An override raises `RuntimeError` to leave the decoded image out."""

    def augmentation_transform(self, data: Any) -> Any:
        """Apply `auglist`."""
        for augmenter in self.auglist:
            data = wrap(augmenter(data))
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """From (height, width, channels) to (channels, height, width)."""
        return wrap(np.ascontiguousarray(np.moveaxis(np.atleast_3d(datum), 2, 0)))

    @property
    def _position(self) -> int:
        return self.cur

    @_position.setter
    def _position(self, cur: int) -> None:
        self.cur = cur

    def _draw_seed(self) -> int:
        return random.getrandbits(63)

    def _order(self) -> Array:
        return self._shuffled(len(self._part)) if self._is_shuffled else np.arange(len(self._part))

    def _rewind(self) -> None:
        self.cur, self._is_shuffled = 0, bool(self.shuffle)
        self._ahead: ReadAhead | None = None
        if records := vars(self).get("imgrec"):
            records.reset()
        if (seq := vars(self).get("seq")) is not None:
            self.seq = [seq[at] for at in self._shuffled(len(seq)).tolist()] if self.shuffle else seq
            return
        if self._is_shuffled not in self._in_own_order:
            ahead = ReadAhead(self._part, self.batch_size, shuffle=self._is_shuffled, seed=self._seed or 0)
            self._in_own_order = {self._is_shuffled: ahead}
        self._ahead = self._in_own_order[self._is_shuffled]
        self._ahead.start(self._epoch)

    def _stored(self) -> StoredImage:
        """The sample at `cur`. Reading ahead starts again if the program has moved `cur` or changed `seq`."""
        seq, cur, ahead = vars(self).get("seq"), self.cur, self._ahead
        if seq is not None and cur >= len(seq):
            raise StopIteration
        with self._reading_errors():
            is_reached = ahead is not None and ahead.reaches(cur)
            stored = ahead.get(cur) if ahead and is_reached else None
            if not is_reached or (seq is not None and (stored is None or stored.key != int(seq[cur]))):
                rest = self._part.select(self._order()[cur:]) if seq is None else self._images.select(seq[cur:])
                self._ahead = ReadAhead(rest, self.batch_size, cur)
                stored = self._ahead.get(cur)
        if stored is None:
            raise StopIteration
        return stored

    async def _await_rows(self) -> None:
        await super()._await_rows()
        if self._ahead and self._ahead.reaches(self.cur) and not any(map(self._overrides, _HOOKS[:2])):
            with self._reading_errors():
                await self._ahead.await_until(self.cur + self.batch_size)

    def _reading_errors(self) -> contextlib.AbstractContextManager[None]:
        """MXNet reads records in C++ and loose files in Python, so only records give an `MXNetError`."""
        return as_mxnet_errors() if self._images.records else contextlib.nullcontext()

    def _overrides(self, name: str) -> bool:
        return not getattr(getattr(self, name), "__module__", "").startswith("aioiter.mx.")

    def _take(self, count: int) -> list[Row]:
        description = self._describe_label()
        if all(map(is_built_in, self.auglist)) and not any(map(self._overrides, _HOOKS)):
            return self._take_in_parallel(count, description)
        rows: list[Row] = []
        while len(rows) < count and (sample := self._next_or_none()):
            rows += self._rows_of(*sample, description)
        return rows

    def _take_in_parallel(self, count: int, description: DataDesc) -> list[Row]:
        samples = [sample for _, sample in zip(range(count), iter(self._next_or_none, None), strict=False)]
        seeds = SampleSeeds.of(random.getrandbits(63), np.zeros(count, np.int64), np.arange(count))

        def finish(number: int) -> Row:
            token = _pixels.sample_rng.set(seeds.rng(number))
            try:
                return self._rows_of(*samples[number], description)[0]
            finally:
                _pixels.sample_rng.reset(token)

        cores = usable_cores()
        return parallel_map(finish, len(samples), JobQueue(executor().transforming, cores), cores, CancelToken())

    def _next_or_none(self) -> tuple[Any, bytes, StoredImage | None] | None:
        self._latest = None
        try:
            label, content = self.next_sample()
        except StopIteration:
            return None
        return label, content, self._latest

    def _rows_of(self, label: Any, content: bytes, stored: StoredImage | None, description: DataDesc) -> list[Row]:
        """One row, or none for an image that is left out."""
        with _located(stored):
            image = self.imdecode(content)
            try:
                self._check_image(image)
            except RuntimeError as error:
                logging.getLogger("aioiter").debug("an image is left out: %s", error)
                return []
            with as_mxnet_errors():
                image, label = self._augmented(image, label, description)
        if np.shape(image := self.postprocess_data(image)) != self.data_shape:
            raise ValueError(
                f"the augmenters gave an image of shape {np.shape(image)}, but data_shape is {self.data_shape}"
            )
        return [(np.asarray(image), label)]

    def _check_image(self, image: Any) -> None:
        self.check_valid_image(image)

    def _augmented(self, image: Any, label: Any, description: DataDesc) -> Row:
        width = math.prod(description.shape) // self.batch_size
        return self.augmentation_transform(image), fit_label(label, width, broadcast=True)

    def _assemble(self, rows: list[Row], pad: int, carried: int) -> DataBatch:
        description = self._describe_data()
        images = np.empty(description.shape, description.dtype)
        for number, (image, _) in enumerate(rows):
            images[number] = image if description.layout == "NCHW" else np.moveaxis(image, 0, 2)
        labels = as_described(np.array([label for _, label in rows]), self._describe_label())
        return DataBatch([wrap(images)], [labels], pad or (self.batch_size - carried if carried else 0))

    def _describe_data(self) -> DataDesc:
        name, dtype, layout = self._data
        channels, height, width = self.data_shape
        image = (channels, height, width) if layout == "NCHW" else (height, width, channels)
        return descriptor(name, (self.batch_size, *image), dtype, layout)

    def _describe_label(self) -> DataDesc:
        """A program may have assigned plain pairs, as MXNet has them."""
        first = self.provide_label[0]
        return first if isinstance(first, DataDesc) else descriptor(first[0], first[1], self._label[1])


@contextlib.contextmanager
def _located(stored: StoredImage | None) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        with_location(error, **stored.place() if stored else {})
        raise
