"""The `Source` for files of records, in any `RecordFormat`."""

from __future__ import annotations

import bisect
import copy
import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, equal_runs
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns, Fields, Roles
from aioiter._core.errors import FormatError, Warnings, costing, with_location
from aioiter._core.read_plan import ReadPlan, with_local_jobs_of
from aioiter._formats.diagnose import CUT_OFF, HEAD_BYTES
from aioiter._formats.records import Decoded, RecordFormat, RecordIndex
from aioiter._formats.scanning import MAX_RECORD_BYTES, records_in_stretch
from aioiter._readers.entries import Entries
from aioiter._readers.excerpts import Excerpt, reopened
from aioiter._readers.listed_table import ListedTable
from aioiter._readers.record_table import RecordTable, mark_cut_records
from aioiter._readers.shards import Shard, Shards, reopen
from aioiter._readers.source import Fingerprint, Source, as_array
from aioiter._storage.files import CHUNK_BYTES, Files
from aioiter._storage.ranges import MAX_OFFSET, OFFSET_BITS, address, file_and_offset
from aioiter._storage.store import FileInfo
from aioiter._threads.forks import Lazy

_GUESSED_SAMPLE_BYTES = 4096
# A read makes many NumPy calls, however few the records, and most must win the GIL back. Large jobs pay for them.
_LOCAL_JOB_BYTES = 16 << 20


