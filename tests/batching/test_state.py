import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import ArrayReader, Batcher, BlockShuffle, RecordReader, Sample
from tests.support.files import GOLDEN, numbered
from tests.support.running import indices, real_labels

BLOCKS = BlockShuffle(32, 160)


def noisy(sample, rng):
    return Sample(rng.random(), sample.label)


def make(count, size, **options):
    return Batcher(ArrayReader(np.zeros(count), np.arange(count)), size, transform=noisy, **options)


def advance(batcher, steps):
    """What `steps` calls give, resetting after each end."""
    seen = []
    for _ in range(steps):
        batch = next(batcher, None)
        seen.append(
            batch
            and (batch.data[0].tolist(), batch.index.tolist(), batch.pad, batch.carried, batcher.epoch, len(batcher))
        )
        if batch is None:
            batcher.reset()
    return seen


@given(
    st.integers(0, 40),
    st.integers(1, 9),
    st.sampled_from(["pad", "discard", "roll_over"]),
    st.sampled_from([False, True, BLOCKS]),
    st.integers(0, 25),
)
def test_a_state_resumes_from_any_point_on_any_rank(count, size, policy, shuffle, steps):
    first, second, resumed = (
        make(count, size, last_batch=policy, shuffle=shuffle, rank=rank, world_size=2) for rank in (0, 1, 1)
    )
    advance(first, steps)
    advance(second, steps)
    text = json.dumps(first.state_dict())
    assert len(text) < 1000 and json.loads(text) == second.state_dict()
    resumed.load_state_dict(json.loads(text))
    resumed.set_epoch(resumed.epoch)
    assert advance(resumed, 15) == advance(second, 15)


@given(st.integers(1, 60), st.booleans(), st.integers(0, 8), *[st.integers(1, 5)] * 4)
def test_each_remaining_sample_comes_once_at_another_size(count, shuffle, steps, size, world, new_size, new_world):
    before = [
        make(count, size, shuffle=shuffle, rank=rank, world_size=world, last_batch="pad") for rank in range(world)
    ]
    steps = min(steps, len(before[0]) - 1)
    seen = real_labels(next(batcher) for batcher in before for _ in range(steps))
    for rank in range(new_world):
        after = make(count, new_size, shuffle=shuffle, rank=rank, world_size=new_world, last_batch="pad")
        after.load_state_dict(before[0].state_dict())
        seen += real_labels(after)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize("shuffle", [True, BLOCKS])
def test_rolled_over_samples_survive_a_change_of_size_between_epochs(shuffle):
    before = make(47, 16, shuffle=shuffle, last_batch="roll_over")
    first, steps = real_labels(before), []
    for rank in range(2):
        after = make(47, 3, shuffle=shuffle, last_batch="roll_over", rank=rank, world_size=2)
        after.load_state_dict(before.state_dict())
        steps.append(list(after))
    second = real_labels(batch for step in zip(*steps, strict=True) for batch in step)
    assert sorted(first + second[:15]) == list(range(47))
    assert len(set(second[15:])) == len(second[15:]) == 45
    assert sum(batch.carried for batches in steps for batch in batches) == 15


def test_moved_files_resume_and_other_data_does_not(tmp_path, rec):
    next(before := Batcher(RecordReader(rec), 10, shuffle=True))
    state = before.state_dict()
    moved = Batcher(RecordReader(shutil.copy(rec, tmp_path / "moved.rec")), 10, shuffle=True)
    moved.load_state_dict(state)
    assert indices(moved) == indices(before)
    for other, changes, message in [
        (numbered(tmp_path / "a.rec", 99), {}, "samples is 100 in the state and 99 here"),
        (numbered(tmp_path / "b.rec", 100, size=40), {}, "bytes is 5500 in the state and 7500 here"),
        (rec, {"seed": 5}, "seed is 5 in the state and 0 here"),
        (rec, {"shuffle": "none"}, "shuffle is 'none' in the state and 'exact' here"),
        (rec, {"version": 4}, "version 4.*version 3"),
        (rec, {"version": 2}, "lost some of its keys"),
        (rec, {"version": 3}, "damaged"),
        (rec, {"slot": "10"}, "damaged"),
        (rec, {"slot": 101}, "damaged"),
        (rec, {"version": None}, "not a batcher's state"),
    ]:
        with pytest.raises(ValueError, match=message):
            Batcher(RecordReader(other), 10, shuffle=True).load_state_dict(state | changes)


def test_a_far_position_loads_without_going_through_the_ones_before():
    reader = ArrayReader(np.broadcast_to(np.int8(0), 10**10))
    batcher = Batcher(reader, 4, shuffle=True)
    batcher.load_state_dict(batcher.state_dict() | {"epoch": 10**9, "slot": 10**10 - 4, "steps": 10**10 // 4 - 1})
    assert (len(indices(batcher)), batcher.epoch) == (1, 10**9 + 1)


@pytest.mark.parametrize(
    ("shuffle", "state", "rest"),
    [
        (
            True,
            '{"version": 1, "epoch": 1, "slot": 1, "steps": 1, "over": false, "samples": 7, "bytes": 540, '
            '"sizes": "e0a8264860278e61", "seed": 3, "shuffle": "exact", '
            '"batch_size": 2, "world_size": 1, "last_batch": "roll_over"}',
            [[0, 4], [1, 5], [6, 3], [6, 4], [5, 0], [2, 1]],
        ),
        (
            BlockShuffle(100, 300),
            '{"version": 1, "epoch": 1, "slot": 1, "steps": 1, "over": false, "samples": 7, "bytes": 540, '
            '"sizes": "e0a8264860278e61", "seed": 3, "shuffle": "blocks 100 300", '
            '"batch_size": 2, "world_size": 1, "last_batch": "roll_over"}',
            [[1, 6], [5, 0], [2, 4], [5, 0], [2, 1], [6, 4]],
        ),
    ],
)
def test_states_of_version_1_load_for_ever(shuffle, state, rest):
    batcher = Batcher(RecordReader(GOLDEN / "scalars.rec"), 2, shuffle=shuffle, seed=3, last_batch="roll_over")
    batcher.load_state_dict(json.loads(state))
    assert indices(batcher) + indices(batcher) == rest
