"""The user's functions get one call at a time, unless they ask for more."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, SequenceReader
from tests.support.running import eventually


class Watched:
    def __init__(self, seconds=0.001):
        self.seconds, self.running, self.counts = seconds, [], []

    def __call__(self, _):
        self.running.append(None)
        self.counts.append(len(self.running))
        time.sleep(self.seconds)
        self.running.pop()
        return [1, 2]


READER = aioiter.ArrayReader(np.arange(64))


def side_by_side(*works):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(list, works))


@pytest.mark.parametrize(
    "use",
    [
        lambda function, path: list(Batcher(READER.map(function), 2)),
        lambda function, path: list(READER.map(function)),
        lambda function, path: list(Batcher(READER.map(function, workers=1), 2, workers=4)),
        lambda function, path: list(Batcher(READER.map(function).pack(4, lengths=[2] * 64), 2, shuffle=True)),
        lambda function, path: len(READER.filter(function)),
        lambda function, path: READER.compute(function),
        lambda function, path: aioiter.write(READER.map(function), path / "a.bin"),
        lambda function, path: list(Batcher(READER.map(lambda each: function(each)).map(function), 2)),
        lambda function, path: READER.map(lambda each: function(each)).compute(function),
        lambda function, path: side_by_side(READER.map(function), READER.map(partial(function.__call__))),
    ],
)
def test_calls_never_overlap(use, tmp_path):
    use(function := Watched(), tmp_path)
    assert len(function.counts) >= 64 and max(function.counts) == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda function, path: list(Batcher(READER.map(function, workers=3), 1)),
        lambda function, path: list(Batcher(READER.map(function), 1, workers=3)),
        lambda function, path: READER.compute(function, workers=3),
        lambda function, path: aioiter.write(READER.map(function), path / "a.bin", workers=3),
        lambda function, path: aioiter.write(READER.map(function, workers=3), path / "a.bin"),
    ],
)
def test_workers_ask_for_more(use, tmp_path):
    use(function := Watched(0.01), tmp_path)
    assert 1 < max(function.counts) <= 3


@pytest.mark.parametrize("processes", [False, True])
def test_a_function_may_read_the_view_that_it_comes_after(processes):
    doubled = SequenceReader([1, 2, 3]).map(lambda sample: 2 * sample.data)
    view = doubled.map(lambda sample: sample.data + doubled[0].data + sum(each.data for each in doubled))
    assert next(Batcher(view, 3, processes=processes)).data[0].tolist() == [16, 18, 20]


def test_functions_with_one_decorator_do_not_wait_for_each_other():
    def logged(function):
        return lambda sample: function(sample)

    allowed = SequenceReader([1, 2]).map(logged(lambda sample: sample))
    assert len(READER.filter(logged(lambda sample: sample.data in [each.data for each in allowed]))) == 2


def test_reading_runs_ahead_of_a_slow_function():
    gate, read = threading.Event(), []

    class Items:
        def __len__(self):
            return 64

        def __getitem__(self, position):
            read.append(position)
            return position

    batcher = Batcher(SequenceReader(Items()).map(lambda sample: sample.key < 20 or gate.wait(30)), 2)
    with ThreadPoolExecutor() as thread:
        batches = thread.submit(list, batcher)
        try:
            eventually(lambda: len(read) > 24)
            assert READER.map(lambda sample: 7)[0].data == 7  # Another function is not held up.
        finally:
            gate.set()
        assert len(batches.result()) == 32
