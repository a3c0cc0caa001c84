"""From a step's columns to its batch: transform them, leave out the bad ones, and lay them out. This does no I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._batching.steps import Step
from aioiter._core.arrays import Indices
from aioiter._core.batch import Sample
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError, with_location
from aioiter._core.protocols import BatchTransform
from aioiter._order.randomness import SampleSeeds, step_rng

Collate: TypeAlias = Callable[[list[Sample], np.random.Generator], tuple[Any, Any]]


@dataclass(frozen=True)
class Recipe:
    """What is done to the samples of every batch. It can be pickled if the user's functions can."""

    seed: int
    transform: BatchTransform | None
    collate: Collate | None
    skips: bool

    @property
    def runs_user_code(self) -> bool:
        return self.transform is not None or self.collate is not None


class MadeBatch(NamedTuple):
    """The inputs of a batch. There are none if no row is sound, or if one is bad and may not be skipped."""

    columns: Columns | None
    rows: Indices | None  # Which of the step's rows each row is, if any was left out.
    failures: dict[int, FormatError]  # By the step's row.


def make_batch(columns: Columns, step: Step, recipe: Recipe, cancel: CancelToken) -> MadeBatch:
    failures: dict[int, FormatError] = {}
    size = len(columns)
    columns, rows = _drop_bad(columns.cast_data(), None, failures)
    if recipe.transform is not None and len(columns):
        seeds = SampleSeeds.of(recipe.seed, step.epochs, step.seed_numbers)
        columns = recipe.transform.transform_batch(columns, seeds if rows is None else seeds.take(rows), cancel)
        columns, rows = _drop_bad(columns, rows, failures)
    if rows is not None:
        if not recipe.skips or not len(rows):
            return MadeBatch(None, rows, failures)
        filled = np.arange(size) % len(rows)  # The sound rows move up, and are repeated as filler.
        columns, rows = columns.take(filled), rows[filled]
    if recipe.collate is None:
        return MadeBatch(columns.stacked(), rows, failures)
    cancel.raise_if_cancelled()
    rng = step_rng(recipe.seed, int(step.epochs[-1]), step.slice.slots.start)
    return MadeBatch(_collated(recipe.collate, columns, rng), rows, failures)


def _drop_bad(
    columns: Columns, rows: Indices | None, failures: dict[int, FormatError]
) -> tuple[Columns, Indices | None]:
    """`rows` says which of the step's rows the columns hold, unless they hold all. The bad ones move to `failures`."""
    if not columns.errors:
        return columns, rows
    rows = np.arange(len(columns)) if rows is None else rows
    for row, error in columns.errors.items():
        failures[int(rows[row])] = with_location(error, key=columns.key(row))
    kept = np.delete(np.arange(len(columns)), list(columns.errors))
    return columns.take(kept), rows[kept]


def _collated(collate: Collate, columns: Columns, rng: np.random.Generator) -> Columns:
    try:
        result = collate(columns.samples(), rng)
    except (StopIteration, StopAsyncIteration) as error:  # It would look like the end of the epoch.
        raise RuntimeError(f"collate raised {type(error).__name__}") from error
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"collate must return a (data, label) pair, not {result!r:.60}")
    return Columns(_by_name("data", result[0]), _by_name("label", result[1]), columns.keys)


def _by_name(name: str, entry: Any) -> dict[str, Column]:
    if entry is None or (isinstance(entry, tuple) and not entry):
        return {}
    return dict(entry) if isinstance(entry, dict) else {name: entry}
