"""The `BatchTransform`s that the batcher itself needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from aioiter._core.batch import Sample
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, SampleOrError
from aioiter._core.errors import FormatError, with_location
from aioiter._core.protocols import BatchTransform
from aioiter._core.samples import snapshot
from aioiter._order.randomness import SampleSeeds
from aioiter._threads.executor import JobQueue
from aioiter._threads.parallel import parallel_map

Transform: TypeAlias = Callable[[Sample, np.random.Generator], Any]


def as_batch_transform(transform: Any) -> BatchTransform | None:
    """From the batcher's argument, which is one transform, a list of them, or None."""
    stages: list[BatchTransform] = []
    for each in transform if isinstance(transform, list | tuple) else [transform] * (transform is not None):
        if getattr(each, "transform_batch", None) is not None:
            stages.append(each)
        elif callable(each):
            stages.append(EachSample(each))
        else:
            raise TypeError(f"transform must be a function of (sample, rng), or a list of them, not {each!r}")
    return Chain(stages) if len(stages) > 1 else next(iter(stages), None)


@dataclass(frozen=True)
class EachSample:
    """Calls a function on one sample after another."""

    function: Transform

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        items = []
        for row, sample in enumerate(columns.samples()):
            cancel.raise_if_cancelled()
            items.append(self._call(sample, seeds.rng(row)))
        result = Columns.from_samples(items)
        result.keys = columns.keys
        if any(columns.layouts.values()) and len(result.errors) < len(result):
            first = np.array([next(row for row in range(len(result)) if row not in result.errors)])
            result.layouts = _surviving_layouts(columns.take(first), result.take(first), columns.layouts)
        return result

    def _call(self, sample: Sample, rng: np.random.Generator) -> SampleOrError:
        try:
            result = self.function(sample, rng)
        except (StopIteration, StopAsyncIteration) as error:  # It would look like the end of the epoch.
            raise RuntimeError(f"the transform raised {type(error).__name__} on key {sample.key}") from error
        except FormatError as error:
            return error
        except Exception as error:
            error.add_note(f"The transform was given the sample with key {sample.key}.")
            raise
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise TypeError(f"a transform must return a Sample or a (data, label) pair, not {type(result).__name__}")
        data = result[0] if result[0] is sample.data else snapshot(result[0])
        return Sample(data, result[1] if result[1] is sample.label else snapshot(result[1]), sample.key)


def _surviving_layouts(before: Columns, after: Columns, layouts: Any) -> dict[str, str | None]:
    """A layout outlives a transform if the shape does, or if the rank does and it moves the batch axis."""
    shapes_before, shapes_after = (
        {name: getattr(column, "shape", (0,))[1:] for name, column in (stacked.data | stacked.label).items()}
        for stacked in (before.stacked(), after.stacked())
    )
    return {
        name: layout
        for name, layout in layouts.items()
        if layout and name in shapes_after and len(shapes_after[name]) == len(layout) - 1
        if shapes_after[name] == shapes_before.get(name) or not layout.startswith("N")
    }


@dataclass(frozen=True)
class Chain:
    """Runs transforms in turn. A row that one finds bad does not reach the next."""

    stages: Sequence[BatchTransform]

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        keys, rows = columns.keys, np.arange(len(columns))
        errors: dict[int, FormatError] = {}
        for stage in self.stages:
            columns = stage.transform_batch(columns, seeds, cancel)
            if columns.errors:
                errors |= {
                    int(rows[row]): with_location(error, key=columns.key(row)) for row, error in columns.errors.items()
                }
                if len(errors) == len(keys):
                    break
                sound = np.delete(np.arange(len(columns)), list(columns.errors))
                columns, seeds, rows = columns.take(sound), seeds.take(sound), rows[sound]
        if errors:  # Each bad row gets a neighbour as its placeholder.
            columns = columns.take(np.minimum(rows.searchsorted(np.arange(len(keys))), len(rows) - 1))
        return replace(columns, keys=keys, errors=errors)


@dataclass(frozen=True)
class InPieces:
    """Shares one batch among the threads of a queue, for when there are too few batches to keep them busy."""

    transform: BatchTransform
    queue: JobQueue
    pieces: int

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        pieces = np.array_split(np.arange(len(columns)), min(self.pieces, len(columns)))

        def work(number: int) -> Columns:
            return self.transform.transform_batch(columns.take(pieces[number]), seeds.take(pieces[number]), cancel)

        return Columns.join(parallel_map(work, len(pieces), self.queue, len(pieces), cancel))
