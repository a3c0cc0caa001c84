"""Files of tokens: Megatron's .bin and .idx, NumPy's .npy, and flat .bin files. A document is a block."""

from __future__ import annotations

import io
import math
import os
import re
import struct
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, errors_in, missing
from aioiter._formats.diagnose import HEAD_BYTES, describe, signature
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Blocks, Chosen, File, Format
from aioiter._formats.gathering import gather

FIELD = "input_ids"
INDEX_HEADER = struct.Struct("<9sQBQQ")  # The magic, the version, the type, and the counts of sequences and bounds.
INDEX_MAGIC = b"MMIDIDX\0\0"
TYPE_CODES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # Forks disagree on 6 and 7, which are floats.
_NPY_MAGIC = b"\x93NUMPY"
_LLMC_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}  # By the magic and the version in llm.c's header.
_LLMC_HEADER_BYTES = 1024
# Tokens can be any bytes, so only these long marks show another kind of file.
_OTHER_KINDS = re.compile(
    rb"version https://git-lfs|\s*<(!doctype|html|\?xml)|PK\x03\x04|\x1f\x8b\x08[\0\x08]|\x28\xb5\x2f\xfd|MMIDIDX|PAR1",
    re.IGNORECASE,
)
_AT_ONCE = 1 << 20


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    nbytes: int


def npy_header(head: bytes, file_bytes: int) -> NpyHeader:
    """The shape must account for the file's size, so it cannot make anyone allocate more."""
    file, npy = io.BytesIO(head), np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    except Exception as error:  # NumPy lets the errors of Python's tokenizer through.
        raise FormatError(f"it has no sound .npy header: {error}", offset=0) from None
    if dtype.hasobject:
        raise FormatError("it holds pickled objects, which are never loaded", offset=0)
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize != file_bytes:
        raise FormatError(f"it is truncated or damaged: {file_bytes:,} bytes do not fit its shape {shape}", offset=0)
    return NpyHeader(shape, "F" if is_fortran else "C", dtype, file.tell())


@dataclass(frozen=True)
class Tokens(Format):
    """`dtype` is the type of a flat file's tokens. Other files state their own, and `dtype` must then agree."""

    inputs: Inputs = Inputs()  # noqa: RUF009
    dtype: np.dtype[Any] | None = None

    name = "tokens"
    suffix = ".bin"
    is_stable = True
    stores_keys = False
    may_be_compressed = False

    def matches(self, name: str, head: bytes) -> bool:
        return head.startswith(_NPY_MAGIC) or name.lower().endswith((".bin", ".npy"))

    def index_names(self, name: str) -> list[str]:
        return [os.path.splitext(name)[0] + ".idx"]

    def index(self, file: File) -> Blocks:
        for _, name in self.inputs.named:
            if name != FIELD:
                raise missing("field", name, [FIELD])
        head = file.read(0, 16384)
        index = None if head.startswith(_NPY_MAGIC) else file.index_file or file.beside(self.index_names(file.name)[0])
        offsets: Any
        if index is not None:
            with errors_in(index.name):
                dtype, offsets, sizes = _megatron_documents(index, file.size)
        else:
            dtype, start, documents = self._header(head, file.size)
            size = (file.size - start) // max(documents, 1)
            offsets, sizes = start + size * np.arange(documents), np.full(documents, size)
        if self.dtype is not None and self.dtype != dtype.newbyteorder("="):
            raise FormatError(f"its tokens are {dtype.name}, but dtype is {self.dtype.name}")
        return Blocks(offsets, sizes, about=dtype, schema={FIELD: dtype.str}, token_bytes=dtype.itemsize)

    def _header(self, head: bytes, file_bytes: int) -> tuple[np.dtype[Any], int, int]:
        """The type, where the tokens start, and how many documents of equal length they are."""
        if head.startswith(_NPY_MAGIC):
            shape, order, dtype, start = npy_header(head, file_bytes)
            if (
                dtype.kind not in "iu"
                or len(shape) not in (1, 2)
                or (len(shape) == 2 and (order == "F" or not shape[1]))
            ):
                raise FormatError(f"tokens must be a vector of integers or rows of them, not {dtype} of shape {shape}")
            return dtype, start, shape[0] if len(shape) == 2 else 1
        magic, version, count = struct.unpack_from("<3i", head.ljust(12))
        if magic in {each for each, _ in _LLMC_TYPES}:
            dtype = np.dtype(_LLMC_TYPES.get((magic, version), "V0"))
            if not dtype.itemsize or _LLMC_HEADER_BYTES + count * dtype.itemsize != file_bytes:
                raise FormatError(
                    f"its header, of llm.c's version {version}, says {count:,} tokens, which does not fit"
                )
            return dtype, _LLMC_HEADER_BYTES, 1
        if _OTHER_KINDS.match(head) or not head or (self.dtype is None and "pickle" in (signature(head) or "")):
            raise FormatError(f"not a file of tokens: {describe(head)}", offset=0)
        if self.dtype is None:
            raise FormatError('it has no .idx beside it and no header, so it needs a dtype, such as dtype="uint16"')
        if file_bytes % self.dtype.itemsize:
            raise FormatError(f"its {file_bytes:,} bytes are no whole number of {self.dtype.name} tokens")
        return self.dtype.newbyteorder("<"), 0, 1

    def decode(self, chosen: Chosen) -> Columns:
        stored, native = chosen.about, chosen.about.newbyteorder("=")
        buffer, starts, sizes = chosen.fetch()
        if len(sizes) > 1 and sizes[0] and (sizes == sizes[0]).all():  # One call copies them all.
            rows = gather(buffer, starts, int(sizes[0])).view(stored).astype(native, copy=False)
            return self.inputs.pick({FIELD: rows}, chosen.keys)
        # NumPy would drop the GIL for each copy, and winning it back takes longer than the copy.
        documents = [np.frombuffer(bytearray(each), stored).astype(native, copy=False) for each in chosen]
        return self.inputs.pick({FIELD: documents}, chosen.keys)


