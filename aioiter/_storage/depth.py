"""Keep as many reads in flight as the storage's latency calls for.

Each request starts cheaply, and goes on to the next way only when it sees the one before stall:

1. One read after another. Local and cached data never gets further.
2. Tell the kernel all that is left, which keeps hundreds of reads in flight without a thread each.
3. A thread for each read, where hints are missing or ignored, reads are large, or files need opening.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Generic, Protocol, TypeVar

from aioiter._threads.forks import ProcessLocal
from aioiter._threads.lane import stepping_aside
from aioiter._threads.pool import shared_pool
from aioiter._threads.spread import spread

T = TypeVar("T")

_THREADS = 128
STALL_SECONDS = 0.002
_CACHED_READ_SECONDS, _CACHED_BYTE_SECONDS = 20e-6, 1e-9  # generous for the page cache
_STALLS_TOLERATED = 4  # after hinting; a few are due to the link's queue
_CACHED_SECONDS, _REPROBE_EVERY = 200e-6, 16


class Reads(Protocol):
    """A numbered list of reads, which keeps their results."""

    def __len__(self) -> int: ...

    def nbytes(self, start: int, stop: int) -> int:
        """The size of some reads, as far as it is known."""

    def read(self, start: int, stop: int, deadline: float) -> int:
        """Make at least one read, in order, until the deadline has passed. Return the number of the next."""


class HintableReads(Reads, Protocol):
    def can_hint(self, start: int) -> bool:
        """Whether telling the kernel of the reads from `start` on could help."""

    def hint(self, start: int) -> int:
        """Tell it, and make those of the reads that then need no waiting. Return the number of the next."""

    def seconds_to_repeat(self) -> float:
        """How long it takes to read a byte of the first read again."""


class Depth:
    def __init__(self, name: Hashable, concurrency: int | None, max_threads: int = _THREADS) -> None:
        self._name = name
        self._capped = concurrency is not None
        self.threads = min(concurrency or _THREADS, max_threads)
        self._permits = ProcessLocal(lambda: threading.Semaphore(concurrency or 0))
        self._distant = False
        self._page_cache = False
        self._requests = itertools.count()

    def permit(self) -> contextlib.AbstractContextManager[object]:
        """Hold this around each use of the storage."""
        return self._permits() if self._capped else contextlib.nullcontext()

    def perform(self, reads: Reads, hints: HintableReads | None = None) -> None:
        count = len(reads)
        with stepping_aside() if self._distant else contextlib.nullcontext():
            started = perf_counter()
            done = reads.read(0, 1, 0)
            self._distant = perf_counter() > started + _patience(1, reads.nbytes(0, 1))
            if done < count and not self._distant:
                done = reads.read(done, count, started + _patience(count, reads.nbytes(0, count)))
            if done < count:
                with stepping_aside():
                    first = self._read_with_hints(hints, done) if hints else done
                    self.spread(lambda step: reads.read(first + step, first + step + 1, 0), count - first)

    def spread(self, step: Callable[[int], object], count: int, most: int | None = None) -> None:
        threads = min(self.threads, most or self.threads)
        spread(step, count, shared_pool(("reads", self._name, threads), threads), threads)

    def each(self, work: Callable[[int], T], count: int) -> list[T]:
        """`work(number)` for each number, with threads if it proves slow."""
        calls = _Calls(work, count)
        if count:
            self.perform(calls)
        return [calls.results[number] for number in range(count)]

    def _read_with_hints(self, reads: HintableReads, done: int) -> int:
        if self._capped or not reads.can_hint(done):  # the kernel cannot be given a cap
            return done
        if not self._page_cache and next(self._requests) % _REPROBE_EVERY == 0:
            # A mount that bypasses the page cache still fetches what is hinted, and then fetches it again.
            self._page_cache = any(reads.seconds_to_repeat() < _CACHED_SECONDS for _ in range(3))
        if not self._page_cache:
            return done
        done = reads.hint(done)
        first, stalls = done, 0
        while done < len(reads) and stalls < _STALLS_TOLERATED:
            done = reads.read(done, len(reads), perf_counter() + STALL_SECONDS)
            stalls += 1
            if done - first > 2 * stalls:  # these came quickly
                first, stalls = done, 0
        return done


def _patience(count: int, nbytes: int) -> float:
    return STALL_SECONDS + count * _CACHED_READ_SECONDS + nbytes * _CACHED_BYTE_SECONDS


class _Calls(Generic[T]):
    def __init__(self, work: Callable[[int], T], count: int) -> None:
        self.results: dict[int, T] = {}
        self._work, self._count = work, count

    def __len__(self) -> int:
        return self._count

    def nbytes(self, start: int, stop: int) -> int:
        return 0

    def read(self, start: int, stop: int, deadline: float) -> int:
        for number in range(start, stop):
            self.results[number] = self._work(number)
            if perf_counter() > deadline:
                return number + 1
        return stop
