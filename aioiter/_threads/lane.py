"""A queue of jobs of which only a few run at once, not counting those that wait for slow storage.

Threads that compete for the GIL slow each other down, so fast storage is best read by one. A job that finds the
storage slow steps aside, which lets the next one start: depth follows latency, with nothing to tune.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from aioiter._threads.pool import Pool, shared_pool
from aioiter._threads.promise import Abandoned, Promise

T = TypeVar("T")

JOB_THREADS = 64


class Job(threading.local):
    """What the current thread is working for."""

    lane: Lane | None = None
    promise: Promise[Any] | None = None
    has_slot = False


current = Job()


class Lane:
    def __init__(self, pool: Pool, slots: int, *, strict: bool = False) -> None:
        """The jobs of a `strict` lane never step aside."""
        self.closed = False
        self._pool = pool
        self._slots, self._strict = slots, strict
        self._lock = threading.Lock()
        self._running = 0
        self._branches: list[Lane] = []
        self._queue: deque[tuple[Promise[Any], Callable[[], Any]]] = deque()

    def submit(self, work: Callable[[], T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        with self._lock:
            while self._queue and self._queue[0][0].done:  # cancelled while the lane was stuck
                self._queue.popleft()
            self._queue.append((promise, work))
        if self.closed:
            promise.cancel()
        self._staff()
        return promise

    def branch(self, slots: int) -> Lane:
        """A strict lane for work that this one's jobs wait for. It has its own threads, and closes with this one."""
        self._branches.append(Lane(shared_pool(self._pool, self._pool.limit), slots, strict=True))
        return self._branches[-1]

    def close(self) -> None:
        """Drop the jobs that have not started, and tell the others. Finalisers call this, so it takes no lock."""
        self.closed = True
        for branch in self._branches:
            branch.close()
        with contextlib.suppress(IndexError):
            while True:
                self._queue.popleft()[0].cancel()

    def _staff(self) -> None:
        with self._lock:
            wanted = min(len(self._queue), self._slots - self._running)
        if wanted > 0:
            self._pool.start(self._drain, wanted)

    def _drain(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            if self._running >= self._slots:
                return False
            try:
                promise, work = self._queue.popleft()
            except IndexError:
                return False
            self._running += 1
        current.lane, current.promise, current.has_slot = self, promise, not self._strict
        if not promise.done:
            promise.fulfil(work)
        current.lane, current.promise, current.has_slot = None, None, False
        self._count(-1)
        del promise, work  # an error's traceback keeps this frame
        return True

    def _count(self, change: int) -> None:
        with self._lock:
            self._running += change


@contextlib.contextmanager
def stepping_aside() -> Iterator[None]:
    """Let another job of the lane start while this one waits. Coming back never waits, so it cannot deadlock."""
    lane = current.lane
    if lane is None or not current.has_slot:
        yield
        return
    current.has_slot = False
    lane._count(-1)
    try:
        lane._staff()
        yield
    finally:
        lane._count(+1)
        current.has_slot = True


def stop_if_closed() -> None:
    """Long jobs call this between their steps."""
    if current.lane is not None and current.lane.closed:
        raise Abandoned


def stop_if_unwanted() -> None:
    """As `stop_if_closed`, and also when only this job was cancelled."""
    stop_if_closed()
    if current.promise is not None and current.promise.done:
        raise Abandoned
