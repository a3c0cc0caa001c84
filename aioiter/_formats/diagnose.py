"""Say what a file is, when it is not what was expected."""

from __future__ import annotations

import codecs
import re

HEAD_BYTES = 512  # This is enough for everything that is recognised here.

CUT_OFF = "the file is truncated: it is cut off inside this record; copy or download it again"

_SIGNATURES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data itself; fetch that with `git lfs pull`",
    rb"\x0a\x23\xd7\xce": "it is a RecordIO file; read it with RecordReader",
    rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x10]": "it is an IDX file; read it with IdxReader",
    rb"(\xef\xbb\xbf)?\s*\d+[ \t]+\d+[ \t]*(\r|\n|$)": (
        "it is the text index of a RecordIO file; give the .rec beside it to RecordReader"
    ),
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"\xfd7zXZ": "it is compressed with xz; unpack it first",
    rb"BZh\d1AY": "it is compressed with bzip2; unpack it first",
    rb"\x28\xb5\x2f\xfd": "it is compressed with Zstandard; unpack it first",
    rb"PK\x03\x04": "it is a zip archive; unpack it first",
    rb"(?s).{257}ustar": "it is a tar archive; unpack it first, or read its samples with TarReader",
    rb"7z\xbc\xaf": "it is a 7-Zip archive; unpack it first",
    rb"Rar!\x1a": "it is a RAR archive; unpack it first",
    rb"\x80[\x02-\x05][\x95}\](c]": "it is a Python pickle, as the .bin files of face benchmarks are",
    rb"\x89HDF": "it is an HDF5 file; give its data sets, opened with h5py, to ArrayReader",
    rb"PAR1": "it is a Parquet file; read it with ParquetReader",
    rb"ARROW1": "it is an Arrow file; read it with ArrowReader",
    rb"MMIDIDX\0": "it is the index of one of Megatron's token files; give the .bin beside it to TokenReader",
    rb"\x93NUMPY": "it is a NumPy file; give numpy.load's result to ArrayReader",
    rb"\xff\xd8\xff|\x89PNG": "it is a single image",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
}


class Incomplete(Exception):
    """The record is at least `needed` bytes long, which is more than was given."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def signature(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it is of a kind that is often mixed up with ours."""
    return next((meaning for pattern, meaning in _SIGNATURES.items() if re.match(pattern, head)), None)


def recognise(head: bytes) -> str | None:
    """As `signature`, and any other text too."""
    text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(head[:128])
    is_text = text.strip() and "\ufffd" not in text and "".join(text.split()).isprintable()
    return signature(head) or (f"it is text that starts {text[:60]!r}" if is_text else None)


def describe(head: bytes) -> str:
    return recognise(head) or (f"it starts with the bytes {head[:8].hex(' ')}" if head else "it is empty")
