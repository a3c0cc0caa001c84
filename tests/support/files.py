"""Test files, written with nothing of aioiter's so that the two can disagree."""

import glob
import struct
from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).parent.parent / "golden"
MAGIC = b"\x0a\x23\xd7\xce"
IDX_CODES = {"uint8": 0x08, "int8": 0x09, "int16": 0x0B, "int32": 0x0C, "float32": 0x0D, "float64": 0x0E}


def part(kind, data):
    return MAGIC + struct.pack("<I", kind << 29 | len(data)) + data + bytes(-len(data) % 4)


def framed(payload):
    pieces = [b""]
    for at in range(0, len(payload), 4) if MAGIC in payload else ():
        word = payload[at : at + 4]
        pieces[-1:] = [pieces[-1], b""] if word == MAGIC else [pieces[-1] + word]
    if len(pieces) == 1:
        return part(0, payload)
    return part(1, pieces[0]) + b"".join(part(2, piece) for piece in pieces[1:-1]) + part(3, pieces[-1])


def packed(label, content, id=0):
    if np.isscalar(label):
        return struct.pack("<IfQQ", 0, label, id, 0) + content
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + content


def write_records(path, records, keys=None, index=True):
    """`records` are (label, content) pairs. Returns their offsets."""
    keys = range(len(records)) if keys is None else keys
    frames = [framed(packed(label, content, key)) for key, (label, content) in zip(keys, records, strict=True)]
    offsets = np.cumsum([0, *map(len, frames)]).tolist()[:-1]
    path.write_bytes(b"".join(frames))
    if index:
        path.with_suffix(".idx").write_text("".join(f"{key}\t{at}\n" for key, at in zip(keys, offsets, strict=True)))
    return offsets


def content(number, size=20):
    return (b"%d;" % number * size)[: size + number % 4]


def numbered(path, count, size=20, index=True, first=0):
    """Records whose label is their number, and whose content follows from it."""
    write_records(path, [(number, content(number, size)) for number in range(first, first + count)], index=index)
    return path


def offsets_of(path):
    return [int(line.split()[1]) for line in path.with_suffix(".idx").read_text().splitlines()]


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_CODES[array.dtype.name], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def face_records(counts, rounded_from=1):
    """The (key, label, content) of a face set with this many images of each identity, with key 0 last."""
    bounds = np.cumsum([rounded_from, *counts]).tolist()
    images = [(key, [who, 0], content(key)) for who in range(len(counts)) for key in range(*bounds[who : who + 2])]
    ranges = [(bounds[-1] + who, bounds[who : who + 2], b"") for who in range(len(counts))]
    return [*images, *ranges, (0, [bounds[-1], bounds[-1] + len(counts)], b"")]


def write_keyed(path, records):
    write_records(path, [record[1:] for record in records], [record[0] for record in records])
    return path


def snapshot(folder):
    """Everything under the folder, by relative name: a file's bytes, or None for a folder."""
    return {str(path.relative_to(folder)): None if path.is_dir() else path.read_bytes() for path in folder.rglob("*")}


def scratch_files(temporary, pattern="*"):
    """Unlike `Path.glob`, this passes over a folder that is removed while it looks."""
    names = glob.glob(f"aioiter-scratch*/*/{pattern}", root_dir=temporary, include_hidden=True)
    return [temporary / name for name in names]
