"""`ImageRecordIter` and its kin. What needs the `image` extra is imported when one is made."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import StrPath, file_path, local_path
from aioiter._core.arrays import Array
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Roles
from aioiter._core.errors import FormatError
from aioiter._core.urls import hide_secrets
from aioiter._formats.saved_array import decode_array, encode_array
from aioiter._items.transforms import BatchTransform
from aioiter._order.randomness import SampleSeeds
from aioiter._threads.cores import usable_cores
from aioiter._writers.atomic import replacing
from aioiter.mx._array import wrap
from aioiter.mx._chunks import chunks_of
from aioiter.mx._converting import ConvertingBatcher
from aioiter.mx._labels import ListedLabels, fit_label, label_descriptor
from aioiter.mx._native import NativeIter, native_keywords, parsed, warn_of_unknown
from aioiter.mx._parts import never_empty, part_of
from aioiter.mx._protocol import DataBatch, DataDesc, as_described, descriptor
from aioiter.mx.recordio import unpack

_SHAPE_AND_LENGTH = 4  # The values that a detection label starts with.


class ImageRecordIter(NativeIter):
    """Decoded and augmented images from `.rec` files. The last batch is padded, and every epoch is complete.

    Its other keywords are MXNet 1.9.1's for augmenting and normalising, with the same defaults. If the file `mean_img`
    is missing, the constructor reads every image to write it.
    """

    @native_keywords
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
        mean_img: StrPath | None = "",
        **augmentation: Any,
    ) -> None:
        channels, height, width = shape = tuple(data_shape)
        dtype = np.dtype(data_dtype or dtype or np.float32)
        keywords, decoder = self._keywords_and_decoder()
        known = {field.name for field in dataclasses.fields(keywords)}
        warn_of_unknown(self, (name for name in augmentation if name not in known))
        given = keywords(**parsed(augmentation, known))
        index = _paths(path_imgidx) if path_imgidx else False
        whole = never_empty(aioiter.RecordReader(_paths(path_imgrec), index=index, header=False))
        listed = ListedLabels(path_imglist, label_width) if path_imglist else None
        form = self._label_form(label_width, whole, listed)

        def batcher(reader: aioiter.Reader, row: DataDesc, mean: Array | None, **order: Any) -> ConvertingBatcher:
            transform = _DecodeRecords(decoder(given, shape, row.layout, row.dtype, mean), row, listed, form, seed_aug)
            options: dict[str, Any] = {"seed": seed, "last_batch": "pad", "transform": transform, **order}
            return ConvertingBatcher(
                reader, batch_size, workers=max(min(preprocess_threads, usable_cores()), 1), **options
            )

        mean = None
        if mean_img and dtype != np.uint8:  # As in MXNet, it is the mean after `scale` and the like have been applied.
            images = batcher(whole, DataDesc(data_name, shape), None, last_batch="keep")
            mean = _mean_image(file_path("mean_img", mean_img), shape, images)
        row = DataDesc(data_name, shape if layout == "NCHW" else (height, width, channels), dtype, layout)
        part = part_of(whole, num_parts, part_index, as_stored=bool(index))
        super().__init__(batcher(part, row, mean, shuffle=bool(shuffle)))
        self.provide_data = [descriptor(data_name, (batch_size, *row.shape), dtype, layout)]
        self._label = label_descriptor(label_name, batch_size, form.width, label_dtype, label_layout)
        self.provide_label = [self._label]

    def _keywords_and_decoder(self) -> tuple[Any, Any]:
        from aioiter.mx._record_decoder import ImageKeywords, RecordDecoder

        return ImageKeywords, RecordDecoder

    def _label_form(self, width: int, records: aioiter.Reader, listed: ListedLabels | None) -> _LabelShape:
        return _LabelShape(width, width)

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        return DataBatch([wrap(batch.data[0])], [as_described(batch.label[0], self._label)], batch.pad, batch.index)


class ImageRecordUInt8Iter(ImageRecordIter):
    """`ImageRecordIter` with uint8 data, to which mean, std and scale do not apply."""

    def __init__(self, **options: Any) -> None:
        options["dtype"] = "uint8"
        super().__init__(**options)


class ImageDetRecordIter(ImageRecordIter):
    """Images with boxes from `.rec` files, with all of MXNet's keywords. The constructor reads every label.

    A label is the image's channels, height and width, the number of values that follow, and then those values, in the
    form in which they are stored. `label_pad_value` fills it up to the longest, or to `label_pad_width`.
    """

    @native_keywords
    def __init__(
        self, *, label_width: int = -1, label_pad_width: int = 0, label_pad_value: float = -1, **options: Any
    ) -> None:
        self._padding = label_pad_width, label_pad_value
        super().__init__(label_width=label_width, **options)

    def _keywords_and_decoder(self) -> tuple[Any, Any]:
        from aioiter.mx._box_decoder import BoxDecoder, BoxKeywords

        return BoxKeywords, BoxDecoder

    def _label_form(self, width: int, records: aioiter.Reader, listed: ListedLabels | None) -> _LabelShape:
        room, filler = self._padding
        longest = max(np.size(_label_and_content(sample.data, listed)[0]) for sample in records)
        if 0 < room < longest:
            raise ValueError(f"label_pad_width is {room}, but the longest label has {longest} values")
        return _LabelShape(_SHAPE_AND_LENGTH + max(longest, room), width if width > 0 else None, filler)


def _paths(joined: StrPath) -> list[str]:
    return [hide_secrets(path) for path in os.fspath(joined).split(";") if path]


def _mean_image(path: str, shape: tuple[int, ...], images: aioiter.Batcher) -> Array:
    """The file's array. If there is no such file, it is made from these images."""
    try:
        with chunks_of(path) as chunks:
            if (mean := decode_array(b"".join(chunks))).shape != shape:
                raise FormatError(f"the mean image has the shape {mean.shape}, but data_shape is {shape}")
    except FileNotFoundError:
        with replacing(local_path("mean_img", path)) as file, images:
            total = sum(batch.data[0].sum(axis=0, dtype=np.float64) for batch in images)
            mean = np.asarray(total / images.statistics().samples, np.float32)
            file.write(encode_array("mean_img", mean))
    return mean


