"""A DataLoader is the oracle: the same program must give the same with a `Loader`."""

import collections
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import aioiter
from tests.support.running import indices, linux_only, need, with_only_loopback

need("torch", "torch")

import torch
from torch.utils.data import DataLoader, IterableDataset

from aioiter.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:os.fork:RuntimeWarning")


@linux_only
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("program", ["plain", "lightning", "accelerate", "transformers"])
def test_a_program_gives_the_same(tmp_path, program, ranks):
    if program != "plain":
        need(program, "frameworks")
    launch = "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    done = with_only_loopback(
        *launch, Path(__file__).with_name("twins.py"), program, cwd=tmp_path, env=environment, timeout=280
    )
    assert not done.returncode, done.stderr[-6000:]
    for rank in range(ranks):
        theirs, ours = json.loads((tmp_path / f"{rank}.json").read_text())
        assert [(name, ours[name], each) for name, each in theirs.items() if ours[name] != each] == []


def plainly(batch):
    if isinstance(batch, dict):
        return {name: plainly(each) for name, each in batch.items()}
    if isinstance(batch, torch.Tensor):
        return batch.dtype, batch.float().tolist()
    return batch if isinstance(batch, str) else [plainly(each) for each in batch]


ONE = torch.ones(2)
ITEMS = {
    "pair": (ONE, 1),
    "triple": (ONE, ONE.long(), 0.5),
    "single": (ONE,),
    "list of tensors": [ONE, ONE.int(), 3],
    "two views": ([ONE, 2 * ONE], 1),
    "inner tuple": ((ONE.long(), ONE), "cat"),
    "nested dict": {"text": {"ids": ONE.long()}, "views": [np.ones(2), np.zeros(2)], "labels": 1},
    "one entry": {"ids": ONE},
    "bfloat16": (ONE.bfloat16(), True),
}


@pytest.mark.parametrize("kind", ITEMS)
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=linux_only)])
def test_a_batch_has_the_structure_of_its_items(kind, workers):
    items = [ITEMS[kind]] * 5
    assert list(map(plainly, Loader(items, 3, num_workers=workers))) == list(map(plainly, DataLoader(items, 3)))


def test_a_batch_of_dicts_is_a_dict_that_knows_its_rows():
    batch = next(iter(Loader([{"ids": [1] * n} for n in (2, 1)], 3, last_batch="pad", collate=aioiter.PadToLongest())))
    assert (list(batch), batch["length"].tolist(), batch.index.tolist()) == (["ids"], [2, 1, 2], [0, 1, 0])
    assert batch.to("meta").trimmed()["ids"].shape == (2, 2) and type(batch)({"a": 1}) == {"a": 1}


def test_a_list_that_could_be_parts_is_refused():
    with pytest.raises(TypeError, match="tuple, a dict or a Sample"):
        next(iter(Loader([[0.5, 1]], 1)))


class Unpicklable:
    def __init__(self):
        self.epoch, self.generator = 0, (each for each in ())

    def __len__(self):
        return 26

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, position):
        draws = random.random(), np.random.random(), torch.rand(()).item()
        return position, self.epoch, torch.utils.data.get_worker_info().id, os.getpid(), draws


@linux_only
def test_num_workers_runs_the_data_set_in_forked_workers():
    with Loader(Unpicklable(), 4, True, num_workers=2, collate_fn=collections.deque, drop_last=True) as loader:
        epochs = [[item for batch in loader for item in batch] for _ in range(2)]
    for number, items in enumerate(epochs):
        positions, seen_epochs, workers, pids, _ = map(set, zip(*items, strict=True))
        assert (len(positions), seen_epochs, workers, os.getpid() in pids) == (24, {number}, {0, 1}, False)
    assert len({draw for items in epochs for item in items for draw in item[4]}) == 2 * 24 * 3


class Counting(IterableDataset):
    def __init__(self):
        self.first = self.epoch = 0

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        numbers = range(self.first, 16)[slice(info and info.id, None, info and info.num_workers)]
        return (100 * self.epoch + number for number in numbers)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def state_dict(self):
        return {"first": self.first}

    def load_state_dict(self, state):
        self.first = state["first"]


@linux_only
def test_an_iterable_data_set_is_shared_by_its_workers():
    ours, theirs = (kind(Counting(), 4, num_workers=2) for kind in (Loader, DataLoader))
    assert [batch[0].tolist() for batch in ours] == [batch.tolist() for batch in theirs]


def test_epochs_and_states_reach_an_iterable():
    loader, resumed = Loader(source := Counting(), 4), Loader(Counting(), 4)
    source.first = 4
    loader.set_epoch(2)
    assert next(iter(loader))[0].tolist() == [204, 205, 206, 207]
    resumed.load_state_dict(loader.state_dict())
    assert [int(batch[0][0]) for _ in range(2) for batch in resumed] == [208, 212, 304, 308, 312]


@pytest.fixture
def two_ranks(monkeypatch):
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)


def test_the_user_must_say_how_ranks_get_what_could_be_split_twice(two_ranks):
    with pytest.raises(ValueError, match=r"split=False.*split=True"):
        iter(Loader(Counting(), 4))
    with pytest.raises(ValueError, match="same batches"):
        iter(Loader(aioiter.Batcher(range(8), 4)))
    assert [len(list(Loader(Counting(), 4, split=split))) for split in (False, True)] == [4, 2]


def test_a_look_on_one_rank_leaves_the_ranks_in_one_epoch(two_ranks):
    looked, untouched = (Loader(range(40), 2, True) for _ in range(2))
    next(iter(looked))
    assert [indices(looked), indices(looked)] == [indices(untouched), indices(untouched)]
    list(zip(range(3), looked, strict=False))
    with pytest.raises(RuntimeError, match="set_epoch"):
        list(looked)
    looked.set_epoch(2)
    assert indices(looked) == indices(untouched)
