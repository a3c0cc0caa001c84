"""A local copy of files on slow storage, in large pieces, from which scattered reads are served."""

from __future__ import annotations

import contextlib
import copy
import itertools
import os
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from aioiter._core.arrays import Array, equal_runs
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._core.errors import Outage, warn
from aioiter._core.read_plan import ReadPlan
from aioiter._storage.cache_entries import entry_name
from aioiter._storage.local import system
from aioiter._storage.local.page_cache import BulkReader
from aioiter._storage.ranges import OFFSET_BITS
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo, Reads, Store, reads_for
from aioiter._storage.zeros import past_zeros
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.forks import ProcessLocal, process_lock
from aioiter._threads.future import Future

PIECE_BYTES = 16 << 20
_FETCHED_AT_ONCE, _FETCHED_AHEAD = 8, 16
_OPEN_AT_ONCE = 64
_DOUBTED_ZEROS = 64 << 10
# A read waits for the pieces that it lacks unless they cost so many times more than reading its own bytes directly.
_WORTH_WAITING = 8
_WAITED_OUT_BYTES = 1 << 30  # With so little left to copy, reads wait, as direct ones would slow the copy down.

_Piece: TypeAlias = tuple[FileInfo, int]


class MirrorFolder:
    """The place of a data set's pieces. The parts of a concat share it, and the last to close removes it.

    It is entered only when a piece is fetched, so a copy that was planned and never begun keeps nothing on the disk.
    """

    def __init__(self, make_scratch: Callable[[], Scratch], missing_bytes: int) -> None:
        self._make_scratch, self.missing_bytes = make_scratch, missing_bytes
        self.users: set[int] = set()
        self._scratch: Scratch | None = None
        self._lock = process_lock()

    def scratch(self) -> Scratch:
        with self._lock():
            if not self.users:
                raise ValueError("the reader is closed")
            self._scratch = self._scratch or self._make_scratch()
            return self._scratch

    def leave(self, user: int) -> None:
        with self._lock():
            self.users.discard(user)
            if not self.users and self._scratch is not None:
                self._scratch.close()


