"""The iterators that MXNet implements in C++: `MNISTIter` and `ImageRecordIter`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import StrPath, choice
from aioiter._core.urls import hide_secrets
from aioiter.mx._labels import ListedLabels, fit_label, label_descriptor
from aioiter.mx._parts import part_of
from aioiter.mx._protocol import BatcherIter, DataBatch, DataDesc, arranged, as_described, descriptor, refuse_others
from aioiter.mx.nd import _wrap
from aioiter.mx.recordio import unpack

_TUNING = ("prefetch_buffer", "ctx", "verbose", "silent", "device_id", "shuffle_chunk_size", "shuffle_chunk_seed")
_IGNORED_BY_MNIST = ("input_shape", "data_shape", "preprocess_threads", "round_batch")  # yet often passed to it
_SWITCHED_OFF = {
    "aug_seq": "aug_default",
    "mean_img": "",
    "rotate": -1,
    "rotate_list": "",
    "min_img_size": 0,
    "max_img_size": 1e10,
    **dict.fromkeys(["max_rotate_angle", "max_shear_ratio", "random_h", "random_s", "random_l", "mean_a"], 0),
    **dict.fromkeys(["max_random_contrast", "max_random_illumination"], 0),
    **dict.fromkeys(["min_random_scale", "max_random_scale", "std_a"], 1),
    **dict.fromkeys(["min_crop_size", "max_crop_size"], -1),
}


class MNISTIter(BatcherIter):
    """Pixels / 256 from IDX files, plain or compressed. The order is the same each epoch, and the tail is dropped."""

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
        refuse_others("MNISTIter", others, (*_TUNING, *_IGNORED_BY_MNIST), {})
        self._dtype = np.dtype(data_dtype or dtype or np.float32)
        self._flat, self._layout, self._data_name = flat, layout, data_name
        self._label = label_name, label_dtype or np.float32, label_layout
        reader = aioiter.IdxReader(image, label, dtype=self._dtype, scale=1 / 256 if self._dtype.kind == "f" else None)
        part = part_of(reader, num_parts, part_index)
        super().__init__(aioiter.Batcher(part, batch_size, shuffle=bool(shuffle), seed=seed, last_batch="discard"))

    @property
    def provide_data(self) -> list[DataDesc]:
        return [self._describe_data(self._batcher.provide_data[0].shape)]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [self._describe_label(self._batcher.provide_label[0].shape)]

    def _describe_data(self, stored: tuple[int, ...]) -> DataDesc:
        count, *item = stored
        if self._flat:
            return arranged(self._data_name, (count, int(np.prod(item))), self._dtype, self._layout)
        shape = (count, *item, 1) if self._layout == "NHWC" else (count, 1, *item)
        return arranged(self._data_name, shape, self._dtype, self._layout)

    def _describe_label(self, stored: tuple[int, ...]) -> DataDesc:
        name, dtype, layout = self._label
        return arranged(name, stored, dtype, layout)

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        data, label = batch.data[0], batch.label[0]
        rows = data.reshape(len(data), -1) if self._flat else data[:, None]
        images, labels = (
            as_described(rows, self._describe_data(data.shape)),
            as_described(label, self._describe_label(label.shape)),
        )
        return DataBatch([images], [labels], 0, batch.index)

    def reset(self) -> None:
        self._batcher.hard_reset()

    hard_reset = reset


class ImageRecordIter(BatcherIter):
    """Decoded and augmented images from `.rec` files. The last batch is padded, and every epoch is complete."""

    def __init__(
        self,
        *,
        path_imgrec: StrPath,
        data_shape: Sequence[int],
        batch_size: int,
        path_imgidx: StrPath | None = "",
        path_imglist: StrPath | None = "",
        label_width: int = 1,
        round_batch: bool = True,
        shuffle: bool = False,
        seed: int = 0,
        seed_aug: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        preprocess_threads: int = 4,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike | None = None,
        data_dtype: DTypeLike | None = None,
        layout: str = "NCHW",
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        **augmentation: Any,
    ) -> None:
        channels, height, width = data_shape
        dtype = np.dtype(data_dtype or dtype or np.float32)
        decoder = _decoder(type(self).__name__, channels, (height, width), layout, dtype, **augmentation)
        index = _paths(path_imgidx) if path_imgidx else False
        reader = part_of(
            aioiter.RecordReader(_paths(path_imgrec), index=index, header=False),
            num_parts,
            part_index,
            as_stored=bool(index),
        )
        transform = _DecodeRecord(decoder, ListedLabels(path_imglist) if path_imglist else None, label_width, seed_aug)
        workers = max(min(preprocess_threads, os.cpu_count() or 1), 1)
        super().__init__(
            aioiter.Batcher(reader, batch_size, shuffle=bool(shuffle), seed=seed, transform=transform, workers=workers)
        )
        image = (channels, height, width) if layout == "NCHW" else (height, width, channels)
        self.provide_data = [descriptor(data_name, (batch_size, *image), dtype, layout)]
        self.provide_label = [label_descriptor(label_name, batch_size, label_width, label_dtype, label_layout)]

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        return DataBatch(
            [_wrap(batch.data[0])], [as_described(batch.label[0], self.provide_label[0])], batch.pad, batch.index
        )


class ImageRecordUInt8Iter(ImageRecordIter):
    """`ImageRecordIter` with uint8 data, to which mean, std and scale do not apply."""

    def __init__(self, **options: Any) -> None:
        options["dtype"] = "uint8"
        super().__init__(**options)


def _paths(joined: StrPath) -> list[str]:
    return [hide_secrets(path) for path in os.fspath(joined).split(";") if path]


def _decoder(
    owner: str,
    channels: int,
    size: tuple[int, int],
    layout: str,
    dtype: np.dtype[Any],
    /,
    *,
    resize: int = -1,
    inter_method: int = 1,
    rand_crop: bool = False,
    random_resized_crop: bool = False,
    min_random_area: float = 1,
    max_random_area: float = 1,
    min_aspect_ratio: float | None = None,
    max_aspect_ratio: float = 0,
    mirror: bool = False,
    rand_mirror: bool = False,
    pad: int = 0,
    fill_value: int = 255,
    scale: float = 1,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    **others: Any,
) -> Any:
    from aioiter.image import DecodeImage
    from aioiter.mx._pixels import interpolation_name

    mean = [others.pop(f"mean_{channel}", 0) for channel in "rgb"][: choice("data_shape's channels", channels, (1, 3))]
    std = [others.pop(f"std_{channel}", 1) / scale for channel in "rgb"][:channels]
    if not random_resized_crop:  # without which MXNet would distort the image by them
        others |= {"min_aspect_ratio": min_aspect_ratio, "max_aspect_ratio": max_aspect_ratio}
    refuse_others(owner, others, _TUNING, _SWITCHED_OFF | {"min_aspect_ratio": None, "max_aspect_ratio": 0})
    aspect = (
        (1 - max_aspect_ratio, 1 + max_aspect_ratio)
        if min_aspect_ratio is None
        else (min_aspect_ratio, max_aspect_ratio)
    )
    area = min_random_area, max_random_area
    varies = random_resized_crop and (area, aspect) != ((1, 1), (1, 1))
    return DecodeImage(
        size,
        resize=resize if resize > 0 else None,
        crop="random_resized" if varies else "random" if rand_crop else "center",
        mirror="always" if mirror else bool(rand_mirror),
        mean=None if dtype == np.uint8 else mean,
        std=None if dtype == np.uint8 else std,
        scale=1,
        channels=channels,
        layout=layout,
        dtype=dtype,
        interpolation=interpolation_name(inter_method),
        area=area,
        aspect=aspect,
        padding=pad,
        fill=fill_value,
        brightness=brightness,
        contrast=contrast,
        saturation=saturation,
        lighting=pca_noise,
    )


class _DecodeRecord:
    def __init__(self, decoder: Any, listed: ListedLabels | None, label_width: int, seed_aug: int | None) -> None:
        self._decoder, self._listed, self._label_width, self._seed_aug = decoder, listed, label_width, seed_aug

    def __call__(self, sample: aioiter.Sample, rng: np.random.Generator) -> aioiter.Sample:
        header, content = unpack(sample.data)
        label = fit_label(self._listed[header.id] if self._listed else header.label, self._label_width, broadcast=False)
        if self._seed_aug is not None:
            rng = np.random.default_rng([self._seed_aug % 2**32, *rng.integers(2**32, size=2)])
        decoded: aioiter.Sample = self._decoder(aioiter.Sample(content, label, sample.key), rng)
        return decoded
