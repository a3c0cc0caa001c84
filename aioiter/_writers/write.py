"""Store any reader or iterable, in the format that a suffix names."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import os
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import StrPath, choice, shown
from aioiter._core.cancel import CancelToken
from aioiter._formats.arrow_widening import Misfit
from aioiter._readers.data_frames import schema_of
from aioiter._readers.passes import Workers
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.recognising import plain_name
from aioiter._readers.sequence import SequenceReader, is_sequence
from aioiter._readers.source import Source, keys_of
from aioiter._threads.bridge import LoopCalls, wait_shielded
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.future import Future
from aioiter._writers.encoding import Runs, awaited_items, encoded_items, encoded_rows, take_up
from aioiter._writers.interrupts import uninterrupted
from aioiter._writers.open_file import OpenFile, UnindexedFile
from aioiter._writers.parquet import ParquetOutput
from aioiter._writers.records import RecordOutput
from aioiter._writers.shards import Output, ShardPattern, has_place_for_number, output_path
from aioiter._writers.tables import JsonlOutput, TokenOutput
from aioiter._writers.tar import TarOutput
from aioiter._writers.tfrecord import TFRecordOutput
from aioiter._writers.writer import Writer, finish

_DEFAULT_SHARD_BYTES = 1 << 30
_CLEAN_UP_SECONDS = 1.0  # A write that is stopped waits this long for its files to go, as their mount may be hung.
_OUTPUTS = RecordOutput, TFRecordOutput, TarOutput, JsonlOutput, ParquetOutput, TokenOutput
OUTPUTS: dict[str, type[Output]] = {output.format.suffix: output for output in _OUTPUTS}


def write(
    reader: Any,
    path: StrPath,
    *,
    shard_bytes: int | None = None,
    schema: Any = None,
    resume: bool = False,
    workers: int | None = None,
    processes: bool = False,
) -> int:
    """Store samples in their order, and return how many there were. Nothing appears until all are written.

    A dict's entries are stored under their names, and bare data and labels as "data" and "label". A value that the
    format cannot hold is an error that names its row and its field. The manual lists what each format holds.

    Args:
        reader: A reader, a view, or an iterable of items. A bad record is an error.
        path: It ends in .rec, .tfrecord, .tar, .parquet, .jsonl or .bin. With a place for a number, as in
            "train-%05d.tar", it is a set of shards with a manifest. Its folder is made if need be.
        shard_bytes: The size of those shards, which by default is 1 GiB.
        schema: For Parquet, a pyarrow schema, or a dict of the types of some columns. By default a table keeps its
            own, and other rows get one that holds them all.
        resume: Keep the shards that an interrupted write of this reader to this pattern had finished. The first and the
            last row of each are made again, and must be the same. Such a write also keeps its shards if it fails.
        workers: How many read, map and encode at once. By default there is one for each core, but only one maps.
        processes: Whether they are processes, for a `map` that holds the GIL.
    """
    job = _checked(reader, path, shard_bytes, schema, resume, Workers(workers, processes))
    if not isinstance(reader, Reader):
        return job.run()  # An iterable may belong to the calling thread.
    try:
        return job.start().result()
    except BaseException:
        with uninterrupted():
            job.stop_and_wait()
        raise


async def awrite(
    reader: Any,
    path: Any,
    *,
    format: str | None = None,
    shard_bytes: int | None = None,
    schema: Any = None,
    resume: bool = False,
    workers: int | None = None,
    processes: bool = False,
) -> int:
    """As `write`, with the same `shard_bytes`, `schema`, `resume`, `workers` and `processes`.

    Args:
        reader: It may also be an async iterable, such as a stream.
        path: It may also be a binary file of aiofiles' or anyio's, or anything else with an async `write`. That gets
            the rows as they come, with no index, and stays open. After an error, it keeps what it has been given.
        format: For such a file, if its name does not say: "jsonl", "rec", "tfrecord" or "tar", which may end in ".gz"
            or the like, or "parquet". Parquet's types cannot widen there after the first 8 MB, so pass `schema`.
    """
    if hasattr(path, "write"):
        name, file = _name_of(path, format, shard_bytes), path
    elif format is None:
        name, file = path, None
    else:
        raise TypeError("format= is for an open file. A path's suffix names its format")
    job = _checked(reader, name, shard_bytes, schema, resume, Workers(workers, processes), is_awaited=True)
    job.file = file
    loop = job.cancel.event_loop = LoopCalls()
    future = job.start()
    try:
        await loop.serve_until(future)
    except BaseException:
        await wait_shielded(future, job.stop())
        raise
    return future.result()


def _output_for(name: str) -> type[Output] | None:
    """The output that a name's suffix stands for, ignoring a suffix of compression."""
    return OUTPUTS.get(os.path.splitext(plain_name(name))[1].lower())


def _name_of(file: Any, stored: str | None, shard_bytes: int | None) -> str:
    """A name whose suffix gives the format of an open file."""
    if not inspect.iscoroutinefunction(file.write):
        raise TypeError("awrite needs a path or an async file. Wrap a plain file with anyio.wrap_file")
    if getattr(file, "encoding", None):
        raise TypeError('the file is open for text; open it with "wb"')
    own = getattr(file, "name", None)
    own_name = os.path.basename(own) if isinstance(own, str | os.PathLike) else ""
    name = f"file.{stored}" if stored else own_name
    kind = _output_for(name)
    if kind in (None, TokenOutput):
        raise ValueError('for an open file, pass format="jsonl", "rec", "tfrecord", "tar" or "parquet"')
    if shard_bytes is not None:
        raise ValueError("an open file cannot be cut into shards, so shard_bytes needs a path")
    return name.replace("%", "_")


