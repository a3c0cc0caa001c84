"""Store any reader or iterable, in the format that a suffix names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath, shown
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import Columns, value_bytes
from aioiter._core.errors import FormatError
from aioiter._items.samples import Sample, kept, samples_of
from aioiter._readers.passes import Workers, each_piece
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.recognising import plain_name
from aioiter._readers.sequence import SequenceReader, is_sequence
from aioiter._readers.source import Source, keys_of
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.executor import JobQueue, executor
from aioiter._writers.records import RecordOutput
from aioiter._writers.shards import Output, ShardPattern, has_place_for_number, output_path
from aioiter._writers.tables import JsonlOutput, ParquetOutput, TokenOutput
from aioiter._writers.tar import TarOutput
from aioiter._writers.tfrecord import TFRecordOutput
from aioiter._writers.writer import Writer, finish

_ITEMS_AT_ONCE = 256
_DEFAULT_SHARD_BYTES = 1 << 30
_EVERY_CORE = Workers(None, False)
_OUTPUTS = RecordOutput, TFRecordOutput, TarOutput, JsonlOutput, ParquetOutput, TokenOutput
OUTPUTS: dict[str, type[Output]] = {output.format.suffix: output for output in _OUTPUTS}


def write(
    reader: Any, path: StrPath, *, shard_bytes: int | None = None, workers: int | None = None, processes: bool = False
) -> int:
    """Store samples in their order, and return how many there were. Nothing appears until all are written.

    A dict's entries are stored under their names, and bare data and labels as "data" and "label". A .rec holds
    bytes, and numbers for a label. In a .tfrecord, bytes with no label are the whole payload. In a .tar, an array
    becomes `name.npy`, and what is not bytes or text `name.json`. Megatron's .bin holds one vector of tokens, as uint16
    if the first is that, and otherwise as int32. A .rec and a .tar keep keys that are unique and of their kind.

    Args:
        reader: A reader, a view, or an iterable of items. A bad record is an error.
        path: It ends in .rec, .tfrecord, .tar, .parquet, .jsonl or .bin. With a place for a number, as in
            "train-%05d.tar", it is a set of shards with a manifest. Its folder is made if need be.
        shard_bytes: The size of those shards, which by default is 1 GiB.
        workers: How many read, map and encode at once. By default there is one for each core.
        processes: Whether they are processes, for a `map` that holds the GIL.
    """
    job = _checked(reader, path, shard_bytes, workers, processes)
    if not isinstance(reader, Reader):
        return job(NEVER_CANCELLED)  # An iterable may belong to the calling thread.
    return handle_of(reader).call(lambda source, cancel: job(cancel))


async def awrite(
    reader: Any, path: StrPath, *, shard_bytes: int | None = None, workers: int | None = None, processes: bool = False
) -> int:
    """As `write`, with the same `reader`, `path`, `shard_bytes`, `workers` and `processes`, for async code."""
    loop = LoopCalls()
    future = JobQueue(executor().waiting, 1, None, loop).submit(_checked(reader, path, shard_bytes, workers, processes))
    try:
        await loop.serve_until(future)
    finally:
        future.cancel()
    count: int = future.result()
    return count


def _checked(
    items: Any, path: StrPath, shard_bytes: int | None, workers: int | None, processes: bool
) -> Callable[[CancelToken], int]:
    if not isinstance(items, Reader) and is_sequence(items):
        items = SequenceReader(items)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"write needs a reader or an iterable of items, not {shown(items)}")
    name = output_path("path", path)
    if shard_bytes is None and has_place_for_number(name):
        shard_bytes = _DEFAULT_SHARD_BYTES
    kind = OUTPUTS.get(os.path.splitext(plain_name(name))[1].lower())
    if kind is None or (plain_name(name) != name and not kind.format.is_sequential):
        raise ValueError(f"{name} must end in one of {', '.join(OUTPUTS)}. The first four may be compressed")
    return partial(write_to, partial(kind, name, shard_bytes), items, Workers(workers, processes))


def write_to(
    make_output: Callable[[], Output],
    items: Any,
    workers: Workers = _EVERY_CORE,
    cancel: CancelToken = NEVER_CANCELLED,
    outputs: contextlib.ExitStack | None = None,
) -> int:
    """With `outputs`, the files get their names only when that is closed."""
    output, keeps_keys = make_output(), True
    if isinstance(items, Reader):
        source = handle_of(items).open(cancel)
        _require_other_files(source, output.path)
        if output.stores_keys:
            keys = keys_of(source, cancel)
            keeps_keys = not keys.dtype.hasobject and len(np.unique(keys)) == len(keys)
    os.makedirs(os.path.dirname(output.path), exist_ok=True)
    writer, encode = Writer(output), output.encode
    if isinstance(items, Reader):
        pieces = each_piece(handle_of(items), partial(_counted_columns, encode), workers, "writing", cancel)
    else:
        pieces = (_counted(encode, samples) for samples in _runs(items))
    count = 0
    with contextlib.ExitStack() as own, contextlib.closing(pieces):
        (outputs or own).enter_context(writer)
        for size, records in pieces:
            cancel.raise_if_cancelled()
            for record in records:
                output.store(record, keeps_keys=keeps_keys)
            count += size
        finish(writer)
    return count


def _counted(encode: Callable[[list[Sample]], list[Any]], samples: list[Sample]) -> tuple[int, list[Any]]:
    return len(samples), encode(samples)


def _counted_columns(encode: Callable[[list[Sample]], list[Any]], columns: Columns) -> tuple[int, list[Any]]:
    return _counted(encode, samples_of(columns))


def _runs(items: Iterable[Any]) -> Iterator[list[Sample]]:
    run: list[Sample] = []
    held = 0
    for position, item in enumerate(items):
        sample = kept(item, position)
        if isinstance(sample, FormatError):
            raise sample
        run.append(sample)
        held += value_bytes(sample.data)
        if len(run) == _ITEMS_AT_ONCE or held > 4 << 20:
            yield run
            run, held = [], 0
    if run:
        yield run


def _require_other_files(source: Source, path: str) -> None:
    outputs = ShardPattern.of(path).existing() if has_place_for_number(path) else [path]
    inputs = {os.path.realpath(each) for files in source.describe().storages for each in files.paths()}
    if both := inputs & set(map(os.path.realpath, outputs)):
        raise ValueError(f"{min(both)} is being read, so it cannot be written too; choose another name")