def _label_and_content(record: bytes, listed: ListedLabels | None) -> tuple[Any, bytes]:
    header, content = unpack(record)
    return listed[header.id] if listed else header.label, content


@dataclass(frozen=True)
class _LabelShape:
    width: int  # Of a batch's labels.
    stored: int | None  # How many values a record's label must have.
    filler: float = -1

    def checked(self, label: Any) -> Array:
        return fit_label(label, self.stored, broadcast=False) if self.stored else np.asarray(label, "<f4").ravel()


@dataclass(frozen=True)
class _DecodeRecords(BatchTransform):
    """Decodes straight into the batch."""

    decoder: Any
    row: DataDesc  # The shape and type of one image.
    listed: ListedLabels | None
    form: _LabelShape
    seed_aug: int | None
    buffers: BufferPool = dataclasses.field(default_factory=BufferPool)

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        images = self.buffers.empty((len(columns), *self.row.shape), np.dtype(self.row.dtype))
        labels = np.zeros((len(columns), self.form.width), np.float32)
        errors: dict[int, FormatError] = {}
        for row, record in enumerate(columns.fields["data"]):
            cancel.raise_if_cancelled()
            rng = seeds.rng(row)
            if self.seed_aug is not None:
                rng = np.random.default_rng([self.seed_aug % 2**32, *rng.integers(2**32, size=2)])
            try:
                label, content = _label_and_content(record, self.listed)
                label = self.decoder.decode_into(images[row], content, self.form.checked(label), rng)
                labels[row, : label.size], labels[row, label.size :] = label, self.form.filler
            except FormatError as error:
                errors[row] = error
        return Columns({"data": images, "label": labels}, columns.keys, errors, Roles(("label",)))