class ShardedRecords(Source):
    """Turns positions into byte ranges, and what the store gives for those into columns."""

    def __init__(self, files: Files, shards: list[Shard], record_format: RecordFormat, cancel: CancelToken) -> None:
        self.files, self.shards, self.format = files, Shards(files, shards), record_format
        self._infos = self.shards.infos
        self._reads_heads, self.stores_keys = False, record_format.keys_are_stored
        self._warnings = Warnings()
        self.table: RecordTable | ListedTable
        if self.shards.listings:
            self.table = ListedTable(self.shards, record_format)
            self.table.open(np.zeros(1, np.int64), cancel)
        else:
            mark_cut_records(files, shards, record_format, cancel)
            self.table = RecordTable(self.shards, record_format)
        opened = [self.shards[0], *(shard for shard in shards if not shard.deferred)]  # These stand for the others.
        self._first_read = max(shard.first_read for shard in opened)
        self._lists_most_records = all(shard.lists_most_records for shard in opened)
        self._storage_order: Lazy[Indices | None] = Lazy()

    def decoded_as(self, record_format: RecordFormat, head_bytes: int | None = None) -> ShardedRecords:
        """The same records through another decoder. `head_bytes` says that it usually needs only so much of each."""
        other = copy.copy(self)
        other.format, other._reads_heads = record_format, head_bytes is not None
        vars(other).pop("_kept", None)
        other._first_read = head_bytes or self._first_read
        return other

    @property
    def known_count(self) -> int | None:
        return self.table.count if self.table.is_complete else None

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        self.table.extend(limit, cancel, allow_damage=allow_damage)
        count, damaged = self.table.count, self.table.first_damaged
        if damaged is not None and (limit is None or damaged < limit) and not allow_damage:
            entry = self.table.take(np.array([damaged]), cancel)
            error = self._unreadable(int(entry.addresses[0]))
            raise with_location(error, key=int(entry.keys_at()[0]), **self.locate(damaged))
        return count

    def count_without_index(self, cancel: CancelToken) -> int:
        self.table.open(np.arange(len(self.shards)), cancel)
        table = RecordTable(Shards(self.files, list(map(Shard, self._infos))), self.format)
        table.extend(None, cancel, allow_damage=True)
        return table.count

    @property
    def sample_bytes(self) -> int:
        if count := self.known_count:
            return max(int(self.shards.sizes.sum()) // count, 1)
        return int(self.table.entries.sizes[-1024:].mean()) + 1 if self.table.count else _GUESSED_SAMPLE_BYTES

    def sizes(self, positions: Indices) -> Array:
        sizes = self.table.sizes(positions)
        return sizes if self._lists_most_records and not self._reads_heads else np.minimum(sizes, self._first_read)

    @property
    def plan(self) -> ReadPlan:
        return with_local_jobs_of(self.files.plan, _LOCAL_JOB_BYTES)

    @property
    def is_portable(self) -> bool:
        return self.files.is_portable and self.table.is_complete

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.known_count if self.table.is_indexed else None, self.shards.stored_sizes)

    def contents(self, cancel: CancelToken) -> list[str]:
        return self.shards.digests(cancel)

    def former_fingerprint(self, cancel: CancelToken) -> Fingerprint:
        if not self.shards.listings:
            self.table.open(np.arange(len(self.shards)), cancel)
        return self.fingerprint()._replace(sizes=[self._infos[number].size for number in self._numbers_by_name()])

    def sorted_by_name(self, cancel: CancelToken) -> Indices | None:
        numbers = self._numbers_by_name()
        if numbers == sorted(numbers):
            return None
        self.count(cancel, allow_damage=True)
        ranks: Indices = np.argsort(numbers)[self.table.entries.addresses >> OFFSET_BITS]
        return ranks.argsort(kind="stable")

    def _numbers_by_name(self) -> list[int]:
        return sorted(range(len(self.shards)), key=lambda number: self.shards[number].rank_by_name)

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        self.shards.require_room_to_inflate()

    def only(self, fields: Fields) -> ShardedRecords:
        decoder = self.format.only(fields)
        return self.decoded_as(decoder, decoder.head_bytes)

    def keys_at(self, positions: Indices) -> Array:
        return self.table.take(positions, CancelToken()).keys_at()

    def excerpt(self, positions: Indices) -> Excerpt:
        """It holds these records' entries, as the indexes of the files that they are in."""
        entries = self.table.take(positions, CancelToken())
        addresses, sizes, keys = entries.addresses, entries.sizes, entries.keys_at()
        numbers, offsets = addresses >> OFFSET_BITS, addresses & MAX_OFFSET
        shards = [
            replace(
                self.shards[numbers[run.start]],
                index=RecordIndex(offsets[run], sizes[run], keys[run]),
                deferred=None,
                listing=None,
            )
            for run in equal_runs(numbers)
        ]
        opener = self.files.opener(shard.file.name for shard in shards)
        return reopened(partial(opener.open_with, partial(_reopen, shards, self.format)), np.arange(len(positions)))

    def through_cache(self, fields: Fields, read: Callable[[], Columns]) -> Columns:
        return self.cached(str(fields), read)

    def cached(self, kind: str, read: Callable[[], Columns]) -> Columns:
        """Sound labels and keys are kept in `cache_dir`, if there is one."""
        if self.files.options.cache_dir is None:
            return read()
        name = f"columns {kind} {self.format} {digest(*self.table.entries[:2], self.table.entries.keys_at())}"
        if (stored := self.files.recall(name, self._infos)) is not None:
            with np.load(io.BytesIO(stored), allow_pickle=False) as saved:
                fields = {each: saved[f"arr_{number}"] for number, each in enumerate(saved["names"].tolist())}
                return Columns(fields, saved["keys"], roles=Roles(tuple(fields)))
        columns = read()

        def encode() -> bytes:
            file, names = io.BytesIO(), np.array(list(columns.fields), str)
            np.savez(file, *columns.fields.values(), names=names, keys=np.asarray(columns.keys))
            return file.getvalue()

        if not columns.errors and not any(as_array(each).dtype.hasobject for each in columns.fields.values()):
            self.files.remember(name, self._infos, encode)
        return columns

    def storage_order(self) -> Indices | None:
        return self._storage_order.get(self.table.storage_order)

    def storages(self) -> list[Files]:
        return [self.files]

    def locate(self, position: int) -> dict[str, Any]:
        return self._locate_address(self._address_of(position, CancelToken()))

    def _address_of(self, position: int, cancel: CancelToken) -> int:
        return int(self.table.take(np.array([position]), cancel).addresses[0])

    def _locate_address(self, at: int) -> dict[str, Any]:
        shard, offset = file_and_offset(at)
        return {"path": self._infos[shard].name, "offset": offset}

    def first_file(self, cancel: CancelToken) -> FileInfo:
        """The first that is not empty, if there is one."""
        for number in range(len(self.shards)):
            if self._infos[number].size:
                self.table.open(np.array([number]), cancel)
            if self._infos[number].size:  # A compressed file may have turned out to be empty.
                return self._infos[number]
        return self._infos[0]

    def head_of(self, position: int, cancel: CancelToken) -> bytes:
        shard, offset = file_and_offset(self._address_of(position, cancel))
        known = b"" if offset else self.shards[shard].head
        return known or self.files.read_at(self._infos[shard], offset, HEAD_BYTES, cancel)

    def close(self) -> None:
        self.files.close()

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        entries = self.table.take(positions, cancel)
        return self._read(entries, np.minimum(entries.sizes, self._first_read, dtype=np.int64), cancel)

    def _read(self, entries: Entries, sizes: Indices, cancel: CancelToken) -> Columns:
        """Read so many bytes of each record, and then more of those that turn out to be longer."""
        columns, incomplete, flaws = self._decode(entries, sizes, cancel)
        for row, flaw in flaws.items():
            self._warnings.add(
                FormatError(flaw, key=columns.key(row), **self._locate_address(int(entries.addresses[row])))
            )
        if not incomplete:
            return columns
        limits, longer = entries.sizes.astype(np.int64), []
        for row, needed in incomplete.items():
            try:
                if needed > limits[row]:
                    limits[row] = self._room_for(int(entries.addresses[row]), int(limits[row]), needed, cancel)
                sizes[row] = min(max(needed, 2 * sizes[row]), limits[row])
                longer.append(row)
            except FormatError as error:
                columns.errors[row] = error.with_traceback(None)
        if not longer:
            return columns
        rows = np.arange(len(columns))
        rows[longer] = len(columns) + np.arange(len(longer))
        again = self._read(
            Entries(entries.addresses[longer], limits[longer], entries.keys_at()[longer]), sizes[longer], cancel
        )
        columns.errors |= dict.fromkeys(longer, FormatError(CUT_OFF))  # This marks the rows that are replaced.
        return Columns.join([columns, again]).take(rows)

    def _decode(self, entries: Entries, sizes: Indices, cancel: CancelToken, *, fresh: bool = False) -> Decoded:
        buffer, starts = self.files.read(
            self._infos, entries.addresses, sizes, cancel, fresh=fresh, sparse=self._reads_heads
        )
        decoded = self.format.decode_records(buffer, starts, sizes, entries.keys_at())
        for row, error in decoded.columns.errors.items():
            stored = buffer[starts[row] : starts[row] + sizes[row]].tobytes()
            # A mount that is restarting may answer with zeros, which can also lie unnoticed inside the other records.
            if not fresh and stored and (not any(stored[:16]) or bytes(512) in stored):
                return self._decode(entries, sizes, cancel, fresh=True)
            index_name = self.shards[entries.addresses[row] >> OFFSET_BITS].index_name
            if self.format.has_lines:
                error.line = self._line_at(int(entries.addresses[row]), cancel)
            elif index_name and stored and self.format.record_bytes(stored[:HEAD_BYTES]) is None:
                error.reason += f", or the index {index_name} belongs to another file"
        return decoded

    def _line_at(self, at: int, cancel: CancelToken) -> int | None:
        """Each record before it is one line, and any blank lines lie in the gaps between those."""
        number, _ = file_and_offset(at)
        entries = self.table.entries
        first, end = entries.addresses.searchsorted([address(number), at]).tolist()
        starts = np.append(address(number), entries.addresses[first:end] + entries.sizes[first:end])
        sizes = entries.addresses[first : end + 1] - starts
        if sizes.sum() > CHUNK_BYTES:  # An excerpt lists only some of the lines.
            return None
        buffer, places = self.files.read(self._infos, starts[sizes > 0], sizes[sizes > 0], cancel)
        gaps = zip(places.tolist(), sizes[sizes > 0].tolist(), strict=True)
        return int(end - first + 1 + sum(bytes(buffer[place : place + size]).count(b"\n") for place, size in gaps))

    def _room_for(self, at: int, listed_bytes: int, needed: int, cancel: CancelToken) -> int:
        """A record may outgrow its entry only if it is the index's next entry that is wrong."""
        shard, offset = file_and_offset(at)
        file = self._infos[shard]
        if not listed_bytes:
            raise self._with_cost(self._unreadable(at), at, cancel)
        if self.format.record_bytes(self.files.read_at(file, offset + listed_bytes, HEAD_BYTES, cancel)) is not None:
            raise FormatError("the record's length runs over the start of the next record; the file is damaged")
        if needed > (room := min(file.size - offset, MAX_RECORD_BYTES)):
            raise FormatError(CUT_OFF)
        return room

    def _unreadable(self, at: int) -> FormatError:
        """Why the record at this address has size 0."""
        number, offset = file_and_offset(at)
        shard = self.shards[number]
        if damage := self.table.damage_at(number, offset):
            return FormatError(damage)
        if offset < shard.file.size:
            return FormatError(CUT_OFF)
        return FormatError(
            f"the file ends at byte {shard.file.size:,}, before this record: it is truncated, or the index "
            f"{shard.index_name} belongs to another file"
        )

    def _with_cost(self, error: FormatError, at: int, cancel: CancelToken) -> FormatError:
        """Without an index, a damaged stretch has one position, however many records it held."""
        number, offset = file_and_offset(at)
        if self.table.damage_at(number, offset) is None:
            return error
        entries = self.table.entries
        position = bisect.bisect_left(entries.addresses, at)
        self.table.extend(position + 2, cancel, allow_damage=True)
        entries = self.table.entries
        following = entries.addresses[position + 1 : position + 2].tolist()
        end = min([address(number, self._infos[number].size), *following])
        nearby = entries.sizes[max(position - 256, 0) : position + 256]
        usual = float(nearby.sum()) / max(int(np.count_nonzero(nearby)), 1)
        return costing(error, records_in_stretch(error.reason, end - at, usual))


def _reopen(shards: list[Shard], record_format: RecordFormat, files: Files, cancel: CancelToken) -> Source:
    opened = files.each(lambda at: reopen(files, shards[at], cancel), len(shards), cancel)
    return ShardedRecords(files, opened, record_format, cancel)
