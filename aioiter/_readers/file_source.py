"""The `Source` for files of any `Format`: it turns positions into blocks, and has the format decode those."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from aioiter._core.arrays import Array, Indices, digest, equal_runs
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import KEYS, Columns, Fields, Roles
from aioiter._core.errors import FormatError, with_location
from aioiter._core.read_plan import for_records
from aioiter._formats.format import Format
from aioiter._readers.catalog import Catalog
from aioiter._readers.chosen import ChosenBlocks
from aioiter._readers.damage import line_of, scanned_damage
from aioiter._readers.description import Description, Fingerprint, Sequences, unknown
from aioiter._readers.excerpts import Excerpt, reopened
from aioiter._readers.large_blocks import LargeBlocks
from aioiter._readers.open_file import OpenFile
from aioiter._readers.shards import Shard, Shards, reopen
from aioiter._readers.source import Source, as_array, kept_fields, or_all
from aioiter._storage.derived import recall, remember
from aioiter._storage.files import Files
from aioiter._storage.ranges import MAX_OFFSET, OFFSET_BITS, file_and_offset
from aioiter._storage.zeros import past_zeros
from aioiter._threads.forks import Lazy

_GUESSED_SAMPLE_BYTES = 4096


class FileSource(Source):
    """Blocks of one row are decoded many at a time. Larger ones are decoded alone, once, and their rows are kept."""

    def __init__(self, files: Files, shards: list[Shard], stored: Format, cancel: CancelToken) -> None:
        self.files, self.format = files, stored
        self.shards = Shards(files, shards)
        self.catalog = Catalog(self.shards, stored, cancel)
        opened = [shard.blocks for shard in self.shards if shard.blocks]  # These stand for the others.
        self._first_read = max((blocks.first_read or 0 for blocks in opened), default=0) or None
        self._is_subset = any(blocks.is_subset for blocks in opened)
        self._storage_order: Lazy[Indices | None] = Lazy()
        self._closing = CancelToken()
        self._large = None if self.catalog.edges is None else LargeBlocks(self.catalog, stored, self._closing)

    def decoded_as(self, stored: Format) -> Self:
        """The same blocks through another decoder."""
        other = copy.copy(self)
        other.format = stored
        other._large = self._large and LargeBlocks(self.catalog, stored, self._closing)
        other._kept = {}
        return other

    def only(self, fields: Fields) -> Self:
        return self.decoded_as(self.format.only(fields))

    @property
    def _head_bytes(self) -> int | None:
        return self.format.head_bytes if self.format.is_sequential else None

    @property
    def known_count(self) -> int | None:
        return self.catalog.count if self.catalog.is_complete else None

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        self.catalog.extend(limit, cancel, allow_damage=allow_damage)
        count, damaged = self.catalog.count, self.catalog.first_damaged
        if damaged is not None and (limit is None or damaged < limit) and not allow_damage:
            (error,) = self.read(np.array([damaged]), cancel).errors.values()
            raise with_location(
                error, key=int(self.catalog.entries.keys_at(np.array([damaged]))[0]), **self.locate(damaged)
            )
        return count

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if self._large is not None and len(positions):
            return self._large.read(positions, cancel)
        columns = self._decode(positions, cancel)
        for row, error in columns.errors.items():
            columns.errors[row] = scanned_damage(self.catalog, int(positions[row]), cancel) or error
            if self.format.has_lines:
                columns.errors[row].line = line_of(self.catalog, int(positions[row]), cancel)
        return columns

    def _decode(self, blocks: Indices, cancel: CancelToken) -> Columns:
        """A format may raise for one block. That is found by halving, and its row then carries the error."""
        head_bytes = self._head_bytes

        def attempt(fresh: bool) -> tuple[Columns, Iterable[bytes]]:
            first_read = head_bytes or self._first_read
            chosen = ChosenBlocks(self.catalog, blocks, cancel, first_read, fresh=fresh, sparse=head_bytes is not None)
            try:
                columns = self.format.decode(chosen)
            except FormatError as error:
                if len(blocks) > 1:
                    return Columns.join([self._decode(half, cancel) for half in np.array_split(blocks, 2)]), ()
                columns = Columns({}, chosen.keys, {row: copy.copy(error) for row in range(len(blocks))})
            if len(columns) != len(blocks) or any(len(each) != len(blocks) for each in columns.fields.values()):
                raise ValueError(f"{self.format.name}.decode must give {len(blocks)} rows in each field")
            return columns, chosen.fetched_of(list(columns.errors)) if columns.errors else ()

        return past_zeros(attempt)

    def sizes(self, positions: Indices) -> Array:
        sizes = self.catalog.row_bytes(positions)
        most = self._head_bytes or (self._first_read if self._is_subset else None)
        return sizes if most is None else np.minimum(sizes, most)

    def locate(self, position: int) -> dict[str, Any]:
        entry = self.catalog.take(self.catalog.blocks_of(np.array([position])), self._closing)
        shard, offset = file_and_offset(int(entry.addresses[0]))
        return {"path": self.shards.infos[shard].name, "offset": offset}

    def contents(self, cancel: CancelToken) -> list[str]:
        return self.shards.digests(cancel)

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        if self._large is None:
            self.shards.require_room_to_inflate()
            self.files.copies.scattered_bytes = sum(
                each.stored_bytes for each in self.shards if not each.compressed_bytes
            )
        else:
            self._large.expect_scattered_reads()

    def excerpt(self, positions: Indices) -> Excerpt | None:
        """It holds these records' entries, as the indexes of the files that they are in."""
        if not self.format.is_sequential:  # Such a block may need its number in its file.
            return None
        addresses, sizes, keys = self.catalog.take(positions, NEVER_CANCELLED)
        shards = []
        for run in equal_runs(addresses >> OFFSET_BITS):
            number, _ = file_and_offset(int(addresses[run.start]))
            facts, offsets = self.catalog.facts(number), addresses[run] & MAX_OFFSET
            blocks = facts._replace(offsets=offsets, sizes=sizes[run], keys=np.asarray(keys)[run], scanner=None)
            shards.append(replace(self.shards[number], blocks=blocks, deferred=None, membership=None))
        opener = self.files.opener(shard.file.name for shard in shards)
        return reopened(partial(opener.open_with, partial(_reopen, shards, self.format)), np.arange(len(positions)))

    def close(self) -> None:
        self._closing.cancelled = True
        self.files.close()
        if self._large is not None:
            self._large.close()

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields != KEYS or self.format.stores_keys:
            return kept_fields(
                self,
                fields,
                positions,
                cancel,
                partial(self.cached, f"Fields(names={fields.names}, labels={fields.labels})"),
            )
        wanted = or_all(positions, self, cancel)
        return Columns({}, wanted if self.catalog.entries.keys is None else self.catalog.take(wanted, cancel).keys_at())

    def cached(self, kind: str, read: Callable[[], Columns]) -> Columns:
        """Sound labels and keys are kept in `cache_dir`, if there is one."""
        if self.files.options.cache_dir is None or not self.format.is_stable:
            return read()
        self.catalog.open(np.arange(len(self.shards)), self._closing)
        name = f"columns {kind} {self.format} {digest(*self.catalog.entries[:2], self.catalog.entries.keys_at())}"
        if (stored := recall(self.files, name, self.shards.infos)) is not None:
            with np.load(io.BytesIO(stored), allow_pickle=False) as saved:
                fields = {each: saved[f"arr_{number}"] for number, each in enumerate(saved["names"].tolist())}
                return Columns(fields, saved["keys"], roles=Roles(tuple(fields)))
        columns = read()

        def encode() -> bytes:
            file, names = io.BytesIO(), np.array(list(columns.fields), str)
            np.savez(file, *columns.fields.values(), names=names, keys=np.asarray(columns.keys))
            return file.getvalue()

        if not columns.errors and not any(as_array(each).dtype.hasobject for each in columns.fields.values()):
            remember(self.files, name, self.shards.infos, encode)
        return columns

    def describe(self) -> Description:
        catalog, plan = self.catalog, self.files.plan
        sample_bytes = _GUESSED_SAMPLE_BYTES
        if self.known_count:
            sample_bytes = max(catalog.total_bytes // catalog.count, 1)
        elif catalog.count:
            sample_bytes = int(catalog.entries.sizes[-1024:].mean()) + 1
        return Description(
            self._fingerprint,
            sample_bytes,
            plan=for_records(plan) if self.format.is_sequential else plan,
            is_portable=lambda: self.files.is_portable and catalog.is_complete and self._large is None,
            storage_order=partial(self._storage_order.get, catalog.storage_order),
            block_edges=lambda: catalog.edges,
            sequences=self._sequences(),
            storages=[self.files],
            count_without_index=self._count_without_index,
            former=self._former,
            schema=catalog.facts(0).arrow_schema or unknown,
        )

    def _fingerprint(self) -> Fingerprint:
        samples = self.known_count if self.catalog.is_indexed else None
        return Fingerprint(samples, [shard.stored_bytes for shard in self.shards])

    def _sequences(self) -> Sequences | None:
        catalog, token_bytes = self.catalog, self.catalog.facts().token_bytes
        if token_bytes is None:
            return None

        def lengths(positions: Indices) -> Indices:
            return catalog.take(positions, self._closing).sizes.astype(np.int64) // token_bytes

        def read_stretches(positions: Indices, starts: Indices, ends: Indices, cancel: CancelToken) -> Columns:
            chosen = ChosenBlocks(catalog, positions, cancel)
            chosen.narrow(starts * token_bytes, (ends - starts) * token_bytes)
            return self.format.decode(chosen)

        tokens = self.shards.listed_tokens
        return Sequences(lengths, read_stretches, None if tokens is None else (catalog.firsts, tokens))

    def _count_without_index(self, cancel: CancelToken) -> int:
        self.catalog.open(np.arange(len(self.shards)), cancel)
        shards = [
            Shard(file, blocks=self.format.index(OpenFile(self.files, file, cancel))) for file in self.shards.infos
        ]
        return FileSource(self.files, shards, self.format, cancel).count(cancel, allow_damage=True)

    def _former(self, cancel: CancelToken) -> tuple[Fingerprint, Indices | None]:
        if not self.shards.memberships:
            self.catalog.open(np.arange(len(self.shards)), cancel)
        numbers = sorted(range(len(self.shards)), key=lambda number: self.shards[number].rank_by_name)
        fingerprint = self._fingerprint()._replace(sizes=self.shards.sizes[numbers].tolist())
        if numbers == sorted(numbers):
            return fingerprint, None
        self.count(cancel, allow_damage=True)
        return fingerprint, np.concatenate([np.arange(*self.catalog.firsts[number : number + 2]) for number in numbers])


def _reopen(shards: list[Shard], stored: Format, files: Files, cancel: CancelToken) -> Source:
    opened = files.each(lambda at: reopen(files, shards[at], cancel), len(shards), cancel)
    return FileSource(files, opened, stored, cancel)
