import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import ArrayReader, Batcher, GroupShuffle, LengthShuffle, MixShuffle, Sample, WeightedShuffle, concat
from aioiter._order.randomness import permute_each, words_for
from tests.support.running import indices

LABELS = np.arange(60) * 7 % 10
SIXTY = ArrayReader(np.arange(60), LABELS)


def parts(*sizes):
    return concat([ArrayReader(np.full(size, number), np.arange(size)) for number, size in enumerate(sizes)])


def test_the_orders_are_pinned():
    def second_epoch(reader, shuffle):
        (batcher := Batcher(reader, 8, shuffle=shuffle, seed=3)).set_epoch(1)
        return indices(batcher)[1]

    found = [
        second_epoch(SIXTY, WeightedShuffle(np.arange(60))),
        second_epoch(SIXTY, WeightedShuffle("balanced")),
        second_epoch(SIXTY, GroupShuffle(2)),
        second_epoch(SIXTY, LengthShuffle(LABELS)),
        second_epoch(parts(50, 10), MixShuffle([0.6, 0.4])),
        *(SIXTY.split([52, 8], seed=3, stratify=each)[1].keys.tolist() for each in (False, True)),
    ]
    assert found == [
        [56, 29, 21, 56, 30, 42, 12, 58],
        [49, 40, 49, 28, 22, 58, 58, 26],
        [11, 1, 50, 40, 4, 24, 55, 5],
        [32, 52, 22, 12, 42, 2, 5, 15],
        [21, 58, 39, 31, 59, 12, 56, 48],
        [8, 16, 23, 32, 34, 40, 55, 58],
        [23, 27, 40, 42, 45, 51, 56, 59],
    ]


@given(st.integers(1, 300), st.integers(0, 99))
def test_permute_each_is_a_permutation(size, key):
    keys = words_for(np.full(size, key), np.uint64(0))
    assert sorted(permute_each(np.arange(size), size, keys)) == list(range(size))


def test_weights_are_followed_and_read_again_each_epoch():
    weights = np.array([0, 1, 3, 0.0])
    batcher = Batcher(ArrayReader(np.arange(4)), 4000, shuffle=WeightedShuffle(weights, 4000))
    np.testing.assert_allclose(np.bincount(indices(batcher)[0], minlength=4), [0, 1000, 3000, 0], rtol=0.1)
    weights[:] = 1, 0, 0, 0
    assert set(indices(batcher)[0]) == {0}


def test_balanced_classes_and_a_generator_for_each_draw():
    reader = ArrayReader(np.arange(100), np.arange(100) == 50)
    noise = lambda sample, rng: Sample(rng.random(), sample.label)  # noqa: E731
    (batch,) = Batcher(reader, 2000, shuffle=WeightedShuffle("balanced", 2000), transform=noise)
    assert (900 < batch.label[0].sum() < 1100, len(set(batch.data[0]))) == (True, 2000)


@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=12),
    st.integers(1, 4),
    st.integers(1, 4),
    st.sampled_from(["pad", "roll_over"]),
)
def test_groups_come_in_runs_and_once_in_a_batch(sizes, size, runs, policy):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    batcher = Batcher(
        ArrayReader(labels, labels), size * runs, shuffle=GroupShuffle(size, samples=45), last_batch=policy
    )
    for batch in (batch for _ in range(3) for batch in batcher if not batch.pad):
        groups, members = batch.label[0].reshape(runs, size), batch.index.reshape(runs, size)
        assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == runs
        assert [len(set(run)) for run in members] == [min(size, sizes[group]) for group in groups[:, 0]]


def test_equal_groups_give_every_sample_once():
    assert sorted(np.ravel(indices(Batcher(SIXTY, 15, shuffle=GroupShuffle(3))))) == list(range(60))


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(0, 9)), min_size=1, max_size=5).filter(lambda each: each[0][1]),
    st.integers(1, 20),
    st.sampled_from(["keep", "roll_over"]),
)
def test_a_mix_has_its_shares_in_every_batch_and_repeats_late(mix, size, policy):
    sizes, shares = np.array(mix).T
    batcher = Batcher(parts(*sizes), size, shuffle=MixShuffle(shares, 157), last_batch=policy)
    for _ in range(2):
        batches = list(batcher)
        for batch in (batch for batch in batches if len(batch.index) == size):
            assert np.abs(np.bincount(batch.data[0], minlength=len(sizes)) - size * shares / shares.sum()).max() < 1
        part, within = (
            np.concatenate([batch[name] for batch in batches])[batches[0].carried :] for name in ("data", "label")
        )
        for number, count in enumerate(sizes):
            laps = np.split(own := within[part == number], range(count, len(own), count))
            assert all(len(set(lap)) == len(lap) for lap in laps)


