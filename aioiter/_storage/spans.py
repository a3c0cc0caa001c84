"""Read spans from their files, whole or not at all."""

from __future__ import annotations

import bisect
import threading
from collections import Counter
from functools import partial
from time import perf_counter

from aioiter._storage import system
from aioiter._storage.depth import STALL_SECONDS, Depth
from aioiter._storage.files import Files
from aioiter._storage.ranges import Spans

_LARGE_BYTES = 128 << 10  # Linux may cut a hint down to the read-ahead size, and this is its default


def read_spans(files: Files, depth: Depth, spans: Spans) -> None:
    """The spans must lie within their files."""
    reads = _SpanReads(files, depth, spans)
    depth.perform(reads, hints=reads)


class _SpanReads:
    def __init__(self, files: Files, depth: Depth, spans: Spans) -> None:
        self._files, self._depth, self._spans = files, depth, spans
        self._lock = threading.Lock()
        self._finished: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._spans.files)

    def nbytes(self, start: int, stop: int) -> int:
        return sum(map(len, self._spans.targets[start:stop]))

    def read(self, start: int, stop: int, deadline: float) -> int:
        while True:
            start = self._files.using(self._spans.files[start], partial(self._read_in_one_file, start, stop, deadline))
            if start == stop or perf_counter() > deadline:
                return start

    def can_hint(self, start: int) -> bool:
        large = self.nbytes(start, len(self)) > _LARGE_BYTES * (len(self) - start)
        return system.CAN_HINT and not large and all(map(self._files.is_open, set(self._spans.files[start:])))

    def hint(self, start: int) -> int:
        files, offsets, targets, at_once = self._spans
        first = start
        while start < len(self):
            run = slice(start, self._run_of(files[start]).stop)
            self._files.using(files[start], partial(system.hint, offsets[run], list(map(len, targets[run]))))
            start = run.stop
        self._touch(len(self) - 1)  # one sleep until the last has arrived, instead of one for each
        if at_once is None or self._touch((first + len(self)) // 2) > STALL_SECONDS:  # the hints were ignored
            return first
        done = at_once(first, len(self))
        with self._lock:
            self._finished.update(files[first:done])
        return done

    def seconds_to_repeat(self) -> float:
        return self._touch(0)

    def _touch(self, number: int) -> float:
        def timed(descriptor: int) -> float:
            started = perf_counter()
            system.read_into(descriptor, memoryview(bytearray(1)), self._spans.offsets[number])
            return perf_counter() - started

        return self._files.using(self._spans.files[number], timed)

    def _run_of(self, file: int) -> range:
        return range(bisect.bisect_left(self._spans.files, file), bisect.bisect_right(self._spans.files, file))

    def _read_in_one_file(self, start: int, stop: int, deadline: float, descriptor: int) -> int:
        files, offsets, targets, _ = self._spans
        file, run = files[start], self._run_of(files[start])
        with self._depth.permit():
            for number in range(start, min(stop, run.stop)):
                offset, target = offsets[number], targets[number]
                if (got := system.read_into(descriptor, target, offset)) < len(target):
                    raise self._files.changed(file, f"it was shortened, to at most {offset + got:,} bytes")
                if perf_counter() > deadline:
                    break
        with self._lock:
            self._finished[file] += number + 1 - start
            is_last = self._finished[file] >= len(run)
        if is_last:  # once for each file, as it can cost a round trip
            self._files.check_unchanged(file, descriptor)
        return number + 1
