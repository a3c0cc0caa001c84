import numpy as np
import pytest

from aioiter._storage.ranges import address, merge_ranges


def merged(ranges, gap_bytes=4096):
    result = merge_ranges(*np.array(ranges).T, gap_bytes, 2**20)
    return list(zip(result.addresses.tolist(), result.sizes.tolist(), strict=True))


@pytest.mark.parametrize(
    ("ranges", "reads"),
    [
        ([(100, 10), (0, 10)], [(0, 110)]),
        ([(0, 10), (5000, 10)], [(0, 10), (5000, 10)]),
        ([(0, 9000), (4, 4), (4, 4), (9000, 1)], [(0, 9001)]),
        ([(8, 2**20 - 8), (2**20, 8), (2**20 + 8, 8)], [(8, 2**20), (2**20 + 8, 8)]),
        ([(address(1), 4), (0, 4)], [(0, 4), (address(1), 4)]),
    ],
)
def test_neighbours_are_merged(ranges, reads):
    assert merged(ranges) == reads


def test_larger_gaps_are_read_through_only_where_most_are_small():
    assert len(merged([(at * 5000, 10) for at in range(200)], 32_000)) == 1
    assert len(merged([(at * 5000, 10) for at in range(20)], 32_000)) == 20
    assert len(merged([(5000, 10), *((at * 99_000, 10) for at in range(200))], 32_000)) == 201
