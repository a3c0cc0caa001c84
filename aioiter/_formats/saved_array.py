"""MXNet's file of saved arrays, as far as a mean image needs: one dense float32 array."""

from __future__ import annotations

import math
import struct

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import describe

_START = struct.Struct("<QQQ")  # The magic, a reserved word, and the number of arrays.
_FILE_MAGIC = 0x112
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DEVICE_AND_TYPE = struct.Struct("<iii")
_CPU, _DENSE, _FLOAT32 = 1, 0, 0


def encode_array(name: str, array: Array) -> bytes:
    shape = struct.pack(f"<IiI{array.ndim}q", _VERSION_2, _DENSE, array.ndim, *array.shape)
    values = _DEVICE_AND_TYPE.pack(_CPU, 0, _FLOAT32) + array.astype("<f4").tobytes()
    return _START.pack(_FILE_MAGIC, 0, 1) + shape + values + struct.pack("<QQ", 1, len(name)) + name.encode()


def decode_array(data: bytes) -> Array:
    if data[:8] != struct.pack("<Q", _FILE_MAGIC):
        raise FormatError(f"this is no array saved by MXNet: {describe(data)}")
    try:
        shape, at = _shape(data, _START.size)
        if _START.unpack_from(data)[2] != 1 or _DEVICE_AND_TYPE.unpack_from(data, at)[2] != _FLOAT32:
            raise ValueError
        return np.frombuffer(data, "<f4", math.prod(shape), at + _DEVICE_AND_TYPE.size).reshape(shape)
    except (struct.error, ValueError, OverflowError):
        raise FormatError("the file is cut off, or does not hold exactly one dense float32 array") from None


def _shape(data: bytes, at: int) -> tuple[tuple[int, ...], int]:
    """The oldest files start with the rank, and have 32-bit sizes. From version 2, a kind of storage comes first."""
    version, storage = struct.unpack_from("<Ii", data, at)
    if version in (_VERSION_2, _VERSION_3) and storage != _DENSE:
        raise ValueError
    skipped = {_VERSION_1: 4, _VERSION_2: 8, _VERSION_3: 8}.get(version, 0)
    (rank,) = struct.unpack_from("<I", data, at + skipped)
    sizes = struct.Struct(f"<{rank}{'Q' if skipped else 'I'}")
    return sizes.unpack_from(data, at + skipped + 4), at + skipped + 4 + sizes.size
