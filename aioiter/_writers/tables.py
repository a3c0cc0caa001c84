"""The outputs for JSON Lines, Parquet and Megatron's token files, and how samples are encoded for each."""

from __future__ import annotations

import array
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath
from aioiter._core.arrays import Array
from aioiter._core.extras import needs_extra
from aioiter._formats import tokens
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._formats.tokens import Tokens
from aioiter._items.samples import Sample, is_absent
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.shards import Output, Record

_ROW_GROUP_BYTES = 8 << 20  # A block shuffle mixes whole row groups, so they are kept small.


def fields_of(sample: Sample) -> dict[str, Any]:
    """A dict gives its entries, and a bare value the field "data" or "label"."""
    fields: dict[str, Any] = {}
    for role, part in ("data", sample.data), ("label", sample.label):
        if isinstance(part, tuple) and part:
            raise TypeError(
                f"the {role} of key {sample.key} is a tuple, whose parts have no names to store; make it a dict"
            )
        own = dict(part) if isinstance(part, Mapping) else {} if is_absent(part) else {role: part}
        if both := fields.keys() & own.keys():
            raise ValueError(f"the data and the label of key {sample.key} both have {min(both)!r}; rename one")
        fields |= own
    return fields


def plain(value: Any) -> Any:
    """For `json.dumps`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON cannot hold {type(value).__name__}; write .parquet, or convert it with map")


class JsonlOutput(Output):
    format = Jsonl()

    @staticmethod
    def encode(samples: list[Sample]) -> list[Any]:
        encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=plain, separators=(",", ":"))
        return [Record(f"{encoder.encode(fields_of(sample))}\n".encode()) for sample in samples]

    def _list(self, file: IndexedFile, record: Record) -> None:
        assert file.index is not None
        file.index.write(b"%d %d\n" % (file.size, len(record.content)))

    def _end(self, file: IndexedFile) -> None:
        self._list(file, Record(b""))


def _tokens_of(sample: Sample) -> Array:
    fields = {name: each for name, each in fields_of(sample).items() if name != "attention_mask" or not np.all(each)}
    values = np.asarray(next(iter(fields.values()), None))
    if len(fields) != 1 or values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        raise ValueError(
            f"a .bin holds one vector of integers for each sample, but key {sample.key} has {list(fields)}"
        )
    return values


class TokenOutput(Output):
    """All shards need one type, which the first sample decides: its own if that is small, and otherwise int32."""

    format = Tokens()

    def __init__(self, path: StrPath, shard_bytes: int | None) -> None:
        super().__init__(path, shard_bytes)
        self._dtype: np.dtype[Any] | None = None
        self._lengths = array.array("i")

    @staticmethod
    def encode(samples: list[Sample]) -> list[Any]:
        return list(map(_tokens_of, samples))

    def store(self, values: Array, *, keeps_keys: bool) -> None:
        if self._dtype is None and len(values):
            self._dtype = np.dtype("<u2" if values.dtype == np.uint16 else "<i4")
        stored = values.astype(self._dtype or "<i4")
        if not np.array_equal(stored, values):
            raise ValueError(f"the tokens so far are {stored.dtype}, which cannot hold {values[stored != values][0]}")
        self.append(Record(stored.tobytes()))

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


def _for_arrow(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _for_arrow(each) for name, each in value.items()}
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = np.asarray(value)
        return list(map(_for_arrow, value)) if value.ndim > 1 else value if value.ndim else value[()]
    return value


class _Sink:
    """A shard as pyarrow wants it."""

    closed = False

    def __init__(self, file: IndexedFile) -> None:
        self._file = file

    def write(self, content: Any) -> None:
        if not self.closed:
            self._file.write(bytes(content))


class ParquetOutput(Output):
    """The first row group decides the types. Later ones are cast to those, which fails if a value would change."""

    format = Parquet()

    def __init__(self, path: StrPath, shard_bytes: int | None) -> None:
        super().__init__(path, shard_bytes, index=False)
        self._group_bytes = min(_ROW_GROUP_BYTES, (shard_bytes or _ROW_GROUP_BYTES * 4) // 4)
        self._waiting: list[Any] = []
        self._waiting_bytes = 0
        self._schema: Any = None
        self._writer: Any = None
        self._sink: _Sink | None = None

    @staticmethod
    def encode(samples: list[Sample]) -> list[Any]:
        with needs_extra("parquet", "Parquet"):
            import pyarrow
        rows = list(map(fields_of, samples))
        for sample, row in zip(samples, rows, strict=True):
            if row.keys() != rows[0].keys():
                raise ValueError(f"key {sample.key} has the fields {list(row)}, and an earlier sample {list(rows[0])}")
        try:
            return [pyarrow.table({name: [_for_arrow(row[name]) for row in rows] for name in rows[0]})]
        except (pyarrow.ArrowException, OverflowError) as error:
            raise ValueError(f"the samples from key {samples[0].key} on do not fit a table: {error}") from None

    def store(self, encoded: Any, *, keeps_keys: bool) -> None:
        self._waiting.append(encoded)
        self._waiting_bytes += encoded.nbytes
        if self._waiting_bytes >= self._group_bytes:
            self._flush()

    def finish(self) -> None:
        self._flush()
        super().finish()

    def discard(self) -> None:
        if self._sink is not None:  # pyarrow writes the footer when its writer is collected.
            self._sink.closed = True
        super().discard()

    def _flush(self) -> None:
        import pyarrow

        if not self._waiting:
            return
        tables, self._waiting, self._waiting_bytes = self._waiting, [], 0
        try:
            table = pyarrow.concat_tables(tables, promote_options="permissive")
            self._schema = self._schema or table.schema
            if set(table.column_names) != set(self._schema.names) or any(
                len(each.schema) != len(table.schema) for each in tables
            ):
                raise pyarrow.ArrowInvalid("the fields differ")
            table = table.select(self._schema.names).cast(self._schema)
        except pyarrow.ArrowException as error:
            raise ValueError(
                f"the samples from position {self.count} on do not fit the earlier ones' types: {error}"
            ) from None
        rows = (
            max(len(table) * self._group_bytes // max(table.nbytes, 1), 1)
            if table.nbytes > 2 * self._group_bytes
            else len(table)
        )
        for at in range(0, len(table), rows):
            self.append(Record(table[at : at + rows], rows=min(rows, len(table) - at)))

    def _open(self, file: IndexedFile) -> Any:
        import pyarrow.parquet

        if self._writer is None:
            self._sink, file.block_rows = _Sink(file), []
            schema = self._schema or pyarrow.schema([])
            self._writer = pyarrow.parquet.ParquetWriter(
                self._sink, schema, compression="zstd", write_page_checksum=True
            )
        return self._writer

    def _put(self, file: IndexedFile, record: Record) -> None:
        self._open(file).write_table(record.content, row_group_size=record.rows)
        assert file.block_rows is not None
        file.block_rows.append(record.rows)

    def _end(self, file: IndexedFile) -> None:
        self._open(file).close()
        self._writer = None