def _checked(
    items: Any,
    path: StrPath,
    shard_bytes: int | None,
    schema: Any,
    resume: bool,
    workers: Workers,
    *,
    is_awaited: bool = False,
) -> Job:
    given = items
    if not isinstance(items, Reader) and is_sequence(items):
        items = SequenceReader(items)
    is_async = is_awaited and isinstance(items, AsyncIterable) and not isinstance(items, Reader)
    if not is_async and (isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable)):
        advice = ". Use awrite for an async one" if isinstance(items, AsyncIterable) else ""
        raise TypeError(f"write needs a reader or an iterable of items, not {shown(items)}{advice}")
    name = output_path("path", path)
    if shard_bytes is None and has_place_for_number(name):
        shard_bytes = _DEFAULT_SHARD_BYTES
    kind = _output_for(name)
    if kind is None or (plain_name(name) != name and not kind.format.is_sequential):
        raise ValueError(f"{name} must end in one of {', '.join(OUTPUTS)}. The first four may be compressed")
    if schema is not None and kind is not ParquetOutput:
        raise ValueError(f"schema= is for Parquet, as {kind.format.name} stores none")
    if choice("resume", resume, (True, False)) and not isinstance(items, Reader):
        raise TypeError("resume=True needs a reader or a list, as an iterable cannot start in its middle")
    if resume and shard_bytes is None:
        raise ValueError(f"resume=True keeps whole shards, so {name} needs a place for a number, as in part-%05d")
    make = partial(_parquet_output, given, schema) if kind is ParquetOutput else kind
    return Job(partial(make, name, shard_bytes), items, workers, resume, is_async)


def _parquet_output(items: Any, schema: Any, path: str, shard_bytes: int | None) -> Output:
    output = ParquetOutput(path, shard_bytes, schema)
    if (own := schema_of(items)) is not None:
        output.copy_schema(own)
    return output


@dataclass
class Job:
    """One write. It may run on a worker, and its caller then stops it through `cancel`."""

    make_output: Callable[[], Output]
    items: Any
    workers: Workers = Workers(None, False)  # noqa: RUF009
    resumes: bool = False
    is_async: bool = False  # Whether the items are awaited on the loop of `cancel`.
    file: Any = None  # An open async file, in place of the output's path.
    cancel: CancelToken = field(default_factory=CancelToken)
    _future: Future[int] | None = None
    _is_committing: bool = False

    def start(self) -> Future[int]:
        self._future = JobQueue(executor().waiting, 1).submit(lambda cancel: self.run())
        return self._future

    def stop(self) -> float:
        """Cancel, and return how long to wait. Renames get no limit, as half of them would leave neither set whole."""
        self.cancel.cancelled = True
        return math.inf if self._is_committing else _CLEAN_UP_SECONDS

    def stop_and_wait(self) -> None:
        seconds = self.stop()
        if self._future is not None:
            self._future.wait(seconds)

    def run(self, outputs: contextlib.ExitStack | None = None) -> int:
        """With `outputs`, the files get their names only when that is closed."""
        output = self.make_output()
        cancel = self.cancel
        keeps_keys = True
        if isinstance(self.items, Reader):
            source = handle_of(self.items).open(cancel)
            if self.file is None:
                _require_other_files(source, output.path)
            if output.stores_keys:
                keys = keys_of(source, cancel)
                keeps_keys = not keys.dtype.hasobject and len(np.unique(keys)) == len(keys)
        sent = None if self.file is None else OpenFile(self.file, output.path, cancel)
        if sent is None:
            os.makedirs(os.path.dirname(output.path), exist_ok=True)
        else:
            output.send_to(UnindexedFile(sent))
            output.path = os.path.basename(output.path)  # Errors name it, and it is in no folder.
        with contextlib.ExitStack() as own:
            writer = (outputs or own).enter_context(Writer(output))
            if isinstance(self.items, Reader):
                rest = take_up(self.items, output, cancel, resumes=self.resumes)
                pieces = encoded_rows(rest, output, self.workers, cancel, resumes=self.resumes)
            elif self.is_async:
                groups = own.enter_context(contextlib.closing(awaited_items(self.items, cancel)))
                pieces = _as_they_come(groups, output, sent)
            else:
                pieces = encoded_items(self.items, output)
            with contextlib.closing(pieces):
                count = _store(pieces, output, keeps_keys, cancel)
            finish(writer)
            self._is_committing = True  # `stop` cancels and then reads this. So either it waits, or this stops.
            cancel.raise_if_cancelled()
        return count


def _as_they_come(groups: Iterable[list[Any]], output: Output, sent: OpenFile | None) -> Runs:
    """Flush an open file after each group of items, as a reader may be waiting at its other end."""
    if sent is None or not output.format.is_sequential:
        yield from encoded_items(itertools.chain.from_iterable(groups), output)
        return
    for group in groups:
        yield from encoded_items(group, output)
        sent.finish()


def _store(pieces: Iterable[tuple[int, list[Any]]], output: Output, keeps_keys: bool, cancel: CancelToken) -> int:
    count, at = output.count, 0
    try:
        for size, records in pieces:
            cancel.raise_if_cancelled()
            for at, record in enumerate(records):  # noqa: B007
                output.add(record, keeps_keys=keeps_keys)
            count, at = count + size, 0
    except Misfit as misfit:
        raise output.refusal(misfit, count + at + misfit.row) from None
    return count


def _require_other_files(source: Source, path: str) -> None:
    outputs = ShardPattern.of(path).existing() if has_place_for_number(path) else [path]
    inputs = {os.path.realpath(each) for files in source.describe().storages for each in files.paths()}
    if both := inputs & set(map(os.path.realpath, outputs)):
        raise ValueError(f"{min(both)} is being read, so it cannot be written too; choose another name")
