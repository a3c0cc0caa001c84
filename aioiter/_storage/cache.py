"""Read any store through a local cache, which is filled in large blocks."""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from aioiter._core.cancel import CancelToken
from aioiter._core.read_plan import ReadPlan
from aioiter._storage.cache_entries import PAGE_BYTES, encode_entry, entry_name, read_entry
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.store import FileInfo, Reads, Store, StoreWrapper, reads_for, single_read
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import ProcessLocal, process_lock
from aioiter._threads.parallel import parallel_map

T = TypeVar("T")

BLOCK_BYTES = 1 << 20
_FILLS_AT_ONCE, _FILLING_BYTES = 32, 192 << 20

# The parts of some ranges that lie in one block: each is its offset in the block, its start in the buffer and its size.
_Pieces: TypeAlias = list[tuple[int, int, int]]


class CachedStore(StoreWrapper):
    """Keeps what it reads in a `CacheFolder`. Files that are read whole are named relative to `root`."""

    def __init__(self, inner: Store, folder: CacheFolder, root: str = "") -> None:
        super().__init__(inner)
        self._folder, self._root = folder, root
        self._names: dict[FileInfo | None, str] = {}
        self._looking = process_lock()
        # Each is held while a run of blocks is fetched, so that threads that miss together fetch it once.
        self._fill_locks: ProcessLocal[weakref.WeakValueDictionary[tuple[FileInfo, int], threading.Lock]]
        self._fill_locks = ProcessLocal(weakref.WeakValueDictionary)
        self._helpers: ProcessLocal[dict[int, JobQueue]] = ProcessLocal(dict)

    def plan(self, name: str, cancel: CancelToken) -> ReadPlan:
        plan = self._inner.plan(name, cancel)
        # Larger groups find more of their records in each block that they open.
        return replace(
            plan, slow_seeks=False, seek_bytes=0, jobs=min(plan.jobs, 4), job_bytes=max(plan.job_bytes, 16 << 20)
        )

    def read(self, reads: Reads, cancel: CancelToken) -> None:
        blocks = _cut_at_blocks(reads)
        plan = self._inner.plan(reads.first_file.name, cancel)
        unnamed = list({reads.files[number] for number, _ in blocks} - self._names.keys())
        self._each(lambda at: self._name(unnamed[at], cancel), len(unnamed), plan, cancel)
        # As many blocks are fetched together as the store likes in one request.
        run_length = max(plan.request_bytes // BLOCK_BYTES, 1)
        missing: dict[tuple[int, int], dict[int, _Pieces]] = defaultdict(dict)
        with self._looking():  # Threads that make many quick system calls only take the GIL from each other.
            for (number, block), pieces in blocks.items():
                if not self._look_up(reads, number, block, pieces):
                    missing[number, block // run_length][block] = pieces
        runs = sorted(missing)
        to_fill = 0 if reads.sparse else len(runs)
        self._each(
            lambda at: self._fill(reads, *runs[at], run_length, missing[runs[at]], cancel), to_fill, plan, cancel
        )
        left = [
            (number, block, piece)
            for number, run in runs
            for block, each in missing[number, run].items()
            for piece in each
        ]
        if left:  # The cache is full, or the reads are sparse.
            ranges = [(number, block * BLOCK_BYTES + at, size, start) for number, block, (at, start, size) in left]
            self._inner.read(replace(reads_for(reads.files, sorted(ranges), reads.buffer), fresh=reads.fresh), cancel)
        reads.done[:] = True

    def read_whole(self, names: Sequence[str], cancel: CancelToken) -> Sequence[bytes]:
        plan = self._inner.plan(self._root, cancel)
        if None not in self._names:
            self._names[None] = self._folder.protect(entry_name(self._inner.location(self._root)))
        return self._each(lambda at: self._read_whole(names[at], cancel), len(names), plan, cancel)

    def _read_whole(self, name: str, cancel: CancelToken) -> bytes:
        """Files under the root share one entry name. A hash of a file's name, size and stamp is its block number."""
        file = self._inner.stat(name, cancel)
        self._inner.release(file)
        traits = ascii((name.removeprefix(os.path.join(self._root, "")), file.size, *file.stamp)).encode()
        path = self._folder.path(self._names[None], int.from_bytes(hashlib.blake2b(traits, digest_size=16).digest()))
        if read_entry(path, [(0, cached := memoryview(bytearray(file.size)))]):
            return bytes(cached)
        (content,) = self._inner.read_whole([name], cancel)
        if self._folder.has_room and len(content) == file.size:
            self._folder.store(path, encode_entry(path, content))
        return content

    def _each(self, work: Callable[[int], T], count: int, plan: ReadPlan, cancel: CancelToken) -> list[T]:
        # There are more threads than the store lets read, so that the link stays busy while some write.
        threads = max(min(_FILLS_AT_ONCE if plan.has_latency else 1, _FILLING_BYTES // plan.request_bytes), 1)
        if threads not in self._helpers():
            self._helpers()[threads] = JobQueue(executor().waiting, threads)
        return parallel_map(work, count, self._helpers()[threads], threads, cancel)

    def _name(self, file: FileInfo, cancel: CancelToken) -> None:
        # Times on object stores have whole seconds, so the first bytes help to tell versions apart.
        self._inner.read(head := single_read(file, 0, min(PAGE_BYTES, file.size)), cancel)
        name = entry_name(self._inner.location(file.name), file.size, *file.stamp, head.buffer.tobytes())
        self._names[file] = self._folder.protect(name)

    def _look_up(self, reads: Reads, number: int, block: int, pieces: _Pieces) -> bool:
        path, view = self._folder.path(self._names[reads.files[number]], block), reads.buffer.data
        return not reads.fresh and read_entry(path, [(at, view[start : start + size]) for at, start, size in pieces])

    def _fill(
        self, reads: Reads, number: int, run: int, length: int, wanted: dict[int, _Pieces], cancel: CancelToken
    ) -> None:
        """Fetch a run of blocks, unless another thread just has. The blocks that were served leave `wanted`."""
        file = reads.files[number]
        fill_lock = self._fill_locks().setdefault((file, run), threading.Lock())
        with fill_lock:
            for block in [block for block, pieces in wanted.items() if self._look_up(reads, number, block, pieces)]:
                del wanted[block]
            if not wanted or not self._folder.has_room:
                return
            blocks = range(run * length, min((run + 1) * length, -(-file.size // BLOCK_BYTES)))
            paths = {block: self._folder.path(self._names[file], block) for block in blocks}
            absent = [block for block in blocks if block in wanted or not os.path.exists(paths[block])]
            first = absent[0] * BLOCK_BYTES
            fetched = single_read(file, first, min((absent[-1] + 1) * BLOCK_BYTES, file.size) - first)
            self._inner.read(replace(fetched, fresh=reads.fresh, once=True), cancel)
            for block in absent:
                content = fetched.buffer.data[block * BLOCK_BYTES - first :][:BLOCK_BYTES]
                if self._folder.has_room:
                    self._folder.store(paths[block], encode_entry(paths[block], content))
                for at, start, size in wanted.pop(block, ()):
                    reads.buffer.data[start : start + size] = content[at : at + size]


def _cut_at_blocks(reads: Reads) -> dict[tuple[int, int], _Pieces]:
    blocks: dict[tuple[int, int], _Pieces] = defaultdict(list)
    columns = reads.file_numbers, reads.offsets, reads.sizes, reads.starts
    for number, offset, size, start in zip(*(column.tolist() for column in columns), strict=True):
        block, at = divmod(offset, BLOCK_BYTES)
        while size:
            length = min(size, BLOCK_BYTES - at)
            blocks[number, block].append((at, start, length))
            block, at = block + 1, 0
            start += length
            size -= length
    return blocks
