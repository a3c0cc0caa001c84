"""Store any reader or iterable, in the format that a suffix names."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core.arguments import StrPath, shown
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import value_bytes
from aioiter._core.errors import FormatError
from aioiter._items.samples import Sample, is_absent, kept
from aioiter._readers.passes import Workers, each_piece
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.recognising import plain_name
from aioiter._readers.sequence import SequenceReader, is_sequence
from aioiter._readers.source import Source, keys_of
from aioiter._threads.bridge import LoopCalls
from aioiter._threads.executor import JobQueue, executor
from aioiter._writers import tables
from aioiter._writers.records import RecordWriter
from aioiter._writers.shards import ShardPattern, has_place_for_number, output_path
from aioiter._writers.tar import TarWriter
from aioiter._writers.tfrecord import TFRecordWriter
from aioiter._writers.writer import Writer, finish

_ITEMS_AT_ONCE = 256
_DEFAULT_SHARD_BYTES = 1 << 30


class _Target(NamedTuple):
    """`encode` runs on the workers, for a run of samples. `store` is then called with each of its results, in order."""

    writer: Writer
    encode: Callable[[list[Sample]], Iterable[Any]]
    store: Callable[[Any], object]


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
    suffix = os.path.splitext(plain_name(name))[1].lower()
    if suffix not in _TARGETS or (suffix in (".parquet", ".bin") and plain_name(name) != name):
        raise ValueError(f"{name} must end in one of {', '.join(_TARGETS)}. The first four may be compressed")
    return partial(_write, items, name, partial(_TARGETS[suffix], name, shard_bytes), Workers(workers, processes))


def write_as(
    suffix: str,
    items: Any,
    path: str,
    shard_bytes: int | None = None,
    *,
    header: bool = True,
    outputs: contextlib.ExitStack | None = None,
) -> int:
    """For the commands, whose files may have any name, and whose records may have no header.

    With `outputs`, the files get their names only when that is closed.
    """
    target = partial(_rec, header=header) if suffix == ".rec" else _TARGETS[suffix]
    path = output_path("path", path)
    return _write(items, path, partial(target, path, shard_bytes), Workers(None, False), NEVER_CANCELLED, outputs)


def _write(
    items: Any,
    path: str,
    make_target: Callable[[bool], _Target],
    workers: Workers,
    cancel: CancelToken,
    outputs: contextlib.ExitStack | None = None,
) -> int:
    keeps_keys = True
    if isinstance(items, Reader):
        source = handle_of(items).open(cancel)
        _require_other_files(source, path)
        if re.search(r"\.(rec|tar)(\.\w+)?$", path, re.IGNORECASE):
            keys = keys_of(source, cancel)
            keeps_keys = not keys.dtype.hasobject and len(np.unique(keys)) == len(keys)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    writer, encode, store = make_target(keeps_keys)
    if isinstance(items, Reader):
        pieces = each_piece(handle_of(items), partial(_counted, encode), workers, "writing", cancel)
    else:
        pieces = (_counted(encode, samples) for samples in _runs(items))
    count = 0
    with contextlib.ExitStack() as own, contextlib.closing(pieces):
        (outputs or own).enter_context(writer)
        for size, records in pieces:
            cancel.raise_if_cancelled()
            for record in records:
                store(record)
            count += size
        finish(writer)
    return count


def _counted(encode: Callable[[list[Sample]], Iterable[Any]], samples: list[Sample]) -> tuple[int, list[Any]]:
    return len(samples), list(encode(samples))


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


class RecordLabel(NamedTuple):
    """A label, with the second id that its record's header had."""

    values: Any
    id2: int


def _rec(path: str, shard_bytes: int | None, keeps_keys: bool, header: bool = True) -> _Target:
    writer = RecordWriter(path, shard_bytes=shard_bytes, header=header)

    def store(sample: Sample) -> None:
        key = sample.key if keeps_keys and isinstance(sample.key, int) and sample.key >= 0 else None
        label, id2 = sample.label if isinstance(sample.label, RecordLabel) else (sample.label, 0)
        writer.write(sample.data, None if is_absent(label) else label, key, id2=id2)

    return _Target(writer, list, store)


def _tfrecord(path: str, shard_bytes: int | None, keeps_keys: bool) -> _Target:
    writer = TFRecordWriter(path, shard_bytes=shard_bytes)
    return _Target(writer, partial(map, _features), writer.write)


def _features(sample: Sample) -> Any:
    return sample.data if isinstance(sample.data, bytes) and is_absent(sample.label) else tables.fields_of(sample)


def _tar(path: str, shard_bytes: int | None, keeps_keys: bool) -> _Target:
    writer = TarWriter(path, shard_bytes=shard_bytes)
    return _Target(writer, partial(map, _members), lambda pair: writer.write(pair[0], pair[1] if keeps_keys else None))


def _members(sample: Sample) -> tuple[dict[str, Any], Any]:
    members = {}
    for name, value in tables.fields_of(sample).items():
        suffix, content = "", value
        if isinstance(value, np.ndarray):
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            suffix, content = "npy", file.getvalue()
        elif not isinstance(value, bytes | str) and (name != "cls" or not isinstance(value, int | np.integer)):
            suffix, content = "json", json.dumps(value, default=tables.plain)
        members[name if not suffix or name.rpartition(".")[2] == suffix else f"{name}.{suffix}"] = content
    if len(members) < len(tables.fields_of(sample)):
        raise ValueError(f"two fields of key {sample.key} would get the same name in a tar")
    return members, sample.key


def _jsonl(path: str, shard_bytes: int | None, keeps_keys: bool) -> _Target:
    output = tables.JsonlOutput(path, shard_bytes)
    return _Target(Writer(output), partial(map, tables.encode_line), output.append)


def _parquet(path: str, shard_bytes: int | None, keeps_keys: bool) -> _Target:
    output = tables.ParquetOutput(path, shard_bytes)
    return _Target(Writer(output), _one_table, output.append)


def _one_table(samples: list[Sample]) -> list[Any]:
    return [tables.encode_table(samples)]


def _bin(path: str, shard_bytes: int | None, keeps_keys: bool) -> _Target:
    output = tables.TokenOutput(path, shard_bytes)
    return _Target(
        Writer(output), partial(map, tables.encode_tokens), lambda values: output.append(output.accept(values))
    )


_TARGETS = {".rec": _rec, ".tfrecord": _tfrecord, ".tar": _tar, ".jsonl": _jsonl, ".parquet": _parquet, ".bin": _bin}
