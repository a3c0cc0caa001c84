"""From what `write` is given to runs of encoded rows, each with its number of rows."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Generator, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, value_bytes
from aioiter._core.errors import FormatError
from aioiter._formats.arrow_building import table_array
from aioiter._formats.arrow_widening import Misfit
from aioiter._items.samples import Sample, kept, samples_of, without_errors
from aioiter._readers.iteration import async_samples, pieces_of
from aioiter._readers.passes import Workers, each_piece
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.source import Source, require_sound
from aioiter._storage.files import Files
from aioiter._threads.iterators import AsyncItems
from aioiter._writers.journal import START_AGAIN
from aioiter._writers.parquet import ParquetOutput
from aioiter._writers.shards import Output

Runs: TypeAlias = Generator[tuple[int, list[Any]], None, None]

_ITEMS_AT_ONCE, _BYTES_AT_ONCE, _TABLE_ROWS_AT_ONCE = 256, 4 << 20, 1 << 16


def encoded_items(items: Iterable[Any], output: Output) -> Runs:
    encode = output.encoder()
    run: list[Sample] = []
    held = 0
    for position, item in enumerate(items):
        sample = kept(item, position)
        if isinstance(sample, FormatError):
            raise sample
        run.append(sample)
        held += value_bytes(sample.data)
        if len(run) == _ITEMS_AT_ONCE or held > _BYTES_AT_ONCE:
            yield len(run), encode(run)
            run, held = [], 0
    if run:
        yield len(run), encode(run)


def awaited_items(items: AsyncIterable[Any], cancel: CancelToken) -> Generator[list[Any], None, None]:
    """The items in the groups in which they arrive. The caller's loop reads them, a few MB ahead at most."""
    source, wanted = AsyncItems(partial(async_samples, items)), 1
    try:
        while True:
            source.request(cancel.event_loop, wanted).wait_unless(cancel)
            if not (arrived := source.take()):
                return
            yield arrived
            wanted = min(_BYTES_AT_ONCE // (value_bytes(arrived[-1]) + 1) + 1, 2 * wanted, _ITEMS_AT_ONCE)
    finally:
        source.close()


def encoded_rows(reader: Reader, output: Output, workers: Workers, cancel: CancelToken, *, resumes: bool) -> Runs:
    handle = handle_of(reader)
    source = handle.open(cancel)
    if (schema := _copied_schema(source, output)) is None:
        # A kill also loses the rows that were encoded ahead, so a write that can resume encodes few ahead.
        most_bytes = output.shard_bytes // 8 if resumes and output.shard_bytes else None
        yield from each_piece(handle, partial(_encoded, output.encoder()), workers, "writing", cancel, most_bytes)
        return
    source.count(cancel)
    step = max(min((output.shard_bytes or 2**62) // (8 * source.describe().sample_bytes), _TABLE_ROWS_AT_ONCE), 1)
    for columns in pieces_of(handle, cancel, completes=False, most=step):
        yield len(columns), [table_array(without_errors(columns), schema)]


def _copied_schema(source: Source, output: Output) -> Any:
    """The source's schema if it is a table that goes to Parquet, as its rows can then stay in Arrow. Else None."""
    return source.describe().schema() if isinstance(output, ParquetOutput) else None


def _encoded(encode: Callable[[list[Sample]], list[Any]], columns: Columns) -> tuple[int, list[Any]]:
    return len(columns), encode(samples_of(columns))


def take_up(reader: Reader, output: Output, cancel: CancelToken, *, resumes: bool) -> Reader:
    """Give the output its schema and start its journal. Returns the rows that a resumed write has yet to store."""
    source = handle_of(reader).open(cancel)
    if (schema := _copied_schema(source, output)) is not None:
        assert isinstance(output, ParquetOutput)
        output.copy_schema(schema)
    if output.shard_bytes is None:
        return reader
    count, (_, sizes, digest) = source.count(cancel), source.describe().fingerprint()
    ends = output.begin_set([count, sizes, digest, str(schema)], _file_versions(source, cancel), resumes=resumes)
    for number, (first, last) in enumerate(ends):
        for position in first, last:
            positions = np.array([position])
            row = source.read(positions, cancel)
            row = require_sound(row if schema is not None else row.completed(), source, positions)
            try:
                (encoded,) = output.encoder()(samples_of(row)) if schema is None else [table_array(row, schema)]
                is_same = output.has_row(number, encoded, is_last=position == last)
            except Misfit:
                is_same = False
            if not is_same:
                raise ValueError(
                    f"row {position} is not what the write that was interrupted had made of it, so the source or a "
                    f"function has changed, or is random. {START_AGAIN}"
                )
    return reader.select(slice(output.count, None)) if ends else reader


def _file_versions(source: Source, cancel: CancelToken) -> list[str]:
    """The time or the ETag of each file. Nothing else shows an edit that has kept the sizes, such as of one label."""
    return sorted(stamp for files in source.describe().storages for stamp in _stamps(files, cancel))


def _stamps(files: Files, cancel: CancelToken) -> list[str]:
    unopened = [name for name in files.unopened if name not in files.versions]
    files.each(lambda at: files.stat_if_there(unopened[at], cancel), len(unopened), cancel)
    return [str(file.stamp[:1]) for file in list(files.versions.values())]
