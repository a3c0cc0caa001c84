"""`processes=True`."""

import gc
import os
import random
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from aioiter import ArrayReader, Batcher, PadToLongest, RecordReader, concat
from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._processes import arena, pool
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
    eventually(lambda: not Path(f"/proc/{min(pids)}").exists())


def test_a_workers_numeric_libraries_get_one_thread_unless_the_user_chose(monkeypatch):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "3")

    def limits(sample, rng):
        return np.array([int(os.environ[name]) for name in names])

    with Batcher(NUMBERS, 1, transform=limits, processes=True, workers=1) as batcher:
        assert next(batcher).data[0].tolist() == [[1, 1, 3]]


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
    monkeypatch.setattr(pool, "_ATTEMPTS", 1)
    workers = pool.WorkerProcesses(1, pool.Launcher())
    with ThreadPoolExecutor() as threads:
        crash = threads.submit(workers.call, pool.Shipment(transforms.exit_after, pickles=True), 0.5, NEVER_CANCELLED)
        eventually(lambda: workers._workers[0] and not workers._workers[0]._latest.done())
        assert workers.call(pool.Shipment(abs, pickles=True), -3, NEVER_CANCELLED) == 3
        with pytest.raises(RuntimeError, match="died"):
            crash.result()
    workers.close()


def test_lambdas_closures_and_classes_of_a_script_work_and_the_script_runs_once(tmp_path):
    (tmp_path / "unguarded.py").write_text(
        "import aioiter\n"
        "class Wrapped(int): pass\n"
        "step = 10\n"
        "batcher = aioiter.Batcher([1, 2], 2, transform=lambda sample, rng: sample.data + step, processes=True,\n"
        "                          collate=lambda samples, rng: {'all': [Wrapped(each.data) for each in samples]})\n"
        "print([(each, type(each) is Wrapped) for each in next(batcher)['all']])"
    )
    assert python(tmp_path / "unguarded.py").stdout == "[(11, True), (12, True)]\n"


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent.*lock"):
        next(Batcher(NUMBERS, 5, transform=lambda sample, rng: (sample.data, lock.locked()), processes=True))


@pytest.mark.parametrize("index", [None, False])
def test_workers_read_local_files_for_themselves(rec, monkeypatch, index):
    reader = concat([RecordReader(rec, index=index).select(slice(50)), RecordReader(rec).select(slice(50, None))])
    expected = [(sample.data, sample.label) for sample in reader]
    monkeypatch.setattr("aioiter._storage.files.Files.read", None)
    batcher = Batcher(reader, 7, transform=transforms.Add(b""), processes=True, workers=2, shuffle=True)
    rows = {at: row for batch in batcher for at, *row in zip(batch.index.tolist(), *batch, strict=True)}
    assert [tuple(rows[at]) for at in range(100)] == expected


def test_workers_call_a_data_set_unless_it_cannot_be_sent():
    class Pids:
        def __len__(self):
            return 4

        def __getitem__(self, position):
            return os.getpid()

    assert os.getpid() not in next(Batcher(Pids(), 4, processes=True, workers=1))["data"]
    (unsendable := Pids()).lock = threading.Lock()
    assert os.getpid() in next(Batcher(unsendable, 4, processes=True, workers=1))["data"]


@linux_only
@pytest.mark.parametrize("arena_bytes", [arena.ARENA_BYTES, 2 << 20, None])
def test_a_batch_owns_its_arrays_however_little_memory_is_shared(monkeypatch, arena_bytes):
    if arena_bytes is None:
        monkeypatch.setattr(arena, "_memfd_create", None)
    else:
        monkeypatch.setattr(arena, "ARENA_BYTES", arena_bytes)
    descriptors, kept = len(os.listdir("/proc/self/fd")), []
    with Batcher(range(200), 2, transform=transforms.large, processes=True, workers=2) as batcher:
        for number, batch in enumerate(batcher):
            kept.append((batch.index[1], batch["data"][1, 5:], batch["large"][1]) if number % 3 else None)
    assert len(os.listdir("/proc/self/fd")) < descriptors + 10
    for position, *views in filter(None, kept):
        assert all((view == position).all() and view.flags.writeable for view in views)