def _megatron_documents(index: File, file_bytes: int) -> tuple[np.dtype[Any], Indices, Array]:
    """The type, and each document's offset and size. It is read in parts, as it may list hundreds of millions."""
    head = index.read(0, HEAD_BYTES)
    if not head.startswith(INDEX_MAGIC) or len(head) < INDEX_HEADER.size:
        raise FormatError(f"not an index of Megatron's: {describe(head)}", offset=0)
    _, version, code, sequences, bounds = INDEX_HEADER.unpack_from(head)
    if version != 1 or code not in TYPE_CODES:
        raise FormatError(f"it has version {version} and type {code}, but only version 1 and integers can be read")
    pointers_at = INDEX_HEADER.size + 4 * sequences
    bounds_at = pointers_at + 8 * sequences
    if not bounds or index.size - (bounds_at + 8 * bounds) not in (0, sequences):  # Each sequence may have a mode.
        raise FormatError(f"it is truncated or damaged: {index.size:,} bytes do not fit {sequences:,} sequences")

    def numbers(start: int, kind: str, first: int, end: int) -> Indices:
        size = np.dtype(kind).itemsize
        return np.frombuffer(index.read(start + size * first, size * (end - first)), kind).astype(np.int64)

    dtype = np.dtype(TYPE_CODES[code])
    offsets = np.empty(bounds - 1, np.int64)
    sizes = np.empty(bounds - 1, np.uint32)
    reached = offset = 0  # The sequences and the bytes that the documents so far cover.
    for at in range(0, bounds - 1, _AT_ONCE):
        edges = numbers(bounds_at, "<i8", at, min(at + _AT_ONCE + 1, bounds))
        if edges[0] != reached or edges[-1] > sequences or not is_ascending(edges):
            raise FormatError("it is damaged: its documents are out of order")
        lengths = numbers(INDEX_HEADER.size, "<i4", reached, int(edges[-1]))
        starts = np.append(offset, offset + (lengths * dtype.itemsize).cumsum())
        if lengths.min(initial=0) < 0 or not np.array_equal(
            starts[:-1], numbers(pointers_at, "<i8", reached, int(edges[-1]))
        ):
            raise FormatError("it is damaged: its sequences do not follow one another")
        starts = starts[edges - reached]
        if np.diff(starts).max() >= 2**32:
            raise FormatError("a document may have at most 4 GiB")
        offsets[at : at + _AT_ONCE], sizes[at : at + _AT_ONCE] = starts[:-1], np.diff(starts)
        reached, offset = int(edges[-1]), int(starts[-1])
    if (reached, offset) != (sequences, file_bytes):
        raise FormatError(f"its documents have {offset:,} bytes, but the .bin has {file_bytes:,}, so one is cut off")
    return dtype, offsets, sizes
