"""Bytes to pixels and back. Decoding gives exactly what OpenCV does, through libjpeg-turbo where that can."""

from __future__ import annotations

import re
import threading
import zlib

import cv2
import numpy as np
import simplejpeg

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError
from aioiter._formats.image_header import ImageHeader, image_header, jpeg_without_extras

MAX_PIXELS = 100_000_000

_END_OF_IMAGE = b"\xff\xd9"
_ZEROS, _ZEROED_STRETCH = bytes(4), bytes(512)
_LOST_PIXELS = re.compile(r"[Pp]remature end|bad (Huffman|arithmetic) code|instead of RST")
_ANY_DAMAGE = re.compile(r"Corrupt|[Pp]remature end|Inconsistent progression")
_ROWS_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd9")
_PNG_GREY, _PNG_PALETTE = 0, 3
_UPSAMPLING_MARGIN = 4  # A row's colour is blended with that of the rows next to it.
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
    """Raise if libjpeg-turbo finds any damage in the whole of a JPEG."""
    if _ANY_DAMAGE.search(complaint := _complaint(data, header)):
        raise FormatError(f"cannot decode the image, which is damaged or cut off: {complaint}")


def is_plain_jpeg(header: ImageHeader, exif: bool) -> bool:
    """Whether `decode_jpeg` can take it."""
    return header.components in (1, 3) and not (exif and header.turned)


def decode(data: bytes, header: ImageHeader, channels: int, exif: bool, *, any_depth: bool = False) -> Array:
    """A new array of (height, width, channels), in RGB. It is uint8, unless `any_depth` keeps the stored type."""
    if is_plain_jpeg(header, exif):
        return decode_jpeg(data, header, np.empty((header.height, header.width, channels), np.uint8), header.height)
    if header.components:  # OpenCV makes up the pixels that a JPEG has lost.
        _require_all_pixels(data, header)
        data = data if data.endswith(_END_OF_IMAGE) else data + _END_OF_IMAGE
    return _decode_with_opencv(data, channels, exif, any_depth)


def _complaint(data: bytes, header: ImageHeader) -> str:
    """What libjpeg-turbo says of the whole of a JPEG. It reads all the data, but makes few pixels."""
    colours = "CMYK" if header.components == 4 else "GRAY"
    try:
        simplejpeg.decode_jpeg(jpeg_without_extras(data), colours, min_factor=8, min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""


def _require_all_pixels(data: bytes, header: ImageHeader) -> None:
    """Raise if the JPEG has lost pixels.

    Zeros decode like any other bits, so they could hide a cut. Data that is in doubt is checked again without the
    zeros at its end.
    """
    end = data.find(_END_OF_IMAGE, header.length)
    body = data if end < 0 else data[:end]
    complaint = _complaint(body + _END_OF_IMAGE, header)
    if (complaint or end < 0) and body.endswith(_ZEROS):
        complaint = _complaint(body.rstrip(b"\0") + _END_OF_IMAGE, header)
    if _LOST_PIXELS.search(complaint) or (complaint and _ZEROED_STRETCH in body[header.length :].rstrip(b"\0")):
        raise FormatError(f"cannot decode the image, which is damaged or cut off: {complaint}")


def decode_jpeg(data: bytes, header: ImageHeader, into: Array, rows: int) -> Array:
    """Decode at least the first `rows` rows. `into` may be the image's size, or that divided by 2, 4 or 8."""
    height, width, channels = into.shape
    colours = "RGB" if channels == 3 else "GRAY"
    rows += _UPSAMPLING_MARGIN
    if not data.endswith(_END_OF_IMAGE) or data.endswith(_ZEROS + _END_OF_IMAGE):
        _require_all_pixels(data, header)
    if rows < height == header.height and (at := header.height_offset):
        # A smaller height in the header makes the decoder stop early. It then complains of the data that is left over.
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
            return decode_jpeg(data + _END_OF_IMAGE, header, into, height)  # Perhaps only that was missing.
        _require_all_pixels(data, header)
        image = _decode_with_opencv(data, channels, exif=False)
        into[:] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(into.shape)
    return into


def _decode_with_opencv(data: bytes, channels: int, exif: bool, any_depth: bool = False) -> Array:
    flags = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
    flags |= (0 if exif else cv2.IMREAD_IGNORE_ORIENTATION) | (cv2.IMREAD_ANYDEPTH if any_depth else 0)
    image = decode_as_stored(data, flags)
    if image is None:
        image = _with_own_conversion(data, channels, any_depth)
    if channels == 1:
        return image.reshape(*image.shape[:2], 1)
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image) if image.dtype == np.uint8 else image[..., ::-1]


