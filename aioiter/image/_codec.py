"""Bytes to pixels and back. Decoding gives exactly what OpenCV does, through libjpeg-turbo where that can."""

from __future__ import annotations

import re
import threading

import cv2
import numpy as np
import simplejpeg

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError
from aioiter._formats.image_header import ImageHeader, image_header, jpeg_without_extras

MAX_PIXELS = 100_000_000

_END_OF_IMAGE = b"\xff\xd9"
_LOST_PIXELS = re.compile(r"[Pp]remature end|bad (Huffman|arithmetic) code|instead of RST")
_ANY_DAMAGE = re.compile(r"Corrupt|[Pp]remature end|Inconsistent progression")
_ROWS_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd9")
_UPSAMPLING_MARGIN = 4  # a row's colour is blended with that of the rows next to it
_KEPT_SCRATCH_BYTES = 64 << 20


class _Scratch(threading.local):
    """Each thread's memory for whole decoded images."""

    memory = np.empty(0, np.uint8)


_scratch = _Scratch()


def scratch(height: int, width: int, channels: int) -> Array:
    """Memory that is this thread's until its next call."""
    size, memory = height * width * channels, _scratch.memory
    if size > len(memory):
        memory = np.empty(size, np.uint8)
        if size <= _KEPT_SCRATCH_BYTES:
            _scratch.memory = memory
    return memory[:size].reshape(height, width, channels)


def checked_header(data: bytes, max_pixels: int = MAX_PIXELS) -> ImageHeader:
    header = image_header(data)
    if header.height * header.width > max_pixels:
        raise FormatError(
            f"the image has {header.width}x{header.height} pixels, more than max_pixels={max_pixels:,}; raise that "
            "if it is sound"
        )
    return header


def check_jpeg(data: bytes, header: ImageHeader) -> None:
    """Raise if libjpeg-turbo finds any damage in the whole of a JPEG. It reads all the data, but makes few pixels."""
    try:
        simplejpeg.decode_jpeg(
            jpeg_without_extras(data),
            "CMYK" if header.components == 4 else "GRAY",
            min_factor=8,
            min_height=1,
            min_width=1,
        )
    except ValueError as error:
        if _ANY_DAMAGE.search(str(error)):
            raise FormatError(f"cannot decode the image, which is damaged or cut off: {error}") from None


def is_plain_jpeg(header: ImageHeader, exif: bool) -> bool:
    """Whether `decode_jpeg` can take it."""
    return header.components in (1, 3) and not (exif and header.turned)


def decode(data: bytes, header: ImageHeader, channels: int, exif: bool) -> Array:
    """A new uint8 array of (height, width, channels), in RGB."""
    if is_plain_jpeg(header, exif):
        return decode_jpeg(data, header, np.empty((header.height, header.width, channels), np.uint8), header.height)
    return _decode_with_opencv(data, channels, exif)


def decode_jpeg(data: bytes, header: ImageHeader, into: Array, rows: int) -> Array:
    """Decode at least the first `rows` rows. `into` may be the image's size, or that divided by 2, 4 or 8."""
    height, width, channels = into.shape
    colours, rows = "RGB" if channels == 3 else "GRAY", rows + _UPSAMPLING_MARGIN
    if rows < height == header.height and (at := header.height_offset):
        # Told that the image is shorter, the decoder stops early, and its first complaint is of what it left.
        try:
            simplejpeg.decode_jpeg(
                b"".join([data[:at], rows.to_bytes(2), memoryview(data)[at + 2 :]]), colours, buffer=into
            )
            return into
        except ValueError as error:
            if _ROWS_LEFT_OVER.search(str(error)) and data.endswith(_END_OF_IMAGE):
                return into
    try:
        if height == header.height and width == header.width:
            simplejpeg.decode_jpeg(data, colours, buffer=into)
        else:
            simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width, buffer=into)
    except ValueError as error:
        if _LOST_PIXELS.search(str(error)):
            if data.endswith(_END_OF_IMAGE):
                raise FormatError(f"cannot decode the image, which is damaged or cut off: {error}") from None
            return decode_jpeg(data + _END_OF_IMAGE, header, into, height)  # perhaps only that was missing
        image = _decode_with_opencv(data, channels, exif=False)
        into[:] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(into.shape)
    return into


def _decode_with_opencv(data: bytes, channels: int, exif: bool) -> Array:
    flags = (cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE) | (
        0 if exif else cv2.IMREAD_IGNORE_ORIENTATION
    )
    image = decode_as_stored(data, flags)
    if image is None:
        raise FormatError("cannot decode the image, which is damaged or cut off")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image) if channels == 3 else image.reshape(*image.shape[:2], 1)


def decode_as_stored(data: bytes, flags: int) -> Array | None:
    """OpenCV's own result for these IMREAD flags, so in BGR."""
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def encode(image: Array, suffix: str, quality: int) -> bytes:
    """`image` is BGR. For PNG, `quality` is the level of compression."""
    setting = cv2.IMWRITE_PNG_COMPRESSION if suffix.lower() == ".png" else cv2.IMWRITE_JPEG_QUALITY
    level = min(quality, 9) if suffix.lower() == ".png" else quality
    succeeded, encoded = cv2.imencode(
        suffix, image, [setting, level] if suffix.lower() in (".png", ".jpg", ".jpeg") else []
    )
    if not succeeded:
        raise ValueError(f"cannot encode an image of shape {image.shape} as {suffix}")
    return encoded.tobytes()
