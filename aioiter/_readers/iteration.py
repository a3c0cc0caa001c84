"""`for` and `async for` over a reader's samples, which are read ahead in blocks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._core.batch import Sample
from aioiter._core.columns import SampleOrError
from aioiter._core.errors import FormatError
from aioiter._readers.dataset import Dataset
from aioiter._storage.retry import gave_up
from aioiter._threads.bridge import settled
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.lane import Lane
from aioiter._threads.promise import Promise
from aioiter._threads.window import Window

_BLOCK_BYTES, _BLOCK_SAMPLES, _AHEAD_BYTES = 1 << 20, 1024, 16 << 20


@dataclass
class _Block:
    items: deque[SampleOrError]
    nbytes: int


class SampleIterator:
    """Only delivering a sample moves the position, so a cancellation or an error loses nothing."""

    def __init__(self, dataset: Callable[[], Dataset], new_lane: Callable[[], Lane]) -> None:
        self._dataset, self._new_lane = dataset, new_lane
        self._position = 0
        self._windows: ProcessLocal[list[Window[range, _Block]]] = ProcessLocal(list)  # at most one

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Sample:
        while isinstance(step := self._step(), Promise):
            step.wait()
        if step is None:
            raise StopIteration
        return step

    async def __anext__(self) -> Sample:
        await checkpoint()
        while isinstance(step := self._step(), Promise):
            await settled(step)
        if step is None:
            raise StopAsyncIteration
        return step

    def _step(self) -> Sample | Promise[None] | None:
        """The next sample, what to wait for first, or None at the end."""
        windows, dataset = self._windows(), self._dataset
        if not windows:
            blocks = _blocks(dataset, self._position)
            windows.append(Window(self._new_lane(), blocks, lambda one: _load(dataset(), *one), _AHEAD_BYTES))
        while not (pending := windows[0].pending()):
            try:
                block = windows[0].peek()
                item = block.items[0] if block and block.items else None
                if isinstance(item, FormatError):
                    raise item
            except Exception:
                windows.pop().close()
                raise
            if block is None:
                return None
            if item is not None:
                block.items.popleft()
                self._position += 1
                return item
            windows[0].pop()
        return pending


def _blocks(open_dataset: Callable[[], Dataset], start: int) -> Iterator[range]:
    dataset = open_dataset()
    while True:
        stop = start + min(max(_BLOCK_BYTES // dataset.sample_bytes, 1), _BLOCK_SAMPLES)
        stop = min(stop, dataset.count(stop, tolerant=True))
        if stop <= start:
            return
        yield range(start, stop)
        start = stop


def _load(dataset: Dataset, block: range) -> Iterator[_Block]:
    try:
        rows = dataset.read(np.arange(block.start, block.stop))
    except OSError as error:
        if len(block) == 1 or gave_up(error):
            raise
    else:
        yield _Block(deque(rows.items(lambda row: {})), rows.nbytes)
        return
    for half in block[: len(block) // 2], block[len(block) // 2 :]:  # the samples before the failure come first
        yield from _load(dataset, half)


def items_in_blocks(open_dataset: Callable[[], Dataset]) -> Iterator[list[SampleOrError]]:
    """Every sample or its error, with no reading ahead."""
    for block in _blocks(open_dataset, 0):
        for loaded in _load(open_dataset(), block):
            yield list(loaded.items)
