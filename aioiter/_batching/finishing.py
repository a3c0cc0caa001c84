"""Make a step's batch, and turn that into what the batcher delivers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from time import perf_counter, process_time, thread_time
from typing import Any, NamedTuple

import numpy as np

from aioiter._batching.making import MadeBatch, Recipe, make_batch
from aioiter._batching.settings import Settings
from aioiter._batching.steps import BatchResult, Step
from aioiter._batching.transforms import InPieces
from aioiter._core.batch import DataBatch, DataDesc
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, warn, with_location
from aioiter._threads.cores import seconds_behind_the_gil
from aioiter._threads.executor import JobQueue


class Origin(NamedTuple):
    """What the maker may need to know about where a step's samples came from."""

    locate: Callable[[int], dict[str, Any]]  # From a position to the place for an error.
    find_schema: Callable[[CancelToken], Columns | None]  # For a batch that has no sound row.


class BatchMaker:
    """Serves the workers of one batcher, and remembers what its batches look like."""

    uses_threads = True

    def __init__(self, settings: Settings) -> None:
        self.recipe = settings.recipe
        self.schema: Columns | None = None  # It has no rows, but the finished inputs' shapes and types.
        self.latest_bytes: int | None = None
        self.latest_input_bytes = 0
        self.first_failure: FormatError | None = None  # Of the first batch that had no sound row.
        self.last_step: Callable[[DataBatch], DataBatch] | None = None  # A wrapper's work on each finished batch.
        self._logged: set[int] = set()
        self._descriptors: dict[tuple[Any, ...], DataDesc] = {}

    def make(
        self, columns: Columns, step: Step, origin: Origin, cancel: CancelToken, helpers: JobQueue | None = None
    ) -> BatchResult:
        """With `helpers`, their threads share the transform."""
        if not step.slice.slots:
            return BatchResult(step.slice.after)
        recipe, started = self.recipe, perf_counter()
        thread_cpu, process_cpu = (thread_time(), process_time()) if recipe.runs_user_code else (0, 0)
        if helpers is not None and recipe.transform is not None and helpers.limit > 1 and self.uses_threads:
            recipe = replace(recipe, transform=InPieces(recipe.transform, helpers, helpers.limit))
        made, rows, failures = self.run(columns, step, recipe, cancel)
        seconds = waited = 0.0
        if recipe.runs_user_code:
            seconds = perf_counter() - started
            if self.uses_threads:
                waited = seconds_behind_the_gil(seconds, thread_time() - thread_cpu, process_time() - process_cpu)
        size, pad, carried, index = len(columns), step.slice.pad, step.slice.carried, step.positions.copy()
        skipped: tuple[FormatError, ...] = ()
        if rows is not None:
            for row, error in failures.items():
                with_location(error, **origin.locate(int(index[row])))
            if made is None:
                self.first_failure = self.first_failure or failures[min(failures)]
                if not recipe.skips or (schema := self._known_or_found_schema(origin, cancel)) is None:
                    raise failures[min(failures)]
                made = replace(schema.blanks(size), keys=columns.keys)
            skipped = tuple(self._log(int(index[row]), failures[row]) for row in sorted(failures) if row < size - pad)
            pad, carried = pad + len(skipped), carried - sum(row < carried for row in failures)
            index = index[rows] if len(rows) else index
        assert made is not None
        if self.schema is None:
            self.schema = schema_of(made)
        (data, provide_data), (label, provide_label) = (
            self._lay_out(each, made.layouts) for each in (made.data, made.label)
        )
        batch = DataBatch(data, label, pad, index, None, provide_data, provide_label, carried, _keys(made.keys))
        batch = batch if self.last_step is None else self.last_step(batch)
        self.latest_bytes = nbytes = made.nbytes
        return BatchResult(
            step.slice.after, batch, skipped, size - pad, nbytes, transform_seconds=seconds, gil_seconds=waited
        )

    def run(self, columns: Columns, step: Step, recipe: Recipe, cancel: CancelToken) -> MadeBatch:
        return make_batch(columns, step, recipe, cancel)

    def begin_epoch(self) -> None:
        """The user may have changed the transform since the last one. This never blocks."""

    def close(self) -> None:
        """This never blocks."""

    def _known_or_found_schema(self, origin: Origin, cancel: CancelToken) -> Columns | None:
        return origin.find_schema(cancel) if self.schema is None else self.schema

    def _log(self, position: int, error: FormatError) -> FormatError:
        """This is on a worker, as a log handler may block. A record is logged once, however often it is read."""
        if position not in self._logged:
            self._logged.add(position)
            warn(f"skipping a bad record: {error}")
        return error

    def _lay_out(
        self, inputs: dict[str, Column], layouts: Mapping[str, str | None]
    ) -> tuple[list[Any], list[DataDesc]]:
        entries, descriptors = [], []
        for name, column in inputs.items():
            traits = name, *_shape_and_type(column), layouts.get(name)
            if (descriptor := self._descriptors.get(traits)) is None:
                descriptor = _describe(*traits)
                self._descriptors = {**self._descriptors, traits: descriptor} if len(self._descriptors) < 64 else {}
            if isinstance(column, np.ndarray):
                axis = DataDesc.get_batch_axis(descriptor.layout)
                column = np.moveaxis(column, 0, axis) if axis else column
                column = column if column.flags.carray else column.copy()
            entries.append(column)
            descriptors.append(descriptor)
        return entries, descriptors


def _keys(keys: Column) -> Column:
    """Whole numbers come as an array, whatever the source, and other keys as a list."""
    if isinstance(keys, list) and all(isinstance(key, int | np.integer) and abs(int(key)) < 2**63 for key in keys):
        return np.array(keys, np.int64)
    return keys


def schema_of(columns: Columns) -> Columns:
    """No rows, but the same inputs. Whatever `collate` gave that is not an array counts as a list."""
    return Columns(_emptied(columns.data), _emptied(columns.label), [], layouts=columns.layouts)


def _emptied(inputs: dict[str, Column]) -> dict[str, Column]:
    return {
        name: each[:0].copy() if isinstance(each, np.ndarray) and each.ndim else [] for name, each in inputs.items()
    }


def describe(inputs: dict[str, Column], layouts: Mapping[str, str | None], batch_size: int) -> list[DataDesc]:
    """The descriptors of a schema's inputs."""
    traits = {name: _shape_and_type(column) for name, column in inputs.items()}
    return [
        _describe(name, (batch_size, *shape[1:]), dtype, layouts.get(name)) for name, (shape, dtype) in traits.items()
    ]


def _shape_and_type(column: Any) -> tuple[tuple[int, ...], Any]:
    if isinstance(column, np.ndarray):
        return column.shape, column.dtype
    return tuple(getattr(column, "shape", [len(column)] if isinstance(column, list) else [])), object


def _describe(name: str, shape: tuple[int, ...], dtype: Any, layout: str | None) -> DataDesc:
    """`shape` has the batch axis first."""
    axis = DataDesc.get_batch_axis(layout)
    return DataDesc(name, (*shape[1 : axis + 1], *shape[:1], *shape[axis + 1 :]), dtype, layout)
