"""One loop over a loader."""

from __future__ import annotations

from typing import Any, Self

import anyio

from aioiter._batching.batcher import Batcher
from aioiter.torch._arguments import timed_out
from aioiter.torch._batch import is_collated
from aioiter.torch._place import Place


class Loop:
    """One loop over a loader. Lightning makes it first, and only then loads a state and sets the epoch.

    The positions of each batch are added to `seen`, if there is one.
    """

    def __init__(self, place: Place, from_step: int = 0, seen: list[list[int]] | None = None) -> None:
        place.require_known_ranks()
        self._place, self._from_step, self._seen = place, from_step, seen
        self._was_announced_first = place.epochs.announced is not None
        place.loops += 1
        self._number = place.loops
        self._has_begun = self._has_ended = self._runs_on = False

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while batcher := self._batcher():
            try:
                return self._delivered(next(batcher))
            except StopIteration:
                self._end_epoch(batcher)
        raise StopIteration

    async def __anext__(self) -> Any:
        while batcher := self._batcher():
            try:
                with anyio.move_on_after(seconds := self._place.arguments.timeout or None):
                    return self._delivered(await anext(batcher))
                raise timed_out(seconds or 0)
            except StopAsyncIteration:
                self._end_epoch(batcher)
        raise StopAsyncIteration

    def _batcher(self) -> Batcher | None:
        """None once the loop has ended."""
        place = self._place
        if self._has_ended:
            return None
        if self._number != place.loops:
            raise RuntimeError(
                "a newer loop over this Loader has taken its place. For two loops at once, as in "
                "zip(loader, loader), make a Loader for each: they can share the reader"
            )
        if not self._has_begun:
            self._runs_on = place.begin(self._from_step, was_announced_first=self._was_announced_first)
            self._has_begun, self._current = True, place.batcher
            if place.accelerated:
                place.accelerated.begin()
        return self._current

    def _delivered(self, made: Any) -> Any:
        place = self._place
        batch = place.transfer.start(made) if place.is_users_batcher else made
        place.latest_rows = len(batch.index)
        samples = len(batch.index) - batch.pad
        if self._seen is not None:
            self._seen.append(batch.index.tolist())
        batch = batch.data[0].batch if is_collated(batch) else batch
        if place.accelerated:
            place.accelerated.delivered(self._current, samples)
        return place.transfer.arrive(batch)

    def _end_epoch(self, batcher: Batcher) -> None:
        if self._runs_on:
            self._runs_on = False
            batcher.reset()
            return
        self._has_ended = True
        if self._place.accelerated:
            self._place.accelerated.end()
