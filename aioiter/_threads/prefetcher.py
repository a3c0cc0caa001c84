"""Work ahead with no background task: the consumer starts jobs whenever it asks for a result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from aioiter._threads.future import Future

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Keeps numbered jobs running ahead of their consumer: at most `max_jobs`, and `max_bytes` of results.

    Asking for a result does not remove it, so a consumer that is interrupted can simply ask again.
    """

    def __init__(self, max_jobs: int, max_bytes: float = float("inf")) -> None:
        self.max_jobs, self._max_bytes = max_jobs, max_bytes
        self._jobs: dict[int, tuple[Future[T], int]] = {}

    def get(
        self, number: int, size: Callable[[int], int | None], start: Callable[[int], Future[T]]
    ) -> Future[T] | None:
        """The future of job `number`. Earlier jobs are forgotten, and later ones started while there is room.

        `size` gives the bytes that a job will hold, or None if it cannot start yet. Two jobs may always run, however
        large they are.
        """
        for earlier in [each for each in self._jobs.copy() if each < number]:
            self._jobs.pop(earlier, None)
        held = 0
        for later in range(number, number + self.max_jobs):
            if (job := self._jobs.get(later)) is None:
                nbytes = size(later)
                if nbytes is None or (held + nbytes > self._max_bytes and later > number + 1):
                    break
                job = self._jobs[later] = start(later), nbytes
            held += job[1]
        return self.started(number)

    def started(self, number: int) -> Future[T] | None:
        job = self._jobs.get(number)
        return job and job[0]

    def clear(self) -> None:
        jobs, self._jobs = self._jobs, {}
        for future, _ in jobs.values():
            future.cancel()
