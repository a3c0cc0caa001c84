"""One RecordIO record: its frames, and the header at the start of its payload. docs/formats.md has the layout."""

from __future__ import annotations

import contextlib
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import Incomplete as Incomplete
from aioiter._formats.gathering import gather, slices

Raw: TypeAlias = bytes | memoryview

MAGIC = 0xCED7230A
MAGIC_BYTES = MAGIC.to_bytes(4, "little")
LENGTH_BITS = 29
LENGTH_MASK = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)
PARTS = ("mxnet", "concat")

FRAME = struct.Struct("<II")  # The magic, and then the kind of part and its length.
HEADER = struct.Struct("<IfQQ")  # The flag, the label, the id and the second id.


class IRHeader(NamedTuple):
    """A record's header. `flag` is the length of the label's vector, or 0 if the label is a number."""

    flag: int
    label: Any
    id: int
    id2: int


@dataclass(slots=True)
class Records:
    """Decoded records. Labels are packed little-endian float32; rows that failed are empty."""

    contents: list[bytes] = field(default_factory=list)
    labels: list[bytes] = field(default_factory=list)
    errors: dict[int, FormatError] = field(default_factory=dict)
    incomplete: dict[int, int] = field(default_factory=dict)  # The bytes that are needed, by row.


def decode(
    buffer: Array, starts: Indices, sizes: Indices, *, header: bool, parts: str, contents: bool = True
) -> Records:
    """Decode records, each from a range of the buffer that starts at its first frame and may go on past its end."""
    view = buffer.data
    magic, length, flag, label = gather(buffer, starts, 16).view("<u4").T.astype(np.int64)
    skipped = HEADER.size + 4 * flag if header else 0
    # Sound single-frame records are sliced with no further Python. The others come out empty, and are redone.
    needed = length if contents else skipped
    usual = (magic == MAGIC) & (skipped <= length) & (length <= LENGTH_MASK) & (needed <= (sizes - 8) // 4 * 4)
    firsts = starts + (8 + skipped) * usual
    records = Records(
        slices(view, firsts, starts + (8 + length) * usual) if contents else [b""] * len(starts),
        label.astype("<u4").view("V4").tolist(),
    )
    if header and flag.any():
        records.labels = slices(view, starts + np.where(flag, 32, 12), np.where(flag, firsts, starts + 16))
    for row in (~usual).nonzero()[0].tolist():
        records.labels[row] = b""
        try:
            payload, _ = unframe(view[starts[row] : starts[row] + sizes[row]], parts)
            records.labels[row], content = split_header(payload) if header else (b"", payload)
            records.contents[row] = bytes(content)
        except Incomplete as more:
            records.incomplete[row] = more.needed
        except FormatError as error:
            records.errors[row] = error.with_traceback(None)
    return records


def unframe(raw: Raw, parts: str) -> tuple[Raw, int]:
    """The payload of the record that `raw` starts with, and the number of bytes that the record takes up."""
    view, at = memoryview(raw), 0
    pieces: list[memoryview] = []
    while True:
        if len(view) < at + 8:
            raise Incomplete(at + 8)
        magic, word = FRAME.unpack_from(view, at)
        kind, length = word >> LENGTH_BITS, word & LENGTH_MASK
        if fault := frame_fault(magic, kind, length, continues=bool(pieces), parts=parts):
            raise FormatError(fault)
        end = at + frame_bytes(length)
        if len(view) < end:
            raise Incomplete(end)
        pieces.append(view[at + 8 : at + 8 + length])
        if kind == WHOLE:
            return pieces[0], end
        if kind == LAST:
            return (MAGIC_BYTES if parts == "mxnet" else b"").join(pieces), end
        at = end


def frame_bytes(length: int) -> int:
    return 8 + length + -length % 4


def frame_fault(magic: int, kind: int, length: int, *, continues: bool, parts: str) -> str | None:
    """What is wrong with a frame that should start a record, or continue one."""
    if magic != MAGIC:
        what = "the record's next part is missing" if continues else "no record starts here"
        return f"{what} (found {magic.to_bytes(4, 'little').hex(' ')} in place of the magic); the file is damaged"
    if kind not in ((MIDDLE, LAST) if continues else (WHOLE, FIRST)):
        return f"a frame of kind {kind} cannot {'continue' if continues else 'start'} a record; the file is damaged"
    if parts == "mxnet" and kind in (FIRST, MIDDLE) and length % 4:
        return (
            "the record is split where MXNet never splits one. If another writer, such as SageMaker's, cut it "
            'by size, pass parts="concat"'
        )
    return None


def header_bytes(flag: int, payload_bytes: int) -> int:
    """The size of a header with its labels, which must fit in the payload."""
    size = HEADER.size + 4 * flag
    if payload_bytes < size:
        wanted = "a header" if payload_bytes < HEADER.size else f"the {flag:,} labels that its header claims"
        raise FormatError(
            f"the record's {payload_bytes:,} bytes cannot hold {wanted}. If the file's records have no MXNet header, "
            "as SageMaker's do not, open it with RecordReader and pass header=False"
        )
    return size


def split_header(payload: Raw) -> tuple[bytes, Raw]:
    """A payload's packed label, and its content."""
    flag = int.from_bytes(payload[:4], "little")
    end = header_bytes(flag, len(payload))
    return bytes(payload[HEADER.size : end] if flag else payload[4:8]), payload[end:]


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the content of the payload `s`. The label is a number, or a read-only vector."""
    label, content = split_header(s)
    flag, scalar, id, id2 = HEADER.unpack_from(s)
    return IRHeader(flag, np.frombuffer(label, "<f4") if flag else scalar, id, id2), bytes(content)


def ids_at(buffer: Array, starts: Indices, sizes: Indices, parts: str) -> Indices:
    """The id in each record's header. It means nothing for a record that has none."""
    heads = gather(buffer, starts, 24)
    ids: Indices = heads[:, 16:].copy().view("<i8").ravel()
    for row in np.flatnonzero((heads[:, 7] >> (LENGTH_BITS - 24) != WHOLE) & (sizes > 0)).tolist():
        with contextlib.suppress(Incomplete, FormatError):  # The header itself may be split.
            payload, _ = unframe(buffer.data[starts[row] : starts[row] + sizes[row]], parts)
            ids[row] = int.from_bytes(payload[8:16], "little", signed=True)
    return ids


def has_vector_label(head: Raw) -> bool:
    """Whether the sound record that starts with `head` stores its label as a vector, even one of a single value."""
    return any(head[8:12])


def encode_header(label: object, id: int, id2: int) -> bytes:
    """A number is stored in the header itself, and anything else as a vector after it."""
    if not (0 <= id < 2**64 and 0 <= id2 < 2**64):
        raise ValueError(f"a record's ids must be from 0 to 2**64 - 1, not {id} and {id2}")
    vector = np.asarray(label, "<f4")
    if np.isscalar(label):
        return HEADER.pack(0, float(vector), id, id2)
    return HEADER.pack(vector.size, 0, id, id2) + vector.tobytes()


def check_payload_size(size: int) -> None:
    if size > LENGTH_MASK:
        raise ValueError(f"a record holds at most {LENGTH_MASK:,} bytes, not {size:,}")


def frame(*pieces_of_payload: bytes | bytearray | memoryview) -> bytes:
    """The bytes that store a payload: it is cut at each aligned magic, which a reader puts back."""
    check_payload_size(sum(memoryview(piece).nbytes for piece in pieces_of_payload))
    payload = b"".join(pieces_of_payload)
    cuts = (4 * np.flatnonzero(np.frombuffer(payload, "<u4", len(payload) // 4) == MAGIC)).tolist()
    kinds = [FIRST, *[MIDDLE] * (len(cuts) - 1), LAST] if cuts else [WHOLE]
    view = memoryview(payload)
    pieces: list[Raw] = []
    for kind, before, end in zip(kinds, [-4, *cuts], [*cuts, len(payload)], strict=True):
        piece = view[before + 4 : end]
        pieces += FRAME.pack(MAGIC, kind << LENGTH_BITS | len(piece)), piece
    return b"".join([*pieces, bytes(-len(payload) % 4)])
