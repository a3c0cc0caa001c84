"""Where each record of several files is. Files without an index are scanned only as far as is needed."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from aioiter._core import progress as long_work
from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.cancel import CancelToken
from aioiter._formats.records import RecordFormat, RecordIndex
from aioiter._readers.scanning import ShardScan
from aioiter._readers.shards import Shard
from aioiter._storage.files import Files
from aioiter._storage.ranges import address
from aioiter._threads.forks import process_lock

_SCANS_AT_ONCE = 8


class Entries(NamedTuple):
    """Records by position. A size is an upper bound, and is 0 where no sound record can be."""

    addresses: Indices
    sizes: Array
    keys: Indices | None  # None where they are the positions, which saves a third of the memory.

    def take(self, rows: Indices | slice) -> Entries:
        return Entries(self.addresses[rows], self.sizes[rows], self.keys_at(rows))

    def keys_at(self, rows: Indices | slice = slice(None)) -> Indices:
        if self.keys is not None:
            return self.keys[rows]
        return np.arange(*rows.indices(len(self.sizes))) if isinstance(rows, slice) else rows.copy()


class _Progress(NamedTuple):
    """It is replaced as a whole, so that readers need no lock, and a failure or a fork sees no half-made step."""

    entries: Entries
    spare: Entries  # The arrays that `entries` is the start of.
    shard: int  # The first one that is not wholly listed.
    first_damaged: int | None


class RecordTable:
    """The entries of all shards, end to end."""

    def __init__(self, files: Files, shards: list[Shard], record_format: RecordFormat) -> None:
        self._files, self._shards = files, shards
        self._scans = {
            number: ShardScan(files, shard.file, record_format)
            for number, shard in enumerate(shards)
            if shard.index is None
        }
        self.is_indexed = not self._scans
        self._lock = process_lock()
        leading = min(self._scans, default=len(shards))
        entries = _joined(shards[:leading])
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
        return self._scans[shard].damage.get(offset) if shard in self._scans else None

    def extend(self, limit: int | None, cancel: CancelToken, *, allow_damage: bool) -> None:
        """Scan until `limit` records or all are known or, unless it is allowed, until damage is met."""
        if limit is None and not self._suffices(limit, allow_damage):
            self._scan_side_by_side(cancel, allow_damage)
        while not self._suffices(limit, allow_damage):
            with self._lock():
                if not self._suffices(limit, allow_damage):
                    self._progress = self._advance(self._progress, cancel)

    def _suffices(self, limit: int | None, allow_damage: bool) -> bool:
        has_enough = limit is not None and self.count >= limit
        return self.is_complete or has_enough or (self.first_damaged is not None and not allow_damage)

    def _scan_side_by_side(self, cancel: CancelToken, allow_damage: bool) -> None:
        scans = [scan for scan in self._scans.values() if not scan.is_finished]
        threads = min(len(scans), _SCANS_AT_ONCE, max(self._files.plan.jobs, 2))

        def finish(number: int) -> None:
            while not scans[number].is_finished and (allow_damage or not scans[number].damage):
                before = scans[number].bytes_left
                scans[number].advance(cancel, jobs=max(self._files.plan.jobs // threads, 1))
                bar.update(before - scans[number].bytes_left)

        what = "scanning files that have no index; `aioiter index` or cache_dir saves doing that again"
        with contextlib.closing(long_work.begin(what, sum(scan.bytes_left for scan in scans))) as bar:
            self._files.each(finish, len(scans), cancel, threads=threads)

    def _advance(self, progress: _Progress, cancel: CancelToken) -> _Progress:
        number, count = progress.shard, len(progress.entries.sizes)
        if (scan := self._scans.get(number)) is None:
            return _extended(progress, self._take_index(number, count))._replace(shard=number + 1)
        if not scan.found and not scan.is_finished:
            scan.advance(cancel, keep_bytes=True)
        is_finished, found = scan.take_found()
        if found is not None:
            keys = np.arange(count, count + len(found.offsets))
            progress = _extended(progress, Entries(found.offsets + address(number), found.sizes, keys))
        return progress._replace(shard=number + is_finished)

    def _take_index(self, number: int, count: int) -> Entries:
        index = self._shards[number].index
        assert isinstance(index, RecordIndex)
        keys = np.arange(count, count + len(index.offsets)) if index.keys is None else index.keys
        return Entries(index.offsets + address(number) if number else index.offsets, index.sizes, keys)


def _joined(shards: list[Shard]) -> Entries:
    """This takes over the shards' indexes one by one, so that little is ever held twice."""
    indexes = [shard.index for shard in shards if shard.index is not None]
    for shard in shards:
        shard.index = None
    if len(indexes) == 1:
        return Entries(*indexes[0][:3])
    end = sum(len(index.sizes) for index in indexes)
    addresses, sizes = np.empty(end, np.int64), np.empty(end, np.uint32)
    keys = np.empty(end, np.int64) if any(index.keys is not None for index in indexes) else None
    while indexes:
        index = indexes.pop()
        rows = slice(end - len(index.sizes), end)
        addresses[rows], sizes[rows], end = index.offsets + address(len(indexes)), index.sizes, rows.start
        if keys is not None:
            keys[rows] = np.arange(rows.start, rows.stop) if index.keys is None else index.keys
    return Entries(addresses, sizes, keys)


def _first_zero(sizes: Array, before: int) -> int | None:
    return None if sizes.all() else before + int(sizes.argmin())


def _extended(progress: _Progress, more: Entries) -> _Progress:
    count, spare = len(progress.entries.sizes), progress.spare
    total = count + len(more.sizes)
    if total > len(spare.sizes):
        room = max(total, 2 * count)
        spare = Entries(np.empty(room, np.int64), np.empty(room, np.uint32), np.empty(room, np.int64))
        _write(progress.entries, spare, slice(count))
    if total > count:
        _write(more, spare, slice(count, total))
    first_damaged = _first_zero(more.sizes, count) if progress.first_damaged is None else progress.first_damaged
    return _Progress(spare.take(slice(total)), spare, progress.shard, first_damaged)


def _write(entries: Entries, into: Entries, rows: slice) -> None:
    assert into.keys is not None
    into.addresses[rows], into.sizes[rows], into.keys[rows] = entries.addresses, entries.sizes, entries.keys_at()