def test_a_small_share_comes_out_right_over_an_epoch_and_through_a_view():
    view = parts(5000, 100).split([0.5, 0.5])[0]
    rare = sum(batch.data[0].sum() for batch in Batcher(view, 40, shuffle=MixShuffle([0.99, 0.01], 400_000)))
    assert abs(rare - 4000) < 10


def test_batches_of_similar_length():
    lengths = np.random.default_rng(0).integers(1, 1000, 9001)
    batcher = Batcher(ArrayReader(lengths), 16, shuffle=LengthShuffle(lengths), last_batch="keep")
    first, second = list(batcher), list(batcher)
    assert sorted(at for batch in first for at in batch.index) == list(range(9001))
    assert max(np.ptp(batch.data[0]) for batch in first) < 30
    assert abs(np.corrcoef(np.arange(len(first)), [batch.data[0][0] for batch in first])[0, 1]) < 0.2
    assert not set(map(frozenset, indices(first))) & set(map(frozenset, indices(second)))


def test_a_function_is_not_called_before_its_epochs_loop():
    calls = []
    batcher = Batcher(SIXTY, 8, shuffle=lambda count, seed, epoch: calls.append(epoch) or range(count))
    for _ in batcher:
        batcher.state_dict()
    assert set(calls) == {0}


@pytest.mark.parametrize("steps", [0, 1, 8])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((SIXTY, WeightedShuffle(np.ones(60))), (SIXTY, WeightedShuffle(np.arange(60)))),
        ((parts(30, 30), MixShuffle([1, 1])), (parts(30, 30), MixShuffle([1, 2]))),
        ((parts(30, 30), True), (parts(20, 40), True)),
        ((SIXTY, GroupShuffle(2)), (ArrayReader(np.arange(60), LABELS[::-1]), GroupShuffle(2))),
        ((SIXTY, lambda *_: range(60)), (SIXTY, lambda *_: range(59, -1, -1))),
        ((SIXTY.with_labels(LABELS), True), (SIXTY.with_labels(LABELS + 1), True)),
        *[
            ((one, True), (other, True))
            for one, other in [SIXTY.split([30, 30]), (SIXTY, SIXTY.select(slice(None, None, -1)))]
        ],
    ],
)
def test_a_state_from_something_else_is_refused(first, second, steps):
    saver, loader = (Batcher(reader, 8, shuffle=shuffle) for reader, shuffle in (first, second))
    for _ in range(steps):
        next(saver, None)
    with pytest.raises(ValueError, match="other data or another order"):
        loader.load_state_dict(saver.state_dict())


@pytest.mark.parametrize(
    ("reader", "shuffle", "message"),
    [
        (SIXTY, lambda: WeightedShuffle(np.ones(59)), "each of the 60"),
        (SIXTY, lambda: WeightedShuffle(np.arange(60) - 1), "number 0 is -1"),
        (SIXTY, lambda: WeightedShuffle([1, np.nan] * 30), "number 1 is nan"),
        (SIXTY, lambda: WeightedShuffle(np.zeros(60)), "all be 0"),
        (SIXTY, lambda: GroupShuffle(5), "must divide"),
        (SIXTY, lambda: GroupShuffle(1), "needs 12 groups"),
        (ArrayReader(LABELS), lambda: GroupShuffle(2), "needs one label"),
        (SIXTY, lambda: MixShuffle([1, 1]), "no concat"),
        (parts(5, 5), lambda: MixShuffle([1]), "1 shares.*2 parts"),
        (parts(5, 0), lambda: MixShuffle([1, 1]), "part 1.*no sample"),
        (SIXTY, lambda: LengthShuffle([1]), "each of the 60"),
        (SIXTY, lambda: lambda *_: [0, 60], "position 60"),
    ],
)
def test_mistakes_come_out_before_the_first_batch(reader, shuffle, message):
    with pytest.raises(ValueError, match=message):
        next(Batcher(reader, 12, shuffle=shuffle()))
