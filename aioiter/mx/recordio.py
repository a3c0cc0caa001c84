"""MXNet's `mx.recordio`."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError, warn
from aioiter._formats.recordio.frames import IRHeader, encode_header, unpack
from aioiter.mx._record_files import MXIndexedRecordIO, MXRecordIO

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


def pack(header: Any, s: bytes) -> bytes:
    """A record's payload. The header's `flag` is replaced: by 0 for a number, else by the label's length."""
    _, label, id, id2 = header
    return b"".join([encode_header(label, id, id2), s])


def pack_img(header: Any, img: Array, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`img` is BGR. For PNG, `quality` is the level of compression."""
    from aioiter.image._codec import encode

    return pack(header, encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array | None]:
    """The image is BGR, or None if it cannot be decoded. `iscolor` is one of OpenCV's IMREAD flags."""
    from aioiter.image._codec import decode_as_stored

    header, content = unpack(s)
    if not content:
        raise FormatError("the record has no content to decode", key=header.id)
    if (image := decode_as_stored(content, iscolor)) is None:
        warn(f"unpack_img cannot decode the record with the id {header.id}, so its image is None, as in MXNet")
    return header, image
