"""JSON Lines has no schema, so its first rows stand for one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aioiter._core.arrays import NO_POSITIONS, Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import KEYS, Columns, Fields, Types
from aioiter._core.errors import FormatError
from aioiter._core.read_plan import samples_in_job
from aioiter._formats.fields import Inputs
from aioiter._formats.jsonl import ARRAY_OF_OBJECTS, SEARCHED_BYTES, SEARCHED_ROWS, TYPED_ROWS, Jsonl, one_array
from aioiter._readers.description import Description
from aioiter._readers.file_source import FileSource
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._storage.files import Files
from aioiter._threads.forks import Lazy


class JsonRows(FileSource):
    """It reads more than it is asked for only to find types for batches, or a named key that no row has had yet."""

    format: Jsonl

    def __init__(self, names: ShardNames, stored: Jsonl, files: Files, cancel: CancelToken) -> None:
        shards = open_shards(files, names, stored, cancel, may_defer=True)
        super().__init__(files, shards, stored.fresh(), cancel)
        self._typed: Lazy[None] = Lazy()
        self._searched: Lazy[None] = Lazy()
        head = next((shard.head for shard in self.shards if shard.head.strip()), b"")
        self.format.begin(head)
        for number, shard in enumerate(self.shards):
            if stored.has_lines and ARRAY_OF_OBJECTS.match(shard.head) and self._has_one_line(number, cancel):
                raise one_array(shard.file.name)

    def describe(self) -> Description:
        return super().describe()._replace(find_types=self._find_types)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        columns = super().read(positions, cancel)
        if not columns.errors or self.format.may_lack or not (unseen := self.format.unseen_names()):
            return columns
        self._searched.get(lambda: self._search(SEARCHED_ROWS, SEARCHED_BYTES, cancel))
        return columns if self.format.unseen_names() == unseen else super().read(positions, cancel)

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields != KEYS:
            self._find_types(cancel)
        if fields != KEYS and not fields.may_lack:
            self.only(fields)._search(2**62, 2**62, cancel)  # All rows are about to be read anyway.
        return super().read_fields(fields, positions, cancel)

    def _has_one_line(self, number: int, cancel: CancelToken) -> bool:
        self.count(cancel, allow_damage=True, limit=None if number else 2)
        firsts = self.catalog.firsts
        return bool(firsts[number + 1] - firsts[number] == 1)

    def _find_types(self, cancel: CancelToken) -> Types | None:
        def learn() -> None:
            for rows in self._first_rows(TYPED_ROWS, 2**62, cancel):
                self.format.known.learn(rows)

        self._typed.get(learn)
        return super().read(NO_POSITIONS, cancel).roles.types

    def _search(self, most_rows: int, most_bytes: int, cancel: CancelToken) -> None:
        """A key that no row has is a mistake in its name, and must not give a column of nulls."""
        pieces = self._first_rows(most_rows, most_bytes, cancel)
        while self.format.unseen_names() and (rows := next(pieces, None)) is not None:
            self.format.known.names.update(itertools.chain.from_iterable(row for row in rows if type(row) is dict))

    def _first_rows(self, most_rows: int, most_bytes: int, cancel: CancelToken) -> Iterator[list[Any]]:
        """Yield the first sound rows. Stop at a shard that cannot be opened, whose error belongs to its own rows."""
        whole = self.decoded_as(replace(self.format, inputs=Inputs()))
        start = nbytes = 0
        while start < most_rows and nbytes < most_bytes:
            facts = self.describe()
            end = min(start + samples_in_job(facts.plan, facts.sample_bytes, max(start, TYPED_ROWS)), most_rows)
            try:
                positions = np.arange(start, min(end, self.count(cancel, end, allow_damage=True)))
                columns = FileSource.read(whole, positions, cancel)
            except FormatError:
                return
            if not len(positions):
                return
            yield [columns.fields["data"][row] for row in columns.sound_rows().tolist()]
            start, nbytes = start + len(positions), nbytes + int(self.sizes(positions).sum())
