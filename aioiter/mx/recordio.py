"""MXNet's `mx.recordio`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError, warn
from aioiter._formats.recordio import frames as _format
from aioiter.mx._record_files import MXIndexedRecordIO, MXRecordIO

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class IRHeader(NamedTuple):
    """A record's header. `flag` is the length of the label's vector, or 0 if the label is a number."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record's payload. The header's `flag` is replaced: by 0 for a number, else by the label's length."""
    _, label, id, id2 = header
    return b"".join([_format.encode_header(label, id, id2), s])


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the content of the payload `s`. The label is a number, or a read-only vector."""
    label, content = _format.split_header(s)
    flag, scalar, id, id2 = _format.HEADER.unpack_from(s)
    return IRHeader(flag, np.frombuffer(label, "<f4") if flag else scalar, id, id2), bytes(content)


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
