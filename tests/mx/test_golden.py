"""aioiter.mx against what real MXNet made of the same programs."""

from pathlib import Path

import numpy as np
import pytest

from aioiter import mx
from tests.golden import augmenting, programs, scenario
from tests.support.files import GOLDEN
from tests.support.running import thorough_only


def differs(name, got, expected):
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return True
    if name.endswith("spread"):
        return (abs(got - expected) > 0.15 * (expected[-1] - expected[0]) + 1).any()
    if name.endswith("pixels"):
        # OpenCV 4 warps to the nearest 1/32 of a pixel and OpenCV 5 exactly, which shows at sharp edges.
        levels = 0.04 if "images normalised" in name else 4 if "listed angles" in name or "zoomed" in name else 2
        return (abs(got.astype(float) - expected) > levels).any()
    return not np.array_equal(got, expected)


@pytest.mark.parametrize(
    "module",
    [scenario, programs, pytest.param(augmenting, marks=thorough_only)],
    ids=lambda module: Path(module.__file__).stem,
)
def test_the_same_output_as_real_mxnet(tmp_path, module):
    scenario.prepare(mx, GOLDEN, tmp_path)
    got = scenario.run(mx, tmp_path, module.PARTS)
    with np.load(GOLDEN / f"mxnet_{Path(module.__file__).stem}.npz") as expected:
        assert got.keys() == set(expected)
        assert [name for name, value in got.items() if differs(name, value, expected[name])] == []


def test_written_files_are_mxnets(tmp_path):
    scenario.write_records(mx, tmp_path)
    assert len(written := list(tmp_path.iterdir())) == 5
    assert all(path.read_bytes() == (GOLDEN / path.name).read_bytes() for path in written)
