"""A loader's batcher and its place."""

from __future__ import annotations

import copy
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from aioiter._batching.batcher import Batcher, epoch_lengths
from aioiter._batching.state import folded, unfolded
from aioiter._readers.reader import Reader
from aioiter._readers.sequence import is_sequence
from aioiter._streams.stream import Stream
from aioiter.torch._accelerate import Accelerated
from aioiter.torch._arguments import Arguments
from aioiter.torch._epochs import Epochs
from aioiter.torch._generators import seeded_states
from aioiter.torch._samplers import SamplerOrder, draw_seed
from aioiter.torch._transfer import Transfer


class Place:
    """The copies that frameworks make of a loader share this. Its batcher is made again as they settle its options."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.transfer = arguments, Transfer(arguments.device, arguments.pins)
        self.framework: dict[str, Any] = {}  # The options that Lightning or Accelerate has decided.
        self.shared_seed = 0  # The framework's, on which all ranks agree.
        self.own_seed: int | None = None  # That of a process that has no other ranks beside it.
        self.loaded_seed: int | None = None
        self.accelerated: Accelerated | None = None
        self.is_users_batcher = isinstance(arguments.source, Batcher)
        self.source = arguments.source.source if self.is_users_batcher else arguments.source
        self._order = arguments.new_order()
        # The epoch of a state from 0.3.0. It must finish in the order that 0.3.0 used for a DistributedSampler.
        self._former_epoch: int | None = None
        self._options = self._settled_options()
        self._batcher: Batcher = arguments.source if self.is_users_batcher else self._new_batcher()
        self.batch_size = self._batcher.batch_size
        is_shuffled = self.is_users_batcher or self._options.get("shuffle", False) is not False
        self.epochs = Epochs(rolls_over=self._options.get("last_batch") == "roll_over", is_shuffled=is_shuffled)
        self.loops = 0
        self._is_closed = self._has_moved = False
        self.latest_rows = 0  # Those of the batch that was delivered last, with its filler.
        self.steps_to_replay = 0
        self._count: int | None = None  # The data set's length when it was last asked.
        self._source_state: Any = None  # That of an iterable when its pass began.

    @property
    def batcher(self) -> Batcher:
        if self._is_closed or self.is_users_batcher or (options := self._settled_options()) == self._options:
            return self._batcher
        is_same_order = all(options.get(name) == self._options.get(name) for name in ("seed", "shuffle"))
        self._options, earlier = options, self._batcher
        self._batcher = self._new_batcher()
        if self._has_moved and is_same_order and not self.arguments.is_one_pass:
            self._batcher.load_state_dict(earlier.state_dict())
        else:
            self._batcher.set_epoch(earlier.epoch)
        earlier.close()
        return self._batcher

    def _settled_options(self) -> dict[str, Any]:
        given, order = self.arguments.options, self._order
        shared = {} if self.arguments.split is False or given.get("world_size") == 1 else self._shared_options()
        options = shared | dict(given)
        if "batch_size" in shared:  # Accelerate may divide it.
            options["batch_size"] = shared["batch_size"]
        generator = self.arguments.generator
        common = self.shared_seed if generator is None else generator.initial_seed()
        seeds = self.loaded_seed, common if self._has_peers else self.own_seed, 0
        options.setdefault("seed", next(each for each in seeds if each is not None))
        if order is not None and self._former_epoch is not None:
            own = order.sampler
            return options | {
                "shuffle": own.shuffle,
                "seed": own.seed,
                "rank": own.rank,
                "world_size": own.num_replicas,
            }
        if order is not None and order.has_batches and options.get("world_size", 1) > 1:
            options.setdefault("last_batch", "pad")  # Every rank must make the same steps.
        return options if order is None else options | {"shuffle": order}

    @property
    def _has_peers(self) -> bool:
        """Even ranks with parts of their own need one seed, as frameworks keep only the first one's state."""
        sources = self.arguments.options, self.framework, _ranks_of_the_group()
        return any(each.get("world_size", 1) > 1 for each in sources)

    def _shared_options(self) -> dict[str, Any]:
        """As with a DataLoader, only a framework splits what a sampler gives, since that may know its rank."""
        if self._order is not None and self._order.is_distributed:
            return {}
        is_asked = self._order is None or self.arguments.split
        return (_ranks_of_the_group() if is_asked else {}) | self.framework

    def _new_batcher(self) -> Batcher:
        # The ranks share the order's seed, but their workers follow `torch.manual_seed` all the same.
        is_shared = "seed" not in self.arguments.options and self._has_peers
        worker_seed = torch.initial_seed() if is_shared else 0
        return self.arguments.new_batcher(dict(self._options), self.transfer.start, worker_seed)

    @property
    def _sampler(self) -> SamplerOrder | None:
        return self._order if self._former_epoch is None else None

    def accelerate(self, accelerated: Accelerated) -> None:
        self.accelerated = accelerated
        self.framework = accelerated.options(self.batch_size, has_own_batches=self.arguments.has_batches)
        self.transfer.device = self.transfer.device or accelerated.device

    def length(self) -> int:
        self._notice_growth()
        if self._sampler is not None:
            len(self._sampler.sampler)  # This raises the TypeError of a loader that has no length.
        if self.arguments.is_one_pass and hasattr(self.source, "__len__"):  # As a DataLoader does, this takes its word.
            size = self.batcher.batch_size * self.batcher.world_size
            drops = self._options.get("last_batch") in ("discard", "roll_over")
            return len(self.source) // size if drops else -(-len(self.source) // size)
        return len(self.batcher)

    def lengths(self) -> Iterator[int]:
        """The number of batches in this epoch, and in each later one."""
        if not self.arguments.is_one_pass:
            return epoch_lengths(self.batcher)
        if self._options.get("last_batch") != "roll_over":
            return itertools.repeat(self.length())
        count, size = len(self.source), self.batcher.batch_size * self.batcher.world_size
        return ((epoch + 1) * count // size - epoch * count // size for epoch in itertools.count())

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.batcher.epoch:
            self.steps_to_replay = 0
        self.epochs.set_epoch(self.batcher, epoch)
        if self._order is not None:
            self._order.set_epoch(epoch)

    def require_known_ranks(self) -> None:
        world_size = (_ranks_of_the_group() | self.framework).get("world_size", 1)
        if world_size == 1 or self.arguments.split is False:
            return
        if self.is_users_batcher and self._batcher.world_size == 1:
            raise ValueError(
                f"all {world_size} ranks would get the same batches. Give the Batcher its rank and world_size, or "
                "give the Loader the source itself, or pass split=False"
            )
        has_said = self.arguments.split or self.is_users_batcher or "world_size" in self.arguments.options
        if not has_said and not is_sequence(self.source):
            raise ValueError(
                f"with a world_size of {world_size}, say how the ranks get this iterable. Pass split=False if each "
                "has its own part already. Pass split=True if it gives each the same samples in the same order, which "
                "takes the same seed if it shuffles"
            )

    def begin(self, from_step: int, *, was_announced_first: bool) -> bool:
        """Get ready for a loop's first batch. See `Epochs.begin_loop` for the result."""
        batcher = self.batcher
        loaded_epoch = batcher.epoch
        is_announced = self.epochs.announced is not None
        if self._sampler is None:
            self.settle_seed(draws=not is_announced, drawn=draw_seed(self.arguments.generator))
            batcher = self.batcher
        is_part_way = bool(batcher.step or self.steps_to_replay)
        runs_on = self.epochs.begin_loop(batcher, was_announced_first=was_announced_first, is_part_way=is_part_way)
        if self._former_epoch not in (None, batcher.epoch):
            self._former_epoch = None
        self._notice_growth()
        if self._sampler is not None and not batcher.step:
            self.settle_seed(draws=not is_announced, drawn=self._draw(self._sampler, is_announced=is_announced))
        batcher = self.batcher
        aiter(batcher)  # This starts the next epoch if the last has ended. `iter` would refuse an async source.
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(self.epochs.upcoming(batcher))
        if self.arguments.is_one_pass and hasattr(self.source, "state_dict"):
            self._source_state = copy.deepcopy(self.source.state_dict())
        replayed = self.steps_to_replay if batcher.epoch == loaded_epoch else 0
        self.steps_to_replay, self._has_moved = 0, True
        self.transfer.choose_gpu()
        batcher.skip(max(max(from_step, replayed) - batcher.step, 0))
        return runs_on

    def settle_seed(self, *, draws: bool, drawn: int | None = None) -> None:
        """Each loader `draws` its own seed, as a DataLoader does, unless it has one already.

        Under a framework it takes the generator's first seed instead. A framework may resume with no state of the
        loader's, and the generator would then be at another place.
        """
        generator = self.arguments.generator
        if self.own_seed is None and draws:
            self.own_seed = draw_seed(generator) if drawn is None else drawn
        elif self.own_seed is None:
            self.own_seed = (generator or torch.default_generator).initial_seed()

    def _draw(self, order: SamplerOrder, *, is_announced: bool) -> int:
        batcher, launcher, states = self.batcher, self.arguments.launcher, None
        if is_announced or self.accelerated:  # Accelerate's own loader tells its sampler each epoch.
            order.set_epoch(self.epochs.upcoming(batcher))
        if batcher.world_size > 1:  # The ranks share what it gives, so they must all draw the same.
            states = seeded_states(self._options["seed"], batcher.epoch)
        keeps_workers = launcher is not None and launcher.is_persistent and self._has_moved
        return order.draw(batcher.epoch, states, draws_seed=not keeps_workers)

    def change(self, arguments: Arguments) -> None:
        """Go on with these from the start of the epoch that is under way."""
        if self.is_users_batcher:
            raise TypeError("a Loader over a finished Batcher cannot be changed")
        earlier = self.batcher
        self._count = _count_of(self.source)
        self.arguments = arguments
        self._order = arguments.new_order()
        self._options = self._settled_options()
        self._batcher = self._new_batcher()
        self._batcher.set_epoch(earlier.epoch)
        earlier.close()

    def _notice_growth(self) -> None:
        """A data set may have another length in each epoch."""
        if not self.is_users_batcher and not self._is_closed and not self.batcher.step:
            count = _count_of(self.source)
            if self._count not in (None, count):
                self.change(self.arguments)
            self._count = count

    def state_dict(self) -> dict[str, Any]:
        """Its keys depend on the loader's arguments alone. A source's state is in a tuple, so its own do not count."""
        self.settle_seed(draws=True)
        batcher, notes = self.batcher, dict[str, Any](self.epochs.state())
        if self.arguments.is_one_pass:
            # These are the keys that such a state has always had, for the reason that `folded` gives.
            notes |= {"global_batch_size": batcher.batch_size * batcher.world_size, "seed": self._options["seed"]}
            steps = batcher.step or self.steps_to_replay
            state: dict[str, Any] = {"epoch": batcher.epoch, "steps": steps, "global_batch_size": json.dumps(notes)}
        else:
            if self._sampler is not None:
                notes["sampler"] = self._sampler.state(is_part_way=bool(batcher.step)) | {"rank": self._own_rank()}
            state = folded(batcher.state_dict(), notes)
        if hasattr(self.source, "state_dict"):
            is_under_way = self.arguments.is_one_pass and batcher.step
            state["source_state"] = (self._source_state if is_under_way else self.source.state_dict(),)
        return state

    def _own_rank(self) -> int | None:
        """None if all ranks draw the same from their samplers."""
        return None if self.batcher.world_size > 1 else _ranks_of_the_group().get("rank", 0)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        state = dict(saved) if self.arguments.is_one_pass else unfolded(saved)
        if isinstance(state.get("global_batch_size"), str):
            state |= json.loads(state["global_batch_size"])
        before = self.loaded_seed, self._former_epoch
        self.loaded_seed = state["seed"] if type(state.get("seed")) is int else 0
        is_former = isinstance(self.arguments.sampler, DistributedSampler) and "sampler" not in state
        self._former_epoch = state.get("epoch") if is_former else None
        try:
            self._go_to(saved, state)
        except BaseException:
            self.loaded_seed, self._former_epoch = before
            raise
        if state.get("source_state"):
            self.source.load_state_dict(state["source_state"][0])
        elif "source" in state:
            self.source.load_state_dict(state["source"])
        self.epochs.loaded(state)
        self._has_moved = True

    def _go_to(self, saved: Mapping[str, Any], state: dict[str, Any]) -> None:
        batcher = self.batcher
        if not self.arguments.is_one_pass:
            if self._sampler is not None and (own := state.get("sampler")):
                is_of_this_rank = batcher.world_size > 1 or own["rank"] in (None, self._own_rank())
                self._sampler.resume(own, state["epoch"], is_of_this_rank=is_of_this_rank)
            batcher.load_state_dict(saved)
            if self._former_epoch is not None and not batcher.step:
                self._former_epoch = -1  # That epoch has not begun.
            return
        if state["steps"] and isinstance(self.source, Iterator) and not isinstance(self.source, Stream):
            raise ValueError("the state is from the middle of an epoch, and an iterator cannot be started again")
        if state["steps"] and state.get("global_batch_size") != batcher.batch_size * batcher.world_size:
            raise ValueError(
                "in the middle of an epoch, a one-pass source resumes only with the same batch size times ranks"
            )
        batcher.set_epoch(state["epoch"])
        batcher.rewind()
        self.steps_to_replay = state["steps"]

    def close(self) -> None:
        self._batcher.close()
        self._is_closed = True


def _ranks_of_the_group() -> dict[str, Any]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {"rank": torch.distributed.get_rank(), "world_size": torch.distributed.get_world_size()}
    return {}


def _count_of(source: Any) -> int | None:
    """A reader's length never changes, and asking for it may take a scan."""
    return len(source) if is_sequence(source) and not isinstance(source, Reader) else None
