"""Which transforms are given a generator."""

from functools import partial

import numpy as np
import pytest

from aioiter import Batcher
from tests.support.running import on_both_loops


def count(*arguments):
    return sum(isinstance(each, np.random.Generator) for each in arguments)


async def awaited(sample):
    return 0


@pytest.mark.parametrize(
    ("transform", "generators"),
    [
        (lambda sample: 0, 0),
        (partial(lambda sample, size: 0, size=2), 0),
        (lambda sample, random: count(random), 1),
        (lambda sample, rng=None: count(rng), 1),
        (lambda sample, *, generator: count(generator), 1),
        (count, 1),
    ],
)
def test_the_signature_decides(transform, generators):
    assert next(Batcher([5], 1, transform=transform)).data[0].tolist() == [generators]


@on_both_loops
async def test_an_async_transform_may_take_one_argument():
    assert (await anext(Batcher([5], 1, transform=awaited))).data[0].tolist() == [0]


def test_an_optional_parameter_is_never_filled_with_a_generator():
    with pytest.raises(TypeError, match=r"optional 'scale'.*rng"):
        Batcher([5], 1, transform=lambda sample, scale=2: sample)


def test_a_module_goes_by_its_forward():
    class Counting(pytest.importorskip("torch").nn.Module):
        def forward(self, *inputs):
            return len(inputs)

    assert next(Batcher([5], 1, transform=Counting())).data[0].tolist() == [1]
