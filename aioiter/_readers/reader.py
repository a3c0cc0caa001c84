"""What all random-access readers offer."""

from __future__ import annotations

import copy
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

import anyio
import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._core.arrays import Indices
from aioiter._core.batch import Sample
from aioiter._readers.dataset import NOTHING, Dataset, check_layouts
from aioiter._readers.iteration import SampleIterator
from aioiter._threads.bridge import outcome, settled
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.lane import JOB_THREADS, Lane
from aioiter._threads.once import Lazy
from aioiter._threads.pool import shared_pool
from aioiter._threads.promise import Promise

T = TypeVar("T")

_CALLS_AT_ONCE = 16
_CLOSE_SECONDS = 0.1  # as long as closing waits for a mount that may be hung


class Reader(ABC):
    """Samples by position. A reader has no cursor: tasks, threads, children and batchers can share it.

    Constructing one does no I/O. Awaited calls never block the event loop, and plain calls may block.
    """

    def __init__(self, name: Hashable) -> None:
        self._name = name
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._opened: Lazy[Dataset] = Lazy()
        self._keys: Lazy[Indices] = Lazy()
        self._by_key: Lazy[Indices] = Lazy()
        self._calls: ProcessLocal[list[Lane]] = ProcessLocal(list)
        self._closed = False

    @abstractmethod
    def _open(self) -> Dataset:
        """Read headers and indexes."""

    def __getstate__(self) -> dict[str, Any]:
        settings = copy.copy(vars(self))
        for name in "_opened", "_keys", "_by_key", "_calls", "_closed":
            del settings[name]
        return settings

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._start_afresh()

    def __len__(self) -> int:
        return self._count(tolerant=False)

    def __bool__(self) -> bool:
        return True  # testing an optional reader must not open it

    def __getitem__(self, position: int) -> Sample:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Iterable[int]) -> list[Sample]:
        """Several samples, in merged and concurrent reads. PyTorch's DataLoader calls this."""
        wanted = _as_positions(positions)
        return self._call(lambda: self._samples(wanted))

    async def read(self, position: int) -> Sample:
        return (await self.read_many([position]))[0]

    async def read_many(self, indices: Iterable[int]) -> list[Sample]:
        """The samples at these positions, in this order, fetched in merged and concurrent reads."""
        wanted = _as_positions(indices)
        return await outcome(self._submit(lambda: self._samples(wanted)))

    async def scan(self) -> None:
        """Make `len()` and `keys` free. Only a `.rec` without an index needs more than opening for that."""
        await outcome(self._submit(lambda: self._dataset().count()))

    def __iter__(self) -> Iterator[Sample]:
        return SampleIterator(self._dataset, self._new_lane)

    def __aiter__(self) -> AsyncIterator[Sample]:
        return SampleIterator(self._dataset, self._new_lane)

    @property
    def keys(self) -> Indices:
        """The key of each position, as a read-only array."""
        len(self)
        keys = self._keys.get(self._dataset().keys).view()
        keys.flags.writeable = False
        return keys

    def position(self, key: int) -> int:
        """The position of the one sample with this key. Raises `KeyError` if there is none, or several."""
        keys, key = self.keys, operator.index(key)
        by_key = self._by_key.get(lambda: keys.argsort(kind="stable"))
        at = int(keys.searchsorted(key, sorter=by_key)) if abs(key) < 2**63 else len(keys)
        found = [position for position in by_key[at : at + 2].tolist() if keys[position] == key]
        if len(found) != 1:
            raise KeyError(f"key {key} occurs more than once, at positions {found}" if found else key)
        return int(found[0])

    def __enter__(self) -> Self:
        self._wait_for_dataset()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await outcome(self._submit(self._dataset))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Release the files. This returns at once even if their mount is hung."""
        if closing := self._start_closing():
            closing.wait(_CLOSE_SECONDS)

    async def aclose(self) -> None:
        closing = self._start_closing()
        with anyio.move_on_after(_CLOSE_SECONDS):
            await (settled(closing) if closing else checkpoint())

    def _start_closing(self) -> Promise[None] | None:
        self._closed = True
        dataset, self._opened.value = self._opened.value, None
        return dataset.close() if dataset else None

    def _wait_for_dataset(self) -> Dataset:
        return self._opened.value or self._call(self._dataset)

    def _count(self, *, tolerant: bool) -> int:
        dataset = self._wait_for_dataset()
        count = partial(dataset.count, tolerant=tolerant)
        return self._call(count) if dataset.known_count is None else count()

    def _dataset(self) -> Dataset:
        """Blocks the first time."""
        dataset = None if self._closed else self._opened.get(self._open_and_check)
        if dataset is None or self._closed:  # it may have been closed while it was being opened
            self._start_closing()
            raise ValueError("the reader is closed")
        return dataset

    def _open_and_check(self) -> Dataset:
        dataset = self._open()
        check_layouts(dataset.read(NOTHING))
        return dataset

    def _samples(self, positions: Indices) -> list[Sample]:
        dataset = self._dataset()
        if not len(positions):
            return []
        low, high = int(positions.min()), int(positions.max())
        count = dataset.count() if low < 0 else dataset.count(high + 1, tolerant=True)
        if low < -count or high >= count:
            raise IndexError(f"position {high if high >= count else low} is out of range for {count} samples")
        rows = dataset.read(positions % count if low < 0 else positions)
        if rows.errors:
            raise rows.errors[min(rows.errors)]
        return rows.samples()

    def _new_lane(self, slots: int = 1) -> Lane:
        return Lane(shared_pool(self._name, max(JOB_THREADS, 2 * slots)), slots)

    def _submit(self, work: Callable[[], T]) -> Promise[T]:
        lanes = self._calls()
        if not lanes:
            lanes.append(self._new_lane(_CALLS_AT_ONCE))
        return lanes[0].submit(work)

    def _call(self, work: Callable[[], T]) -> T:
        """Ctrl-C cannot interrupt a read from a hung mount, so the main thread, which gets it, only waits."""
        if threading.current_thread() is not threading.main_thread():
            return work()
        promise = self._submit(work)
        try:
            return promise.result()
        finally:
            promise.cancel()


def _as_positions(indices: Iterable[int]) -> Indices:
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and indices.dtype.kind == "i":
        return indices.astype(np.int64)
    try:
        return np.fromiter(map(operator.index, indices), np.int64)
    except OverflowError:
        raise IndexError("a position is out of range") from None
