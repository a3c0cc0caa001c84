"""From a step's rows to its batch: transform them, leave out the bad ones, and have the rest assembled."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter, process_time, thread_time
from typing import Any, NamedTuple

import numpy as np

from aioiter._batching.steps import BatchResult, EpochRows, Recipe, Settings, Step, StepRows
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, warn, with_location
from aioiter._items.assembly import Rows
from aioiter._items.samples import in_common_form
from aioiter._items.transforms import BatchTransform, row_by_row
from aioiter._order.randomness import SampleSeeds, step_rng
from aioiter._order.schedule import BatchSlice
from aioiter._readers.source import Source
from aioiter._threads.cores import seconds_behind_the_gil
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.parallel import parallel_map
from aioiter._threads.turns import Consumer


class Made(NamedTuple):
    """There is no batch if no row is sound, or if one is bad and may not be skipped."""

    batch: Any
    nbytes: int
    failures: dict[int, Any]  # By the step's row.


def make_batch(columns: Columns, step: Step, recipe: Recipe, cancel: CancelToken) -> Made:
    """This does no I/O. Where the step has more slots than there are rows, those are repeated."""
    failures: dict[int, Any] = {}
    columns, rows = _drop_bad(_completed(columns, recipe, cancel), None, failures)
    if recipe.transform is not None and len(columns):
        seeds = SampleSeeds.of(recipe.seed, step.epochs, step.seed_numbers)
        columns = recipe.transform.transform_batch(columns, seeds if rows is None else seeds.take(rows), cancel)
        columns, rows = _drop_bad(columns, rows, failures)
    try:
        return _assembled(columns, rows, failures, step, recipe)
    except Exception:
        if recipe.on_error != "report":
            raise
    columns, rows = _drop_bad(replace(columns, errors=_odd_rows(columns, step, recipe)), rows, failures)
    return _assembled(columns, rows, failures, step, recipe)


def _completed(columns: Columns, recipe: Recipe, cancel: CancelToken) -> Columns:
    try:
        return columns.completed()
    except Exception:
        if recipe.on_error != "report":
            raise
    return row_by_row(columns.take, columns.keys, cancel)


def _odd_rows(columns: Columns, step: Step, recipe: Recipe) -> dict[int, Exception]:
    """The errors of the rows that cannot be assembled with the largest group of those that go together."""

    def error_of(*rows: int) -> Exception | None:
        chosen = np.array(rows)
        try:
            recipe.assemble(columns.take(chosen), Rows(chosen, 0, 0, True, np.random.default_rng))
        except Exception as error:
            return error
        return None

    errors = {row: error for row in range(len(columns)) if (error := error_of(row))}
    groups: dict[int, int] = {}  # Their sizes, by their first rows.
    for row in range(len(columns)):
        if row in errors:
            continue
        first = next((first for first in groups if not error_of(first, row)), row)
        groups[first] = groups.get(first, 0) + 1
    usual = max(groups, key=groups.__getitem__, default=0)
    return {row: error for row in range(len(columns)) if (error := errors.get(row) or error_of(usual, row))}


def _assembled(columns: Columns, rows: Indices | None, failures: dict[int, Any], step: Step, recipe: Recipe) -> Made:
    if failures and not (recipe.skips and len(columns)):
        return Made(None, 0, failures)
    size, pad, carried = len(step.slice.slots), step.slice.pad, step.slice.carried
    positions = step.positions.copy() if rows is None else step.positions[rows]
    if len(columns) < size and recipe.has_filler:
        filled = np.arange(size) % len(columns)  # The sound rows move up, and are repeated as filler.
        columns, positions = columns.take(filled), positions[filled]
        pad += sum(row < size - pad for row in failures)
    if failures:
        carried -= sum(row < carried for row in failures)
    rng = partial(step_rng, recipe.seed, int(step.epochs[-1]), step.slice.slots.start)
    return Made(*recipe.assemble(columns, Rows(positions, pad, carried, recipe.has_filler, rng)), failures)


def _drop_bad(columns: Columns, rows: Indices | None, failures: dict[int, Any]) -> tuple[Columns, Indices | None]:
    """`rows` says which of the step's rows the columns hold, unless they hold all. The bad ones move to `failures`."""
    if not columns.errors:
        return columns, rows
    rows = np.arange(len(columns)) if rows is None else rows
    for row, error in columns.errors.items():
        failures[int(rows[row])] = with_location(error, key=columns.key(row))
    sound = columns.sound_rows()
    return columns.take(sound), rows[sound]


