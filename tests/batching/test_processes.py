"""`processes=True`. Workers import their transforms from tests/support/transforms.py."""

import multiprocessing
import os
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from aioiter import ArrayReader, Batcher, PadToLongest, RecordReader
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._processes import mailbox, processes
from aioiter._threads.cores import seconds_behind_the_gil, usable_cores
from tests.support import transforms
from tests.support.files import GOLDEN
from tests.support.pictures import decoder_if_installed
from tests.support.running import ROOT, eventually, linux_only, on_both_loops, python, script, started_script

NUMBERS = ArrayReader(np.arange(60), np.arange(60))


def contents(batch):
    arrays = (each for each in batch.data + batch.label if not isinstance(each, list))
    return [(each.dtype, each.tolist(), each.flags.carray) for each in arrays], batch.pad


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (NUMBERS, {"transform": transforms.ragged, "collate": PadToLongest(), "on_error": "skip", "shuffle": True}),
        ([(np.int64(number), number) for number in range(20)], {"transform": transforms.Add(1)}),
        (
            RecordReader(GOLDEN / "images.rec"),
            {"transform": decoder_if_installed(16, crop="random_resized", mirror=True)},
        ),
    ],
)
@on_both_loops
async def test_the_batches_are_those_of_threads(source, options):
    async with (
        Batcher(source, 4, **options) as threads,
        Batcher(source, 4, processes=True, workers=2, **options) as batcher,
    ):
        for _ in range(2):
            assert [contents(each) async for each in batcher] == [contents(each) async for each in threads]


def test_workers_last_see_changes_between_epochs_and_end_with_close():
    with Batcher(
        NUMBERS, 5, transform=[add := transforms.Add(0), transforms.with_pid], processes=True, workers=1
    ) as batcher:
        pids = set()
        for add.amount in 100, 200:
            batches = list(batcher)
            assert batches[-1].data[0][-1] == 59 + add.amount
            pids |= {int(batch.label[0][0]) for batch in batches}
    assert len(pids - {os.getpid()}) == len(pids) == 1
    eventually(lambda: not pids & {child.pid for child in multiprocessing.active_children()})


def test_a_killed_worker_costs_no_batch():
    with Batcher(NUMBERS, 2, transform=transforms.with_pid, processes=True, workers=2, prefetch_bytes=0) as batcher:
        seen = []
        for number, (data, pids) in enumerate(batcher):
            seen += data.tolist()
            if number in (3, 20):
                os.kill(int(pids[0]), signal.SIGKILL)
    assert seen == list(range(60))


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("raise", KeyError, "(?s)In the worker.*transforms.py"),
        ("odd", RuntimeError, "Odd: 1"),
        ("exit", RuntimeError, "died 4 times"),
    ],
)
def test_a_failure_arrives_at_its_batch(how, error, message):
    with Batcher(
        NUMBERS, 10, transform=transforms.FailAt(55, how), processes=True, workers=1, prefetch_bytes=0
    ) as batcher:
        assert [next(batcher).index[0] for _ in range(5)] == [0, 10, 20, 30, 40]
        with pytest.raises(error, match=message):
            next(batcher)


def test_a_call_that_waits_behind_a_crash_is_not_blamed_for_it(monkeypatch):
    monkeypatch.setattr(processes, "_ATTEMPTS", 1)
    workers = processes.WorkerProcesses(1)
    with ThreadPoolExecutor() as threads:
        crash = threads.submit(workers.call, pickle.dumps(transforms.exit_after), (0.5,), NEVER_CANCELLED)
        eventually(lambda: workers._workers[0] and workers._workers[0]._latest)
        assert workers.call(pickle.dumps(abs), (-3,), NEVER_CANCELLED) == 3
        with pytest.raises(RuntimeError, match="died"):
            crash.result()
    workers.close()


def test_what_workers_cannot_load_gets_advice(tmp_path):
    with pytest.raises(TypeError, match="top level"):
        next(Batcher(NUMBERS, 5, transform=lambda sample, rng: sample, processes=True))
    code = "import aioiter\ndef f(sample, rng): return sample\n"
    code += "next(aioiter.Batcher(aioiter.ArrayReader([1]), 1, transform=f, processes=True))"
    (tmp_path / "unguarded.py").write_text(code)
    for done in script(code, check=False), python(tmp_path / "unguarded.py", check=False):
        assert "__main__" in done.stderr.splitlines()[-1] + done.stderr.partition("In the worker")[0].splitlines()[-1]
        assert done.returncode == 1


@linux_only
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, None])
def test_nothing_is_left_when_the_parent_ends_with_a_hung_transform(ending):
    code = """
        import aioiter, numpy, sys
        from tests.support import transforms
        both = [transforms.FailAt(2, "hang"), transforms.with_pid]
        batcher = aioiter.Batcher(aioiter.ArrayReader(numpy.arange(9)), 1, transform=both, processes=True, workers=1)
        print(next(batcher).label[0][0], next(batcher).index[0])
        sys.stdin.read()
    """
    with started_script(code, cwd=ROOT, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        status = Path(f"/proc/{parent.stdout.readline().split()[0]}/stat")
        assert status.exists()
        parent.send_signal(ending) if ending else parent.stdin.close()
        parent.wait(20)

    def is_gone():
        try:
            return " Z " in status.read_text()
        except OSError:
            return True

    eventually(is_gone)


@pytest.mark.parametrize("has_memory", [True, False])
def test_a_mailbox_carries_arrays_and_is_not_in_dev_shm(has_memory, monkeypatch):
    if not has_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with mailbox.open_mailbox() as box:
        assert box is None or os.readlink(box).startswith("/memfd:")
        text, array = mailbox.take(
            box, mailbox.take(None, mailbox.put(None, mailbox.put(box, (b"x", np.arange(10**6)))))
        )
    assert (text, array[-1], array.flags.carray) == (b"x", 10**6 - 1, True)


@pytest.mark.skipif(usable_cores() < 2, reason="one core cannot be held back")
@pytest.mark.parametrize(("own", "whole", "expected"), [(0.5, 1.0, 0.5), (1.0, 2.0, 0), (0.6, 1.9, 0), (0.01, 0.05, 0)])
def test_waiting_counts_as_the_gils_only_while_the_process_keeps_one_core_busy(own, whole, expected):
    assert seconds_behind_the_gil(1.0, own, whole) == expected
