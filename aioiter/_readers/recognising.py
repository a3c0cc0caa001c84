"""Tell the format of a file, from its first bytes or its name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.arrow import Arrow
from aioiter._formats.diagnose import HEAD_BYTES, describe
from aioiter._formats.fields import Inputs
from aioiter._formats.format import Format
from aioiter._formats.idx_items import Idx
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._formats.recordio.format import RecordIO
from aioiter._formats.tar.format import Tar
from aioiter._formats.tfrecord.format import TFRecord
from aioiter._formats.tokens import Tokens
from aioiter._storage.compression import COMPRESSED_SUFFIXES, compression_of, inflated
from aioiter._storage.files import Files


def built_in_formats(inputs: Inputs) -> list[Format]:
    return [RecordIO(), *formats_that_pick(inputs), Idx()]


def formats_that_pick(inputs: Inputs) -> list[Format]:
    """These decode only the fields that `inputs` names."""
    return [Tar(inputs), TFRecord(inputs), Parquet(inputs), Arrow(inputs), Tokens(inputs), Jsonl(inputs)]


def built_in_format_of(name: str, files: Files, cancel: CancelToken) -> Format:
    formats = built_in_formats(Inputs())
    if stored := recognise_format(files, name, formats, cancel):
        return stored
    head = files.read_at(files.stat(name, cancel), 0, HEAD_BYTES, cancel)
    if head.startswith(b"\0\0") or compression_of(head) or head[2:4] == b"\0\0":
        return Idx()  # It says best what is wrong with such a file.
    known = ", ".join(each.name for each in formats)
    raise FormatError(f"not a file of a known format ({known}): {describe(head)}", path=name)


def is_built_in_shard(files: Files, cancel: CancelToken, name: str) -> bool:
    return any(is_of_format(files, each, cancel, name) for each in built_in_formats(Inputs()))


def is_of_format(files: Files, stored: Format, cancel: CancelToken, name: str) -> bool:
    """A data set's folder also holds lists, metadata and benchmarks."""
    if not stored.may_be_shard(plain_name(name)):
        return False
    with contextlib.suppress(ModuleNotFoundError):
        if stored.matches(plain_name(name), b""):
            return True
    return recognise_format(files, name, [stored], cancel) is not None


def recognise_format(files: Files, name: str, formats: Sequence[Format], cancel: CancelToken) -> Format | None:
    """By the file's first bytes, inflated if need be. Where those are damaged or say nothing, by its name."""
    file = files.stat(name, cancel)
    heads = [files.read_at(file, 0, HEAD_BYTES, cancel)]
    if compression_of(heads[0]):
        with contextlib.suppress(FormatError):
            heads.append(next(inflated(files.chunks(file, cancel)), b"")[:HEAD_BYTES])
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
    return None if kind is None or stored.matches("", head) else kind
