"""The storage layer's face: byte ranges of a reader's files, each pinned to the version that was first seen."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from aioiter._core.arrays import Array, Indices
from aioiter._core.buffers import BufferPool
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError, MaybeAbsent, Outage, StorageError
from aioiter._core.read_plan import IN_MEMORY, ReadPlan
from aioiter._core.urls import hide_secrets, scheme_of
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.copies import Copies
from aioiter._storage.folders import Folders
from aioiter._storage.options import ReadOptions
from aioiter._storage.ranges import file_and_offset, merge_ranges
from aioiter._storage.recent import RecentBytes
from aioiter._storage.retry import require_same_version
from aioiter._storage.store import FileInfo, Reads, Store, single_read
from aioiter._storage.stores import store_for
from aioiter._storage.zeros import past_zeros
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import ProcessLocal, process_lock
from aioiter._threads.future import Future
from aioiter._threads.parallel import parallel_map
from aioiter._threads.prefetcher import Prefetcher

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
_OPENING_ATTEMPTS = 5
_KEPT_END_BYTES = 32 << 10


class Opener:
    """Opens one reader's files. Once that has worked it remembers their versions, and so does a pickled copy."""

    def __init__(self, options: ReadOptions, folder: str | None = None, versions: Iterable[FileInfo] = ()) -> None:
        self.options, self._folder = options, folder
        self._versions = {file.name: file for file in versions}
        self._expansions: dict[str, list[str]] = {}
        # Nothing reads these. They keep the secrets of signed links alive for as long as this object lives.
        self._links = [hide_secrets(name) for name in self._versions if scheme_of(name)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_versions": self._versions.copy()}  # A thread may be opening another shard.

    def open(self, root: str = "") -> Files:
        """`root` is the folder of any small files that are read whole, such as images."""
        folder = self._folder
        if folder is None:
            with contextlib.suppress(FileNotFoundError):  # The working folder is gone, but absolute paths still work.
                folder = os.getcwd()
        files = Files(folder or "", self.options, root)
        files.versions, files.expansions = dict(self._versions), dict(self._expansions)
        return files

    def open_with(self, read_headers: Callable[[Files, CancelToken], T], cancel: CancelToken, root: str = "") -> T:
        """Call `read_headers` on the files. It is called again if they change under it, or a mount gave it zeros."""
        is_fresh = False
        for attempts_left in reversed(range(_OPENING_ATTEMPTS)):
            files = self.open(root)
            files.distrusts_caches = is_fresh
            files.ends = RecentBytes()
            try:
                result = read_headers(files, cancel)
            except BaseException as error:
                files.close()
                has_changed = isinstance(error, StorageError) and not isinstance(error, Outage) and not self._versions
                may_be_zeros = isinstance(error, FormatError) and not is_fresh
                if not attempts_left or not (has_changed or may_be_zeros):
                    raise
                is_fresh |= may_be_zeros
            else:
                files.distrusts_caches = False
                files.ends = None
                self._folder, self._versions, self._expansions = files.folder, files.versions, files.expansions
                break
        return result


def with_files(work: Callable[[Files, CancelToken], T]) -> T:
    """Use the storage for a moment, from a worker, so that Ctrl-C gets through on a hung mount."""

    def run(cancel: CancelToken) -> T:
        with contextlib.closing(Opener(ReadOptions()).open()) as files:
            return work(files, cancel)

    future = JobQueue(executor().waiting, 1).submit(run)
    try:
        return future.result()
    finally:
        future.cancel()


class Files:
    """Reads files of any store. Every method may block, and any thread may call it."""

    def __init__(self, folder: str, options: ReadOptions, root: str) -> None:
        self.folder, self.options, self._root = folder, options, root
        self.versions: dict[str, FileInfo] = {}
        self.expansions: dict[str, list[str]] = {}  # The names that each folder or pattern stood for.
        self.plan: ReadPlan = IN_MEMORY  # Until the first file decides.
        self.distrusts_caches = False
        self.recent = RecentBytes()
        self.ends: RecentBytes | None = None  # The head and tail of the first file, kept while the reader opens.
        self.cache = (
            None
            if options.cache_dir is None
            else CacheFolder(os.fspath(options.cache_dir), options.cache_bytes, shared=options.cache_shared)
        )
        self._stores: dict[str, Store] = {}  # By scheme.
        self.store_of = partial(store_for, self._stores, folder, options, self.cache, root)
        self._local = self.store_of("")
        self.folders = Folders(self.store_of)
        self.unopened: list[str] = []  # The files that are opened only when they are needed.
        self.manifests: dict[FileInfo, Any] = {}  # Those that have been parsed.
        self._bytes_read = 0
        self._counting = process_lock()
        self._buffers = BufferPool()
        self.copies: Copies[Files] = Copies(options.scratch_bytes)
        self._helpers = ProcessLocal(lambda: JobQueue(executor().waiting, 64))

    def statistics(self) -> tuple[int, int, int]:
        """The bytes that were read, the requests and the retries."""
        stores = list(self._stores.values())
        return self._bytes_read, sum(store.requests for store in stores), sum(store.retries for store in stores)

    @property
    def is_portable(self) -> bool:
        """Whether a worker process may read these files. Slow storage needs the many requests that this one makes."""
        return not (self.plan.has_latency or self.copies or self.options.stores)

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self.folder, self.options, self._root), {"versions": self.versions.copy(), "plan": self.plan}

    def stat(self, name: str, cancel: CancelToken) -> FileInfo:
        """Raises `StorageError` if the name no longer leads to the version that it first did."""
        now = self.store_of(name).stat(name, cancel)
        first = self.versions.setdefault(name, now)
        require_same_version(first, now)
        self.decide_plan(name, cancel)
        return now

    def stat_if_there(self, name: str, cancel: CancelToken) -> FileInfo | None:
        if scheme_of(name) and not self.folders.showed(name, default=True):
            return None
        try:
            return self.stat(name, cancel)
        except MaybeAbsent:
            if self._is_listed(name, cancel):
                raise
            return None
        except OSError as error:
            if isinstance(error, FileNotFoundError) or error.errno == errno.ENAMETOOLONG:
                return None
            raise

    def paths(self) -> list[str]:
        return [os.path.join(self.folder, name) for name in [*self.versions, *self.unopened] if not scheme_of(name)]

    def opener(self, names: Iterable[str], **options: Any) -> Opener:
        """For opening these of the files again, in the same versions, with some options changed."""
        return Opener(replace(self.options, **options), self.folder, [self.versions[name] for name in names])

    def location(self, name: str) -> str:
        return self.store_of(name).location(name)

    def decide_plan(self, name: str, cancel: CancelToken) -> None:
        if self.plan is IN_MEMORY:
            self.plan = self.store_of(name).plan(name, cancel)

    def each(self, work: Callable[[int], T], count: int, cancel: CancelToken, *, threads: int | None = None) -> list[T]:
        """`work(number)` for each number. The first call decides the plan, which says how many of the rest overlap."""
        first = [work(0)] if count and self.plan is IN_MEMORY else []
        threads = min(threads or self.plan.concurrency, self._helpers().limit)
        rest = parallel_map(lambda at: work(at + len(first)), count - len(first), self._helpers(), threads, cancel)
        return first + rest

    def read(
        self,
        files: Sequence[FileInfo],
        addresses: Indices,
        sizes: Indices,
        cancel: CancelToken,
        *,
        fresh: bool = False,
        sparse: bool = False,
    ) -> tuple[Array, Indices]:
        """A buffer, and where in it each range starts. Each range must lie within its file, or be empty.

        `fresh` passes by every cache. `sparse` says that the gaps between the ranges are most of the file.
        """
        if not len(sizes) or not sizes.all():
            starts, wanted = np.zeros_like(addresses), sizes > 0
            if not wanted.any():
                return np.empty(0, np.uint8), starts
            buffer, starts[wanted] = self.read(
                files, addresses[wanted], sizes[wanted], cancel, fresh=fresh, sparse=sparse
            )
            return buffer, starts
        if len(sizes) == 1 and not sparse:
            number, offset = file_and_offset(int(addresses[0]))
            return self._read_range(files[number], offset, int(sizes[0]), fresh, cancel), np.zeros(1, np.int64)
        gap_bytes = 0 if sparse and self.plan.method != "requests" else self.plan.gap_bytes
        merged = merge_ranges(addresses, sizes, gap_bytes, self.plan.request_bytes)
        reads = merged.into(files, self._buffers.empty([int(merged.sizes.sum())]))
        reads.sparse = sparse
        self._perform(reads, cancel, fresh)
        return reads.buffer, merged.wanted_starts

    def read_at(
        self, file: FileInfo, offset: int, size: int, cancel: CancelToken, *, fresh: bool = False, sparse: bool = False
    ) -> bytes:
        """One range, or as much of it as the file has."""
        if sparse:
            sizes = np.array([min(size, file.size - offset)])
            return self.read([file], np.array([offset]), sizes, cancel, fresh=fresh, sparse=True)[0].tobytes()
        return self._read_range(file, offset, size, fresh, cancel).tobytes()

    def read_head(self, file: FileInfo, size: int, cancel: CancelToken) -> bytes:
        """Opening looks at both ends of a file several times, and on a mount each look would cost two round trips."""
        if self.ends is not None and not self.ends.chunks and self.plan.method == "hints":
            offsets = np.array([0, file.size - _KEPT_END_BYTES])
            if offsets[1] > _KEPT_END_BYTES:
                buffer, starts = self.read([file], offsets, np.full(2, _KEPT_END_BYTES), cancel)
                for offset, start in zip(offsets.tolist(), starts.tolist(), strict=True):
                    self.ends.add(file, offset, buffer[start : start + _KEPT_END_BYTES].tobytes(), 2 * _KEPT_END_BYTES)
        return self.read_at(file, 0, size, cancel)

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        contents = self.store_of(self._root).read_whole(names, cancel)
        self._count(sum(map(len, contents)))
        return contents

    def chunks(
        self,
        file: FileInfo,
        cancel: CancelToken,
        start: int = 0,
        *,
        zeros_are_data: bool = False,
        jobs: int | None = None,
    ) -> Iterator[bytes]:
        """As `runs`, in copies that are small enough not to hold the GIL for long."""
        for run in self.runs(file, cancel, start, zeros_are_data=zeros_are_data, jobs=jobs):
            for at in range(0, len(run), CHUNK_BYTES):
                cancel.raise_if_cancelled()
                yield run[at : at + CHUNK_BYTES].tobytes()

    def runs(
        self,
        file: FileInfo,
        cancel: CancelToken,
        start: int = 0,
        *,
        zeros_are_data: bool = False,
        jobs: int | None = None,
    ) -> Iterator[memoryview]:
        """A file from `start` to its end, read ahead by up to `jobs` jobs.

        Nothing is lost if the iterator is dropped.
        """
        most = min(self.plan.jobs, jobs or self.plan.jobs)
        queue = JobQueue(executor().waiting, most, ("chunks", file.name))
        prefetcher: Prefetcher[Array] = Prefetcher(1)
        edges = [start, file.size] if file.size - start <= 2 * CHUNK_BYTES else [start]

        def size(number: int) -> int | None:
            while len(edges) < number + 2:  # The first reads are small, since the caller may want no more.
                edges.append(edges[-1] + min(CHUNK_BYTES << min(2 * len(edges) - 2, 10), self.plan.job_bytes))
            return edges[number + 1] - edges[number] if edges[number] < file.size else None

        def begin(number: int) -> Future[Array]:
            return queue.submit(self._read_range, file, edges[number], edges[number + 1] - edges[number], False)

        def attempt(number: int, fresh: bool) -> tuple[Array, list[bytes]]:
            future = None if fresh else prefetcher.get(number, size, begin)
            # What failed ahead of time is read again, as that outage may be long over.
            if future is None or future.failed():
                content = self._read_range(file, edges[number], edges[number + 1] - edges[number], fresh, cancel)
            else:
                content = future.result(cancel)
            # No parser has seen these bytes yet, so only a chunk that is all zeros is in doubt.
            pieces = () if zeros_are_data else np.split(content, range(CHUNK_BYTES, len(content), CHUNK_BYTES))
            return content, [piece[:64].tobytes() for piece in pieces if not (piece[:64].any() or piece.any())]

        with contextlib.closing(queue):
            for number in itertools.takewhile(lambda number: size(number) is not None, itertools.count()):
                prefetcher.max_jobs = min(4 * number, most + 1)
                yield past_zeros(partial(attempt, number)).data

    def release(self, file: FileInfo) -> None:
        self.store_of(file.name).release(file)

    def close(self) -> None:
        self.recent.clear()
        self.copies.close()
        for store in list(self._stores.values()):
            store.close()

    def _is_listed(self, name: str, cancel: CancelToken) -> bool:
        """Whether a folder's entries show a file that the server has refused. False where listing is refused too."""
        folder, base = os.path.split(name)
        try:
            return folder not in self.folders.refused and base in self.folders.entries(folder, cancel)
        except PermissionError:
            sibling = next((each for each in list(self.versions) if each.startswith(folder)), None)
            if sibling is not None:
                self.stat(sibling, cancel)  # This raises if everything is being refused.
            self.folders.refused.add(folder)
            return False

    def _read_range(self, file: FileInfo, offset: int, size: int, fresh: bool, cancel: CancelToken) -> Array:
        size = min(size, file.size - offset)
        if size <= 0:
            return np.empty(0, np.uint8)
        if size <= self.plan.request_bytes:
            reads = single_read(file, offset, size, self._buffers.empty([size]))
            self._perform(reads, cancel, fresh)
            return reads.buffer
        offsets = np.arange(offset, offset + size, self.plan.request_bytes)
        return self.read([file], offsets, np.diff(offsets, append=offset + size), cancel, fresh=fresh)[0]

    def _perform(self, reads: Reads, cancel: CancelToken, fresh: bool) -> None:
        self._count(len(reads.buffer))
        if fresh or self.distrusts_caches:
            reads = replace(reads, fresh=True)
        for kept in self.ends, self.recent:
            if kept and kept.chunks and not reads.fresh:
                kept.serve(reads)
                reads = reads.take(~reads.done)
        if self.copies.mirror is not None and not (reads.fresh or reads.sparse):
            reads = self.copies.past_mirror(reads, cancel)
        if not self.copies and len(self._stores) == 1 and len(reads.sizes):
            self._local.read(reads, cancel)
            return

        def store_for_part(part: Reads) -> Store | None:
            return None if part.first_file in self.copies else self.store_of(part.first_file.name)

        first = 0
        for store, parts in itertools.groupby(reads.by_file(), store_for_part):
            start, first = first, first + sum(len(part.sizes) for part in parts)
            if store is None:
                self.copies.read(reads.take(slice(start, first)), self, cancel)
            else:
                store.read(reads.take(slice(start, first)), cancel)

    def _count(self, nbytes: int) -> None:
        with self._counting():
            self._bytes_read += nbytes
