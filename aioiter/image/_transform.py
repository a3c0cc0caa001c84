"""`DecodeImage`: the steps from a record's bytes to its row of the batch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import choice, integer, number, numeric_dtype
from aioiter._core.arrays import Array
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._formats.image_header import ImageHeader
from aioiter._items.samples import Sample, data_names, types_of
from aioiter._items.stacking import spread
from aioiter._items.transforms import BatchTransform
from aioiter._order.randomness import SampleSeeds
from aioiter.image import _codec
from aioiter.image._colour import Colour
from aioiter.image._followers import Followers, Rules, stray_boxes
from aioiter.image._geometry import CROPS, INTERPOLATIONS, Geometry, Placement
from aioiter.image._inputs import HubImage, bytes_or_pixels, image_inputs, is_hub_image, with_hub_images_as_values
from aioiter.image._output import PixelFormat
from aioiter.image._places import corner_name, is_named_as_place, places_in

_GROUP_BYTES = 640 << 10  # Images are normalised together while they fit in a core's cache.
_LOOKED_AT = 8  # So many rows show which input holds the images.
_PLANNED_AT_ONCE = 32
_UNUSED_RNG = np.random.default_rng(0)  # This stands in where no step draws from it.


class _HeaderInfo(NamedTuple):
    """What follows from an image's header."""

    prefix: bytes
    header: ImageHeader
    is_plain: bool  # libjpeg-turbo can take it.
    is_untouched: bool  # It also needs no resizing or cropping.


class _DecodePlan(NamedTuple):
    """All that is decided about one image before it is decoded."""

    data: Any  # Encoded bytes, or else pixels.
    info: _HeaderInfo | None
    rng: np.random.Generator
    mirror: bool
    placement: Placement | None  # None if there is nothing to place, or only decoding tells which way up it is.
    followers: Followers | None


