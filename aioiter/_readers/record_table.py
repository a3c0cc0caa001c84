"""Where each record of several files is. Files without an index are scanned only as far as is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aioiter._core import progress as long_work
from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.records import RecordFormat, RecordIndex
from aioiter._readers.entries import Entries
from aioiter._readers.scanning import ShardScan
from aioiter._readers.shards import Shard, Shards
from aioiter._storage.files import Files
from aioiter._storage.ranges import address
from aioiter._threads.forks import Lazy, process_lock

_SCANS_AT_ONCE = 8


class _Progress(NamedTuple):
    """It is replaced as a whole, so that readers need no lock, and a failure or a fork sees no half-made step."""

    entries: Entries
    spare: Entries  # The arrays that `entries` is the start of.
    shard: int  # The first one that is not wholly listed.
    first_damaged: int | None


class RecordTable:
    """The entries of all shards, end to end."""

    def __init__(self, shards: Shards, record_format: RecordFormat) -> None:
        self._files, self._shards, self._format = shards.files, shards, record_format
        self._scans = {number: Lazy[ShardScan | None]() for number, shard in enumerate(shards) if shard.index is None}
        self.is_indexed = not self._scans
        self._lock = process_lock()
        leading = min(self._scans, default=len(shards))
        entries = Entries.joined([_taken_index(shards[number]) for number in range(leading)])
        self._progress = _Progress(entries, entries, leading, _first_zero(entries.sizes, 0))

    @property
    def count(self) -> int:
        """Of those that are known so far."""
        return len(self._progress.entries.sizes)

    def take(self, positions: Indices, cancel: CancelToken) -> Entries:
        return self.entries.take(positions)

    def sizes(self, positions: Indices) -> Array:
        return self.entries.sizes[positions]

    def storage_order(self) -> Indices | None:
        addresses = self.entries.addresses
        return None if is_ascending(addresses) else addresses.argsort(kind="stable")

    @property
    def entries(self) -> Entries:
        """Those that are known so far."""
        return self._progress.entries

    @property
    def is_complete(self) -> bool:
        return self._progress.shard == len(self._shards)

    @property
    def first_damaged(self) -> int | None:
        return self._progress.first_damaged

    def damage_at(self, shard: int, offset: int) -> str | None:
        """What a scan found wrong there."""
        scan = self._scans[shard].value if shard in self._scans else None
        return None if scan is None else scan.damage.get(offset)

    def open(self, numbers: Indices, cancel: CancelToken) -> None:
        self._files.each(lambda at: self._scan_of(int(numbers[at]), cancel), len(numbers), cancel)

    def _scan_of(self, number: int, cancel: CancelToken) -> ShardScan | None:
        """None if the shard has an index. For one that is deferred, only opening it tells."""

        def begin() -> ShardScan | None:
            shard = self._shards.open(number, cancel)
            mark_cut_records(self._files, [shard], self._format, cancel)
            return ShardScan(self._files, shard.file, self._format) if shard.index is None else None

        return self._scans[number].get(begin) if number in self._scans else None

    def extend(self, limit: int | None, cancel: CancelToken, *, allow_damage: bool) -> None:
        """Scan until `limit` records or all are known or, unless it is allowed, until damage is met."""
        if limit is None and not self._suffices(limit, allow_damage):
            self._scan_side_by_side(cancel, allow_damage)
        while not self._suffices(limit, allow_damage):
            with self._lock():
                if not self._suffices(limit, allow_damage):
                    number = self._progress.shard
                    self._progress = self._advance(self._progress, cancel)
                    self._shards[number].index = None  # It is not held twice.

    def _suffices(self, limit: int | None, allow_damage: bool) -> bool:
        has_enough = limit is not None and self.count >= limit
        return self.is_complete or has_enough or (self.first_damaged is not None and not allow_damage)

    def _scan_side_by_side(self, cancel: CancelToken, allow_damage: bool) -> None:
        numbers = [number for number in self._scans if number >= self._progress.shard]
        threads = min(len(numbers), _SCANS_AT_ONCE, max(self._files.plan.jobs, 2))
        stored_sizes = self._shards.stored_sizes

        def finish(at: int) -> None:
            scan, shown = self._scan_of(numbers[at], cancel), 0
            while scan and not scan.is_finished and (allow_damage or not scan.damage):
                scan.advance(cancel, jobs=max(self._files.plan.jobs // threads, 1))
                reached = round(scan.share_done * stored_sizes[numbers[at]])
                bar.update(reached - shown)
                shown = reached
            bar.update(stored_sizes[numbers[at]] - shown)

        what = "scanning files that have no index or manifest; `aioiter index` saves doing that again"
        with contextlib.closing(long_work.begin(what, sum(stored_sizes[number] for number in numbers))) as bar:
            self._files.each(finish, len(numbers), cancel, threads=threads)

    def _advance(self, progress: _Progress, cancel: CancelToken) -> _Progress:
        number = progress.shard
        if (scan := self._scan_of(number, cancel)) is None:
            index = self._shards[number].index
            assert index is not None
            return _extended(progress, index)._replace(shard=number + 1)
        if not scan.found and not scan.is_finished:
            scan.advance(cancel, keep_bytes=True)
        is_finished, found = scan.take_found()
        return (progress if found is None else _extended(progress, found))._replace(shard=number + is_finished)


def _taken_index(shard: Shard) -> RecordIndex:
    """The shard gives it up, so that it is not held twice."""
    index, shard.index = shard.index, None
    assert index is not None
    return index


def _first_zero(sizes: Array, before: int) -> int | None:
    return None if sizes.all() else before + int(sizes.argmin())


def _extended(progress: _Progress, more: RecordIndex) -> _Progress:
    """With more records of the shard that is under way."""
    count, spare = len(progress.entries.sizes), progress.spare
    total = count + len(more.sizes)
    if total == count:
        return progress
    if total > len(spare.sizes):
        spare = Entries.empty(max(total, 2 * count))
        spare.put(0, 0, RecordIndex(*progress.entries))
    spare.put(count, progress.shard, more)
    first_damaged = _first_zero(more.sizes, count) if progress.first_damaged is None else progress.first_damaged
    return _Progress(spare.take(slice(total)), spare, progress.shard, first_damaged)


def mark_cut_records(files: Files, shards: Sequence[Shard], record_format: RecordFormat, cancel: CancelToken) -> None:
    """Give size 0 to the last listed record of each file, if the file ends inside it."""
    lasts = []
    for number, shard in enumerate(shards):
        if shard.head and shard.index is not None and len(inside := shard.index.offsets):
            if inside.max() >= shard.file.size:
                inside = np.where(inside < shard.file.size, inside, -1)
            if inside[row := int(inside.argmax())] >= 0:
                lasts.append((shard.index, row, address(number, int(inside[row])), shard.file.size - inside[row]))
    sizes = np.array([min(left, HEAD_BYTES) for *_, left in lasts], np.int64)
    addresses, is_remote = np.array([each[2] for each in lasts], np.int64), files.plan.method == "requests"
    infos = [shard.file for shard in shards]
    buffer, starts = files.read(infos, addresses, sizes, cancel, fresh=is_remote, sparse=True)
    for (index, row, _, left), start, size in zip(lasts, starts.tolist(), sizes.tolist(), strict=True):
        needed = record_format.record_bytes(buffer[start : start + size].tobytes()) or 0
        if left < max(needed, record_format.least_record_bytes):
            index.sizes[row] = 0
