"""The ways of reading byte ranges from files, one for each method that a `ReadPlan` can name."""

from __future__ import annotations

import contextlib
import errno
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from aioiter._core.arrays import Indices, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan
from aioiter._storage.local import system
from aioiter._storage.local.descriptors import READ_THROUGH_BYTES, Handle
from aioiter._storage.local.open_files import OpenFiles
from aioiter._storage.local.page_cache import BulkReader
from aioiter._storage.options import ReadOptions
from aioiter._storage.store import Reads
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.parallel import parallel_map

T = TypeVar("T")

_LARGE_BYTES = 128 << 10  # Linux may cut a hint down to the read-ahead size, and this is its default.
_FILES_AT_ONCE = 32


class RangeReader:
    """Reads ranges as its plan says, and then checks that their files have not changed."""

    def __init__(self, files: OpenFiles, plan: ReadPlan, kind: str | None, options: ReadOptions, device: int) -> None:
        self.plan, self.file_system = plan, kind
        self._files = files
        self._is_fuse = (kind or "").startswith("fuse")
        self._may_hint = system.CAN_HINT and options.concurrency is None
        self._threads = min(plan.concurrency, files.descriptors.budget)
        self._permits = ProcessLocal(partial(threading.Semaphore, self._threads))
        self._helpers = ProcessLocal(lambda: JobQueue(executor().waiting, plan.concurrency, ("ranges", device)))
        # tmpfs has no RWF_NOWAIT, and never waits anyway.
        self._if_cached, self._once_hinted = BulkReader(waits=kind == "tmpfs"), BulkReader(waits=True)

    def each(self, work: Callable[[int], T], count: int, cancel: CancelToken) -> list[T]:
        """`work(number)` for each number, with as many at once as the plan allows for the whole store."""

        def with_permit(number: int) -> T:
            with self._permits():
                cancel.raise_if_cancelled()
                return work(number)

        if not self.plan.has_latency:
            return parallel_map(work, count, self._helpers(), 1, cancel)
        return parallel_map(with_permit, count, self._helpers(), self._threads, cancel)

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        by_file = reads.by_file()
        if reads.fresh:
            self._forget(by_file)
        if len(reads.sizes) == 1 and not self.plan.has_latency:
            self._read_share(reads, True, cancel)
        elif self.plan.method == "local":
            self._read_local(reads, by_file, cancel)
        elif self.plan.method == "hints" and reads.sizes.mean() <= _LARGE_BYTES:
            self.each(lambda number: self._read_hinted(by_file[number]), len(by_file), cancel)
        else:
            self._read_on_threads(by_file, cancel)
        if reads.once:
            self._forget(by_file)

    def _read_local(self, reads: Reads, by_file: list[Reads], cancel: CancelToken) -> None:
        """Copy what is cached, from several files at a time. The disk is told of the rest all at once."""
        step, first = min(_FILES_AT_ONCE, max(self._files.descriptors.budget // 4, 1)), 0
        for at in range(0, len(by_file), step):
            cancel.raise_if_cancelled()
            counts = [len(each.sizes) for each in by_file[at : at + step]]
            part = reads.take(slice(first, first := first + sum(counts)))
            with contextlib.ExitStack() as stack:
                handles = [stack.enter_context(self._use(each)) for each in by_file[at : at + step]]
                self._read_through_page_cache(handles, np.arange(len(counts)).repeat(counts), part)
            part.done[:] = True

    def _read_hinted(self, reads: Reads) -> None:
        with self._use(reads) as handle:
            self._read_through_page_cache([handle], np.zeros(len(reads.sizes), np.int64), reads)
        reads.done[:] = True

    def _read_through_page_cache(self, handles: list[Handle], owners: Indices, reads: Reads) -> None:
        """`owners` says which handle each read belongs to."""
        if self._may_hint:
            descriptors = np.array([handle.descriptor for handle in handles])
            missing = self._if_cached.read(descriptors[owners], reads)
            reads, owners = reads.take(missing) if len(missing) else reads, owners[missing]
            if len(missing) > 1:
                for run in equal_runs(owners):
                    descriptor = handles[owners[run.start]].descriptor
                    system.hint(descriptor, reads.offsets[run].tolist(), reads.sizes[run].tolist())
                # One sleep until the last read has arrived costs less than a sleep for each.
                self._read_each(handles[owners[-1]], reads.take(slice(-1, None)))
                missing = self._once_hinted.read(descriptors[owners[:-1]], reads.take(slice(-1)))
                reads, owners = reads.take(missing), owners[missing]
        for run in equal_runs(owners):
            self._read_each(handles[owners[run.start]], reads.take(run))
        for handle in handles:
            self._files.check(handle, ask_server=self.plan.has_latency)

    def _read_on_threads(self, by_file: list[Reads], cancel: CancelToken) -> None:
        shares = [[each.take(run) for run in self._cut_into_shares(each)] for each in by_file]
        # A file that one thread reads is checked by that thread. The others are checked once, when all is read.
        work = [(share, len(of_file) == 1) for of_file in shares for share in of_file]
        self.each(lambda number: self._read_share(*work[number], cancel), len(work), cancel)
        unchecked = [each for each, of_file in zip(by_file, shares, strict=True) if len(of_file) > 1]
        self.each(lambda number: self._read_share(unchecked[number], True, None), len(unchecked), cancel)

    def _cut_into_shares(self, reads: Reads) -> list[slice]:
        """What one thread reads in a row: one range, or for a stream all that it can reach without a seek."""
        if self.plan.method != "streams":
            return [slice(at, at + 1) for at in range(len(reads.sizes))]
        seeks = np.append(True, reads.offsets[1:] > (reads.offsets + reads.sizes)[:-1] + READ_THROUGH_BYTES)
        since_seek = reads.offsets - np.maximum.accumulate(reads.offsets * seeks)
        stretches = since_seek // self.plan.request_bytes
        return equal_runs((seeks | (np.diff(stretches, prepend=0) != 0)).cumsum())

    def _read_share(self, reads: Reads, checks: bool, cancel: CancelToken | None) -> None:
        """With no token, the ranges have been read, and only the check is left."""
        with self._use(reads, alone=cancel is not None and self._is_fuse and reads.sizes[0] > _LARGE_BYTES) as handle:
            if cancel is not None:
                self._read_each(handle, reads, cancel)
            if checks:
                self._files.check(handle, ask_server=self.plan.has_latency)
                reads.done[:] = True

    def _use(self, reads: Reads, *, alone: bool = False) -> contextlib.AbstractContextManager[Handle]:
        """A daemon that we do not know may serve one read at a time on a descriptor, so long reads go `alone`."""
        streams = self.plan.method == "streams"
        offset = int(reads.offsets[0]) if streams or alone else None
        return self._files.use(reads.first_file, offset, streams=streams)

    def _read_each(self, handle: Handle, reads: Reads, cancel: CancelToken | None = None) -> None:
        view = reads.buffer.data
        for offset, size, start in zip(
            *(each.tolist() for each in (reads.offsets, reads.sizes, reads.starts)), strict=True
        ):
            if cancel is not None:
                cancel.raise_if_cancelled()
            if self.plan.slow_seeks and 0 < (gap := offset - handle.position) <= READ_THROUGH_BYTES:
                system.read_into(handle.descriptor, np.empty(gap, np.uint8).data, handle.position)
            if system.read_into(handle.descriptor, view[start : start + size], offset) < size:
                self._files.check(handle, ask_server=True)
                system.forget(handle.descriptor, offset, size)
                raise OSError(errno.EIO, "a read ended before the file does", handle.file.name)
            handle.position = offset + size

    def _forget(self, by_file: list[Reads]) -> None:
        """Drop the ranges from the page cache. The kernel drops only whole pages, which can be as large as 2 MiB."""
        for reads in by_file:
            margin = (2 << 20) * reads.fresh
            with self._use(reads.take(slice(-1, None))) as handle:
                for offset, size in zip(reads.offsets.tolist(), reads.sizes.tolist(), strict=True):
                    system.forget(handle.descriptor, max(offset - margin, 0), size + 2 * margin)
