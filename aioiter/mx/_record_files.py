"""`MXRecordIO` and `MXIndexedRecordIO`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from aioiter import FormatError, ReadOptions
from aioiter._core.arguments import StrPath, choice, file_path, local_path
from aioiter._core.arrays import is_ascending
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.errors import MissingKey, errors_in, with_location
from aioiter._formats.diagnose import CUT_OFF, HEAD_BYTES, recognise
from aioiter._formats.lines import whole_lines
from aioiter._formats.recordio import frames as recordio
from aioiter._formats.recordio.index import index_line, parse_index
from aioiter._storage.files import CHUNK_BYTES, Opener
from aioiter._storage.ranges import MAX_OFFSET
from aioiter._storage.zeros import past_zeros
from aioiter._threads.executor import in_background
from aioiter._writers.atomic import naming
from aioiter.mx._errors import MXFormatError, as_mxnet_errors


class _UnbufferedFile:
    """Unbuffered, since MXNet's users rely on the file without closing it, and a forked child must flush nothing."""

    def __init__(self, path: str, mode: str) -> None:
        self.file = open(local_path("uri", path), mode, buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)

    def write(self, data: bytes) -> None:
        left = memoryview(data)
        with naming(str(self.file.name)):
            while left:
                left = left[self.file.write(left) :]


