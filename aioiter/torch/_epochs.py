"""Which epoch a loader's next loop runs, given what its user and their framework have said."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from aioiter._batching.batcher import Batcher

# Lightning goes through a short loader several times in one epoch. Each further pass has the order of a far epoch.
_EPOCHS_BETWEEN_PASSES = 2**32


class Epochs:
    """`sampler.set_epoch` takes effect only when a batch is wanted, since Lightning calls it around loading a state."""

    def __init__(self, *, rolls_over: bool, is_shuffled: bool) -> None:
        self._rolls_over, self._is_shuffled = rolls_over, is_shuffled
        self.announced: int | None = None
        self._current: int | None = None  # The announced epoch that is under way.
        self._passes = 0  # The loops that have begun in it.
        self._offset = 0  # Fabric counts from 0 again after a resume.
        self._is_placed = True  # The batcher is where the next loop starts. One that is handed over may have a state.
        self._has_loaded = False

    def upcoming(self, batcher: Batcher) -> int:
        if self.announced is not None and not self._has_loaded:
            return self.announced + self._offset
        return batcher.epoch % _EPOCHS_BETWEEN_PASSES

    def set_epoch(self, batcher: Batcher, epoch: int) -> None:
        self.announced = self._current = None
        self._passes = self._offset = 0
        self._go_to(batcher, epoch)
        self._is_placed = True

    def state(self) -> dict[str, int]:
        return {} if self._current is None else {"announced": self._current, "passes": self._passes}

    def loaded(self, state: Mapping[str, Any]) -> None:
        self._current, self._passes = state.get("announced"), state.get("passes", 0)
        self._is_placed = self._has_loaded = True

    def begin_loop(self, batcher: Batcher, *, was_announced_first: bool, is_part_way: bool) -> bool:
        """Move the batcher to where the loop starts. True if the loop is to run on into the next epoch."""
        announced, self.announced = self.announced, None
        runs_on = False
        if announced is not None and self._has_loaded and was_announced_first and self._current is not None:
            resumed = self._current + (not is_part_way)
            self._offset = 0 if announced == self._current + 1 else resumed - announced
        if announced is not None and not (self._has_loaded and announced + self._offset == self._current):
            epoch = announced + self._offset
            # Lightning stops at the length of the first epoch, and under "roll_over" later ones may be longer.
            is_unloaded = self._current is None and not (self._has_loaded or was_announced_first)
            if self._rolls_over and (self._current == epoch - 1 or (is_unloaded and _caught_up(batcher, epoch))):
                runs_on = bool(batcher.step)
            else:
                self._go_to(batcher, epoch)
            self._current, self._passes = epoch, 1
        elif self._is_placed and (is_part_way or self._current is None):
            runs_on = self._rolls_over and self._current is not None and batcher.epoch < self._current
        elif batcher.step and batcher.world_size > 1:
            self._take_back(batcher)
        elif self._current is None or self._rolls_over:
            batcher.reset()
        else:
            batcher.set_epoch(self._current + self._passes * _EPOCHS_BETWEEN_PASSES)
            self._passes += 1
        self._is_placed = self._has_loaded = False
        return runs_on

    def _go_to(self, batcher: Batcher, epoch: int) -> None:
        if not self._is_placed and epoch == batcher.epoch:
            batcher.reset()  # This leaves the epoch, if it was given up part-way.
        batcher.set_epoch(epoch)

    def _take_back(self, batcher: Batcher) -> None:
        """Nothing tells whether the other ranks gave up a loop too, so that must not move this one to another epoch."""
        reached = batcher.step
        batcher.rewind()
        if self._is_shuffled and reached > batcher.step + 1:
            self._is_placed = True
            raise RuntimeError(
                "the last loop over this Loader stopped part-way, and the ranks might now disagree on the epoch. Call "
                "loader.set_epoch(epoch) on all of them before the next loop"
            )


def _caught_up(batcher: Batcher, epochs: int) -> bool:
    """Pass over the steps of so many of Lightning's epochs, as it loads no state from the end of one."""
    try:
        left = 0 if batcher.epoch or batcher.step else epochs * len(batcher)
    except TypeError:  # A one-pass source has no length.
        return False
    has_moved = left > 0
    while left:
        batcher.skip(steps := min(left, len(batcher)))
        left -= steps
    return has_moved
