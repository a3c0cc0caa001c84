"""The outputs for JSON Lines and Megatron's token files, and how samples are encoded for each."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath
from aioiter._core.arrays import Array
from aioiter._formats import tokens
from aioiter._formats.json_text import json_text
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.tokens import Tokens
from aioiter._items.samples import Sample, entries_of
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.journal import Finished
from aioiter._writers.shards import Output, Record


def fields_of(sample: Sample) -> dict[str, Any]:
    """A dict gives its entries, and a bare value the field "data" or "label"."""
    for role, part in ("data", sample.data), ("label", sample.label):
        if isinstance(part, tuple) and part:
            raise TypeError(f"the {role} is a tuple, whose parts have no names to store; make it a dict")
    return entries_of(sample)


class JsonlOutput(Output):
    format = Jsonl()

    @staticmethod
    def encode(sample: Sample) -> bytes:
        return f"{json_text(fields_of(sample))}\n".encode()

    def _list(self, file: IndexedFile, record: Record) -> None:
        if file.index is not None:
            file.index.write(b"%d %d\n" % (file.size, len(record.content)))

    def _end(self, file: IndexedFile) -> None:
        self._list(file, Record(b""))


def _tokens_of(sample: Sample) -> Array:
    fields = {name: each for name, each in fields_of(sample).items() if name != "attention_mask" or not np.all(each)}
    values = np.asarray(next(iter(fields.values()), None))
    if len(fields) != 1 or values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        what = (
            f"{next(iter(fields))!r} is {values.dtype} of shape {values.shape}"
            if len(fields) == 1
            else f"it has {list(fields)}"
        )
        raise ValueError(f"a .bin holds one vector of integers for each row, but {what}")
    return values


class TokenOutput(Output):
    """All shards need one type, which the first sample decides: its own if that is small, and otherwise int32."""

    format = Tokens()

    def __init__(self, path: StrPath, shard_bytes: int | None) -> None:
        super().__init__(path, shard_bytes)
        self._dtype: np.dtype[Any] | None = None
        self._lengths = array.array("i")

    @staticmethod
    def encode(sample: Sample) -> Array:
        return _tokens_of(sample)

    @property
    def _state(self) -> str | None:
        return None if self._dtype is None else self._dtype.str

    def _adopt(self, file: IndexedFile, shard: Finished) -> None:
        super()._adopt(file, shard)
        self._dtype = np.dtype(shard.state)

    def _record_of(self, values: Array, keeps_keys: bool) -> Record:
        if self._dtype is None and len(values):
            self._dtype = np.dtype("<u2" if values.dtype == np.uint16 else "<i4")
        stored = values.astype(self._dtype or "<i4")
        if not np.array_equal(stored, values):
            raise ValueError(f"the tokens so far are {stored.dtype}, which cannot hold {values[stored != values][0]}")
        return Record(stored.tobytes())

    def _list(self, file: IndexedFile, record: Record) -> None:
        self._lengths.append(len(record.content) // self._dtype.itemsize if self._dtype else 0)

    def _end(self, file: IndexedFile) -> None:
        assert file.index is not None
        dtype = self._dtype = self._dtype or np.dtype("<i4")
        lengths, self._lengths = np.array(self._lengths, "<i4"), array.array("i")
        file.tokens = file.size // dtype.itemsize
        code = next(code for code, kind in tokens.TYPE_CODES.items() if kind == dtype)
        file.index.write(tokens.INDEX_HEADER.pack(tokens.INDEX_MAGIC, 1, code, len(lengths), len(lengths) + 1))
        pointers = (lengths.cumsum(dtype="<i8") - lengths) * dtype.itemsize
        for each in lengths, pointers, np.arange(len(lengths) + 1, dtype="<i8"):
            file.index.write(each.tobytes())
