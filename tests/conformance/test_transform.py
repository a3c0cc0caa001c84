"""What every `BatchTransform` does. A new one needs a line in `TRANSFORMS`."""

import pickle

import numpy as np
import pytest

from aioiter import FormatError, Sample
from aioiter._core.cancel import NEVER_CANCELLED, Cancelled, CancelToken
from aioiter._core.columns import Columns
from aioiter._items.samples import samples_of
from aioiter._items.transforms import as_batch_transform
from aioiter._order.randomness import SampleSeeds
from aioiter.abc import BatchTransform, Roles
from aioiter.image import DecodeImage
from aioiter.testing import check_transform
from tests.support.pictures import jpeg


def measure(sample, rng):
    if len(sample.data) < 3:
        raise FormatError("too short")
    return Sample(len(sample.data) + rng.random(2), sample.label)


def noisy(sample, rng):
    return sample._replace(label=sample.label + rng.random())


TRANSFORMS = {
    "function": measure,
    "decode": DecodeImage(8, crop="random", mirror=True),
    "chain": [noisy, DecodeImage(8, mirror=True), noisy],
    "decode first": [DecodeImage(8, mirror=True), noisy],
}
IMAGES = [b"x" if at == 2 else jpeg(12, 16, at) for at in range(6)]


def run(transform, rows, cancel=NEVER_CANCELLED):
    columns = Columns({"data": IMAGES, "label": np.arange(6)}, np.arange(6) + 10, roles=Roles(("label",))).take(rows)
    return as_batch_transform(transform).transform_batch(columns, SampleSeeds.of(0, 0 * rows, rows), cancel)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_row_is_as_if_it_were_transformed_alone(name):
    transform = TRANSFORMS[name]
    result = run(pickle.loads(pickle.dumps(transform)), np.arange(6))
    assert (list(result.errors), list(result.keys)) == ([2], list(range(10, 16)))
    for row in 0, 1, 3, 5:
        sample, rng = Sample(IMAGES[row], row, row + 10), SampleSeeds.of(0, np.array([0]), np.array([row])).rng(0)
        for stage in transform if isinstance(transform, list) else [transform]:
            sample = stage(sample, rng)
        np.testing.assert_equal(samples_of(result)[row][:2], sample[:2])
    assert list(run(transform, np.array([2, 2])).errors) == [0, 1]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_stops_when_cancelled(name):
    (token := CancelToken()).cancelled = True
    with pytest.raises(Cancelled):
        run(TRANSFORMS[name], np.arange(2), token)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_passes_the_suite(name):
    check_transform(as_batch_transform(TRANSFORMS[name]), list(zip(IMAGES, range(6), strict=True)))


class Centre(BatchTransform):
    def transform_batch(self, columns, seeds, cancel):
        return Columns({"data": np.array(columns.fields["data"]) - np.mean(columns.fields["data"])}, columns.keys)


def test_the_suite_notices_rows_that_depend_on_each_other():
    with pytest.raises(AssertionError, match="must not depend on the others"):
        check_transform(Centre(), [1, 2, 6])