def _with_own_conversion(data: bytes, channels: int, any_depth: bool) -> Array:
    """OpenCV reads a TIFF of 32-bit or 64-bit values only with the channels that it has."""
    stored = decode_as_stored(data, cv2.IMREAD_UNCHANGED)
    if stored is None or (stored.ndim == 3 and stored.shape[2] == 2):
        raise FormatError("cannot decode the image: either it is damaged or cut off, or OpenCV cannot read its kind")
    if not any_depth:
        raise ValueError(f"the image has {stored.dtype} values, which have no fixed range to scale to 8 bits")
    colours = np.atleast_3d(stored)[..., :3].astype(np.float32)
    if colours.shape[2] == channels:
        return colours
    return cv2.cvtColor(colours, cv2.COLOR_GRAY2BGR if channels == 3 else cv2.COLOR_BGR2GRAY)


def decode_mask(data: bytes, max_pixels: int, exif: bool) -> Array:
    """The numbers as they are stored. For a PNG with a palette, those are the palette's and not its colours."""
    suffix = checked_header(data, max_pixels).suffix
    depth, colour_type = data[24:26].ljust(2) if suffix == ".png" else (8, None)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | (0 if exif else cv2.IMREAD_IGNORE_ORIENTATION)
    mask = decode_as_stored(_with_grey_palette(data, depth) if colour_type == _PNG_PALETTE else data, flags)
    if mask is None:
        raise FormatError("cannot decode the mask: either it is damaged or cut off, or OpenCV cannot read its kind")
    if colour_type == _PNG_PALETTE:
        return np.ascontiguousarray(np.atleast_3d(mask)[..., 0])
    if colour_type == _PNG_GREY and depth < 8:  # OpenCV stretches these to 255.
        return mask // np.uint8(255 // (2**depth - 1))
    if mask.ndim == 3 and suffix in (".gif", ".bmp", ".tif"):
        raise ValueError(f"a {suffix} mask may have a palette, whose numbers OpenCV does not give; save it as a PNG")
    return mask if mask.ndim == 2 else np.ascontiguousarray(mask[..., ::-1])


def _with_grey_palette(png: bytes, depth: int) -> bytes:
    """The same PNG, in which each colour of the palette is its own number."""
    at = 8
    chunks = [png[:at]]
    while at + 12 <= len(png):
        end = at + 12 + int.from_bytes(png[at : at + 4])
        kind = png[at + 4 : at + 8]
        if kind == b"PLTE":
            body = kind + bytes(number for number in range(2 ** min(depth, 8)) for _ in "RGB")
            chunks.append((len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))
        elif kind != b"tRNS":
            chunks.append(png[at:end])
        at = end
    return b"".join(chunks)


def decode_as_stored(data: bytes, flags: int) -> Array | None:
    """OpenCV's own result for these IMREAD flags, so in BGR."""
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def encode(image: Array, suffix: str, quality: int) -> bytes:
    """`image` is BGR. For PNG, `quality` is the level of compression."""
    settings = []
    if suffix.lower() == ".png":
        settings = [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]
    elif suffix.lower() in (".jpg", ".jpeg"):
        settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
    succeeded, encoded = cv2.imencode(suffix, image, settings)
    if not succeeded:
        raise ValueError(f"cannot encode an image of shape {image.shape} as {suffix}")
    return encoded.tobytes()
