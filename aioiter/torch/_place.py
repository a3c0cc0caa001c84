"""A loader's batcher, its place, and the loops over it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch

from aioiter._batching.batcher import Batcher
from aioiter._items.lists import ListsAsParts
from aioiter._items.transforms import listed
from aioiter._readers.sequence import is_sequence
from aioiter._shuffles.buffer import BufferShuffle
from aioiter._streams.stream import Stream
from aioiter.torch._accelerate import Accelerated
from aioiter.torch._batch import is_collated
from aioiter.torch._epochs import Epochs
from aioiter.torch._transfer import Transfer
from aioiter.torch._workers import InWorkers, TorchLauncher


class Place:
    """A loader's batcher and its place. The copies that frameworks make of the loader share this."""

    def __init__(
        self, source: Any, batch_size: int | None, options: dict[str, Any], transfer: Transfer, split: bool | None
    ) -> None:
        self.transfer, self._options, self._split = transfer, options, split
        self.framework: dict[str, Any] = {}  # The arguments that Lightning or Accelerate has decided.
        self.accelerated: Accelerated | None = None
        self.is_users_batcher = isinstance(source, Batcher)
        self.source = source.source if self.is_users_batcher else source
        self._defaults: dict[str, Any] = {}
        if self.is_users_batcher:
            if batch_size is not None or options:
                raise TypeError("pass either a finished Batcher, or a source with the Batcher's arguments")
            self._batcher: Batcher = source
        elif batch_size is None:
            raise TypeError("a Loader over a reader needs a batch_size")
        else:
            self._options["batch_size"] = batch_size
            self._batcher = self._new_batcher()
        self.batch_size = self._batcher.batch_size
        is_shuffled = self.is_users_batcher or options.get("shuffle", False) is not False
        self.epochs = Epochs(rolls_over=options.get("last_batch") == "roll_over", is_shuffled=is_shuffled)
        self.loops, self._is_closed, self._has_moved = 0, False, False
        self._steps_to_replay = 0
        self._source_state: Any = None  # That of an iterable when its pass began.

    @property
    def batcher(self) -> Batcher:
        defaults = {} if self._split is False else _ranks_of_the_group() | self.framework
        if defaults != self._defaults and not self._is_closed and not self.is_users_batcher:
            self._defaults, earlier = defaults, self._batcher
            self._batcher = self._new_batcher()
            if self._has_moved and not self._is_one_pass:
                self._batcher.load_state_dict(earlier.state_dict())
            else:
                self._batcher.set_epoch(earlier.epoch)
            earlier.close()
        return self._batcher

    def _new_batcher(self) -> Batcher:
        options = ({} if self._options.get("world_size") == 1 else self._defaults) | self._options
        options["batch_size"] = self._defaults.get("batch_size", options["batch_size"])  # Accelerate may divide it.
        stages = listed(options.pop("transform", None))
        if "collate" not in options:
            stages.append(ListsAsParts())
        source = self.source
        if isinstance(source, torch.utils.data.IterableDataset) and isinstance(options.get("processes"), TorchLauncher):
            source = InWorkers(options.pop("processes"), options["batch_size"])
        return Batcher(source, transform=stages, finish=self.transfer.start, **options)

    @property
    def _is_one_pass(self) -> bool:
        return not is_sequence(self.source) or isinstance(self._options.get("shuffle"), BufferShuffle)

    def accelerate(self, accelerated: Accelerated) -> None:
        self.accelerated, self.framework = accelerated, accelerated.options(self.batch_size)
        self.transfer.device = self.transfer.device or accelerated.device

    def length(self) -> int:
        if self._is_one_pass and hasattr(self.source, "__len__"):  # As a DataLoader does, this takes its word.
            size = self.batcher.batch_size * self.batcher.world_size
            drops = self._options.get("last_batch") in ("discard", "roll_over")
            return len(self.source) // size if drops else -(-len(self.source) // size)
        return len(self.batcher)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.batcher.epoch:
            self._steps_to_replay = 0
        self.epochs.set_epoch(self.batcher, epoch)

    def require_known_ranks(self) -> None:
        world_size = (_ranks_of_the_group() | self.framework).get("world_size", 1)
        if world_size == 1 or self._split is False:
            return
        if self.is_users_batcher and self._batcher.world_size == 1:
            raise ValueError(
                f"all {world_size} ranks would get the same batches. Give the Batcher its rank and world_size, or "
                "give the Loader the source itself, or pass split=False"
            )
        has_said = self._split or self.is_users_batcher or "world_size" in self._options
        if not has_said and not is_sequence(self.source):
            raise ValueError(
                f"with a world_size of {world_size}, say how the ranks get this iterable. Pass split=False if each "
                "has its own part already. Pass split=True if it gives each the same samples in the same order, which "
                "takes the same seed if it shuffles"
            )

    def begin(self, from_step: int, *, was_announced_first: bool) -> bool:
        """Get ready for a loop's first batch. See `Epochs.begin_loop` for the result."""
        batcher, loaded_epoch = self.batcher, self.batcher.epoch
        is_part_way = bool(batcher.step or self._steps_to_replay)
        runs_on = self.epochs.begin_loop(batcher, was_announced_first=was_announced_first, is_part_way=is_part_way)
        aiter(batcher)
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(self.epochs.upcoming(batcher))
        if self._is_one_pass and hasattr(self.source, "state_dict"):
            self._source_state = copy.deepcopy(self.source.state_dict())
        replayed = self._steps_to_replay if batcher.epoch == loaded_epoch else 0
        self._steps_to_replay, self._has_moved = 0, True
        self.transfer.choose_gpu()
        batcher.skip(max(max(from_step, replayed) - batcher.step, 0))
        return runs_on

    def state_dict(self) -> dict[str, Any]:
        batcher = self.batcher
        steps = batcher.step or self._steps_to_replay
        state = {"epoch": batcher.epoch, "steps": steps} if self._is_one_pass else batcher.state_dict()
        if self._is_one_pass and batcher.step:
            state |= {"source": self._source_state} if self._source_state is not None else {}
        elif hasattr(self.source, "state_dict") and (steps or not self._is_one_pass):
            state["source"] = self.source.state_dict()
        if self._is_one_pass:
            state["global_batch_size"] = batcher.batch_size * batcher.world_size
        return state | self.epochs.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        batcher = self.batcher
        if not self._is_one_pass:
            batcher.load_state_dict(state)
        else:
            if state["steps"] and isinstance(self.source, Iterator) and not isinstance(self.source, Stream):
                raise ValueError("the state is from the middle of an epoch, and an iterator cannot be started again")
            if state["steps"] and state.get("global_batch_size") != batcher.batch_size * batcher.world_size:
                raise ValueError("in the middle of an epoch, a one-pass source resumes only with the same batches")
            batcher.set_epoch(state["epoch"])
            batcher.rewind()
            self._steps_to_replay = state["steps"]
        if "source" in state:
            self.source.load_state_dict(state["source"])
        self.epochs.loaded(state)
        self._has_moved = True

    def close(self) -> None:
        self._batcher.close()
        self._is_closed = True


def _ranks_of_the_group() -> dict[str, Any]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()}
    return {}


class Loop:
    """One loop over a loader. Lightning makes it first, and only then loads a state and sets the epoch."""

    def __init__(self, place: Place, from_step: int = 0) -> None:
        place.require_known_ranks()
        self._place, self._from_step = place, from_step
        self._was_announced_first = place.epochs.announced is not None
        self._number = place.loops = place.loops + 1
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
                return self._delivered(await anext(batcher))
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
        samples = len(batch.index) - batch.pad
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
