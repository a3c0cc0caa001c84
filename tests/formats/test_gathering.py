import numpy as np
import pytest

from aioiter._formats.gathering import slices


@pytest.mark.parametrize(("count", "longest"), [(0, 1), (5, 1), (1001, 20_000), (4, 6 << 20)])
def test_slices_are_whole_and_in_order_however_many_turns_they_take(count, longest):
    rng = np.random.default_rng(0)
    content = rng.bytes(8 << 20)
    starts = rng.integers(2 << 20, size=count)
    ends = starts + rng.integers(longest, size=count)
    assert slices(memoryview(content), starts, ends) == [content[a:b] for a, b in zip(starts, ends, strict=True)]
