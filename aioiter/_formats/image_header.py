"""An image's kind and size, from its header alone."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import describe

_BASELINE = (0xC0, 0xC1)
_FRAME_STARTS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WITHOUT_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xD9)})
_APP1, _ADOBE, _SCAN, _RESTART_INTERVAL = 0xE1, 0xEE, 0xDA, 0xDD
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_ORIENTATION = 256, 257, 274
_PNM = re.compile(rb"P[1-6](?:\s|#.*\n)+(\d{1,10})(?:\s|#.*\n)+(\d{1,10})")
_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "jp2", "avif"}
_SUFFIXES |= {"pbm", "pgm", "ppm", "pnm"}
_SUFFIXES |= {"heic", "heif", "jxl"}  # These cannot be decoded here, but must not go missing from a folder unnoticed.


class ImageHeader(NamedTuple):
    """What the start of an image file says."""

    suffix: str
    height: int
    width: int
    # The rest is for JPEG, and `turned` for TIFF too.
    length: int = 0  # How many bytes all this was read from.
    components: int = 0
    turned: bool = False  # EXIF says that it is not stored upright.
    height_offset: int | None = None  # Where the height is, if the rows are stored in one unbroken run.


def is_named_as_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _SUFFIXES and "." in name


def image_header(data: bytes) -> ImageHeader:
    parse = _jpeg if data[:2] == b"\xff\xd8" else _other_parser(data)
    try:
        header = parse(data)
    except (struct.error, LookupError, ValueError):
        raise FormatError("cannot decode the image: its header is damaged or cut off") from None
    if not header.height or not header.width:
        raise FormatError(f"cannot decode the image: its header gives it {header.width}x{header.height} pixels")
    return header


def _other_parser(data: bytes) -> Callable[[bytes], ImageHeader]:
    for signature, parse in _OTHERS.items():
        if re.match(signature, data, re.DOTALL):
            return parse
    raise FormatError(
        f"cannot decode the image: it is no JPEG, PNG, WebP, GIF, BMP, TIFF, PNM, JPEG 2000 or AVIF; {describe(data)}"
    )


def _jpeg(data: bytes) -> ImageHeader:
    at, frame, turned, restarts = 2, 0, False, False
    while True:
        at = data.index(0xFF, at)  # Decoders tolerate stray bytes between segments.
        marker = data[at + 1]
        if marker == 0xFF or marker in _WITHOUT_LENGTH:
            at += 1
            continue
        if marker == _SCAN and frame:
            height, width, components = struct.unpack_from(">HHB", data, frame + 5)
            one_pass = data[frame + 1] in _BASELINE and data[at + 4] == components and not restarts
            return ImageHeader(".jpg", height, width, at + 5, components, turned, frame + 5 if one_pass else None)
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _FRAME_STARTS:
            frame = frame or at
        elif marker == _RESTART_INTERVAL:
            restarts = True
        elif marker == _APP1 and data[at + 4 : at + 10] == b"Exif\0\0":
            with contextlib.suppress(struct.error):
                turned |= _tiff_tags(data[at + 10 : end]).get(_TIFF_ORIENTATION, 1) != 1
        at = end


def jpeg_without_extras(data: bytes) -> bytes:
    """A JPEG whose header is sound, without the stray bytes and the metadata that a decoder might complain of."""
    at, kept = 2, [data[:2]]
    while True:
        at = data.index(0xFF, at)
        marker = data[at + 1]
        if marker == _SCAN:
            break
        if marker == 0xFF or marker in _WITHOUT_LENGTH:
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if not 0xE0 <= marker < _ADOBE:
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, data[at:]])


def _tiff_tags(data: bytes) -> dict[int, int]:
    """The short and long values of the first directory."""
    order = "<" if data[:2] == b"II" else ">"
    (start,) = struct.unpack_from(f"{order}I", data, 4)
    (count,) = struct.unpack_from(f"{order}H", data, start)
    tags: dict[int, int] = {}
    for at in range(start + 2, min(start + 2 + 12 * count, len(data) - 11), 12):
        tag, kind = struct.unpack_from(f"{order}HH", data, at)
        tags.setdefault(tag, struct.unpack_from(order + ("H" if kind == 3 else "I"), data, at + 8)[0])
    return tags


def _tiff(data: bytes) -> ImageHeader:
    tags = _tiff_tags(data)
    return ImageHeader(".tif", tags[_TIFF_HEIGHT], tags[_TIFF_WIDTH], turned=tags.get(_TIFF_ORIENTATION, 1) != 1)


def _fixed(suffix: str, form: str, data: bytes, offset: int) -> ImageHeader:
    width, height = struct.unpack_from(form, data, offset)
    return ImageHeader(suffix, abs(height), abs(width))


def _webp(data: bytes) -> ImageHeader:
    if data[12:16] == b"VP8X":
        width, height = (1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return ImageHeader(".webp", height, width)


def _pnm(data: bytes) -> ImageHeader:
    if not (match := _PNM.match(data[:4096])):
        raise ValueError
    return ImageHeader(".pnm", int(match[2]), int(match[1]))


def _jpeg_2000(data: bytes) -> ImageHeader:
    return _fixed(".jp2", ">II", data, data.index(b"\xff\x4f\xff\x51") + 8)


def _avif(data: bytes) -> ImageHeader:
    boxes = data[: data.index(b"mdat")]  # The image may be a grid, whose tiles have smaller sizes of their own.
    sizes = [_fixed(".avif", ">II", data, match.end() + 4) for match in re.finditer(b"ispe", boxes)]
    return max(sizes, key=lambda size: size.height * size.width)


_OTHERS: dict[bytes, Callable[[bytes], ImageHeader]] = {
    rb"\x89PNG": lambda data: _fixed(".png", ">II", data, 16),
    rb"RIFF....WEBP": _webp,
    rb"GIF8[79]a": lambda data: _fixed(".gif", "<HH", data, 6),
    rb"BM": lambda data: _fixed(".bmp", "<HH" if data[14] == 12 else "<ii", data, 18),
    rb"II\*\0|MM\0\*": _tiff,
    rb"P[1-6]\s": _pnm,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": _jpeg_2000,
    rb"....ftypavi[fs]": _avif,
}
