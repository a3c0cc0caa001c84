"""Prefetch with no background task: the consumer tops up a window of jobs, and waits on the first."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from aioiter._threads.lane import Lane
from aioiter._threads.promise import Promise


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


P = TypeVar("P")
R = TypeVar("R", bound=Sized)

JOBS = 16  # enough to hide a remote mount's latency
_JOB_BYTES = 4 << 20  # small results are loaded in groups of this size, to save thread hops


@dataclass
class _Job(Generic[R]):
    size: int
    promise: Promise[None] = field(default_factory=Promise)
    results: deque[R] = field(default_factory=deque)
    error: BaseException | None = None  # comes after the results
    last: bool = False


class _Supply(Generic[P, R]):
    """The workers' side. It does not refer to the window, so that an abandoned window is collected."""

    def __init__(self, plans: Iterator[P], load: Callable[[list[P]], Iterable[R]]) -> None:
        self.jobs: dict[int, _Job[R]] = {}  # by consecutive numbers; only the consumer adds and removes
        self.result_bytes: int | None = None
        self._plans, self._load = plans, load
        self._planning = threading.Lock()
        self._claimed = 0

    def work(self) -> None:
        plans: list[P] = []
        with self._planning:  # jobs are claimed together with their plans, which keeps both in order
            if (job := self.jobs.get(self._claimed)) is None:
                return
            self._claimed += 1
            try:
                while len(plans) < job.size and not job.promise.done:
                    plans.append(next(self._plans))
            except StopIteration:
                job.last = True
            except BaseException as error:
                job.error = error
        try:
            for result in self._load(plans) if plans else ():
                self.result_bytes = max(result.nbytes, (self.result_bytes or 0) * 7 // 8, 1)
                job.results.append(result)
        except BaseException as error:
            job.error = error
        job.promise.fulfil(lambda: None)


class Window(Generic[P, R]):
    """Loads `plans` ahead and hands out the results in order.

    `plans` may block, and runs on the workers. `load` turns up to `group` consecutive plans into a result each.
    Results that have not been taken stay within `budget` bytes, judging by the latest, but one is always ahead.
    """

    def __init__(
        self,
        lane: Lane,
        plans: Iterator[P],
        load: Callable[[list[P]], Iterable[R]],
        budget: int,
        *,
        jobs: int = JOBS,
        group: int = 1,
    ) -> None:
        self._lane = lane
        self._supply = _Supply(plans, load)
        self._budget, self._max_jobs, self._max_group = budget, jobs, group
        self._jobs = self._supply.jobs
        self._head = self._ahead = 0
        self.close = weakref.finalize(self, _abandon, lane, self._jobs)

    def pending(self) -> Promise[None] | None:
        """What to wait for before `peek`, if anything. Ask again afterwards."""
        while True:
            self._top_up()
            head = self._jobs[self._head]
            if not head.promise.done:
                return head.promise
            if head.results or head.error or head.last:
                return None
            del self._jobs[self._head]
            self._head += 1

    def peek(self) -> R | None:
        """The next result, or None after the last. An error is raised as often as this is called."""
        head = self._jobs[self._head]
        if head.results:
            return head.results[0]
        if head.error:
            raise head.error
        return None

    def pop(self) -> None:
        """Move past the result that `peek` gave. Nothing here can be interrupted half-way."""
        self._ahead -= 1
        self._jobs[self._head].results.popleft()

    def _top_up(self) -> None:
        each = self._supply.result_bytes
        room, group = 1, 1
        if each is not None:
            room = max(self._budget // each, 2)  # one of them is about to be handed out
            group = max(min(_JOB_BYTES // each, self._max_group, room // 4), 1)
        while not self._jobs or (len(self._jobs) < self._max_jobs and self._ahead + group <= room):
            try:
                self._jobs[self._head + len(self._jobs)] = _Job(group)
                self._ahead += group
                self._lane.submit(self._supply.work)
            except BaseException:  # Ctrl-C: a job without a worker would never end, while a spare worker is harmless
                self._lane.submit(self._supply.work)
                raise


def _abandon(lane: Lane, jobs: dict[int, _Job[R]]) -> None:
    lane.close()
    for job in list(jobs.values()):
        job.promise.cancel()
