"""Where each record of several files is. Files without an index are scanned only as far as is needed."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aioiter._core.errors import FormatError, with_location
from aioiter._formats.framing import RecordScanner
from aioiter._readers.dataset import NOTHING
from aioiter._readers.record_files import Entries, RecordFiles
from aioiter._storage.ranges import address
from aioiter._threads.forks import ProcessLocal, process_lock


class _Progress(NamedTuple):
    """Replaced as a whole, so that readers need no lock and a failure or a fork sees no half-made step."""

    entries: Entries
    spare: Entries  # the arrays that `entries` is the start of
    file: int  # the first that is not wholly listed
    framer: RecordScanner
    first_damaged: int | None


class RecordTable:
    def __init__(self, files: RecordFiles, listed: list[Entries | None]) -> None:
        self._files = files
        self._lock = process_lock()
        self._chunks: ProcessLocal[list[Iterator[bytes]]] = ProcessLocal(list)
        self.indexed = all(entries is not None for entries in listed)
        leading = listed[: len(listed) if self.indexed else listed.index(None)]
        self._listed = [None] * len(leading) + listed[len(leading) :]
        entries = _join([each for each in leading if each is not None])
        self._progress = _Progress(entries, entries, len(leading), RecordScanner(files.parts), None)

    @property
    def entries(self) -> Entries:
        """Those that are known so far."""
        return self._progress.entries

    @property
    def complete(self) -> bool:
        return self._progress.file == len(self._listed)

    def count(self, limit: int, *, tolerant: bool) -> int:
        """As `Dataset.count`."""
        while not self._suffices(limit, tolerant):
            with self._lock():
                if not self._suffices(limit, tolerant):
                    self._progress = self._advance(self._progress)
        damaged = self._progress.first_damaged
        if damaged is not None and damaged < limit and not tolerant:
            at = int(self.entries.addresses[damaged])
            raise with_location(FormatError(self._files.damage[at], key=damaged), **self._files.place(at))
        return len(self.entries.keys)

    def _suffices(self, limit: int, tolerant: bool) -> bool:
        return (
            self.complete or len(self.entries.keys) >= limit or not (tolerant or self._progress.first_damaged is None)
        )

    def _advance(self, progress: _Progress) -> _Progress:
        file, count = progress.file, len(progress.entries.keys)
        if (listed := self._listed[file]) is not None:
            return _extended(progress, listed)._replace(file=file + 1)
        framer = copy.copy(progress.framer)
        chunk = self._next_chunk(file, framer.fed)
        found = framer.feed(chunk)
        self._files.damage |= {address(file, offset): reason for offset, reason in found.damage.items()}
        if found.damage and progress.first_damaged is None:
            progress = progress._replace(first_damaged=count + int(found.sizes.argmin()))
        keys = np.arange(count, count + len(found.starts))
        progress = _extended(progress, Entries(found.starts + address(file), found.sizes, keys))
        return (
            progress._replace(framer=framer)
            if chunk
            else progress._replace(file=file + 1, framer=RecordScanner(self._files.parts))
        )

    def _next_chunk(self, file: int, offset: int) -> bytes:
        source, running = self._files.source, self._chunks()
        if offset == source.size(file):
            return b""
        if running:
            chunks = running.pop()  # and if it fails, the next call starts a new one
        else:
            unlisted = [other for other in range(file + 1, len(self._listed)) if self._listed[other] is None]
            chunks = source.chunks(file, offset, then=unlisted)
        chunk = next(chunks)
        running.append(chunks)
        return chunk


def _join(parts: list[Entries]) -> Entries:
    if len(parts) == 1:
        return parts[0]
    return Entries(*map(np.concatenate, zip(Entries(NOTHING, np.empty(0, np.uint32), NOTHING), *parts, strict=True)))


def _extended(progress: _Progress, more: Entries) -> _Progress:
    count, spare = len(progress.entries.keys), progress.spare
    total = count + len(more.keys)
    if total > len(spare.keys):
        spare = Entries(*(np.empty(2 * total, column.dtype) for column in spare))
        for column, old in zip(spare, progress.entries, strict=True):
            column[:count] = old
    if total > count:
        for column, new in zip(spare, more, strict=True):
            column[count:total] = new
    return progress._replace(entries=spare.take(slice(total)), spare=spare)
