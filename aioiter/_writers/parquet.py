"""Write Parquet. The schema widens as rows come, and what was written with a narrower one is written again."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from aioiter._core.arguments import StrPath
from aioiter._core.extras import needs_extra
from aioiter._formats.arrow_building import rows_array
from aioiter._formats.arrow_schemas import given_schema
from aioiter._formats.arrow_widening import NO_ENTRY, Misfit, by_rows, conformed, widened, without_entries
from aioiter._formats.parquet import Parquet
from aioiter._items.samples import Sample
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.journal import Finished
from aioiter._writers.shards import Output, Record, encoded_each
from aioiter._writers.tables import fields_of

_ROW_GROUP_BYTES = 8 << 20  # A block shuffle mixes whole row groups, so they are kept small.


class _Sink:
    """A shard as pyarrow wants it."""

    closed = False

    def __init__(self, file: IndexedFile) -> None:
        self._file = file

    def write(self, content: Any) -> None:
        if not self.closed:
            self._file.write(bytes(content))


class ParquetOutput(Output):
    """Rows come as arrays of structs. A `schema` of pyarrow's is the whole one, and a dict fixes just its columns."""

    format = Parquet()

    def __init__(self, path: StrPath, shard_bytes: int | None, schema: Any = None) -> None:
        super().__init__(path, shard_bytes, index=False)
        with needs_extra("parquet", "Parquet"):
            import pyarrow
        self._given = None if schema is None else given_schema(schema)
        self._is_fixed = isinstance(schema, pyarrow.Schema)
        self._metadata = schema.metadata if self._is_fixed else None
        self._type = pyarrow.struct(list(schema)) if self._is_fixed else pyarrow.null()  # Of all rows so far.
        self._group_bytes = min(_ROW_GROUP_BYTES, (shard_bytes or _ROW_GROUP_BYTES * 4) // 4)
        self._waiting: list[Any] = []
        self._waiting_bytes = 0
        self._writer: Any = None
        self._sink: _Sink | None = None
        self._written_type: Any = None  # That of the file that is open.
        self._parts: list[IndexedFile] = []  # The earlier rows of the shard under way, in narrower types.

    @property
    def settings(self) -> list[Any]:
        return [*super().settings, self._is_fixed, str(self._given)]

    def encoder(self) -> Callable[[list[Sample]], list[Any]]:
        return partial(_encoded, {each.name: each for each in self._given or ()})

    def copy_schema(self, schema: Any) -> None:
        """The rows will be those of a table that has this schema."""
        import pyarrow

        if not self._is_fixed:
            self._type = self._with_given(pyarrow.struct(list(schema)))
            self._metadata = schema.metadata and _still_true(schema.metadata, self._given.names if self._given else [])
            self._is_fixed = True

    def _with_given(self, kind: Any) -> Any:
        import pyarrow

        if self._is_fixed:
            return self._type
        if self._given is None:
            return kind
        return pyarrow.struct({each.name: each for each in [*kind, *self._given] if each.name != NO_ENTRY}.values())

    def add(self, encoded: Any, *, keeps_keys: bool) -> None:
        own = self._with_given(encoded.type)
        rows = by_rows(partial(_first_conformed, encoded, own), len(encoded))
        try:
            self._type = widened(self._type, own)
        except Misfit as misfit:
            misfit.row = next((row for row, each in enumerate(rows.to_pylist()) if _has_value(each, misfit.path)), 0)
            raise
        self._waiting.append(rows)
        self._waiting_bytes += rows.get_total_buffer_size() + len(rows)  # A column of nulls has no buffer.
        if self._waiting_bytes >= self._group_bytes:
            self._flush()

    def finish(self) -> None:
        self._flush()
        if self.count and (path := without_entries(self._type)) is not None:
            what = f"the field {'.'.join(path)!r} is always {{}}" if path else "no row has a field"
            raise ValueError(f"{self.path}: {what}, which Parquet cannot hold. Leave it out, or make it None")
        super().finish()
        if self._is_fixed or len(self._files) == 1:
            return
        first, latest = 0, _type_of(_empty_file(self._schema(), self.path))
        for number, file in enumerate(self._files):
            if self._type_in(file) != latest:
                self._replace_finished(number, self._rewritten([file], first))
            first += file.count

    def discard(self) -> None:
        if self._sink is not None:  # pyarrow writes the footer when its writer is collected.
            self._sink.closed = True
        for part in self._parts:
            part.data.discard()
        super().discard()

    def _flush(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not waiting:
            return
        for table in _with_fitting_dictionaries(self._table_of(waiting, self.count)):
            step = -(-len(table) // max(table.nbytes // self._group_bytes, 1))
            for at in range(0, len(table), step):
                self.append(Record(table[at : at + step], rows=min(step, len(table) - at)))

    def _table_of(self, arrays: list[Any], first: int) -> Any:
        """One table of these arrays, in the latest type. `first` is the position of their first row, for errors."""
        import pyarrow

        batches = []
        for array in arrays:
            try:
                rows = by_rows(partial(_first_conformed, array, self._type), len(array))
            except Misfit as misfit:
                raise self.refusal(misfit, first + misfit.row) from None
            batches.append(pyarrow.RecordBatch.from_struct_array(rows))
            first += len(array)
        return pyarrow.Table.from_batches(batches)

    def _is_full(self, file: IndexedFile, nbytes: int) -> bool:
        return super()._is_full(file, nbytes + sum(part.size for part in self._parts))

    def append(self, record: Record) -> None:
        """A shard ends as soon as another such group would not fit, so that a kill loses less."""
        super().append(record)
        if self._is_full(self._files[-1], record.content.nbytes):
            self._finish_shard()

    def _put(self, file: IndexedFile, record: Record) -> None:
        if self._writer is not None and self._written_type != self._type:
            self._close_writer(file)
            self._parts.append(file)
            file.finish()
            file = self._files[-1] = self._again(file)
            file.count = self._parts[-1].count
        self._write_group(file, record.content)

    def _end(self, file: IndexedFile) -> None:
        self._close_writer(file)
        if self._parts:
            file.finish()
            self._files[-1] = self._rewritten([*self._parts, file], self.count - file.count)
            for part in *self._parts, file:
                part.data.discard()
            self._parts = []

    def _rewritten(self, sources: list[IndexedFile], first: int) -> IndexedFile:
        """One file with their rows, in the latest type. It is not finished yet."""
        file = self._again(sources[0])
        self._parts.append(file)  # If this fails, it is discarded with them.
        for source in sources:
            with _opened(source) as stored:
                for group in range(stored.num_row_groups):
                    table = self._table_of(
                        stored.read_row_group(group, use_threads=False).to_struct_array().chunks, first + file.count
                    )
                    self._write_group(file, table)
                    file.count += len(table)
        self._close_writer(file)
        return self._parts.pop()

    def _again(self, file: IndexedFile) -> IndexedFile:
        if file.data.name == file.data.path:
            reason = "the rows' types have changed, and a file that is written in place cannot be written again"
            raise ValueError(f"{self.path}: {reason}. Pass schema=")
        return self._new_file(file.data.given_path)

    def _write_group(self, file: IndexedFile, table: Any) -> None:
        self._open_writer(file).write_table(table, row_group_size=len(table))
        assert file.block_rows is not None
        file.block_rows.append(len(table))

    def _open_writer(self, file: IndexedFile) -> Any:
        import pyarrow.parquet

        if self._writer is None:
            self._sink, self._written_type, file.block_rows = _Sink(file), self._type, []
            # Floats seldom repeat, and in small row groups, finding that out would double the time.
            leaves = _empty_file(schema := self._schema(), self.path).schema
            coded = [each.path for each in leaves if each.physical_type not in ("FLOAT", "DOUBLE")]
            self._writer = pyarrow.parquet.ParquetWriter(
                self._sink, schema, use_dictionary=coded, compression="zstd", write_page_checksum=True
            )
        return self._writer

    def _close_writer(self, file: IndexedFile) -> None:
        self._open_writer(file).close()
        self._writer = None

    def _schema(self) -> Any:
        import pyarrow

        return pyarrow.schema(list(self._type) if self._type.num_fields else self._given or [], self._metadata)

    def _type_in(self, file: IndexedFile) -> Any:
        with _opened(file) as stored:
            return _type_of(stored)

    def _digests_of(self, ends: list[Any]) -> list[str]:
        return []

    def _adopt(self, file: IndexedFile, shard: Finished) -> None:
        super()._adopt(file, shard)
        if not self._is_fixed:
            self._type = widened(self._type, self._with_given(self._type_in(file)))

    def has_row(self, number: int, encoded: Any, *, is_last: bool) -> bool:
        """A row's types depend on its neighbours, so it is compared in those of the shard."""
        with _opened(self._files[number]) as stored:
            group = stored.read_row_group(stored.num_row_groups - 1 if is_last else 0, use_threads=False)
        row = group.slice(len(group) - 1 if is_last else 0, 1).to_struct_array().combine_chunks()
        try:
            made = conformed(conformed(encoded, self._with_given(encoded.type)), row.type)
        except Misfit:
            return False
        return bool(made.equals(row)) or repr(made.to_pylist()) == repr(row.to_pylist())  # NaN equals nothing.


def _encoded(wanted: dict[str, Any], samples: list[Sample]) -> list[Any]:
    return [rows_array(encoded_each(fields_of, samples), wanted)]


def _still_true(metadata: dict[bytes, bytes], changed: list[str]) -> dict[bytes, bytes]:
    """Without what pandas and `datasets` have noted about the columns whose types have changed."""
    metadata = dict(metadata)
    if changed and b"pandas" in metadata:
        notes = json.loads(metadata[b"pandas"])
        notes["columns"] = [each for each in notes["columns"] if each["name"] not in changed]
        metadata[b"pandas"] = json.dumps(notes).encode()
    if changed and b"huggingface" in metadata:
        notes = json.loads(metadata[b"huggingface"])
        for name in changed:
            notes.get("info", {}).get("features", {}).pop(name, None)
        metadata[b"huggingface"] = json.dumps(notes).encode()
    return metadata


def _with_fitting_dictionaries(table: Any) -> list[Any]:
    """Split a table that has more categories than their index type can count, as nothing could read its row group."""
    import pyarrow

    try:
        if re.search(r"indices=u?int(8|16)", str(table.schema.types)):
            table.unify_dictionaries()
    except pyarrow.ArrowException:
        return [pyarrow.table(each) for each in table.to_batches() if len(each)]
    return [table]


def _first_conformed(array: Any, kind: Any, count: int) -> Any:
    return conformed(array[:count], kind)


def _has_value(value: Any, path: tuple[str, ...]) -> bool:
    if isinstance(value, list | tuple) and path:
        return any(_has_value(each, path) for each in value)
    if path and isinstance(value, dict):
        return _has_value(value.get(path[0]), path[1:])
    return value not in (None, [])


@contextlib.contextmanager
def _opened(file: IndexedFile) -> Iterator[Any]:
    import pyarrow.parquet

    with pyarrow.OSFile(os.fsencode(file.data.name)) as source:
        yield pyarrow.parquet.ParquetFile(source, pre_buffer=False)


def _type_of(stored: Any) -> Any:
    import pyarrow

    return pyarrow.struct(list(stored.schema_arrow))


def _empty_file(schema: Any, path: str) -> Any:
    """It shows how a schema is stored and read back, which may be with other units and inner names."""
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    try:
        pyarrow.parquet.ParquetWriter(sink, schema).close()
    except pyarrow.ArrowException as error:
        if len(schema) > 1:  # Trying each field alone raises the error that names the right one.
            for each in schema:
                _empty_file(pyarrow.schema([each]), path)
        raise ValueError(f"{path}: Parquet cannot hold the field {schema.names[0]!r}: {error}") from None
    return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(sink.getvalue()))