class MXRecordIO:
    """Reads or writes records one after another. Reopening a writer appends: only constructing one empties a file."""

    def __init__(self, uri: StrPath, flag: str) -> None:
        self.uri, self.flag = file_path("uri", uri), choice("flag", flag, ("r", "w"))
        self.writable, self.is_open = flag == "w", False
        self._mode = "wb"
        self.open()

    @as_mxnet_errors()
    def open(self) -> None:
        if self.writable:
            self._outputs = [_UnbufferedFile(path, self._mode) for path in self._paths()]
            self._mode = "ab"
        else:
            self._files = Opener(ReadOptions()).open()
            self._file = self._files.stat(self.uri, NEVER_CANCELLED)
            self._offset, self._guess, self._in_a_row = 0, 4096, 0
            self._ahead = 0, b""  # An offset, and the bytes from there on.
        self.is_open = True

    def _paths(self) -> list[str]:
        return [self.uri]

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            if self.writable:
                for output in self._outputs:
                    output.close()
            else:
                in_background(self._files.close, self.uri).wait(0.1)

    def reset(self) -> None:
        """A reader goes back to the first record. A writer stays as it is."""
        if not self.is_open:
            self.open()
        self._offset = 0

    def write(self, buf: bytes) -> None:
        self._require("w")
        self._outputs[0].write(recordio.frame(buf))

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        self._require("r")
        if self._offset >= self._file.size:
            return None
        return self._record_at(self._offset, CHUNK_BYTES)

    def _record_at(self, offset: int, first_read: int) -> bytes:
        outcome = past_zeros(partial(self._unframed, offset, first_read))
        if isinstance(outcome, FormatError):
            raise self._error(outcome, offset) from None
        return outcome

    def _unframed(self, offset: int, first_read: int, fresh: bool) -> tuple[bytes | FormatError, list[bytes]]:
        """Threads may call this at once: it reads each attribute that they change just once."""
        start, data = (offset, b"") if fresh else self._ahead
        while True:
            stored = memoryview(data)[offset - start :] if offset >= start else b""
            try:
                payload, size = recordio.unframe(stored, "mxnet")
            except recordio.Incomplete as more:
                if offset + more.needed > self._file.size:
                    return FormatError(CUT_OFF), []
                wanted = max(more.needed, first_read, 2 * len(data) if start == offset else 0)
                read = self._files.read_at(self._file, offset, wanted, NEVER_CANCELLED, fresh=fresh)
                start, data = self._ahead = offset, read
            except FormatError as error:
                return error, [bytes(stored)]
            else:
                self._offset, self._guess = offset + size, max(size + size // 4, self._guess * 15 // 16)
                return bytes(payload), []

    def _error(self, error: FormatError, offset: int) -> FormatError:
        head = self._files.read_at(self._file, 0, HEAD_BYTES, NEVER_CANCELLED)
        if not head.startswith(recordio.MAGIC_BYTES) and (kind := recognise(head)):
            error = FormatError(f"not a RecordIO file: {kind}")
        return MXFormatError(error.reason, path=self.uri, offset=offset)

    def _require(self, flag: str) -> None:
        if flag != self.flag or not self.is_open:
            raise ValueError(f"{self.uri} is not open for {'writing' if flag == 'w' else 'reading'}")

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError("a writer cannot be pickled: two of them would overwrite each other")
        return {name: value for name, value in vars(self).items() if not name.startswith("_") and name != "keys"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.is_open:
            self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. `read_idx` is safe from threads, and from forked or spawned workers."""

    def __init__(self, idx_path: StrPath, uri: StrPath, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = file_path("idx_path", idx_path), key_type
        self._offsets: Mapping[Any, int] = {}
        self._listed: Any = []
        super().__init__(uri, flag)

    def _paths(self) -> list[str]:
        return [self.uri, self.idx_path]

    def open(self) -> None:
        super().open()
        if not self.writable:
            vars(self).pop("keys", None)
            index = self._files.stat(self.idx_path, NEVER_CANCELLED)
            with errors_in(self.idx_path):
                self._read_index(self._files.chunks(index, NEVER_CANCELLED))
            self._files.release(index)
            self._files.stat(self.uri, NEVER_CANCELLED)  # If a writer has swapped both files meanwhile, this raises.

    def _read_index(self, chunks: Iterator[bytes]) -> None:
        if self.key_type is int:
            self._listed, offsets = parse_index(chunks, MAX_OFFSET)
            self._offsets = _SortedOffsets(self._listed, offsets)
            return
        self._listed, by_key = [], {}
        for first, text in whole_lines(chunks):
            for number, line in enumerate(text.split(b"\n"), first):
                try:
                    if line.strip():
                        key, offset, *_ = line.decode().strip().split("\t")
                        self._listed.append(self.key_type(key))
                        by_key[self._listed[-1]] = int(offset)
                except ValueError as error:
                    raise FormatError(
                        f"an index line must be a key, a tab and an offset: {error}", line=number
                    ) from None
        self._offsets = by_key

    @cached_property
    def keys(self) -> list[Any]:
        """The keys in the index's order. The list is made on first use."""
        listed: list[Any] = self._listed if isinstance(self._listed, list) else self._listed.tolist()
        return listed

    @property
    def idx(self) -> Mapping[Any, int]:
        """The offset of each key."""
        return self._offsets

    def seek(self, idx: Any) -> None:
        self._require("r")
        self._offset = self._offset_of(idx)

    def tell(self) -> int:
        self._require("w")
        return self._outputs[0].file.seek(0, os.SEEK_END)

    def read_idx(self, idx: Any) -> bytes:
        self._require("r")
        try:
            offset = self._offset_of(idx)
            # A program that goes through the keys in order gets the large reads that `read` makes.
            self._in_a_row = self._in_a_row + 1 if offset == self._offset else 0
            return self._record_at(offset, CHUNK_BYTES if self._in_a_row > 3 else self._guess)
        except FormatError as error:
            raise with_location(error, key=idx) from None

    def _offset_of(self, key: Any) -> int:
        try:
            return self._offsets[key]
        except KeyError:
            raise MissingKey(key, self.idx_path) from None

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self.tell()
        self.write(buf)
        self._outputs[1].write(index_line(key, offset))
        assert isinstance(self._offsets, dict)
        self._offsets[key] = offset
        self._listed.append(key)


class _SortedOffsets(Mapping[int, int]):
    """A key that occurs twice has its last offset."""

    def __init__(self, keys: Any, offsets: Any) -> None:
        self._listed = keys
        order = slice(None) if is_ascending(keys) else keys.argsort(kind="stable")
        self._keys, self._offsets = keys[order], offsets[order]

    def __getitem__(self, key: Any) -> int:
        try:
            number = np.int64(key)  # With any other type, the whole array would be converted.
        except (TypeError, ValueError, OverflowError):
            raise KeyError(key) from None
        at = int(self._keys.searchsorted(number, "right")) - 1
        if at < 0 or int(self._keys[at]) != key:
            raise KeyError(key)
        return int(self._offsets[at])

    def __iter__(self) -> Iterator[int]:
        return iter(dict.fromkeys(self._listed.tolist()))

    def __len__(self) -> int:
        return int(np.count_nonzero(np.diff(self._keys))) + bool(len(self._keys))
