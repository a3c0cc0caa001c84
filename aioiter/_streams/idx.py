"""IDX in one pass."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import integer
from aioiter._core.arrays import Array
from aioiter._core.casts import check_layouts
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, errors_in, with_location
from aioiter._formats.diagnose import HEAD_BYTES
from aioiter._formats.idx import Header, header_bytes, parse_header
from aioiter._formats.idx_items import IdxItems
from aioiter._storage.compression import Inflater
from aioiter._storage.options import ReadOptions
from aioiter._streams.stream import NO_ROWS, PIECE_BYTES, Parser, Stream, pieces

_ITEMS_AT_ONCE = 1024


class IdxStream(Stream):
    """The items of an IDX file and of its labels, each plain, gzip or xz, in one pass.

    `dtype`, `scale`, `shape`, `layout`, `transpose`, `label_dtype`, `label_layout` and `options` are as for
    `IdxReader`.

    Args:
        data: The items, from any source that `RecordStream` takes.
        label: The same for the labels.
        max_item_bytes: A header that claims larger items is refused.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        dtype: DTypeLike | None = None,
        scale: float | None = None,
        shape: Sequence[int] | None = None,
        layout: str | None = None,
        transpose: bool = False,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        max_item_bytes: int = 256 << 20,
        options: ReadOptions | None = None,
    ) -> None:
        items = IdxItems(dtype, scale, shape, layout, transpose, label_dtype, label_layout)
        limit = integer("max_item_bytes", max_item_bytes)
        super().__init__([data] if label is None else [data, label], options, zeros_are_data=True)
        self._parser = _parse([_Incoming(number, name, limit) for number, name in enumerate(self._names)], items)


def _parse(files: list[_Incoming], items: IdxItems) -> Parser:
    for file in files:
        yield from file.read_header()
    items.check([file.header for file in files], [file.name for file in files])
    data, done = files[0], 0
    while done < data.header.count:
        for file in files:
            yield from file.wait_for_item()
        count = min(data.header.count - done, _ITEMS_AT_ONCE, *(file.items_at_hand for file in files))
        rows = items.columns(np.arange(done, done + count), *(file.take(count) for file in files))
        check_layouts(rows)
        for row, error in rows.errors.items():
            with_location(error, path=data.name, offset=data.header.offset(done + row))
        yield rows
        done += count
    for file in files:
        yield from file.read_end()


class _Incoming:
    """One IDX file as it arrives: its header, and the bytes that have not been taken yet."""

    header: Header

    def __init__(self, number: int, name: str, max_item_bytes: int) -> None:
        self.name = name
        self._number, self._max_item_bytes = number, max_item_bytes
        self._inflater = Inflater()
        self._inflated: Iterator[bytes] = iter(())
        self._buffer = bytearray()
        self._size = 0
        self._ended = False

    def read_header(self) -> Parser:
        yield from self._fill(4)
        yield from self._fill(header_bytes(bytes(self._buffer[:4])) if self._buffer[:2] == b"\0\0" else HEAD_BYTES)
        with errors_in(self.name):
            self.header = parse_header(bytes(self._buffer[:PIECE_BYTES]))
            if self.header.item_bytes > self._max_item_bytes:
                reason = (
                    f"items of shape {self.header.shape[1:]} are larger than max_item_bytes={self._max_item_bytes:,}"
                )
                raise FormatError(f"{reason}; raise that if the file is sound", offset=8)
        del self._buffer[: self.header.nbytes]

    def wait_for_item(self) -> Parser:
        if not (yield from self._fill(self.header.item_bytes)):
            with errors_in(self.name):
                raise self.header.cut_off(self.header.whole_items(self._size))

    @property
    def items_at_hand(self) -> int:
        return len(self._buffer) // self.header.item_bytes if self.header.item_bytes else _ITEMS_AT_ONCE

    def take(self, count: int) -> Array:
        size = count * self.header.item_bytes
        taken = self._buffer[:size]
        del self._buffer[:size]
        return np.ndarray((count, *self.header.shape[1:]), self.header.dtype, taken)

    def read_end(self) -> Parser:
        yield from self._fill(1)
        with errors_in(self.name):
            self.header.whole_items(self._size)
            self._inflater.require_end()

    def _fill(self, size: int) -> Generator[Columns | int, bytes, bool]:
        """Buffer this many bytes, and say whether there were that many."""
        while len(self._buffer) < size:
            with errors_in(self.name):
                piece = next(self._inflated, None)
            if piece is not None:
                self._buffer += piece
                self._size += len(piece)
                yield NO_ROWS
            elif self._ended:
                return False
            else:
                chunk = yield self._number
                self._inflated = (piece for part in pieces(chunk) for piece in self._inflater.feed(part))
                self._ended = not chunk
        return True
