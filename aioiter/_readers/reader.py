"""What all random-access readers offer: the plain and the async face of a `Source`."""

from __future__ import annotations

import operator
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Self, TypeVar

import numpy as np

from aioiter._core.arrays import Array, Indices, read_only
from aioiter._core.batch import Sample
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import MissingKey, with_location
from aioiter._core.protocols import Source
from aioiter._readers.handle import SourceHandle
from aioiter._readers.iteration import SampleIterator
from aioiter._threads.bridge import checkpoint, wait_for
from aioiter._threads.forks import Lazy

T = TypeVar("T")

_CLOSE_SECONDS = 0.1  # Closing waits this long for a mount that may be hung.


class Reader:
    """Samples by position. A reader has no cursor, so tasks, threads, child processes and batchers can share it.

    Constructing one does no I/O. Awaited calls never block the event loop, and plain calls may block.
    """

    def __init__(self, name: Hashable, open_source: Callable[[CancelToken], Source], *, is_async: bool = False) -> None:
        # `open_source` must not refer to the reader, or an abandoned reader would keep its files until a collection.
        self._handle = SourceHandle(name, open_source, is_async=is_async)
        self._keys: Lazy[Array] = Lazy()
        self._by_key: Lazy[Indices] = Lazy()

    def __len__(self) -> int:
        return self._handle.count(allow_damage=False)

    def __bool__(self) -> bool:
        return True  # Testing an optional reader must not open it.

    def __getitem__(self, position: int) -> Sample:
        return self._handle.call(partial(_read_samples, _as_positions([position])))[0]

    def __getitems__(self, positions: Iterable[int]) -> list[Sample]:
        """Several samples, in merged and concurrent reads. PyTorch's DataLoader calls this."""
        return self._handle.call(partial(_read_samples, _as_positions(positions)))

    async def read(self, position: int) -> Sample:
        """The sample at this position."""
        return (await self.read_many([position]))[0]

    async def read_many(self, indices: Iterable[int]) -> list[Sample]:
        """The samples at these positions, in this order, fetched in merged and concurrent reads."""
        return await self._handle.await_call(partial(_read_samples, _as_positions(indices)))

    async def scan(self) -> None:
        """Make `len()` and `keys` free. Files with no index are read through once for that."""
        await self._handle.await_call(self._find_keys)

    def __iter__(self) -> Iterator[Sample]:
        return SampleIterator(self._handle)

    def __aiter__(self) -> AsyncIterator[Sample]:
        return SampleIterator(self._handle)

    @property
    def keys(self) -> Array:
        """The key of each position, as a read-only array."""
        source, keys = self._handle.opened, self._keys.value
        return read_only(self._handle.call(self._find_keys) if source is None or keys is None else keys)

    def _find_keys(self, source: Source, cancel: CancelToken) -> Array:
        # An index gives the keys of a file that is cut off. A scan that meets damage cannot.
        source.count(cancel, allow_damage=source.fingerprint().samples is not None)
        return self._keys.get(lambda: source.keys(cancel))

    def position(self, key: int | str) -> int:
        """The position of the one sample with this key. Raises `KeyError` if there is none, or several."""
        keys = self.keys
        wanted = key if keys.dtype.kind != "i" else operator.index(key)  # type: ignore[arg-type]
        found = []
        if isinstance(wanted, str) == (keys.dtype.kind != "i") and (isinstance(wanted, str) or abs(wanted) < 2**63):
            by_key = self._by_key.get(lambda: keys.argsort(kind="stable"))
            at = int(keys.searchsorted(wanted, sorter=by_key))
            found = [position for position in by_key[at : at + 2].tolist() if keys[position] == wanted]
        if not found:
            raise MissingKey(key, self._handle.name if isinstance(self._handle.name, str) else "the data")
        if len(found) > 1:
            raise KeyError(f"key {key} occurs more than once, at positions {found}")
        return int(found[0])

    def __enter__(self) -> Self:
        self._handle.call(lambda source, cancel: None)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._handle.await_call(lambda source, cancel: None)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Release the files. This returns at once even if their mount is hung."""
        if closing := self._handle.close():
            closing.wait(_CLOSE_SECONDS)

    async def aclose(self) -> None:
        """As `close`."""
        closing = self._handle.close()
        await (wait_for(closing, seconds=_CLOSE_SECONDS) if closing else checkpoint())


def handle_of(reader: Reader) -> SourceHandle:
    """The way in for the layers that build on readers."""
    return reader._handle


def _read_samples(positions: Indices, source: Source, cancel: CancelToken) -> list[Sample]:
    if not len(positions):
        return []
    low, high = int(positions.min()), int(positions.max())
    count = source.count(cancel) if low < 0 else source.count(cancel, high + 1, allow_damage=True)
    if low < -count or high >= count:
        raise IndexError(f"position {high if high >= count else low} is out of range for {count} samples")
    positions = positions % count if low < 0 else positions
    columns = source.read(positions, cancel)
    if columns.errors:
        row = min(columns.errors)
        raise with_location(columns.errors[row], key=columns.key(row), **source.locate(int(positions[row])))
    return columns.samples()


def _as_positions(indices: Iterable[int]) -> Indices:
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and indices.dtype.kind == "i":
        return indices.astype(np.int64)
    try:
        return np.fromiter(map(operator.index, indices), np.int64)
    except OverflowError:
        raise IndexError("a position is out of range") from None
