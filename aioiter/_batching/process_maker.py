"""The `BatchMaker` for `processes=True`. The parent reads, and sends each step's samples to a worker."""

from __future__ import annotations

import pickle
from functools import partial

from aioiter._batching.making import BatchMaker, Made, make_batch
from aioiter._batching.steps import Recipe, Settings, Step
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken, EventLoop
from aioiter._core.columns import Columns
from aioiter._processes.processes import ADVICE, WorkerProcesses, is_exiting
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import Lazy


class ProcessBatchMaker(BatchMaker):
    """The transform is pickled once an epoch, so that changes between epochs reach the workers."""

    uses_threads = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._workers = WorkerProcesses(settings.workers)
        self._function: Lazy[bytes] = Lazy()

    def queue(self, event_loop: EventLoop) -> JobQueue:
        """Two threads wait on each process, so that its next batch is always at hand."""
        return JobQueue(executor().waiting, 2 * self.settings.workers, None, event_loop)

    def begin_epoch(self) -> None:
        self._function = Lazy()

    def run(self, columns: Columns, step: Step, recipe: Recipe, cancel: CancelToken) -> Made:
        if is_exiting.is_set():  # No process can be started any more.
            return super().run(columns, step, recipe, cancel)
        made: Made = self._workers.call(self._function.get(self._pickle), (columns, step), cancel)
        return made

    def close(self) -> None:
        self._workers.close()

    def _pickle(self) -> bytes:
        try:
            return pickle.dumps(partial(_make, self.settings.recipe))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(f"the transform cannot be sent to a worker process ({error}). {ADVICE}") from None


def _make(recipe: Recipe, columns: Columns, step: Step) -> Made:
    return make_batch(columns, step, recipe, NEVER_CANCELLED)
