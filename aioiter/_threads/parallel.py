"""Share the steps of one job among the threads of a queue."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from aioiter._core.cancel import CancelToken
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future

T = TypeVar("T")


def parallel_map(step: Callable[[int], T], count: int, queue: JobQueue, threads: int, cancel: CancelToken) -> list[T]:
    """`step(number)` for each number below `count`, on up to `threads` threads. The lowest number's error is raised.

    The caller works too, so a full queue only slows it down. Each helper calls in the next one as it starts, so steps
    that turn out to be quick are finished before many threads have.
    """
    if count > 1 and threads > 1:
        return _SharedSteps(step, count, queue, threads - 1, cancel).run()
    results = []
    for number in range(count):
        cancel.raise_if_cancelled()
        results.append(step(number))
    return results


class _SharedSteps(Generic[T]):
    """The steps of one `parallel_map`, which each thread claims one at a time."""

    def __init__(self, step: Callable[[int], T], count: int, queue: JobQueue, helpers: int, cancel: CancelToken):
        self._step, self._count, self._queue, self._cancel = step, count, queue, cancel
        self._helpers_left = helpers
        self._helpers: list[Future[None]] = []
        self._results: list[Any] = [None] * count
        self._errors: dict[int, BaseException] = {}
        self._lock = threading.Lock()
        self._claimed = self._working = 0
        self._finished: Future[None] = Future()

    def run(self) -> list[T]:
        self._work(self._cancel)
        self._finished.wait()  # The steps may write to the caller's memory, so this waits even after a cancellation.
        for helper in self._helpers:
            helper.cancel()
        results, self._results = self._results, []  # A helper that is still queued must keep nothing alive.
        del self._step
        try:
            if self._errors:
                raise self._errors[min(self._errors)]
            return results
        finally:
            self._errors.clear()  # Their tracebacks lead back here, and that cycle would keep the steps' readers open.

    def _work(self, _: CancelToken) -> None:
        with self._lock:
            self._working += 1
            wants_help = self._helpers_left > 0 and self._claimed + 1 < self._count
            if wants_help:
                self._helpers_left -= 1
        if wants_help:
            self._helpers.append(self._queue.submit(self._work))
        while (number := self._claim()) is not None:
            try:
                self._cancel.raise_if_cancelled()
                self._results[number] = self._step(number)
            except BaseException as error:
                self._errors[number] = error

    def _claim(self) -> int | None:
        with self._lock:
            if self._claimed < self._count and not self._errors:
                self._claimed += 1
                return self._claimed - 1
            self._claimed = self._count
            self._working -= 1
            if not self._working:
                self._finished.set_result(None)
            return None
