"""Write an array as an IDX file."""

from __future__ import annotations

import contextlib
import gzip
import lzma
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aioiter._core.arguments import StrPath
from aioiter._formats.idx import Header
from aioiter._writers.atomic import replacing
from aioiter._writers.writer import output_path

_PIECE_BYTES = 4 << 20


def write_idx(path: StrPath, array: ArrayLike) -> None:
    """Write an array as an IDX file, which appears only when it is complete.

    Args:
        path: Where it goes. A name that ends in .gz or .xz compresses it.
        array: Values of type uint8, int8, int16, int32, float32 or float64.
    """
    path, values = output_path("path", path), np.asarray(array)
    header = Header(values.dtype.newbyteorder(">"), values.shape)
    head, rows = header.encode(), np.atleast_1d(values)
    step = max(_PIECE_BYTES // max(header.item_bytes, 1), 1)
    with replacing(path) as file, _compressor(path, file) as output:
        output.write(head)
        for at in range(0, len(rows), step):
            output.write(rows[at : at + step].astype(header.dtype).tobytes())


def _compressor(path: str, file: Any) -> contextlib.AbstractContextManager[Any]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".gz":
        return gzip.GzipFile("", "wb", 6, file, mtime=0)  # so that equal arrays give equal files
    return lzma.LZMAFile(file, "wb") if suffix == ".xz" else contextlib.nullcontext(file)