@linux_only
def test_a_forked_child_keeps_its_batch_until_it_ends():
    code = """
        import multiprocessing, time, warnings
        import numpy as np
        import aioiter

        def check(batch, go):
            go.wait()
            print((batch.data[0] == 0).all(), flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)  # Later Pythons warn of every fork beside threads.
        forks, fill = multiprocessing.get_context("fork"), lambda sample, rng: np.full(100_000, sample.data)
        batcher = aioiter.Batcher(aioiter.ArrayReader(np.arange(60)), 1, transform=fill, processes=True, workers=1)
        first, go = next(batcher), forks.Event()
        (child := forks.Process(target=check, args=(first, go))).start()
        del first
        assert [batch.data[0][0, -1] for batch in batcher] == list(range(1, 60))
        go.set()
        child.join()
        while not all(each.any() for each in list(aioiter._processes.arena._borrowed.values())):  # It is let go.
            time.sleep(0.01)
    """
    assert script(code).stdout == "True\n"


@linux_only
def test_shared_memory_is_used_again_and_then_given_back():
    def shared_megabytes():
        return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    gc.collect()
    before, most = shared_megabytes(), 0
    with Batcher(
        range(2000), 10, transform=lambda sample, rng: np.ones(100_000, "u1"), processes=True, workers=1
    ) as batcher:
        for batch in batcher:
            assert batch["data"].all()
            most = max(most, shared_megabytes() - before)
    assert 3 < most < 30  # All batches have 200 MB.
    eventually(lambda: shared_megabytes() <= before + 2)
    assert batch["data"].all()


@pytest.mark.parametrize(
    ("workers", "augment", "moves"), [(5, None, True), (4, None, False), (5, lambda image, rng: image, False)]
)
def test_only_the_librarys_own_transforms_move_to_processes_unasked(monkeypatch, workers, augment, moves):
    decode = pytest.importorskip("aioiter.image", exc_type=ImportError).DecodeImage(16, mirror=True, augment=augment)
    monkeypatch.setattr("aioiter._batching.process_maker._THREAD_SECONDS_FIRST", 0)
    reader = RecordReader(GOLDEN / "images.rec")
    with Batcher(reader, 2, transform=decode, workers=workers) as batcher:
        threads = Batcher(reader, 2, transform=decode, processes=False)
        assert list(map(contents, batcher)) == list(map(contents, threads))
        eventually(lambda: batcher._pipeline().maker.uses_threads != moves, 60)
        assert list(map(contents, batcher)) == list(map(contents, threads))


def test_global_generators_differ_from_batch_to_batch_and_not_with_the_workers():
    def draw(sample, rng):
        return np.array([random.random(), np.random.random()])

    one, two = (
        np.concatenate([data for data, _ in Batcher(range(12), 2, transform=draw, processes=True, workers=count)])
        for count in (1, 2)
    )
    assert one.tolist() == two.tolist() and len(set(one.ravel())) == 24


@linux_only
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, None])
def test_nothing_is_left_when_the_parent_ends_with_a_hung_transform(ending):
    code = """
        import aioiter, numpy, select, sys
        from tests.support import transforms
        both = [transforms.FailAt(2, "hang"), transforms.with_pid]
        batcher = aioiter.Batcher(aioiter.ArrayReader(numpy.arange(9)), 1, transform=both, processes=True, workers=1)
        print(next(batcher).label[0][0], next(batcher).index[0])
        # Python sees a signal that comes just before a blocking call only when that call returns.
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            pass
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


@pytest.mark.skipif(usable_cores() < 2, reason="one core cannot be held back")
@pytest.mark.parametrize(("own", "whole", "expected"), [(0.5, 1.0, 0.5), (1.0, 2.0, 0), (0.6, 1.9, 0), (0.01, 0.05, 0)])
def test_waiting_counts_as_the_gils_only_while_the_process_keeps_one_core_busy(own, whole, expected):
    assert seconds_behind_the_gil(1.0, own, whole) == expected
