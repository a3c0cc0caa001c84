"""Where each record of several files is. Files without an index are scanned only as far as is needed."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from aioiter._core import progress as long_work
from aioiter._core.arrays import NO_POSITIONS, Array, Indices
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
    keys: Indices

    def take(self, rows: Array | slice) -> Entries:
        return Entries(self.addresses[rows], self.sizes[rows], self.keys[rows])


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
        leading, parts, count = min(self._scans, default=len(shards)), [], 0
        for number in range(leading):
            parts.append(self._take_index(number, count))
            count += len(parts[-1].keys)
        empty = Entries(NO_POSITIONS, np.empty(0, np.uint32), NO_POSITIONS)
        entries = parts[0] if len(parts) == 1 else Entries(*map(np.concatenate, zip(empty, *parts, strict=True)))
        self._progress = _Progress(entries, entries, leading, _first_zero(entries.sizes, 0))
        for shard in shards[:leading]:
            shard.index = None  # The table holds it now.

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
        has_enough = limit is not None and len(self.entries.keys) >= limit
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
        number, count = progress.shard, len(progress.entries.keys)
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


def _first_zero(sizes: Array, before: int) -> int | None:
    return None if sizes.all() else before + int(sizes.argmin())


def _extended(progress: _Progress, more: Entries) -> _Progress:
    count, spare = len(progress.entries.keys), progress.spare
    total = count + len(more.keys)
    if total > len(spare.keys):
        spare = Entries(*(np.empty(max(total, 2 * count), column.dtype) for column in spare))
        for column, old in zip(spare, progress.entries, strict=True):
            column[:count] = old
    if total > count:
        for column, new in zip(spare, more, strict=True):
            column[count:total] = new
    first_damaged = _first_zero(more.sizes, count) if progress.first_damaged is None else progress.first_damaged
    return _Progress(spare.take(slice(total)), spare, progress.shard, first_damaged)
