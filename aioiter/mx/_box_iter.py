"""`ImageDetIter`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

import aioiter
from aioiter._core.arguments import StrPath
from aioiter._core.arrays import Array
from aioiter._formats.label_options import LabelOptions
from aioiter._formats.labels import FILLER, parse_objects
from aioiter._threads.forks import Lazy
from aioiter.image._boxes import has_area
from aioiter.mx._array import wrap
from aioiter.mx._augmenters import imagenet_or
from aioiter.mx._box_augmenters import CreateDetAugmenter
from aioiter.mx._by_rows import Overridable
from aioiter.mx._errors import as_mxnet_errors
from aioiter.mx._image_iter import ImageIter, Row
from aioiter.mx._protocol import DataDesc, arranged


class ImageDetIter(ImageIter):
    """Images stretched to `data_shape`, with labels of (max objects, width) that are filled with -1.

    Other keywords go to `CreateDetAugmenter`. An augmenter takes and returns an image and its objects.
    """

    _create_augmenters: Any = staticmethod(CreateDetAugmenter)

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
        self._label_shape: Lazy[tuple[int, ...]] = Lazy()
        sources = path_imgrec, path_imglist, path_root, path_imgidx
        names = {"data_name": data_name, "label_name": label_name, "last_batch_handle": last_batch_handle}
        super().__init__(
            batch_size, data_shape, 1, *sources, shuffle, part_index, num_parts, aug_list, imglist, **names | options
        )

    @Overridable
    def label_shape(self) -> tuple[int, ...]:
        """The most objects in an image, and the values of one. The first use reads every label."""
        return self._label_shape.get(self._measure_labels)

    @Overridable
    def provide_label(self) -> list[DataDesc]:
        """The labels' descriptor."""
        name, dtype, layout = self._label
        return [arranged(name, (self.batch_size, *self.label_shape), dtype, layout)]

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Raise unless this shape can hold the labels."""
        if len(label_shape) != 2 or label_shape[0] < self.label_shape[0] or label_shape[1] != self.label_shape[1]:
            raise ValueError(f"label_shape {tuple(label_shape)} cannot hold labels of shape {self.label_shape}")

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """Make room for more objects. As in MXNet, a new `data_shape` needs augmenters that produce it."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            vars(self).pop("provide_data", None)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            vars(self)["label_shape"] = tuple(label_shape)
            vars(self).pop("provide_label", None)

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give both iterators the larger of their label shapes, and return the other."""
        shape = max(self.label_shape, it.label_shape)
        for each in self, it:
            each.reshape(label_shape=shape)
        return it

    def augmentation_transform(self, data: Any, label: Array) -> tuple[Any, Array]:  # type: ignore[override]
        """Apply `auglist` to an image and its objects."""
        for augmenter in self.auglist:
            data, label = augmenter(wrap(data), label)
        return wrap(data), label

    def draw_next(
        self,
        color: Sequence[float] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: dict[int, str] | None = None,
    ) -> Iterator[Array]:
        """The rest of the epoch's augmented images in BGR, with their boxes. `mean` and `std` undo the normalising."""
        mean, std = imagenet_or(mean, std)
        while sample := self._next_or_none():
            image, objects = self.augmentation_transform(self.imdecode(sample[1]), _objects(sample[0]))
            image = np.asarray(image) * np.asarray(1 if std is None else std) + np.asarray(0 if mean is None else mean)
            image = np.ascontiguousarray((image.clip(0, 255) if clip else image)[..., ::-1], np.uint8)
            for kind, *corners in (objects[has_area(objects), :5] * [1, *image.shape[1::-1] * 2]).astype(int).tolist():
                shade = tuple(np.random.uniform(0, 255, 3) if color is None else color[::-1])
                cv2.rectangle(image, corners[:2], corners[2:], shade, thickness)
                if id2labels and kind in id2labels:
                    cv2.putText(
                        image, id2labels[kind], (corners[0] + 5, corners[3] - 5), cv2.FONT_HERSHEY_PLAIN, 1, shade
                    )
            if waitKey is not None:
                cv2.imshow(window_name, image)
                cv2.waitKey(waitKey)
            yield image

    @as_mxnet_errors()
    def _measure_labels(self) -> tuple[int, ...]:
        if listed := self._images.list:
            return LabelOptions(None, None, None, True, None).form(b"", False, lambda: listed.images().labels).shape
        with aioiter.RecordReader(
            self._images.records or "", index=self._images.index or False, detection=True
        ) as reader:
            return aioiter.Batcher(reader, 1).provide_label[0].shape[1:]

    def _check_image(self, image: Any) -> None:
        self.check_valid_image([image])

    def _augmented(self, image: Any, label: Any, description: DataDesc) -> Row:
        image, objects = self.augmentation_transform(image, _objects(label))
        shape = np.delete(description.shape, DataDesc.get_batch_axis(description.layout)).tolist()
        if len(objects) > shape[0] or objects.shape[1] != shape[1]:
            raise aioiter.FormatError(f"objects of shape {objects.shape} do not fit label_shape {tuple(shape)}")
        filled = np.full(shape, FILLER, np.float32)
        filled[: len(objects)] = objects
        return image, filled


def _objects(label: Any) -> Array:
    return parse_objects(np.asarray(label, "<f4").tobytes())[0]
