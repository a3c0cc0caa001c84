"""Where the blocks of all shards are, end to end, and which samples each holds.

With a manifest, the counts are known at once, and a shard's entries are filled in when it is first read. Without one,
the catalog grows from shard to shard, and files that have no index are scanned only as far as is needed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aioiter._core import progress
from aioiter._core.arrays import Array, Indices, is_ascending
from aioiter._core.buffers import return_free_memory
from aioiter._core.cancel import CancelToken
from aioiter._formats.format import Blocks, Format
from aioiter._formats.manifest import ListedShard
from aioiter._readers.entries import Entries, size_type
from aioiter._readers.scanning import ShardScan
from aioiter._readers.shards import Shards
from aioiter._storage.ranges import address
from aioiter._threads.forks import Lazy, process_lock

_SCANS_AT_ONCE = 8
_MANY_BLOCKS = 1 << 20
_UNKNOWN = np.iinfo(np.int64).max


class _Extent(NamedTuple):
    """The blocks known so far. It is replaced whole, so reads need no lock, and no failure or fork sees half of it."""

    entries: Entries
    spare: Entries  # The arrays that `entries` is the start of.
    shards: int  # How many are wholly counted.
    first_damaged: int | None = None


class Catalog:
    """Blocks are numbered across all shards. Unless there are `edges`, a block's number is its sample's position."""

    def __init__(self, shards: Shards, stored: Format, cancel: CancelToken) -> None:
        self.shards = shards
        self._format = stored
        self._lock = process_lock()
        self._measured = 0, 0  # The memory that decoded rows have taken, and what their files had said of them.
        self._fillings: dict[int, Lazy[None]] = {}
        self._scans: dict[int, Lazy[ShardScan | None]] = {}
        self.damage: dict[int, str] = {}  # What scans have found wrong, by address.
        # Orders rest on `total_bytes`, so that must not depend on a manifest. One shard stands for the unopened ones.
        self._model = 0 if stored.is_sequential else int(shards.sizes.argmax())
        self._is_filled = np.full(len(shards), not shards.memberships)
        self._are_all_filled = not shards.memberships
        if shards.memberships:
            rows = [_listed_rows(membership.shard) for membership in shards.memberships]
            records = [membership.shard.records for membership in shards.memberships]
            counts = [count if own is None else len(own) for own, count in zip(rows, records, strict=True)]
            self._extent = self._room(sum(counts))
        else:
            counted = next((number for number, shard in enumerate(shards) if not shard.is_counted), len(shards))
            indexes = [shards.take_blocks(number) for number in range(counted)]
            rows = [None if each.rows is None else np.asarray(each.rows) for each in indexes]
            counts = [len(each.sizes) for each in indexes]
            entries = Entries.joined(indexes)
            self._extent = _Extent(entries, entries, counted, self._first_damaged(entries.sizes, 0))
        self.is_indexed = self.is_complete  # Whether the count took no scan.
        self.firsts = np.full(len(shards) + 1, _UNKNOWN)  # The number of each shard's first block, and their count.
        self.firsts[: len(counts) + 1] = np.cumsum([0, *counts])
        self.edges: Indices | None = None  # The first position of each block, and the count, unless all have one row.
        if any(own is not None for own in rows):
            every = [np.ones(count, np.int64) if own is None else own for own, count in zip(rows, counts, strict=True)]
            self.edges = np.append(0, np.concatenate(every).cumsum())
        self.open(np.array([self._model]), cancel)
        self._expansion = (1, 1) if stored.is_sequential else (self._decoded_bytes(), shards.infos[self._model].size)

    def __getstate__(self) -> dict[str, Any]:
        """Unless every shard's entries are filled in, a pickled copy gets none, and opens the shards for itself."""
        unfilled = {} if self._are_all_filled else {"_extent": None, "_is_filled": np.zeros_like(self._is_filled)}
        return vars(self) | {"_fillings": {}, "_scans": {}} | unfilled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._extent = state["_extent"] or self._room(int(self.firsts[-1]))

    @property
    def count(self) -> int:
        """The samples that are known so far."""
        return len(self._extent.entries.sizes) if self.edges is None else int(self.edges[-1])

    @property
    def entries(self) -> Entries:
        """The entries that are known so far. Those of a shard that is not open hold arbitrary values."""
        return self._extent.entries

    @property
    def is_complete(self) -> bool:
        return self._extent.shards == len(self.shards)

    @property
    def first_damaged(self) -> int | None:
        return self._extent.first_damaged

    @property
    def total_bytes(self) -> int:
        """About how much memory all samples take."""
        decoded, stored = self._expansion
        return int(self.shards.sizes.sum()) * decoded // max(stored, 1)

    def _decoded_bytes(self) -> int:
        """The decoded size of the model shard, from which that of the others is estimated."""
        facts, (first, end) = self.facts(), self.firsts[self._model : self._model + 2]
        stated = 0 if facts.rows is None else int(np.sum(facts.rows)) * (facts.row_bytes or 0)
        return stated or int(self.entries.sizes[first:end].sum(dtype=np.int64))

    def facts(self, shard: int | None = None) -> Blocks:
        """What `index` said of a shard, apart from where its blocks are. Another stands in for one that is not open."""
        found = (None if shard is None else self.shards[shard].blocks) or self.shards[self._model].blocks
        assert found is not None
        return found

    def shards_of(self, blocks: Indices) -> Indices:
        return self.firsts.searchsorted(blocks, "right") - 1

    def blocks_of(self, positions: Indices) -> Indices:
        return positions if self.edges is None else self.edges.searchsorted(positions, "right") - 1

    def take(self, blocks: Indices, cancel: CancelToken) -> Entries:
        """The entries of these blocks. This opens the shards that hold them."""
        if not self._are_all_filled:
            self.open(self.shards_of(blocks), cancel)
        return self.entries.take(blocks)

    def sizes(self, blocks: Indices) -> Array:
        """This does no I/O, so in a shard that is not open yet, each has the mean size."""
        if self._are_all_filled:
            return self.entries.sizes[blocks]
        numbers = self.shards_of(blocks)
        sizes: Indices = self.shards.sizes[numbers] // (self.firsts[numbers + 1] - self.firsts[numbers])
        are_known = self._is_filled[numbers]
        sizes[are_known] = self.entries.sizes[blocks[are_known]]
        return sizes

    def row_bytes(self, positions: Indices) -> Array:
        """About how much memory each of these samples takes. This does no I/O."""
        return self.sizes(positions) if self.edges is None else self._stated_bytes(positions) * self.growth

    def _stated_bytes(self, positions: Indices) -> Array:
        assert self.edges is not None
        has_few_blocks = len(self.edges) < len(positions)
        blocks = np.arange(len(self.edges) - 1) if has_few_blocks else self.blocks_of(positions)
        numbers, which = np.unique(self.shards_of(blocks), return_inverse=True)
        stated = np.array([self.facts(number).row_bytes or 0 for number in numbers.tolist()], np.int64)[which]
        rows = np.maximum(self.edges[blocks + 1] - self.edges[blocks], 1)
        stated = np.where(stated, stated, self.sizes(blocks) // rows + 1)
        if not has_few_blocks:
            return stated
        are_alike = stated.max() <= stated.min() * 9 // 8  # Then it does not pay to find each row's block.
        return np.full(len(positions), stated.max()) if are_alike else stated[self.blocks_of(positions)]

    def note_decoded(self, position: int, rows: int, nbytes: int) -> None:
        """Record that `rows` rows from this position on took `nbytes` of memory when decoded. `growth` uses this."""
        decoded, stated = self._measured
        self._measured = decoded + nbytes, stated + rows * int(self._stated_bytes(np.array([position]))[0])

    @property
    def growth(self) -> int:
        """How many times larger rows are in memory than their files say. Under twice may be chance, and counts as 1."""
        decoded, stated = self._measured
        return -(-decoded // stated) if decoded > 2 * stated > 0 else 1

    def storage_order(self) -> Indices | None:
        """Only an index that gives keys can be in another order, and a manifest lists no such shard."""
        if self.entries.keys is None or self.shards.memberships or is_ascending(self.entries.addresses):
            return None
        return self.entries.addresses.argsort(kind="stable")

    def open(self, numbers: Indices, cancel: CancelToken) -> None:
        """See to it that these shards are open."""
        is_listed = bool(self.shards.memberships)
        wanted = np.unique(numbers[~self._is_filled[numbers]] if is_listed else numbers).tolist()

        def open_once(at: int) -> None:
            if is_listed:
                self._fillings.setdefault(wanted[at], Lazy()).get(partial(self._fill, wanted[at], cancel))
            else:
                self._scan_of(wanted[at], cancel)

        if wanted:
            self.shards.files.each(open_once, len(wanted), cancel)
            self._are_all_filled = bool(self._is_filled.all())

    def extend(self, limit: int | None, cancel: CancelToken, *, allow_damage: bool) -> None:
        """Go on until `limit` samples or all are known or, unless it is allowed, until damage is met."""
        if limit is None and not self._suffices(limit, allow_damage):
            numbers = range(self._extent.shards, len(self.shards))
            self._scan([number for number in numbers if not self.shards[number].is_counted], cancel, allow_damage)
        while not self._suffices(limit, allow_damage):
            with self._lock():
                if not self._suffices(limit, allow_damage):
                    self._grow(cancel)

    def _suffices(self, limit: int | None, allow_damage: bool) -> bool:
        has_enough = limit is not None and self.count >= limit
        return self.is_complete or has_enough or (self.first_damaged is not None and not allow_damage)

    def _room(self, count: int) -> _Extent:
        """Allocate the entries of all shards that a manifest lists, to be filled in as each is opened."""
        is_sequential = self._format.is_sequential
        sizes = np.uint32 if is_sequential else size_type(self.shards.sizes.max())
        entries = Entries.empty(count, sizes, has_keys=is_sequential)
        return _Extent(entries, entries, len(self.shards))

    def _first_damaged(self, sizes: Array, before: int) -> int | None:
        return None if not self._format.is_sequential or sizes.all() else before + int(sizes.argmin())

    def _fill(self, number: int, cancel: CancelToken) -> None:
        self._scans.pop(number, None)  # After a failure, the shard is opened again.
        if self._scan_of(number, cancel) is not None:
            self._scan([number], cancel, allow_damage=True)
        _, blocks = self._next_blocks(number, cancel)
        self.shards.require_as_listed(number, blocks)
        self.entries.put(int(self.firsts[number]), number, blocks)
        self._is_filled[number] = True

    def _grow(self, cancel: CancelToken) -> None:
        """Add the blocks that come next."""
        entries, spare, number, first_damaged = self._extent
        is_finished, more = self._next_blocks(number, cancel)
        count = len(entries.sizes)
        total = count + len(more.sizes)
        has_keys = entries.keys is not None or more.keys is not None
        if total > len(spare.sizes) or has_keys != (spare.keys is not None):
            spare = Entries.empty(max(total, 2 * count), has_keys=has_keys)
            spare.put(0, 0, Blocks(entries.addresses, entries.sizes, keys=entries.keys))
        if total > count:
            spare.put(count, number, more)
        if is_finished:
            self.firsts[number + 1] = total
        if first_damaged is None:
            first_damaged = self._first_damaged(np.asarray(more.sizes), count)
        self._extent = _Extent(spare.first(total), spare, number + is_finished, first_damaged)

    def _next_blocks(self, number: int, cancel: CancelToken) -> tuple[bool, Blocks]:
        """Whether the shard has no more, and those of its blocks that have not been taken yet."""
        if (scan := self._scan_of(number, cancel)) is None:
            return True, self.shards.take_blocks(number)
        if not scan.found and not scan.is_finished:
            scan.advance(cancel, keep_bytes=True)
        is_finished, found = scan.take_found()
        if len(found.starts) > _MANY_BLOCKS:
            return_free_memory()  # That of the many pieces in which they were found.
        self.damage |= {address(number, offset): reason for offset, reason in found.damage.items()}
        return is_finished, Blocks(found.starts, found.sizes)

    def _scan_of(self, number: int, cancel: CancelToken) -> ShardScan | None:
        """Open a shard, once. None if it needs no scan."""

        def begin() -> ShardScan | None:
            file = self.shards.open(number, cancel).file
            scanner = self.facts(number).scanner
            return None if scanner is None else ShardScan(self.shards.files, file, self._format.name, scanner())

        return self._scans.setdefault(number, Lazy()).get(begin)

    def _scan(self, numbers: Sequence[int], cancel: CancelToken, allow_damage: bool) -> None:
        """Take these shards' scans to their ends, side by side."""
        files = self.shards.files
        threads = min(len(numbers), _SCANS_AT_ONCE, max(files.plan.jobs, 2))
        sizes = [self.shards[number].stored_bytes for number in numbers]

        def finish(at: int) -> None:
            scan, shown = self._scan_of(numbers[at], cancel), 0
            while scan and not scan.is_finished and (allow_damage or not scan.has_damage):
                scan.advance(cancel, jobs=max(files.plan.jobs // threads, 1))
                reached = round(scan.share_done * sizes[at])
                bar.update(reached - shown)
                shown = reached
            bar.update(sizes[at] - shown)

        what = "scanning files that have no index"
        if self._format.index_names(self.shards.infos[0].name):
            what += " or manifest; `aioiter index` saves doing that again"
        with contextlib.closing(progress.begin(what, sum(sizes))) as bar:
            files.each(finish, len(numbers), cancel, threads=threads)


def _listed_rows(listed: ListedShard) -> Indices | None:
    if listed.blocks is None:
        return None
    rows, repeats = np.array(listed.blocks, np.int64).reshape(-1, 2).T
    return np.repeat(rows, repeats)
