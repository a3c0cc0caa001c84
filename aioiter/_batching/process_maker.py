"""The `BatchMaker` whose batches are made in worker processes. Where it can, a worker also reads its own samples."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
import threading
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import numpy as np

from aioiter._batching.making import BatchMaker, Made, make_batch
from aioiter._batching.steps import Recipe, Settings, Step
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._order.randomness import random_words
from aioiter._processes.messages import leaving_behind
from aioiter._processes.pool import CannotSend, Launcher, Shipment, WorkerProcesses
from aioiter._processes.worker import portable
from aioiter._readers.source import Source
from aioiter._threads.executor import JobQueue, executor, in_background, is_exiting
from aioiter._threads.forks import Lazy
from aioiter._threads.future import Future

# Unless it was asked for, starting processes pays only for a job that goes on for a while.
_THREAD_SECONDS_FIRST = 2.0


@dataclass(frozen=True)
class _Job:
    """What a worker calls for each step."""

    recipe: Recipe
    source: Source | None
    seed: int  # For the global generators.

    def __call__(self, request: tuple[Columns | None, Step]) -> Made:
        columns, step = request
        if self.recipe.suits_processes is False or (self.source and self.source.describe().most_samples is not None):
            _seed_global_generators(self.seed, step)
        if columns is None:
            assert self.source is not None
            columns = self.source.read(step.positions, NEVER_CANCELLED)
        made = make_batch(columns, step, self.recipe, NEVER_CANCELLED)
        failures = {
            row: each if isinstance(each, FormatError) else portable(each) for row, each in made.failures.items()
        }
        return made._replace(failures=failures)


def _seed_global_generators(seed: int, step: Step) -> None:
    """Libraries for augmentation know only these. A seed for each step makes them the same for any workers."""
    words = random_words(2, "global", seed, int(step.epochs[-1]), step.slice.slots.start)
    random.seed(int(words[0]))
    np.random.seed(words.view(np.uint32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(int(words[1]))


class ProcessBatchMaker(BatchMaker):
    """The transform is sent once an epoch, so that changes between epochs reach the workers.

    The library's own transforms give the same batches anywhere, so threads run them until the workers are up.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._launcher = settings.processes if isinstance(settings.processes, Launcher) else Launcher()
        self.batches_ahead = self._launcher.batches_ahead
        self._workers = WorkerProcesses(settings.workers, self._launcher)
        self._shipment: Lazy[Shipment] = Lazy()
        self._source: Source | None = None
        self._starting: Future[None] | None = None
        self._thread_seconds = 0.0
        self._threads = threading.Semaphore(settings.workers)

    @property
    def uses_threads(self) -> bool:
        return is_exiting() or (self._may_use_threads and not self._are_up)

    @property
    def _may_use_threads(self) -> bool:
        return self.settings.recipe.suits_processes is True and not self._launcher.passes_function

    @property
    def _are_up(self) -> bool:
        return self._starting is not None and self._starting.done() and not self._starting.failed()

    def queue(self, event_loop: EventLoop) -> JobQueue:
        """Two threads wait on each process, so that its next batch is always at hand."""
        return JobQueue(executor().transforming, 2 * self.settings.workers, None, event_loop)

    def begin_epoch(self, epoch: int) -> None:
        self._launcher.begin_epoch(epoch)
        if self._launcher.is_persistent and self._source is not None:
            return
        self._shipment = Lazy()
        if self._launcher.passes_function:
            self._workers.close()
            self._workers = WorkerProcesses(self.settings.workers, self._launcher)

    def will_read(self, source: Source) -> bool:
        self._source = source if source.describe().is_portable() else None
        return self._source is not None

    def run(self, columns: Columns | Source, step: Step, recipe: Recipe, cancel: CancelToken) -> Made:
        if self.uses_threads:
            return self._run_here(columns, step, recipe, cancel)
        shipment = self._shipment.get(self._ship)
        if isinstance(columns, Source) and getattr(shipment.function, "source", None) is not columns:
            columns = columns.read(step.positions, cancel)

        def send(rows: Columns | None) -> Made:
            made: Made = self._workers.call(shipment, (rows, step), cancel)
            return made

        try:
            return send(None if isinstance(columns, Source) else columns)
        except CannotSend:
            assert isinstance(columns, Columns)
            with leaving_behind() as leave:
                fields = {
                    name: list(map(leave, each)) if isinstance(each, list) else each
                    for name, each in columns.fields.items()
                }
                errors = {row: portable(error) for row, error in columns.errors.items()}
                return send(replace(columns, fields=fields, errors=errors))

    def _run_here(self, columns: Columns | Source, step: Step, recipe: Recipe, cancel: CancelToken) -> Made:
        is_due = self.settings.processes is not None or self._thread_seconds > _THREAD_SECONDS_FIRST
        if is_due and self._starting is None and not is_exiting():
            self._starting = Future()  # Another thread may get here meanwhile, which costs only an idle call.
            self._starting = in_background(
                partial(self._workers.call, self._shipment.get(self._ship), None, NEVER_CANCELLED)
            )
        with self._threads:
            started = perf_counter()
            made = super().run(columns, step, recipe, cancel)
        self._thread_seconds += perf_counter() - started
        return made

    def close(self) -> None:
        self._workers.close()

    def _ship(self) -> Shipment:
        pickles, seed = not self._launcher.passes_function, self.settings.recipe.seed + self._launcher.seed
        with contextlib.suppress(Exception):  # The parent reads a source that cannot be sent.
            return Shipment(_Job(self.settings.recipe, self._source, seed), pickles=pickles)
        try:
            return Shipment(_Job(self.settings.recipe, None, seed), pickles=pickles)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(f"the transform cannot be sent to a worker process: {error}") from None
