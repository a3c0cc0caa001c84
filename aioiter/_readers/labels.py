"""Read every label of a source, and keep them."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.casts import cast_labels
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import with_location
from aioiter._core.protocols import FileInfo, Source
from aioiter._storage.files import Files
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy
from aioiter._threads.parallel import parallel_map

_SAMPLES_AT_ONCE = 16384


def read_labels(
    source: Source, positions: Indices | None, cancel: CancelToken, *, keys: bool = False
) -> dict[str, Array]:
    """The labels of the samples that `source.read` gives, a job's worth at a time. A bad sample is an error.

    With `keys`, the one label is the sample's key.
    """
    wanted = np.arange(source.count(cancel)) if positions is None else positions
    each_bytes = int(source.sizes(wanted[:: len(wanted) // 1000 + 1]).mean()) + 1 if len(wanted) else 1
    length = min(max(source.plan.job_bytes // each_bytes, 1), _SAMPLES_AT_ONCE)

    def read(number: int) -> Columns:
        part = wanted[number * length : (number + 1) * length]
        columns = source.read(part, cancel)
        for row in sorted(columns.errors):
            raise with_location(columns.errors[row], key=columns.key(row), **source.locate(int(part[row])))
        return Columns({}, {"key": columns.keys} if keys else columns.label, part).stacked(allow_ragged=True)

    threads = source.plan.jobs if source.plan.has_latency else 1
    parts = parallel_map(
        read, max(-(-len(wanted) // length), 1), JobQueue(executor().waiting, threads), threads, cancel
    )
    return {name: as_array(column) for name, column in Columns.join(parts).label.items()}


def labels_in(columns: Columns, dtype: np.dtype[Any] | None = None, **place: Any) -> dict[str, Array]:
    """For sources that can read their labels alone."""
    for row in sorted(cast_labels(columns, dtype).errors):
        raise with_location(columns.errors[row], key=columns.key(row), **place)
    return {name: as_array(column) for name, column in columns.label.items()}


def as_array(column: Column) -> Array:
    """Labels that cannot be stacked, such as bytes, become an array of objects."""
    return np.fromiter(column, object, len(column)) if isinstance(column, list) else column


def pick(labels: dict[str, Array], positions: Indices | None) -> dict[str, Array]:
    return labels if positions is None else {name: values[positions] for name, values in labels.items()}


class KeptLabels:
    """All of a source's labels, once they have been read."""

    def __init__(self) -> None:
        self._all: Lazy[dict[str, Array]] = Lazy()

    def get(
        self, count: int, positions: Indices | None, read: Callable[[Indices | None], dict[str, Array]]
    ) -> dict[str, Array]:
        if self._all.value is None and positions is not None and len(positions) < count // 16:
            return read(positions)
        return pick(self._all.get(lambda: read(None)), positions)


def through_cache(
    files: Files, name: str, sources: Sequence[FileInfo], read: Callable[[], dict[str, Array]]
) -> dict[str, Array]:
    """Labels that are kept in `cache_dir`, if there is one. `name` tells them from others of the same files."""
    if (stored := files.recall(name, sources)) is not None:
        with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
            return {label: arrays[f"arr_{number}"] for number, label in enumerate(arrays["names"].tolist())}
    labels = read()

    def encode() -> bytes:
        np.savez(file := io.BytesIO(), *labels.values(), names=np.array(list(labels), str))
        return file.getvalue()

    if not any(values.dtype.hasobject for values in labels.values()):
        files.remember(name, sources, encode)
    return labels