class BatchMaker:
    """Serves the workers of one batcher."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.batches_ahead: int | None = None  # None unless the user has set it.
        self.latest_bytes: int | None = None
        self.latest_input_bytes: int | None = None  # It is measured only where a feed cannot tell.
        self._example: tuple[StepRows, Any] | None = None
        self._logged: set[int] = set()
        self._consumer = Consumer(settings.asked_workers)

    @property
    def uses_threads(self) -> bool:
        return True

    def will_read(self, source: Source) -> bool:
        """Whether to leave the reading of this source to `run`."""
        return False

    def queue(self, event_loop: EventLoop) -> JobQueue:
        return JobQueue(executor().transforming, self.settings.workers, None, event_loop)

    def make(self, read: StepRows, rows: EpochRows, helpers: JobQueue | None, cancel: CancelToken) -> BatchResult:
        """With `helpers`, their threads share the transform."""
        step, columns, read_seconds = read
        if isinstance(columns, Exception):
            raise columns
        if not step.slice.slots:
            return BatchResult(step.slice.after)
        made, seconds, gil_seconds = self._run_and_time(columns, step, helpers, cancel)
        real_rows = len(step.slice.slots) - step.slice.pad
        skipped: tuple[FormatError, ...] = ()
        reported = sorted(row for row in made.failures if row < real_rows)
        samples = real_rows - len(reported)
        if made.failures and self.settings.recipe.on_error == "report":
            assert isinstance(columns, Columns)
            errors = [with_location(made.failures[row], **rows.locate(int(step.positions[row]))) for row in reported]
            batch = self.settings.finish.with_errors(made.batch, columns.take(np.array(reported, np.int64)), errors)
            return BatchResult(
                step.slice.after, True, batch, (), samples, made.nbytes, read_seconds, seconds, gil_seconds, len(errors)
            )
        if failures := made.failures:
            for row, error in failures.items():
                with_location(error, **rows.locate(int(step.positions[row])))
            if made.batch is None:
                made = self._stand_in(step, rows, failures[min(failures)], cancel)
            skipped = tuple(self._log(int(step.positions[row]), failures[row]) for row in reported)

        has_batch = made.batch is not None
        batch = self.settings.finish(made.batch) if has_batch else None
        if has_batch:
            self.latest_bytes = made.nbytes
        return BatchResult(
            step.slice.after, has_batch, batch, skipped, samples, made.nbytes, read_seconds, seconds, gil_seconds
        )

    def _run_and_time(
        self, columns: Columns | Source, step: Step, helpers: JobQueue | None, cancel: CancelToken
    ) -> tuple[Made, float, float]:
        recipe = self.settings.recipe
        if not recipe.runs_user_code:
            return self.run(columns, step, recipe, cancel), 0, 0
        uses_threads = self.uses_threads
        if helpers is not None and recipe.transform is not None and helpers.limit > 1 and uses_threads:
            recipe = replace(recipe, transform=InPieces(recipe.transform, helpers))
        started, thread_cpu, process_cpu = perf_counter(), thread_time(), process_time()
        made = self.run(columns, step, recipe, cancel)
        seconds = perf_counter() - started
        waited = seconds_behind_the_gil(seconds, thread_time() - thread_cpu, process_time() - process_cpu)
        return made, seconds, waited if uses_threads else 0

    def run(self, columns: Columns | Source, step: Step, recipe: Recipe, cancel: CancelToken) -> Made:
        if isinstance(columns, Source):
            columns = columns.read(step.positions, cancel)
        return self._consumer.serve(partial(make_batch, columns, step, recipe), cancel)

    def begin_epoch(self, epoch: int) -> None:
        """The user may have changed the transform since the last one. This never blocks."""

    def close(self) -> None:
        """This never blocks."""

    def example(self, candidates: Iterable[StepRows], cancel: CancelToken) -> tuple[StepRows, Any] | None:
        """The first sample that proves sound, and a batch of it alone."""
        if self._example is not None:
            return self._example
        for read in candidates:
            assert isinstance(read.outcome, Columns)
            if (batch := self.run(read.outcome, read.step, self.settings.recipe, cancel).batch) is not None:
                self._example = read, batch
                break
        return self._example

    def _stand_in(self, step: Step, rows: EpochRows, failure: Exception, cancel: CancelToken) -> Made:
        """For a step with no sound row: all filler, an empty batch that keeps the ranks in step, or nothing."""
        recipe = self.settings.recipe
        if recipe.skips and not recipe.has_filler and self.settings.schedule.world_size == 1:
            return Made(None, 0, {})
        if not recipe.skips or (found := self.example(rows.examples(cancel), cancel)) is None:
            raise failure
        own_step, columns, _ = found[0]
        size = len(step.slice.slots) if recipe.has_filler else 1
        assert isinstance(columns, Columns)
        filler = own_step._replace(slice=BatchSlice(range(size), size, 0, step.slice.after))
        return self.run(columns.take(np.zeros(1, np.int64)), filler, recipe, cancel)

    def _log(self, position: int, error: FormatError) -> FormatError:
        """This is on a worker, as a log handler may block. A record is logged once, however often it is read."""
        if position not in self._logged:
            self._logged.add(position)
            warn(f"skipping a bad record: {error}")
        return error


@dataclass(frozen=True)
class InPieces(BatchTransform):
    """Shares one batch among the threads of a queue, for when there are too few batches to keep them busy."""

    transform: BatchTransform
    queue: JobQueue

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        pieces = np.array_split(np.arange(len(columns)), min(self.queue.limit, len(columns)))

        def work(number: int) -> Columns:
            return self.transform.transform_batch(columns.take(pieces[number]), seeds.take(pieces[number]), cancel)

        parts = parallel_map(work, len(pieces), self.queue, len(pieces), cancel)
        are_alike = len({tuple(part.fields) for part in parts if len(part.errors) < len(part)}) <= 1
        return Columns.join(parts if are_alike else list(map(in_common_form, parts)))
