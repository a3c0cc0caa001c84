"""`DecodeImage`: the steps from a record's bytes to its row of the batch."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import choice, integer, number, numeric_dtype
from aioiter._core.arrays import Array
from aioiter._core.batch import Sample
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._core.transform import BatchTransform, Workshop
from aioiter._formats.image_header import ImageHeader
from aioiter.image import _codec
from aioiter.image._colour import Colour
from aioiter.image._geometry import CROPS, INTERPOLATIONS, Geometry, Placement
from aioiter.image._output import Output

_GROUP_BYTES = 640 << 10  # images are normalised together while they fit in a core's cache
_UNUSED_RNG = np.random.default_rng(0)  # stands in where no step draws from it


class _Known(NamedTuple):
    """What follows from an image's header."""

    prefix: bytes
    header: ImageHeader
    plain: bool  # libjpeg-turbo can take it
    untouched: bool  # and it needs no resizing or cropping


# The data, its header, its generator, whether to mirror, its placement if that is known yet, and its boxes.
_Recipe: TypeAlias = tuple[bytes, _Known, np.random.Generator, bool, Placement | None, Array | None]


class DecodeImage(BatchTransform):
    """A transform from encoded images to RGB arrays, in 0-255 before `mean` and `std`.

    The steps, in order: decode and, with `exif`, turn upright; `resize` the shorter side; add `padding` pixels of
    `fill`; `crop` to `size`, which is (height, width); `mirror`; jitter the colours; `augment`; normalise.

    crop: "center" or "random", which first enlarge an image that is too small; "random_resized", which takes a
        share `area` with a ratio `aspect` of width to height; or "stretch".
    mirror: True flips half of the images, and "always" all of them.
    interpolation: "nearest", "linear", "cubic", "area", "lanczos", "random", or "auto" for area down and cubic up.
    brightness, contrast, saturation: each is scaled by a random factor within this of 1.
    lighting: the standard deviation of AlexNet's PCA noise.
    augment: `augment(image, rng)` takes and returns uint8 (height, width, channels).
    boxes: whether labels of shape (objects, 5 or more) are detection labels, whose boxes follow the image.
    reduced_decoding: decode large JPEGs at 1/2, 1/4 or 1/8 scale. It is faster, but changes the pixels.
    max_pixels: a larger image is refused from its header.
    """

    def __init__(
        self,
        size: Sequence[int] | int | None = None,
        *,
        resize: int | None = None,
        crop: str = "center",
        mirror: bool | str = False,
        mean: float | Sequence[float] | Array | None = None,
        std: float | Sequence[float] | Array | None = None,
        channels: int = 3,
        layout: str = "NCHW",
        dtype: DTypeLike = "float32",
        interpolation: str = "linear",
        area: tuple[float, float] = (0.08, 1.0),
        aspect: tuple[float, float] = (3 / 4, 4 / 3),
        padding: int = 0,
        fill: int = 0,
        brightness: float = 0,
        contrast: float = 0,
        saturation: float = 0,
        lighting: float = 0,
        augment: Callable[[Array, np.random.Generator], Array] | None = None,
        boxes: bool = True,
        exif: bool = True,
        reduced_decoding: bool = False,
        max_pixels: int = _codec.MAX_PIXELS,
    ) -> None:
        if choice("crop", crop, CROPS) != "center" and size is None:
            raise ValueError(f"crop={crop!r} needs a size")
        if augment is not None and not callable(augment):
            raise TypeError(f"augment must be a function of (image, rng), not {augment!r}")
        self._geometry = Geometry(
            None if size is None else _size(size),
            None if resize is None else integer("resize", resize, 1),
            integer("padding", padding),
            crop,
            _interval("area", area),
            _interval("aspect", aspect),
            choice("interpolation", interpolation, INTERPOLATIONS),
        )
        self._fill = int(number("fill", integer("fill", fill), 0, 255))
        self._mirror = mirror if choice("mirror", mirror, (False, True, "always")) == "always" else bool(mirror)
        colour = Colour(
            number("brightness", brightness, 0, 1),
            number("contrast", contrast, 0, 1),
            number("saturation", saturation, 0, 1),
            number("lighting", lighting),
        )
        self._colour = colour or None
        self._latest: _Known | None = None
        self._channels = int(choice("channels", channels, (1, 3)))
        type_name = choice("dtype", str(numeric_dtype("dtype", dtype)), ("float32", "float16", "uint8"))
        self._output = Output(
            self._channels, choice("layout", layout, ("NCHW", "NHWC")), np.dtype(type_name), mean, std
        )
        self._augment, self._boxes, self._exif, self._reduced = augment, boxes, exif, reduced_decoding
        self._draws_more = bool(colour or augment) or crop.startswith("random") or interpolation == "random"
        self._max_pixels = integer("max_pixels", max_pixels, 1)

    def __call__(self, sample: Sample, rng: np.random.Generator | None = None) -> Sample:
        """One sample. Given the same generator, the result is the same as in a batch."""
        data, label, key = Sample(*sample)
        label = label.copy() if self._are_boxes(label, 2) else label
        try:
            rng = rng or np.random.default_rng()
            recipe = self._plan(data, rng, rng.random(), label if self._are_boxes(label, 2) else None)
            image = self._render(recipe, None)
        except FormatError as error:
            raise with_location(error, key=key) from None
        result = np.empty((1, *self._output.shape(*image.shape)), self._output.dtype)
        self._output.write(image[None], result)
        return Sample(result[0], label, key)

    def _apply(self, rows: Columns, workshop: Workshop) -> Columns:
        if len(rows.data) != 1:
            raise TypeError(f"DecodeImage needs samples with one input, the encoded image, not {list(rows.data)}")
        batch = _Batch(self, rows, workshop)
        workshop.for_each(batch.fill)
        return batch.result()

    def _are_boxes(self, label: Any, rank: int) -> bool:
        fits = isinstance(label, np.ndarray) and label.ndim == rank and label.shape[-1] >= 5
        return self._boxes and fits and label.dtype.kind == "f"

    def _plan(self, data: Any, rng: np.random.Generator, coin: float, objects: Array | None) -> _Recipe:
        """Everything that can be decided from the header. `coin` was the first draw. `objects` move in place."""
        data = data if isinstance(data, bytes) else _as_bytes(data)
        known = self._latest  # the images of a data set tend to start with the very same bytes
        if known is None or not data.startswith(known.prefix):
            header = _codec.checked_header(data, self._max_pixels)
            plain = _codec.is_plain_jpeg(header, self._exif)
            untouched = plain and self._geometry.leaves_alone(header.height, header.width)
            known = _Known(data[: header.length], header, plain, untouched)
            self._latest = known if header.length else None
        mirror = coin < 0.5 if self._mirror is True else bool(self._mirror)
        placement = None
        if known.plain and not (known.untouched and objects is None):
            placement = self._place(known.header.height, known.header.width, rng, objects, mirror)
        return data, known, rng, mirror, placement, objects

    def _place(
        self, height: int, width: int, rng: np.random.Generator, objects: Array | None, mirror: bool
    ) -> Placement:
        placement = self._geometry.place(height, width, rng)
        if math.prod(placement.canvas) > self._max_pixels:
            raise FormatError(
                f"resized, the image of {width}x{height} pixels would exceed max_pixels={self._max_pixels:,}"
            )
        if objects is not None:
            objects[:] = placement.move_boxes(objects, mirror)
        return placement

    def _render(self, recipe: _Recipe, into: Array | None) -> Array:
        """Everything before normalising. The result is `into`, if that has its shape."""
        data, (_, header, plain, _), rng, mirror, placement, objects = recipe
        if plain and placement is None:
            image = _fitting(into, (header.height, header.width, self._channels))
            _codec.decode_jpeg(data, header, image, header.height)
        else:
            if placement is None:  # only decoding tells which way up it is
                whole = _codec.decode(data, header, self._channels, self._exif)
                placement = self._place(whole.shape[0], whole.shape[1], rng, objects, mirror)
            else:
                whole, placement = self._decode_enough(data, header, placement)
            image = _fitting(into, (*placement.size, self._channels))
            placement.render(whole, self._fill, image)
        if mirror:
            cv2.flip(image, 1, image)
        if self._colour is not None:
            self._colour.apply(image, rng)
        return image if self._augment is None else self._augmented(image.copy(), rng)

    def _decode_enough(self, data: bytes, header: ImageHeader, placement: Placement) -> tuple[Array, Placement]:
        height, width = header.height, header.width
        if self._reduced:
            height, width, placement = placement.reduced(height, width)
        image = _codec.scratch(height, width, self._channels)
        return _codec.decode_jpeg(data, header, image, placement.rows_needed(height)), placement

    def _augmented(self, image: Array, rng: np.random.Generator) -> Array:
        assert self._augment is not None
        result = np.atleast_3d(self._augment(image, rng))
        if result.dtype != np.uint8 or result.shape[2:] != (self._channels,):
            raise TypeError(
                f"augment must return uint8 (height, width, {self._channels}), not {result.dtype} {result.shape}; "
                "mean and std normalise it afterwards"
            )
        return np.ascontiguousarray(result)


