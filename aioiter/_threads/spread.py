"""Share the steps of one job among several threads."""

from __future__ import annotations

import threading
from collections.abc import Callable

from aioiter._threads.lane import current, stop_if_closed
from aioiter._threads.pool import Pool
from aioiter._threads.promise import Promise


def spread(step: Callable[[int], object], count: int, pool: Pool, threads: int) -> None:
    """Call `step` on each of `range(count)`, from up to `threads` threads, and raise the error of the lowest.

    The caller works too, so a full pool only slows it down. Each thread calls in one more as it starts, so steps
    that turn out to be quick are finished before many have.
    """
    if count == 1:
        stop_if_closed()
        step(0)
    elif count:
        team = _Team(step, count, pool, threads - 1)
        team.work()
        team.finished.wait()
        if team.errors:
            raise team.errors.pop(min(team.errors))


class _Team:
    def __init__(self, step: Callable[[int], object], count: int, pool: Pool, vacancies: int) -> None:
        self.finished: Promise[None] = Promise()
        self.errors: dict[int, BaseException] = {}
        self._step: Callable[[int], object] | None = step
        self._count, self._pool, self._vacancies = count, pool, vacancies
        self._job = current.lane, current.promise
        self._lock = threading.Lock()
        self._claimed = self._working = 0

    def work(self) -> None:
        with self._lock:
            self._working += 1
            recruit = self._vacancies > 0 and self._claimed + 1 < self._count
            self._vacancies -= recruit
        if recruit:
            self._pool.start(self._help)
        while (index := self._claim()) is not None:
            try:
                stop_if_closed()
                assert self._step is not None
                self._step(index)
            except BaseException as error:
                self.errors[index] = error

    def _claim(self) -> int | None:
        with self._lock:
            if self._claimed < self._count and not self.errors:
                self._claimed += 1
                return self._claimed - 1
            self._claimed = self._count
            self._working -= 1
            if not self._working:
                self._step = None  # a helper that is still queued must not keep the results alive
                self.finished.fulfil(lambda: None)
            return None

    def _help(self) -> None:
        current.lane, current.promise = self._job
        try:
            self.work()
        finally:
            current.lane = current.promise = None
