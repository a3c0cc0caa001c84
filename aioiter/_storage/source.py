"""The storage layer's face: byte ranges of a data set's files."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._storage.cache import CachedReads
from aioiter._storage.depth import STALL_SECONDS, Depth
from aioiter._storage.files import Files
from aioiter._storage.options import ReadOptions
from aioiter._storage.ranges import SPAN_BYTES, Spans, plan_reads
from aioiter._storage.resident import ResidentReads
from aioiter._storage.spans import read_spans
from aioiter._threads.lane import Lane, stop_if_closed
from aioiter._threads.pool import shared_pool
from aioiter._threads.promise import Promise

T = TypeVar("T")

_CHUNKS_AHEAD = 16


class Source:
    """Files are known by their numbers in `paths`. Every method may block, and any thread may call it."""

    def __init__(self, paths: Sequence[str], options: ReadOptions) -> None:
        self.files = Files(paths, options.retry_seconds)
        # Threads that read one file share its descriptor, but with many files each may hold its own.
        crowded = len(paths) > self.files.budget
        self._depth = Depth(
            paths[0], options.concurrency, self.files.budget if crowded else options.concurrency or 1024
        )
        self._read_spans: Callable[[Spans], None] = partial(read_spans, self.files, self._depth)
        # A miss may start a read, which a cap would not see, and what the disk cache is to keep must pass through it.
        self._resident = ResidentReads(self.files, options.concurrency is None and options.cache_dir is None)
        if options.cache_dir is not None:
            self._read_spans = CachedReads(self.files, self._depth, options, self._read_spans).read

    def size(self, file: int) -> int:
        return self.files.version(file).size

    def each(self, work: Callable[[int], T], count: int) -> list[T]:
        """`work(number)` for each number, several at once if it proves slow."""
        return self._depth.each(work, count)

    def read(self, addresses: Indices, sizes: Indices) -> tuple[Array, Indices]:
        """A buffer, and where in it each range starts. Each range must lie within its file, or be empty."""
        if not sizes.all() or not len(sizes):
            starts, wanted = np.zeros_like(addresses), sizes > 0
            if not wanted.any():
                return np.empty(0, np.uint8), starts
            buffer, starts[wanted] = self.read(addresses[wanted], sizes[wanted])
            return buffer, starts
        plan, starts = plan_reads(addresses, sizes)
        missing = self._resident.read(plan)
        if missing.any():
            rest = plan.take(missing)
            self._read_spans(rest.spans(partial(self._resident.read_arrived, rest)))
        return plan.buffer, starts

    def read_at(self, file: int, offset: int, size: int) -> bytes:
        """One range, or as much of it as the file has."""
        buffer = np.empty(max(min(size, self.size(file) - offset), 0), np.uint8)
        if len(buffer):
            self._read_spans(Spans([file], [offset], [buffer.data]))
        return buffer.tobytes()

    def chunks(self, file: int, start: int = 0, then: Sequence[int] = ()) -> Generator[bytes, None, None]:
        """A file from `start` to its end, `then` others. Chunks are read ahead only once waiting proves slow."""
        reads = (
            partial(self.read_at, each, offset, SPAN_BYTES)
            for each, first in [(file, start), *((other, 0) for other in then)]
            for offset in range(first, self.size(each), SPAN_BYTES)
        )
        lane = Lane(shared_pool(("chunks", self.files.paths[0]), _CHUNKS_AHEAD), _CHUNKS_AHEAD)
        ahead: deque[tuple[Promise[bytes], Callable[[], bytes]]] = deque()
        depth = 0
        try:
            while True:
                stop_if_closed()
                started = perf_counter()
                if ahead:
                    promise, again = ahead.popleft()
                    chunk = again() if promise.failed else promise.result()  # the outage may be long over
                elif read := next(reads, None):
                    chunk = read()
                else:
                    return
                if perf_counter() - started > STALL_SECONDS:
                    depth = min(2 * depth + 2, _CHUNKS_AHEAD)
                while len(ahead) < depth and (read := next(reads, None)):
                    ahead.append((lane.submit(read), read))
                yield chunk
        finally:
            lane.close()