class _Batch:
    """One batch while its rows are being filled in, perhaps by several threads."""

    def __init__(self, decoder: DecodeImage, rows: Columns, workshop: Workshop) -> None:
        self._decoder, self._rows, self._workshop = decoder, rows, workshop
        ((self._name, self._encoded),) = rows.data.items()
        self._labels = dict(rows.label)
        self._objects: Array | None = None
        for name, column in rows.label.items():
            if len(rows.label) == 1 and decoder._are_boxes(column, 3):
                self._labels[name] = self._objects = np.array(column)
        self._errors: dict[int, FormatError] = {}
        self._coins = workshop.first_draws()
        self._lock = threading.Lock()
        self._images: Array | None = None
        self._first: tuple[int, tuple[int, ...]] = (0, ())  # the row that decided the shape, and that shape

    def fill(self, piece: range) -> None:
        # Planning first keeps the Python between two decodes short, and so the threads out of each other's way.
        decoder, recipes, rng = self._decoder, {}, _UNUSED_RNG
        for row in piece:
            try:
                objects = None if self._objects is None else self._objects[row]
                if decoder._draws_more:
                    rng = self._workshop.rng(row)
                    rng.random()
                recipes[row] = decoder._plan(self._encoded[row], rng, self._coins[row], objects)
            except FormatError as error:
                self._errors[row] = error
        group, slots = np.empty(0), list[Array]()
        start = piece.start  # the row that is the group's first
        for row in piece:
            slot = slots[row - start] if slots else None
            try:
                if row in recipes and (image := decoder._render(recipes[row], slot)) is not slot:
                    self._check_shape(row, image.shape)
                    if not slots:
                        group = np.empty((min(max(_GROUP_BYTES // image.size, 1), len(piece)), *image.shape), np.uint8)
                        slots, start = list(group), row
                    group[row - start] = image
            except FormatError as error:
                self._errors[row] = error
            if slots and (row + 1 == start + len(slots) or row + 1 == piece.stop):
                assert self._images is not None
                decoder._output.write(group[: row + 1 - start], self._images[start : row + 1])
                start = row + 1

    def _check_shape(self, row: int, shape: tuple[int, ...]) -> None:
        output = self._decoder._output
        with self._lock:
            if self._images is None:
                self._first = row, shape
                self._images = self._workshop.empty((len(self._rows), *output.shape(*shape)), output.dtype)
        if shape != self._first[1]:
            first, other = (
                f"{each[1]}x{each[0]} (key {self._rows.key(at)})" for at, each in sorted([self._first, (row, shape)])
            )
            raise ValueError(
                f"the images of a batch have unequal shapes, {first} and {other}; "
                "give DecodeImage a size=(height, width)"
            )

    def result(self) -> Columns:
        images = np.empty((len(self._rows), 0, 0, 0)) if self._images is None else self._images
        layouts = {**self._rows.layouts, self._name: self._decoder._output.layout}
        return Columns({self._name: images}, self._labels, self._rows.keys, self._errors, layouts)


def _fitting(into: Array | None, shape: tuple[int, ...]) -> Array:
    return into if into is not None and into.shape == shape else np.empty(shape, np.uint8)


def _as_bytes(data: Any) -> bytes:
    if isinstance(data, bytearray | memoryview) or (isinstance(data, np.ndarray) and data.shape == (data.nbytes,)):
        return bytes(data)
    raise TypeError(f"DecodeImage needs the bytes of an encoded image, not {type(data).__name__}")


def _size(size: Any) -> tuple[int, int]:
    sides = tuple(size) if np.iterable(size) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be (height, width), not {size!r}")
    return integer("size", sides[0], 1), integer("size", sides[1], 1)


def _interval(name: str, bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be (lowest, highest), both above 0, not {bounds!r}")
    return float(bounds[0]), float(bounds[1])
