"""The last-batch policies and the ranks, against a model made of lists."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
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
    (batch,) = Batcher(ArrayReader(np.arange(10)), 205, last_batch="pad")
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


SHUFFLES = st.sampled_from([False, True, BlockShuffle(8, 200), aioiter.BufferShuffle(9), "lengths", "iterable"])


def on_ranks(count, size, world, shuffle, **options):
    shuffle = aioiter.LengthShuffle(np.arange(count) % 5) if shuffle == "lengths" else shuffle
    return [
        Batcher(iter(range(count)), size, rank=rank, world_size=world, **options)
        if shuffle == "iterable"
        else Batcher(ArrayReader(np.arange(count)), size, shuffle=shuffle, rank=rank, world_size=world, **options)
        for rank in range(world)
    ]


@given(st.integers(1, 70), st.integers(1, 6), st.integers(1, 5), SHUFFLES)
def test_by_default_each_sample_comes_once_and_the_ranks_stay_in_step(count, size, world, shuffle):
    batchers = on_ranks(count, size, world, shuffle)
    if count < world or (size == 1 and count % world):
        is_one_pass = shuffle == "iterable" or isinstance(shuffle, aioiter.BufferShuffle)
        for batcher in batchers:
            with pytest.raises(ValueError, match='"pad" or "discard"'):
                (list if is_one_pass else next)(iter(batcher))
        return
    ranks = [indices(iter(batcher)) for batcher in batchers]
    assert sorted(at for batches in ranks for batch in batches for at in batch) == list(range(count))
    for batches in ranks:
        assert len(batches) == -(-count // (size * world))
        assert all(0 < len(batch) <= size for batch in batches) and all(len(batch) == size for batch in batches[:-2])


@given(st.integers(4, 70), st.integers(2, 5), st.integers(1, 4), st.sampled_from(["pad", "keep"]), st.data())
def test_a_state_of_either_default_resumes_with_each_remaining_sample_once(count, size, world, saved_under, data):
    shuffle = data.draw(st.sampled_from([False, True, BlockShuffle(8, 200), "lengths"]))
    before = on_ranks(count, size, world, shuffle, last_batch=saved_under)
    steps = data.draw(st.integers(0, len(before[0]) - 1))
    seen = [at for batcher in before for _ in range(steps) for at in next(batcher).index.tolist()]
    after = on_ranks(count, size, data.draw(st.integers(1, 4)) if shuffle in (False, True) else world, shuffle)
    for batcher in after:
        batcher.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        seen += [at for batch in indices(batcher) for at in batch]
    # Fewer samples than ranks open the next epoch, even after one more resume.
    left, again = count - len(seen), on_ranks(count, size, len(after), shuffle)
    assert left < len(after) and len(set(seen)) == len(seen)
    for batcher in again:
        batcher.load_state_dict(json.loads(json.dumps(after[0].state_dict())))
        seen += [at for batch in indices(batcher) for at in batch]
    assert sorted(seen) == sorted([*range(count)] * 2)


@pytest.mark.parametrize(("world", "expected"), [(1, [[0], [4, 5], [6, 7]]), (2, [[], [6, 7]])])
def test_a_skipped_record_shortens_its_batch(world, expected):
    def picky(sample, rng):
        if sample.key in (1, 2, 3):
            raise aioiter.FormatError("bad")
        return sample

    for source in ArrayReader(np.ones((8, 3))), iter(np.ones((8, 3))):
        batches = list(Batcher(source, 2, transform=picky, on_error="skip", rank=world - 1, world_size=world))
        assert [(batch.index.tolist(), batch["data"].shape, batch.pad) for batch in batches] == [
            (rows, (len(rows), 3), 0) for rows in expected
        ]
