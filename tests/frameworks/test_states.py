"""A loader's state keeps its keys, and resumes samplers and what 0.3.0 saved."""

import itertools
import json
import random

import numpy as np
import pytest

import aioiter
from tests.support.running import indices, need

need("torch", "torch")

import torch
from torch.distributed import checkpoint
from torch.utils.data import DistributedSampler, IterableDataset, RandomSampler

from aioiter.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:::torch")

ITEMS = [(row, row) for row in range(41)]


class Pages(IterableDataset):
    def __init__(self):
        self.read = {}

    def state_dict(self):
        return dict(self.read)

    def load_state_dict(self, state):
        self.read = dict(state)

    def __iter__(self):
        first = self.read[f"page {len(self.read)}"] = 12 * len(self.read)
        return ((row, row) for row in range(first, first + 12))


def rows(loader, steps=None):
    return [labels.tolist() for _, labels in itertools.islice(loader, steps)]


def through_a_distributed_checkpoint(saved, fresh, folder):
    checkpoint.save({"loader": saved}, checkpoint_id=folder)
    checkpoint.load({"loader": fresh}, checkpoint_id=folder)
    return fresh


def test_ranks_change_through_distributed_checkpoints(tmp_path):
    seen, saved = [], None
    for run, (world_size, steps) in enumerate([(3, 2), (2, 2), (2, None)]):
        for rank in range(world_size):
            loader = Loader(ITEMS, 2, aioiter.BlockShuffle(), rank=rank, world_size=world_size)
            if saved is not None:
                through_a_distributed_checkpoint(saved, loader, tmp_path / f"{run}-{rank}")
            seen += itertools.chain(*rows(loader, steps))
        saved = loader
    assert sorted(seen) == list(range(41))


class Own:
    """A sampler that draws from every kind of generator."""

    def __init__(self):
        self.new, self.old, self.python = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)

    def __iter__(self):
        for _ in range(9):
            yield [self.new.integers(41), self.old.randint(41), self.python.randrange(41)][: self.python.randint(1, 3)]


def endless():
    class Endless:
        def __iter__(self):
            return itertools.cycle(range(0, 41, 3))

    return Endless()


LOADERS = {
    "unseeded": lambda: Loader(ITEMS, 4, True, last_batch="roll_over"),
    "buffer": lambda: Loader(ITEMS, 4, aioiter.BufferShuffle(9)),
    "pages": lambda: Loader(Pages(), 4),
    "generator": lambda: Loader(ITEMS, 4, sampler=RandomSampler(ITEMS, generator=torch.Generator().manual_seed(1))),
    "rolling": lambda: Loader(ITEMS, 4, sampler=range(40, -1, -1), last_batch="roll_over"),
    "batches": lambda: Loader(ITEMS, batch_sampler=Own()),
    "endless": lambda: Loader(ITEMS, 4, sampler=endless()),
}


@pytest.mark.parametrize("steps", [0, 2, 20])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_resume_goes_on_as_if_nothing_had_happened(tmp_path, kind, steps):
    loader = LOADERS[kind]()
    rows(loader, 20)
    batches = iter(loader)
    rows(batches, steps)
    torch.manual_seed(steps)
    resumed = through_a_distributed_checkpoint(loader, LOADERS[kind](), tmp_path)
    json.dumps(state := loader.state_dict())
    assert state.keys() == LOADERS[kind]().state_dict().keys()
    if kind == "endless" and not steps:
        return  # Its first epoch has not ended, so that is where it goes on.
    expected = [each for each in (rows(batches, 20), rows(loader, 20), rows(loader, 20)) if each]
    assert [rows(resumed, 20) for _ in expected] == expected


def test_a_sampler_resumes_from_the_global_generators_and_reads_nothing_again():
    read = []

    class Noted(list):
        def __getitem__(self, position):
            read.append(position)
            return position

    class Shuffled:
        def __iter__(self):
            return iter(random.sample(np.random.permutation(41)[torch.randperm(41)].tolist(), 41))

    loader, resumed = Loader(ITEMS, 4, sampler=Shuffled()), Loader(Noted(ITEMS), 4, sampler=Shuffled())
    next(batches := iter(loader))
    before = random.getstate()
    resumed.load_state_dict(loader.state_dict())
    assert random.getstate() == before
    assert indices(resumed) == indices(batches) and len(read) == 37
    next(iter(loader))
    with pytest.raises(ValueError, match="does not give the positions"):
        Loader(ITEMS, 4, sampler=range(41)).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("steps", [2, 6])
def test_a_released_state_finishes_its_epoch_in_its_own_order(steps):
    """0.3.0 took a DistributedSampler's ranks and seed for a batcher's, whose state was the loader's."""
    former = aioiter.Batcher(ITEMS, 4, shuffle=True, seed=3, rank=1, world_size=2)
    rows(former, steps)
    sampler = DistributedSampler(ITEMS, 2, 1, seed=3)
    loader = Loader(ITEMS, 4, sampler=sampler)
    loader.load_state_dict(former.state_dict())
    if steps == 2:
        assert rows(loader) == rows(former)
    sampler.set_epoch(1)
    assert list(itertools.chain(*rows(loader))) == list(sampler)
