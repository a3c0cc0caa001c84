"""Which job may start next, in a pool of threads that many queues share. Nothing here starts a thread or waits."""

from __future__ import annotations

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from aioiter._threads.future import Future

STUCK_SECONDS = 1.0
# A hung mount traps no more threads of a pool than this, however many readers and batchers try it.
_THREADS_FOR_A_NAME = 32


@dataclass(eq=False, slots=True)
class Job:
    """A call of `function(*arguments, cancel)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    future: Future[Any]
    backlog: Backlog

    def run(self) -> None:
        # A daemon thread may be stopped for good once its job is over, and must not keep the user's objects then.
        arguments, self.arguments = self.arguments, ()
        try:
            self.future.set_result(self.function(*arguments, self.future.token))
        except BaseException as error:
            self.future.set_exception(error)
            del self, arguments  # The traceback keeps this frame, which must not keep the error in turn.


class Backlog:
    """The jobs of one queue that have not started. Any thread may append to `jobs`, with no lock."""

    def __init__(self, limit: int, name: Hashable) -> None:
        self.limit, self.name = limit, name
        self.jobs: deque[Job] = deque()
        self.running = 0
        self.is_clean_up = False  # The exit does not interrupt such jobs.


class Scheduler:
    """Lets queues take turns at about `size` threads. Its owner holds a lock around every call."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._extra = 0
        self._waiting: dict[Backlog, None] = {}  # In the order of their turns.
        self._by_name: Counter[Hashable] = Counter()
        self.running: dict[Job, float] = {}  # With the times at which they started.

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def notice(self, backlog: Backlog) -> None:
        """Call this after adding jobs to a queue."""
        if backlog.jobs:
            self._waiting.setdefault(backlog)

    def start_next(self, now: float) -> Job | None:
        found = None
        passed = []
        for backlog in self._waiting:
            if not _drop_cancelled(backlog):
                passed.append(backlog)
                continue
            if len(self.running) >= max(self._size, backlog.limit) + self._extra:
                continue
            if self._by_name[backlog.name] >= max(_THREADS_FOR_A_NAME, backlog.limit):
                continue
            passed.append(backlog)
            if backlog.running < backlog.limit and (found := _take_first(backlog)):
                break
        for backlog in passed:  # A queue that is at its limit comes back when one of its jobs finishes.
            del self._waiting[backlog]
        if found is not None:
            self.running[found] = now
            self._by_name[found.backlog.name] += 1
            found.backlog.running += 1
            self.notice(found.backlog)
        return found

    def finish(self, job: Job) -> None:
        del self.running[job]
        job.backlog.running -= 1
        self._by_name[job.backlog.name] -= 1
        if not self._by_name[job.backlog.name]:
            del self._by_name[job.backlog.name]
        self.notice(job.backlog)

    def make_room(self, now: float, *, process_is_idle: bool) -> None:
        """Let more jobs start if those that run are stuck, or are all waiting for something other than the CPU."""
        stuck = sum(now - started > STUCK_SECONDS for started in self.running.values())
        self._extra = max(stuck, 2 * len(self.running) - self._size if process_is_idle else 0)


def _drop_cancelled(backlog: Backlog) -> bool:
    """Returns whether a job is left."""
    with contextlib.suppress(IndexError):  # Closing a queue empties it, with no lock.
        while backlog.jobs[0].future.done():
            backlog.jobs.popleft()
        return True
    return False


def _take_first(backlog: Backlog) -> Job | None:
    with contextlib.suppress(IndexError):
        return backlog.jobs.popleft()
    return None