class Mirror:
    """Each read starts fetching a few more pieces, so copying stops when reading does.

    What the copy cannot serve is left for a direct read. Only an outage of the storage is raised from here.
    """

    def __init__(self, folder: MirrorFolder, store_of: Callable[[str], Store], plan: ReadPlan) -> None:
        self._folder, self._store_of, self._plan = folder, store_of, plan
        folder.users.add(id(self))
        self._piece_bytes = max(PIECE_BYTES, plan.request_bytes)
        self._paths: dict[_Piece, str] = {}
        self._unfetched: dict[_Piece, None] = {}  # The pieces still to fetch of the files read so far, in order.
        self._files: set[FileInfo] = set()
        self._losses = 0
        self._fetching: ProcessLocal[dict[_Piece, Future[None]]] = ProcessLocal(dict)
        threads = min(_FETCHED_AT_ONCE, plan.concurrency)
        self._queue = ProcessLocal(lambda: JobQueue(executor().waiting, threads))
        self._lock = process_lock()
        self._reader = BulkReader(waits=True)

    @property
    def is_on(self) -> bool:
        return id(self) in self._folder.users

    def serve(self, reads: Reads, cancel: CancelToken) -> None:
        """Fill the ranges that the copy has, and mark them as done."""
        parts, rows = _cut(reads, self._piece_bytes)
        runs = equal_runs(parts.file_numbers << OFFSET_BITS | parts.offsets // self._piece_bytes)
        firsts = [run.start for run in runs]
        files = [reads.files[number] for number in parts.file_numbers[firsts].tolist()]
        pieces = list(zip(files, (parts.offsets[firsts] // self._piece_bytes).tolist(), strict=True))
        if lacking := [piece for piece in pieces if piece not in self._paths]:
            is_nearly_done = self._folder.missing_bytes <= _WAITED_OUT_BYTES
            is_cheap = sum(map(self._size, lacking)) <= _WORTH_WAITING * len(rows) * self._plan.seek_bytes
            for fetching in self._fetch(lacking, waits=is_nearly_done or is_cheap):
                self._wait_for(fetching, cancel)
        for at in range(0, len(runs), _OPEN_AT_ONCE):
            self._read(parts, runs[at : at + _OPEN_AT_ONCE], pieces[at : at + _OPEN_AT_ONCE])
        reads.done[:] = np.bincount(rows[~parts.done], minlength=len(reads.done)) == 0

    def close(self) -> None:
        self._paths = {}
        self._queue().close()
        self._folder.leave(id(self))

    def _size(self, piece: _Piece) -> int:
        file, number = piece
        return min(self._piece_bytes, file.size - number * self._piece_bytes)

    def _fetch(self, lacking: list[_Piece], *, waits: bool) -> list[Future[None]]:
        """Start on these pieces if the caller `waits`, and otherwise on the next few."""
        with self._lock():
            for file in dict.fromkeys(file for file, _ in lacking if file not in self._files):
                self._files.add(file)
                self._unfetched |= dict.fromkeys((file, at) for at in range(-(-file.size // self._piece_bytes)))
            fetching = self._fetching()
            for piece in [piece for piece, future in fetching.items() if future.done()]:
                del fetching[piece]
            wanted = lacking if waits else list(itertools.islice(self._unfetched, _FETCHED_AHEAD))
            for piece in wanted:
                if piece not in fetching and piece not in self._paths:
                    fetching[piece] = self._queue().submit(self._obtain, piece)
            return [fetching[piece] for piece in lacking if piece in fetching] if waits else []

    def _wait_for(self, fetching: Future[None], cancel: CancelToken) -> None:
        """Raise an outage, since a direct read would wait it out again. Leave other failures for that read to show."""
        try:
            fetching.result(cancel)
        except Outage as outage:
            raise copy.copy(outage) from None
        except (Cancelled, OSError, ValueError):
            cancel.raise_if_cancelled()

    def _obtain(self, piece: _Piece, cancel: CancelToken) -> None:
        file, number = piece
        download_errors: list[OSError] = []

        def content() -> Generator[memoryview, None, None]:
            try:
                yield past_zeros(partial(self._download, piece, cancel)).data
            except OSError as error:
                download_errors.append(error)
                raise

        location = self._store_of(file.name).location(file.name)
        version = entry_name(location, file.size, file.stamp, file.inode, number, self._piece_bytes)
        try:
            path = self._folder.scratch().obtain(int(version, 16), content, cancel)
        except OSError as error:
            if not download_errors:  # The fault is the local disk's.
                self._give_up(error)
            raise
        with self._lock():
            self._paths[piece] = path
            self._folder.missing_bytes -= self._size(piece)
            self._unfetched.pop(piece, None)

    def _download(self, piece: _Piece, cancel: CancelToken, fresh: bool) -> tuple[Array, list[bytes]]:
        """The bytes, and what is in doubt of them. No parser has seen them, so that is only a long run of zeros."""
        file, number = piece
        size = self._size(piece)
        step = self._plan.request_bytes
        ranges = [(0, number * self._piece_bytes + at, min(step, size - at), at) for at in range(0, size, step)]
        reads = reads_for([file], ranges, np.empty(size, np.uint8))
        # A direct read that is still under way needs the pages that it has hinted, or must fetch them one by one.
        once = self._plan.method != "hints"
        self._store_of(file.name).read(replace(reads, once=once, fresh=fresh), cancel)
        runs = reads.buffer[: size - size % _DOUBTED_ZEROS].view(np.uint64).reshape(-1, _DOUBTED_ZEROS // 8)
        is_in_doubt = self._plan.method != "requests" and not all(run.any() for run in runs[runs[:, 0] == 0])
        return reads.buffer, [bytes(64)] if is_in_doubt else []

    def _read(self, parts: Reads, runs: list[slice], pieces: list[_Piece]) -> None:
        descriptors = np.full(len(parts.sizes), -1)
        with contextlib.ExitStack() as stack:
            for run, piece in zip(runs, pieces, strict=True):
                if (path := self._paths.get(piece)) is not None:
                    try:
                        descriptors[run] = descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
                        stack.callback(os.close, descriptor)
                    except OSError as error:
                        self._lose(piece, error)
            held = np.flatnonzero(descriptors >= 0)
            local = parts.take(held)
            local.offsets = local.offsets % self._piece_bytes
            missing = self._reader.read(descriptors[held], local)
            parts.done[held] = True
            for row, (_, offset, into) in zip(held[missing].tolist(), local.take(missing), strict=True):
                try:
                    parts.done[row] = system.read_into(int(descriptors[row]), into, offset) == len(into)
                except OSError:
                    parts.done[row] = False

    def _lose(self, piece: _Piece, error: OSError) -> None:
        """Fetch a piece again that a cleaner or a lack of room has removed. Give up after more losses than pieces."""
        with self._lock():
            if self._paths.pop(piece, None) is not None:
                self._losses += 1
                self._folder.missing_bytes += self._size(piece)
            self._unfetched[piece] = None
        if self._losses > len(self._paths) + len(self._unfetched):
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with self._lock():
            was_on = self.is_on
            self._folder.users.discard(id(self))
        if was_on:
            self.close()
            warn(f"the local copy cannot be kept, so the shuffle goes on with direct reads: {error}")


def _cut(reads: Reads, size: int) -> tuple[Reads, Array]:
    """The ranges in parts that each lie within one piece, and the range that each part is of."""
    firsts, ends = reads.offsets // size, reads.offsets + reads.sizes
    counts = (ends - 1) // size - firsts + 1
    rows = np.arange(len(counts)).repeat(counts)
    pieces = firsts[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    parts = reads.take(rows)
    offsets = np.maximum(parts.offsets, pieces * size)
    parts.starts, parts.offsets = parts.starts + offsets - parts.offsets, offsets
    parts.sizes = np.minimum(ends[rows], (pieces + 1) * size) - offsets
    return parts, rows
