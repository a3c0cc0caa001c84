"""A private local copy of the documents that `pack` has had tokenised."""

from __future__ import annotations

import bisect
import secrets
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import warn
from aioiter._storage.files import Files
from aioiter._storage.mapping import mapped
from aioiter._storage.scratch import Scratch
from aioiter._threads.forks import process_lock

Document: TypeAlias = dict[str, Array]  # Its sequences are of one length.

_SEGMENT_BYTES = 16 << 20
_TYPES = tuple(map(np.dtype, ("u2", "i4", "i8")))
_ADVICE = "Set TMPDIR to a folder with room, or raise scratch_bytes if that is set, or write the tokens to files"


class _Segments(NamedTuple):
    """All documents, end to end. It is one value, so that a fork cannot see half of a change."""

    files: tuple[Array, ...]
    starts: tuple[int, ...]  # That of each file, and then that of the tail.
    tail: bytearray  # What does not fill a file yet.


class KeptTokens:
    """It keeps documents until the room runs out. Each is a matrix of its sequences, in the smallest type that fits."""

    def __init__(self, count: int, storages: Sequence[Files]) -> None:
        self._count, self._storages = count, storages
        limits = [each.options.scratch_bytes for each in storages if each.options.scratch_bytes is not None]
        self._limit = min(limits, default=None)
        self._places, self._types = np.full(count, -1, np.int64), np.zeros(count, np.uint8)
        self._names: tuple[str, ...] = ()
        self._segments = _Segments((), (0,), bytearray())
        self._scratch: Scratch | None = None
        self._lock = process_lock()
        self.has_room = True
        for files in storages:
            files.copies.close_along(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptTokens, (self._count, self._storages)

    @property
    def has_all(self) -> bool:
        return bool(self._places.min(initial=0) >= 0)

    def get(self, lengths: Mapping[int, int]) -> dict[int, Document]:
        """The documents that are kept, among those asked for. `lengths` has the length of each by its position."""
        found = {}
        with self._lock():
            files, starts, tail = self._segments
            for position, length in lengths.items():
                if (place := self._places.item(position)) < 0:
                    continue
                number, dtype = bisect.bisect_right(starts, place) - 1, _TYPES[self._types[position]]
                first, content = place - starts[number], files[number] if number < len(files) else tail
                matrix = np.frombuffer(content[first : first + len(self._names) * length * dtype.itemsize], dtype)
                found[position] = dict(zip(self._names, matrix.reshape(len(self._names), length), strict=True))
        return found

    def add(self, documents: Mapping[int, Document], cancel: CancelToken) -> None:
        for position, document in documents.items():
            self._names = self._names or tuple(document)
            if self.has_room and document.keys() == set(self._names):
                self._append(position, np.array([document[name] for name in self._names], np.int64), cancel)

    def _append(self, position: int, matrix: Array, cancel: CancelToken) -> None:
        low, high = matrix.min(initial=0), matrix.max(initial=0)
        if low >= 0 and high < 2**16:
            kind = 0
        elif low >= -(2**31) and high < 2**31:
            kind = 1
        else:
            kind = 2
        content = matrix.astype(_TYPES[kind]).tobytes()
        with self._lock():
            _, starts, tail = self._segments
            place = starts[-1] + len(tail)
            if self._limit is not None and place + len(content) > self._limit:
                self._stop(f"scratch_bytes is {self._limit:,}")
            elif self.has_room:
                tail += content
                self._types[position], self._places[position] = kind, place
                if len(tail) >= _SEGMENT_BYTES:
                    try:
                        self._move_tail_to_disk(cancel)
                    except OSError as error:
                        self._stop(error)

    def _move_tail_to_disk(self, cancel: CancelToken) -> None:
        files, starts, tail = self._segments
        end = starts[-1] + len(tail)

        def content() -> Generator[bytes, None, None]:
            yield bytes(tail)

        # No other reader or run may find the files, as its function could be another.
        self._scratch = self._scratch or Scratch(secrets.token_hex(16), None, self._limit, _ADVICE)
        if end > self._scratch.room():  # Making room would remove files that are still in use.
            self._stop(f"{self._scratch.folder} is nearly full")
            return
        path = self._scratch.obtain(secrets.token_hex(8), content, cancel)  # A forked child adds files of its own.
        self._segments = _Segments((*files, mapped(path)), (*starts, end), bytearray())

    def _stop(self, cause: object) -> None:
        self.has_room = False
        warn(f"pack cannot keep all tokens ({cause}), so it tokenises the others each time they are read. {_ADVICE}")

    def close(self) -> None:
        with self._lock():
            self.has_room = False
            self._places[:] = -1
            self._segments = _Segments((), (0,), bytearray())
        if self._scratch is not None:
            self._scratch.close()
