"""Tell the format of a file, from its first bytes or its name."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.urls import join
from aioiter._formats.arrow import Arrow
from aioiter._formats.csv.format import Csv
from aioiter._formats.diagnose import HEAD_BYTES, describe, recognise, signature
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Format
from aioiter._formats.idx_items import Idx
from aioiter._formats.json_array import JsonArray
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tar.format import Tar
from aioiter._formats.text import Text
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._formats.tokens import Tokens
from aioiter._storage.compression import COMPRESSED_SUFFIXES, compression_of, inflated
from aioiter._storage.files import Files

# What `format=` takes, and the formats that each stands for.
FORMAT_NAMES = {
    "parquet": ["Parquet"],
    "arrow": ["Arrow"],
    "jsonl": ["JSON Lines"],
    "json": ["JSON array", "JSON Lines"],
    "csv": ["CSV"],
    "tsv": ["CSV"],
    "text": ["text"],
    "tar": ["tar"],
    "tfrecord": ["TFRecord"],
    "rec": ["RecordIO"],
    "tokens": ["tokens"],
    "idx": ["IDX"],
    "images": [],
}
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_TEXT_NAME = re.compile(r"\.(txt|text|csv|tsv|tab)$", re.IGNORECASE)


def built_in_formats(inputs: Inputs) -> list[Format]:
    return [RecordIO(), *formats_that_pick(inputs), Idx(), Text()]


def formats_named(name: str | None, inputs: Inputs = Inputs()) -> list[Format]:  # noqa: B008
    return [each for each in built_in_formats(inputs) if name is None or each.name in FORMAT_NAMES[name]]


def formats_that_pick(inputs: Inputs) -> list[Format]:
    """These decode only the fields that `inputs` names."""
    return [kind(inputs) for kind in (Tar, TFRecord, Parquet, Arrow, Tokens, Csv, JsonArray, Jsonl)]


def built_in_format_of(name: str, files: Files, cancel: CancelToken, named: str | None = None) -> Format:
    formats = formats_named(named)
    stored = formats[0] if len(formats) == 1 else recognise_format(files, name, formats, cancel)
    if stored:
        return stored
    head = files.read_at(files.stat(name, cancel), 0, HEAD_BYTES, cancel)
    if head.startswith(b"\0\0") or compression_of(head) or head[2:4] == b"\0\0":
        return Idx()  # The IDX parser gives the clearest error for such a file.
    known = ", ".join(each.name for each in formats)
    raise FormatError(f"not a file of a known format ({known}): {describe(head)}", path=name)


def content_of(files: Files, name: str, cancel: CancelToken) -> Iterator[bytes]:
    """Inflated, if it is compressed."""
    file = files.stat(name, cancel)
    chunks = files.chunks(file, cancel)
    return inflated(chunks) if compression_of(files.read_at(file, 0, HEAD_BYTES, cancel)) else chunks


def recognise_format(files: Files, name: str, formats: Sequence[Format], cancel: CancelToken) -> Format | None:
    """By the file's first bytes, inflated if need be. Where those are damaged or say nothing, by its name."""
    file = files.stat(name, cancel)
    heads = [files.read_at(file, 0, HEAD_BYTES, cancel)]
    if compression_of(heads[0]):
        with contextlib.suppress(FormatError):
            heads.append(next(inflated(files.chunks(file, cancel)), b"")[:HEAD_BYTES])
    if _TEXT_NAME.search(plain_name(name)) and b"\0" not in heads[-1] and not _JSON_START.match(heads[-1]):
        heads = [b""]  # Text may start with a brace, or with what looks like a format's mark.
    for shown_name, head in [*(("", head) for head in heads), (plain_name(name), heads[-1])]:
        for stored in formats:
            with contextlib.suppress(ModuleNotFoundError):  # Without its extra, a format is known by its name alone.
                if stored.matches(shown_name, head):
                    return stored
    return None


def plain_name(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in COMPRESSED_SUFFIXES else name


def compression_around(stored: Format, head: bytes) -> str | None:
    kind = compression_of(head) if stored.may_be_compressed else None
    is_text = not signature(head) and recognise(head)  # Some of zlib's marks are letters, as in "x^2".
    return None if kind is None or is_text or stored.matches("", head) else kind


def usual_labels(path: str) -> str | None:
    """The name that MNIST's naming gives the labels of these images."""
    folder, name = os.path.split(path)
    return join(folder, name.replace("images", "labels").replace("idx3", "idx1")) if "images" in name else None
