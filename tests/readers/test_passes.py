"""`column`, `map`, `compute`, `filter` and `get`."""

import os
import threading

import anyio
import numpy as np
import pytest

import aioiter
from aioiter import Batcher, FormatError, RecordReader
from tests.support.running import on_both_loops


@pytest.mark.parametrize("processes", [False, True])
def test_compute_map_and_filter(rec, processes):
    reader = RecordReader(rec)
    pids = reader.compute(lambda sample: os.getpid(), workers=2, processes=processes)
    assert (len(pids), os.getpid() in pids) == (100, not processes)
    view = reader.filter(lambda sample: sample.label % 2).map(
        lambda sample: {"twice": 2 * sample.key, "pid": os.getpid()}
    )
    assert view.column("twice").tolist() == (2 * view.keys).tolist() == list(range(2, 200, 4))
    batch = next(Batcher(view, 50, shuffle=aioiter.BlockShuffle(), processes=processes, workers=1))
    assert (batch["twice"] == 2 * batch.key).all() and (os.getpid() in batch["pid"]) != processes


def test_results_keep_their_values_whichever_piece_they_were_in():
    values = [1] * 40 + [2**63 + 1, 0.5]
    assert aioiter.SequenceReader(values).compute(lambda sample: sample.data).tolist() == values
    assert aioiter.SequenceReader(values).compute(lambda sample: [1] * (sample.key // 40)).shape == (42,)


def test_a_bad_sample_is_an_error_of_a_pass_and_can_be_skipped_in_a_batch(rec):
    def picky(sample):
        if sample.key == 7:
            raise FormatError("bad")
        return sample

    view = RecordReader(rec).map(picky)
    for use in lambda: view.compute(len), lambda: view[7], lambda: view.labels, lambda: list(view):
        with pytest.raises(FormatError, match="key 7"):
            use()
    assert 7 not in next(Batcher(view, 10, on_error="skip")).key


@on_both_loops
async def test_async_forms_can_be_cancelled(rec, tmp_path):
    reader, gate, calls = RecordReader(rec), threading.Event(), []
    assert (await reader.acompute(lambda sample: sample.key)).tolist() == (await reader.read_column("label")).tolist()
    for start in reader.acompute, lambda function: aioiter.awrite(reader.map(function), tmp_path / "out/a.rec"):
        with anyio.move_on_after(0.05) as scope:
            await start(lambda sample: calls.append(gate.wait(10)) or sample)
        assert scope.cancelled_caught
    gate.set()
    await anyio.sleep(0.2)
    assert len(calls) < 200 and not (tmp_path / "out/a.rec").exists()


@on_both_loops
async def test_get(rec):
    reader = RecordReader(rec).select(np.arange(99, 0, -2))
    assert (await reader.get(41)).label == 41 and reader.statistics().bytes_read > 0
    with pytest.raises(KeyError, match="no key 40"):
        await reader.get(40)
