"""Write an array as an IDX file."""

from __future__ import annotations

import contextlib
import itertools

import numpy as np
from numpy.typing import ArrayLike

from aioiter._core.arguments import StrPath
from aioiter._formats.idx import Header
from aioiter._storage.compression import compressor_for
from aioiter._writers.atomic import replacing
from aioiter._writers.shards import output_path

_PIECE_BYTES = 4 << 20


def write_idx(path: StrPath, array: ArrayLike) -> None:
    """Write an array as an IDX file, which appears only when it is complete.

    Args:
        path: Where it goes. A name that ends in .gz, .xz, .bz2 or .zst compresses it.
        array: Values of type uint8, int8, int16, int32, float32 or float64.
    """
    with contextlib.ExitStack() as outputs:
        add_idx(outputs, path, array)


def add_idx(outputs: contextlib.ExitStack, path: StrPath, array: ArrayLike) -> None:
    """Write a complete file, which gets its name when `outputs` is closed."""
    path, values = output_path("path", path), np.asarray(array)
    header = Header(values.dtype.newbyteorder(">"), values.shape)
    head, rows = header.encode(), np.atleast_1d(values)
    step = max(_PIECE_BYTES // max(header.item_bytes, 1), 1)
    compressor = compressor_for(path)
    pieces = (rows[at : at + step].astype(header.dtype).tobytes() for at in range(0, len(rows), step))
    file = outputs.enter_context(replacing(path))
    for piece in itertools.chain([head], pieces):
        file.write(piece if compressor is None else compressor.compress(piece))
    if compressor is not None:
        file.write(compressor.flush())
    file.finish()
