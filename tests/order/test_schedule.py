"""The last-batch policies and the ranks, against a model made of lists."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import ArrayReader, Batcher, BlockShuffle
from tests.support.running import indices

POLICIES = ["pad", "discard", "roll_over", "keep"]


def model(orders, size, policy, rank, world):
    """For each epoch, a list of (rows, pad, carried)."""
    stride, held = size * world, []
    for order in orders:
        line = [(row, "carried") for row in held] + [(row, "new") for row in order]
        spare = len(line) % stride
        if policy == "pad" and spare:
            line += [(row, "pad") for row in itertools.islice(itertools.cycle(order), stride - spare)]
        elif policy != "keep" and spare:
            line, held = line[:-spare], [row for row, _ in line[-spare:]] * (policy == "roll_over")
        else:
            held = []
        cuts = [line[at + rank * size : at + (rank + 1) * size] for at in range(0, len(line), stride)]
        yield [
            ([row for row, _ in cut], *([kind for _, kind in cut].count(each) for each in ("pad", "carried")))
            for cut in cuts
        ]


@given(st.integers(0, 25), st.integers(1, 12), st.sampled_from(POLICIES), st.integers(1, 4), st.booleans(), st.data())
def test_every_policy_agrees_with_the_model(count, size, policy, world, shuffle, data):
    world = 1 if policy == "keep" else world
    rank, reader = data.draw(st.integers(0, world - 1)), ArrayReader(np.arange(count))
    plain = Batcher(reader, 100, shuffle=shuffle, last_batch="keep")
    orders = [[row for batch in indices(plain) for row in batch] for _ in range(6)]
    batcher = Batcher(reader, size, shuffle=shuffle, last_batch=policy, rank=rank, world_size=world)
    for epoch, expected in enumerate(model(orders, size, policy, rank, world)):
        assert (batcher.epoch, len(batcher)) == (epoch, len(expected))
        assert [(batch.data[0].tolist(), batch.pad, batch.carried) for batch in batcher] == expected


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("pad", "012 345 601/012 345 601"),
        ("discard", "012 345/012 345"),
        ("roll_over", "012 345/601 234"),
        ("keep", "012 345 6/012 345 6"),
    ],
)
def test_seven_samples_in_threes(policy, expected):
    batcher = Batcher(ArrayReader(np.arange(7)), 3, last_batch=policy)
    assert "/".join(" ".join("".join(map(str, rows)) for rows in indices(batcher)) for _ in range(2)) == expected


def test_a_batch_many_times_the_data():
    (batch,) = Batcher(ArrayReader(np.arange(10)), 205)
    assert (batch.data[0].tolist(), batch.pad) == ([*range(10)] * 20 + [*range(5)], 195)


@given(
    st.integers(0, 300),
    st.integers(1, 9),
    st.sampled_from(POLICIES[:3]),
    st.integers(1, 4),
    st.integers(1, 9),
    st.integers(1, 200),
)
def test_block_shuffle_gives_each_sample_once_on_any_ranks(count, size, policy, world, block, window):
    options = {"shuffle": BlockShuffle(8 * block, 8 * window), "last_batch": policy, "world_size": world}
    ranks = [
        Batcher(ArrayReader(np.arange(count, dtype=np.int64)), size, rank=rank, **options) for rank in range(world)
    ]
    stream = []
    for _ in range(3):
        steps = list(zip(*ranks, strict=True))
        assert all(batch.data[0].tolist() == batch.index.tolist() for step in steps for batch in step)
        rows = [row for step in steps for batch in step for row in batch.data[0][: size - batch.pad].tolist()]
        stream += rows
        if policy == "pad":
            assert sorted(rows) == list(range(count))
        elif policy == "discard":
            assert len(set(rows)) == len(rows) == count - count % (size * world)
    if policy == "roll_over":
        assert len(stream) == 3 * count - 3 * count % (size * world)
        assert all(len(set(stream[at : at + count])) == len(stream[at : at + count]) for at in (0, count, 2 * count))


def test_block_shuffle_mixes_blocks_from_all_over_and_anew_each_epoch():
    batcher = Batcher(ArrayReader(np.arange(100_000, dtype=np.int64)), 256, shuffle=BlockShuffle(400, 160_000))
    first, second = (indices(batcher) for _ in range(2))
    assert np.mean([len({row // 50 for row in rows}) for rows in first[:-1]]) > 190
    assert min(len({row // 10_000 for row in rows}) for rows in first) == 10
    assert len(set(first[0]) & set(second[0])) < 10
