import numpy as np
import pytest

from aioiter import ArrayReader, Batcher, BlockShuffle, BufferShuffle
from aioiter._order.randomness import Permutation, SampleSeeds


def exact_shuffle(count, seed, epoch):
    return Permutation(count, "exact", seed, epoch)


def sample_rng(seed, epoch, position):
    return SampleSeeds.of(seed, np.array([epoch]), np.array([position])).rng(0)


@pytest.mark.parametrize(
    "count", sorted({2**power + step for power in range(19) for step in (-1, 0, 1)} | {65**2, 100**2})
)
def test_each_sample_comes_once(count):
    np.testing.assert_array_equal(np.sort(exact_shuffle(count, 3, 1)[np.arange(count)]), np.arange(count))


def test_orders_are_pinned():
    def first(source, shuffle):
        return next(Batcher(source, 8, shuffle=shuffle, seed=7)).index.tolist()

    assert exact_shuffle(10, 0, 0)[np.arange(10)].tolist() == [1, 0, 2, 5, 4, 3, 6, 7, 8, 9]
    assert exact_shuffle(10, 0, 1)[np.arange(10)].tolist() == [0, 3, 8, 5, 7, 9, 2, 4, 1, 6]
    assert exact_shuffle(60_000, 1, 2)[np.arange(5)].tolist() == [35938, 18764, 43018, 55276, 55505]
    assert exact_shuffle(2**40, 0, 0)[np.arange(2)].tolist() == [679770122775, 969728924120]
    assert first(ArrayReader(np.arange(1000, dtype=np.int64)), BlockShuffle(80, 1600)) == [
        476,
        474,
        6,
        225,
        908,
        499,
        164,
        230,
    ]
    assert first(range(100), BufferShuffle(10)) == [2, 10, 11, 5, 1, 4, 6, 16]
    assert sample_rng(1, 2, 3).bit_generator.random_raw() == 2467128282812460834


def test_neighbouring_seeds_and_epochs_share_nothing():
    places = np.arange(5000)
    orders = [exact_shuffle(5000, seed, epoch)[places] for seed in range(3) for epoch in range(3)]
    assert max((one == other).sum() for at, one in enumerate(orders) for other in orders[:at]) < 10


@pytest.mark.parametrize("count", [100, 100_000])
def test_places_and_neighbours_are_uniform(count):
    bins = np.array([exact_shuffle(count, 0, epoch)[np.arange(2)] * 10 // count for epoch in range(3000)])
    seen = np.bincount(bins[:, 0] * 10 + bins[:, 1], minlength=100)
    assert ((seen - 30) ** 2 / 30).sum() < 150  # chi-squared with 99 degrees of freedom


def test_a_sample_generator_can_spawn():
    first, second = sample_rng(0, 0, 0).spawn(2)
    assert first.random() == sample_rng(0, 0, 0).spawn(2)[0].random() != second.random()


def test_first_draws_are_the_generators_own_and_uniform():
    bulk, single = (SampleSeeds.of(5, np.arange(4000) // 1500, np.arange(4000) % 1000) for _ in range(2))
    draws = bulk.random()
    assert draws == [single.rng(row).random() for row in range(4000)]
    assert [bulk.rng(row).random() for row in range(4000)] == single.random()
    assert draws[1500] == sample_rng(5, 1, 500).random()
    assert np.histogram(draws, 4)[0].min() > 850 and abs(np.corrcoef(draws[:999], draws[1:1000])[0, 1]) < 0.1
