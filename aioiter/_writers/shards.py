"""Files of records that roll over at a size, and all get their names at the end."""

from __future__ import annotations

import os
import re
from typing import Any

from aioiter._core.arguments import StrPath, choice, integer
from aioiter._core.errors import warn
from aioiter._core.protocols import RecordFormat
from aioiter._writers.indexed_file import IndexedFile
from aioiter._writers.writer import output_path

_NUMBER = re.compile(r"%(0\d+)?d")


class ShardedOutput:
    """An `Output`. A subclass says how a record and its index entry are written."""

    _end_bytes = 0  # What `_end` adds to a shard.

    def __init__(self, path: StrPath, shard_bytes: int | None, index: bool, record_format: RecordFormat) -> None:
        self.path, self._index, self._format = (
            output_path("path", path),
            choice("index", index, (True, False)),
            record_format,
        )
        self._limit = None if shard_bytes is None else integer("shard_bytes", shard_bytes, 1)
        if self._limit and len(_NUMBER.findall(os.path.basename(self.path))) != 1:
            raise ValueError(
                f"with shard_bytes, the name needs one place for a number, as in train-%05d{record_format.suffix}"
            )
        self.count = 0
        self._files: list[IndexedFile] = []

    def append(self, record: Any) -> None:
        """A record's `content` is what goes into the shard."""
        size = self._files[-1].data.size if self._files else 0
        if not self._files or (self._limit and size + len(record.content) + self._end_bytes > self._limit):
            self._begin_shard()
        self._list(self._files[-1], record)
        self._files[-1].data.write(record.content)
        self.count += 1

    def commit(self) -> None:
        if not self._files:
            self._begin_shard()
        self._finish_shard()
        for file in self._files:
            file.commit()
        if self._limit and os.path.exists(following := self._name(len(self._files))):
            warn(f"{following} is left from an earlier, longer run, and a pattern would read it too")

    def discard(self) -> None:
        for file in self._files:
            file.discard()

    def _begin_shard(self) -> None:
        if self._files:
            self._finish_shard()
        self._files.append(IndexedFile(self._name(len(self._files)), self._index, self._format))

    def _finish_shard(self) -> None:
        self._end(self._files[-1])
        self._files[-1].finish()

    def _name(self, number: int) -> str:
        folder, name = os.path.split(self.path)
        return os.path.join(folder, _NUMBER.sub(lambda match: match[0] % number, name)) if self._limit else self.path

    def _list(self, file: IndexedFile, record: Any) -> None:
        """Note the record that is about to be written, for the index."""
        raise NotImplementedError

    def _end(self, file: IndexedFile) -> None:
        """Write whatever follows the last record."""
