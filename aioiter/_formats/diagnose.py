"""Say what a file is, when it is not what was expected."""

from __future__ import annotations

import codecs
import re

HEAD_BYTES = 128  # enough for everything recognised here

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
    rb"\x93NUMPY": "it is a NumPy file; give numpy.load's result to ArrayReader",
    rb"\xff\xd8\xff|\x89PNG": "it is a single image",
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
}


def signature(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it is of a kind that is often mixed up with ours."""
    return next((meaning for pattern, meaning in _SIGNATURES.items() if re.match(pattern, head)), None)


def recognise(head: bytes) -> str | None:
    """As `signature`, and any other text too."""
    text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(head[:HEAD_BYTES])
    is_text = text.strip() and "\ufffd" not in text and "".join(text.split()).isprintable()
    return signature(head) or (f"it is text that starts {text[:60]!r}" if is_text else None)


def describe(head: bytes) -> str:
    return recognise(head) or (f"it starts with the bytes {head[:8].hex(' ')}" if head else "it is empty")