class DecodeImage(BatchTransform):
    """A transform from encoded images to RGB arrays. Its steps run in the order of the arguments below.

    It also takes the hub's `{"bytes": ..., "path": ...}`, an image of Pillow's, and an array of (height, width) or
    (height, width, channels). With the defaults, the pixels are exactly those of `cv2.imdecode` and
    `cv2.resize`.

    Args:
        input: Which input holds the image, if several could. The others pass through.
        max_pixels: A larger image is refused from its header.
        strict: Report all damage that libjpeg can find in a JPEG. By default, that is only damage that costs pixels,
            and rows below the crop are not read.
        channels: 3 for RGB, or 1 for grey. Alpha is dropped.
        bits: 8 scales 16-bit images down to 8 bits. By default, 16-bit and float images keep their values, which rules
            out the colour steps, `augment` and "uint8".
        exif: Whether to turn an image upright as its EXIF data says.
        reduced_decoding: Decode large JPEGs at 1/2, 1/4 or 1/8 scale. It is faster, but changes the pixels.
        resize: Scale the shorter side to this.
        interpolation: "nearest", "linear", "cubic", "area", "lanczos", "random", or "auto" for area down and cubic up.
        rotation: Turn the image about its centre, by a random angle of up to this many degrees either way.
        padding: Add a border of this many pixels.
        fill: The value of that border, and of the corners that a rotation leaves empty.
        size: The output's (height, width), or one number for a square.
        crop: How to get to `size`. "center" and "random" first enlarge an image that is too small. "stretch" ignores
            the aspect ratio. "random_resized" takes a random part and resizes it. "around_boxes" does the same, but
            the part shows one of the label's boxes, and over 30% of each that it touches, or else is the whole image.
        area: The lowest and highest share of the image that such a part has.
        aspect: Its lowest and highest ratio of width to height.
        mirror: True flips half of the images, and "always" all of them.
        brightness: It is scaled by a random factor within this of 1.
        contrast: As `brightness`.
        saturation: As `brightness`.
        hue: Turn the colours by up to this share of the colour circle either way, which is at most 0.5.
        lighting: The standard deviation of AlexNet's PCA noise.
        augment: `augment(image, rng)` takes and returns uint8 (height, width, channels).
        scale: Multiply the pixels, which run from 0 to 255 in most images, by this. Pass 1 / 255 with a `mean`
            and `std` below 1.
        mean: Subtract this number, or one for each channel.
        std: Divide by this number, or one for each channel.
        layout: "NCHW" or "NHWC".
        dtype: "float32", "float16" or "uint8".
        boxes: True if float labels or inputs of shape (objects, 5 or more) hold boxes in fractions of the image, which
            then follow it, and are removed if they are cropped away. "pixels" takes them in pixels, and also gives
            fractions. False leaves them alone. By default they follow only if every row is a sound box. Boxes in any
            other form, at any depth, are an error if the image moves.
        masks: The names of the inputs that are masks, such as `["label"]`. Each is an encoded image, or an array that
            starts with the image's (height, width). It follows the image with nearest-neighbour sampling, and keeps its
            numbers. By default, what looks like a mask is an error if the image moves, and `[]` leaves it alone.
        mask_fill: A mask's value in the border, and in the corners that a rotation leaves empty.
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
        boxes: bool | str | None = None,
        exif: bool = True,
        reduced_decoding: bool = False,
        max_pixels: int = _codec.MAX_PIXELS,
        scale: float | None = None,
        strict: bool = False,
        input: str | None = None,
        rotation: float = 0,
        hue: float = 0,
        masks: Sequence[str] | None = None,
        mask_fill: int = 0,
        bits: int | None = None,
    ) -> None:
        if choice("crop", crop, CROPS) != "center" and size is None:
            raise ValueError(f"crop={crop!r} needs a size")
        if augment is not None and not callable(augment):
            raise TypeError(f"augment must be a function of (image, rng), not {augment!r}")
        self._geometry = Geometry(
            None if size is None else _size(size),
            None if resize is None else integer("resize", resize, 1),
            number("rotation", rotation, 0, 180),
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
            number("hue", hue, 0, 0.5),
            number("lighting", lighting),
        )
        self._colour = colour or None
        self._latest: _HeaderInfo | None = None
        self._channels = int(choice("channels", channels, (1, 3)))
        type_name = choice("dtype", str(numeric_dtype("dtype", dtype)), ("float32", "float16", "uint8"))
        self._output = PixelFormat(
            self._channels,
            choice("layout", layout, ("NCHW", "NHWC")),
            np.dtype(type_name),
            mean,
            std,
            None if scale is None else number("scale", scale),
        )
        self._augment, self._exif, self._reduced = augment, exif, reduced_decoding
        self.suits_processes = augment is None and type(self) is DecodeImage
        self._any_depth = choice("bits", bits, (None, 8)) is None
        self._strict, self._input = strict, input
        self._buffers = BufferPool()
        self._draws_more = bool(colour or augment) or self._geometry.is_random
        self._max_pixels = integer("max_pixels", max_pixels, 1)
        if isinstance(masks, str):
            masks = [masks]
        self._rules = Rules(
            choice("boxes", boxes, (None, True, False, "pixels")),
            None if masks is None else list(masks),
            integer("mask_fill", mask_fill, -(2**63)),
            self._max_pixels,
            exif,
        )

    def __call__(self, sample: Any, rng: np.random.Generator | None = None) -> Any:
        """Decode one sample, with the same result as in a batch. Given an image's bytes alone, it returns the array."""
        if not isinstance(sample, tuple | list):
            return self(Sample(sample), rng).data
        data, label, key = Sample(*sample)
        data = HubImage(data) if is_hub_image(data) else data
        inputs = dict(data) if isinstance(data, Mapping) else {"data": data}
        labels = dict(label) if isinstance(label, Mapping) else {"label": label}
        name = self._image_input({name: [each] for name, each in inputs.items()})
        followers = self._followers(name, inputs, labels)
        try:
            rng = rng or np.random.default_rng()
            image = self._render(self._plan(inputs[name], rng, rng.random(), followers), None)
        except FormatError as error:
            raise with_location(error, key=key) from None
        result = np.empty((1, *self._output.shape(*image.shape)), self._output.dtype)
        self._output.write(image[None], result)
        inputs[name] = result[0]
        if followers is not None:
            for each, value in followers.values.items():
                part = labels if each in labels else inputs
                part[each] = value
        return Sample(
            inputs if isinstance(data, Mapping) else inputs["data"],
            labels if isinstance(label, Mapping) else labels["label"],
            key,
        )

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        """The batcher's way in, which decodes straight into the batch."""
        batch = _Batch(self, spread(with_hub_images_as_values(columns)), seeds)
        for at in range(0, len(columns), _PLANNED_AT_ONCE):
            batch.fill(range(at, min(at + _PLANNED_AT_ONCE, len(columns))), cancel)
        return batch.result()

    def _image_input(self, inputs: Mapping[str, Any]) -> str:
        if self._input in inputs:
            return str(self._input)
        if len(inputs) == 1 and (self._input is None or "data" in inputs):
            return next(iter(inputs))
        if self._input is None:
            found = image_inputs({name: each for name, each in inputs.items() if name not in (self._rules.masks or ())})
            if len(found) == 1:
                return found[0]
            what = f"images in {found}" if found else f"the inputs {list(inputs)}"
            raise TypeError(f"the samples have {what}, so DecodeImage needs input= to pick one")
        raise TypeError(f"DecodeImage has input={self._input!r}, but the samples have the inputs {list(inputs)}")

    def _turns(self, header: ImageHeader) -> bool:
        """Whether this image's EXIF orientation applies."""
        return self._exif

    def _followers(self, image: str, inputs: Mapping[str, Any], labels: Mapping[str, Any]) -> Followers | None:
        values = {name: value for name, value in {**inputs, **labels}.items() if name != image}
        if absent := [name for name in self._rules.masks or () if name not in values]:
            raise TypeError(
                f"DecodeImage has the mask {absent[0]!r}, but beside the image there are only {list(values)}"
            )
        corner = corner_name(values) if self._rules.boxes is not False else None
        if corner and (self._mirror or not self._geometry.leaves_alone(1, 1)):
            raise stray_boxes(repr(corner))
        values = {
            name: each for name, each in values.items() if self._rules.concerns(name, each, is_label=name in labels)
        }
        return Followers(self._rules, values, labels) if values else None

    def _plan(
        self, data: Any, rng: np.random.Generator, mirror_draw: float, followers: Followers | None
    ) -> _DecodePlan:
        """Decide all that the header allows."""
        mirror = mirror_draw < 0.5 if self._mirror is True else bool(self._mirror)
        data = data if isinstance(data, bytes) else bytes_or_pixels(data, self._channels, self._exif, self._any_depth)
        if not isinstance(data, bytes):
            return _DecodePlan(data, None, rng, mirror, None, followers)
        info = self._latest  # The images of a data set tend to start with the very same bytes.
        if info is None or not data.startswith(info.prefix):
            header = _codec.checked_header(data, self._max_pixels)
            is_plain = _codec.is_plain_jpeg(header, self._turns(header))
            is_untouched = is_plain and self._geometry.leaves_alone(header.height, header.width)
            info = _HeaderInfo(data[: header.length], header, is_plain, is_untouched)
            self._latest = info if header.length else None
        if self._strict and info.header.components:
            _codec.check_jpeg(data, info.header)
        placement = None
        if info.is_plain and not (info.is_untouched and followers is None):
            placement = self._place(info.header.height, info.header.width, rng, followers, mirror)
        return _DecodePlan(data, info, rng, mirror, placement, followers)

    def _place(
        self, height: int, width: int, rng: np.random.Generator, followers: Followers | None, mirror: bool
    ) -> Placement:
        moves = bool(self._mirror) or not self._geometry.leaves_alone(height, width)
        objects = followers.objects((height, width), moves=moves) if followers else None
        placement = self._geometry.place(height, width, objects, rng)
        if math.prod(placement.canvas) > self._max_pixels:
            raise FormatError(
                f"resized, the image of {width}x{height} pixels would exceed max_pixels={self._max_pixels:,}"
            )
        if followers is not None:
            followers.move(placement, mirror)
        return placement

    def _render(self, plan: _DecodePlan, into: Array | None) -> Array:
        """Everything before normalising. The result is `into`, if that has its shape."""
        data, info, rng, mirror, placement, followers = plan
        if info is not None and info.is_plain and placement is None:
            header = info.header
            image = _fitting(into, (header.height, header.width, self._channels))
            _codec.decode_jpeg(data, header, image, header.height)
        else:
            if info is None or placement is None:  # Only decoding tells which way up it is.
                whole = data
                if info is not None:
                    turns = self._turns(info.header)
                    whole = _codec.decode(data, info.header, self._channels, turns, any_depth=self._any_depth)
                placement = self._place(whole.shape[0], whole.shape[1], rng, followers, mirror)
                if whole.dtype != np.uint8:
                    return self._render_deep(whole, placement, mirror)
            else:
                whole, placement = self._decode_enough(data, info.header, placement)
            image = _fitting(into, (*placement.size, self._channels))
            placement.render(whole, self._fill, image)
        if mirror:
            cv2.flip(image, 1, image)
        if self._colour is not None:
            self._colour.apply(image, rng)
        return image if self._augment is None else self._augmented(image.copy(), rng)

    def _render_deep(self, whole: Array, placement: Placement, mirror: bool) -> Array:
        """For an image of more than 8 bits, as float32."""
        if self._colour or self._augment or self._output.dtype == np.uint8:
            raise ValueError(
                f"the image has {whole.dtype} values, but the colour steps, augment= and a dtype of uint8 take only 8 "
                "bits. Do without those, or pass bits=8 to scale 16 bits down"
            )
        image = np.empty((*placement.size, self._channels), np.float32)
        placement.render(np.ascontiguousarray(whole, np.float32), self._fill, image)
        return image[:, ::-1] if mirror else image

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
    """One batch while its rows are being filled in."""

    def __init__(self, decoder: DecodeImage, columns: Columns, seeds: SampleSeeds) -> None:
        self._decoder, self._columns, self._seeds = decoder, columns, seeds
        self._name = decoder._image_input({name: columns.fields[name][:_LOOKED_AT] for name in data_names(columns)})
        self._encoded = columns.fields[self._name]
        self._others = {name: column for name, column in columns.fields.items() if name != self._name}
        self._may_have_followers = (
            decoder._rules.masks
            or corner_name(self._others)
            or not all(itertools.starmap(_are_plain_labels, self._others.items()))
        )
        self._followers: dict[int, Followers] = {}
        self._errors: dict[int, FormatError] = {}
        self._mirror_draws = seeds.random()
        self._images: Array | list[Array] | None = None  # A list once their shapes prove unequal.

    def fill(self, rows: range, cancel: CancelToken) -> None:
        # Planning first keeps the Python between two decodes short, and so the threads out of each other's way.
        decoder = self._decoder
        plans = self._plan(rows)
        group = np.empty(0)  # Images wait here to be normalised together.
        spaces: list[Array] = []  # A view of each image of the group.
        first = rows.start  # The row of the group's first image.
        deep: dict[int, Array] = {}  # Images of more than 8 bits, which are written one by one.
        for row in rows:
            cancel.raise_if_cancelled()
            space = spaces[row - first] if spaces else None
            try:
                if row in plans and (image := decoder._render(plans[row], space)) is not space:
                    if image.dtype != np.uint8:
                        deep[row] = image
                    elif space is None or space.shape != image.shape:
                        self._write(group[: row - first], first)
                        group = np.empty((min(max(_GROUP_BYTES // image.size, 1), len(rows)), *image.shape), np.uint8)
                        spaces, first = list(group), row
                    if row not in deep:
                        group[row - first] = image
            except FormatError as error:
                self._errors[row] = error
            if spaces and (row + 1 == first + len(spaces) or row + 1 == rows.stop):
                self._write(group[: row + 1 - first], first)
                first = row + 1
        for row, image in deep.items():
            self._write(image[None], row)

    def _plan(self, rows: range) -> dict[int, _DecodePlan]:
        decoder, plans = self._decoder, {}
        for row in rows:
            rng = self._seeds.rng(row) if decoder._draws_more else _UNUSED_RNG
            followers = self._followers_of(row) if self._may_have_followers else None
            try:
                plans[row] = decoder._plan(self._encoded[row], rng, self._mirror_draws[row], followers)
            except FormatError as error:
                self._errors[row] = error
        return plans

    def _followers_of(self, row: int) -> Followers | None:
        inputs = {name: column[row] for name, column in self._columns.fields.items()}
        labels = {name: inputs.pop(name) for name in self._columns.roles.label}
        if followers := self._decoder._followers(self._name, inputs, labels):
            self._followers[row] = followers
        return followers

    def _write(self, images: Array, first: int) -> None:
        if not len(images):
            return
        output, rows = self._decoder._output, slice(first, first + len(images))
        shape = output.shape(*images.shape[1:])
        if self._images is None:
            self._images = self._decoder._buffers.empty((len(self._columns), *shape), output.dtype)
        if isinstance(self._images, np.ndarray) and self._images.shape[1:] == shape:
            output.write(images, self._images[rows])
        else:
            written = np.empty((len(images), *shape), output.dtype)
            output.write(images, written)
            self._images = list(self._images)
            self._images[rows] = written

    def result(self) -> Columns:
        images = np.empty((len(self._columns), 0, 0, 0)) if self._images is None else self._images
        layouts = {**self._columns.roles.layouts, self._name: self._decoder._output.layout}
        fields = self._columns.fields | {self._name: images}
        moved = {name for followers in self._followers.values() for name in followers.moved}
        for name in moved:
            values = list(self._others[name])
            for row, followers in self._followers.items():
                values[row] = followers.values.get(name, values[row])
            fields[name] = values
        types = types_of(self._columns, fields.keys() - moved - {self._name})
        roles = self._columns.roles._replace(layouts=layouts, types=types)
        return Columns(fields, self._columns.keys, self._errors, roles)


def _are_plain_labels(name: str, column: Column) -> bool:
    """Whether these are too small to be boxes or masks."""
    if places_in(name, column[0]):
        return False
    if is_named_as_place(name):
        return False
    if not isinstance(column, list):
        return column.ndim <= 2
    return all(type(each) in (int, float) or (type(each) is str and each[:1] not in ("[", "{")) for each in column)


def _fitting(into: Array | None, shape: tuple[int, ...]) -> Array:
    return into if into is not None and into.shape == shape else np.empty(shape, np.uint8)


def _size(size: Any) -> tuple[int, int]:
    sides = tuple(size) if np.iterable(size) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be (height, width), not {size!r}")
    return integer("size", sides[0], 1), integer("size", sides[1], 1)


def _interval(name: str, bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be (lowest, highest), both above 0, not {bounds!r}")
    return float(bounds[0]), float(bounds[1])
