"""Any reader or view as a Ray Data `Dataset`. This needs the `ray` extra."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from aioiter._core.arguments import shown
from aioiter._core.arrays import Indices
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import KEYS, Column, Columns
from aioiter._core.extras import needs_extra
from aioiter._items.samples import without_errors
from aioiter._items.stacking import compact
from aioiter._items.transforms import BatchTransform, as_batch_transform
from aioiter._order.randomness import SampleSeeds
from aioiter._readers.excerpts import Excerpt, excerpt_of
from aioiter._readers.reader import Reader, handle_of
from aioiter._readers.source import Source, find_types

with needs_extra("ray", "aioiter.ray"):
    import pyarrow
    import ray.data
    from ray.data.block import Block, BlockAccessor, BlockMetadata

__all__ = ["read"]

_TRANSFORMED_AT_ONCE = 256


def read(reader: Reader, *, transform: Any = None) -> ray.data.Dataset:
    """A data set with a row for each sample, a column for each field, and the column "key".

    The reader opens here. Each of Ray's tasks then reads a run of samples that lie together in storage, so rows come
    in the order in which they are stored. If only some parts of a `concat` have keys that are text, all come as text.
    Every node must reach the files by the same name.

    Args:
        reader: Any reader or view. A bad record in it is an error.
        transform: As for `Batcher`. Each sample's `rng` is the one that it gets there in epoch 0, with seed 0.
    """
    if not isinstance(reader, Reader):
        raise TypeError(f"read needs a reader, such as RecordReader(path), not {shown(reader)}")
    dataset: ray.data.Dataset = ray.data.read_datasource(_ReaderDatasource(reader, as_batch_transform(transform)))
    dataset.context.execution_options.preserve_order = True  # Each data set has a context of its own.
    return dataset


class _ReaderDatasource(ray.data.Datasource):
    """Stays on the driver, and cuts the reader into tasks as often as Ray asks."""

    def __init__(self, reader: Reader, transform: BatchTransform | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle, self._transform = handle_of(reader), transform
        self._handle.require_plain_reads()
        self._count = self._handle.count(allow_damage=False)
        self._handle.call(find_types)
        self._keys_as_text = self._handle.call(_has_mixed_keys)

    def get_name(self) -> str:
        return "Aioiter"

    def estimate_inmemory_data_size(self) -> int:
        return self._count * int(self._handle.wait_until_open().describe().sample_bytes)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        source = self._handle.wait_until_open()
        order = source.describe().storage_order()
        if not self._count:
            return []
        stored = np.arange(self._count) if order is None else order
        tasks = []
        for positions in np.array_split(stored, min(parallelism, self._count)):
            size = None if self._transform else int(source.sizes(positions).sum())
            metadata = BlockMetadata(num_rows=len(positions), size_bytes=size, exec_stats=None, input_files=None)
            seeded = positions if self._transform else None
            task = _Task(excerpt_of(source, positions), self._transform, seeded, self._keys_as_text)
            tasks.append(ray.data.ReadTask(task.read, metadata, per_task_row_limit=per_task_row_limit))
        return tasks


class _Task:
    """What a worker is sent. It has the samples' positions only to seed a transform."""

    def __init__(
        self, excerpt: Excerpt, transform: BatchTransform | None, positions: Indices | None, keys_as_text: bool
    ) -> None:
        self._keys_as_text = keys_as_text
        self._excerpt, self._transform, self._positions = excerpt, transform, positions

    def read(self) -> Iterator[Block]:
        done = 0
        for columns in self._excerpt():
            step = _TRANSFORMED_AT_ONCE if self._transform else len(columns)
            for at in range(0, len(columns), step):
                part = columns.take(slice(at, at + step)).completed()
                yield _block(compact(self._transformed(part, done + at)), self._keys_as_text)
            done += len(columns)

    def _transformed(self, columns: Columns, first: int) -> Columns:
        if self._transform is None or self._positions is None:
            return columns
        positions = self._positions[first : first + len(columns)]
        seeds = SampleSeeds.of(0, np.zeros_like(positions), positions)
        return without_errors(self._transform.transform_batch(columns, seeds, NEVER_CANCELLED))


def _has_mixed_keys(source: Source, cancel: CancelToken) -> bool:
    """A column of Ray's has one type. One sample of each part shows what its keys are."""
    if (parts := source.describe().part_numbers()) is None:
        return False
    columns = source.read_fields(KEYS, np.unique(parts[1], return_index=True)[1], cancel)
    return len({isinstance(columns.key(row), str) for row in range(len(columns))}) > 1


def _block(columns: Columns, keys_as_text: bool) -> Block:
    if "key" in columns.fields:
        raise ValueError('the samples have a field "key", which is the name of the column for their keys')
    named = {**columns.fields, "key": list(map(str, columns.keys)) if keys_as_text else columns.keys}
    return BlockAccessor.batch_to_block({name: _arrow(column) for name, column in named.items()})


def _arrow(column: Column) -> Any:
    """Ray would pass bytes through NumPy, which is slow, and drops their trailing zeros."""
    return pyarrow.array(column) if isinstance(column, list) and isinstance(column[0], bytes | str) else column
