"""What a batcher does to the user's objects, to the event loop and to the process."""

import asyncio
import gc
import signal
import sqlite3
import sys
import threading

import numpy as np
import pytest

from aioiter import ArrayReader, Batcher, FormatError, RecordReader, RecordStream, Sample, SyncIter, mx
from tests.support.files import numbered, write_records
from tests.support.running import eventually, indices, linux_only, our_threads, real_labels, script, wait_until_quiet


@pytest.mark.asyncio
async def test_many_batchers_start_no_thread_on_the_loop_and_few_elsewhere(tmp_path, monkeypatch):
    paths = [numbered(tmp_path / f"{at}.rec", 60) for at in range(200)]
    starters, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: starters.append(threading.get_ident()) or start(self))

    async def epoch(path):
        async with Batcher(RecordReader(path), 16, shuffle=True) as batcher:
            return sorted(real_labels([batch async for batch in batcher]))

    assert await asyncio.gather(*map(epoch, paths)) == [list(range(60))] * 200
    assert threading.get_ident() not in starters
    assert len(starters) < 100


def test_hung_transforms_hold_up_only_their_own_batchers(rec):
    reader, release = RecordReader(rec), threading.Event()

    async def main():
        hung = [Batcher(reader, 1, transform=lambda sample, rng: release.wait() and sample) for _ in range(70)]
        waits = [asyncio.ensure_future(anext(batcher)) for batcher in hung]
        labels = real_labels([batch async for batch in Batcher(reader, 10, transform=lambda sample, rng: sample)])
        release.set()
        await asyncio.gather(*waits)
        return labels

    assert asyncio.run(main()) == list(range(100))


def test_idle_threads_retire():
    gc.collect()  # A stream that an earlier test left open keeps its thread until it is collected.
    next(Batcher(ArrayReader(np.arange(4)), 2))
    eventually(lambda: wait_until_quiet() or not our_threads())


def test_values_changed_between_epochs_are_seen():
    batcher = Batcher(ArrayReader(values := np.zeros(100)), 10)
    for epoch in range(4):
        values[:] = epoch
        assert {value for batch in batcher for value in batch.data[0].tolist()} == {epoch}
        wait_until_quiet()


def test_read_ahead_goes_by_the_sizes_in_the_index(tmp_path):
    write_records(path := tmp_path / "a.rec", [(0, b"x")] * 40 + [(0, b"y" * 2**20)] * 60)
    code = """
        import sys, time, tracemalloc, aioiter
        tracemalloc.start()
        batcher = aioiter.Batcher(aioiter.RecordReader(sys.argv[1]), 1, prefetch_bytes=8 << 20)
        for _ in range(45):
            next(batcher), time.sleep(0.002)
        print(tracemalloc.get_traced_memory()[1] >> 20)
    """
    assert int(script(code, path).stdout) < 16


def test_no_transform_starts_after_close():
    calls, release = [], threading.Event()

    def transform(sample, rng):
        calls.append(sample.key)
        return (sample.key < 50 or release.wait()) and sample

    next(batcher := Batcher(ArrayReader(np.arange(500)), 50, transform=transform, workers=1))
    eventually(lambda: len(calls) == 51)
    batcher.close()
    release.set()
    wait_until_quiet()
    assert len(calls) == 51


def test_an_iterable_is_driven_by_one_thread_one_pass_at_a_time():
    events = []

    class Table:
        def __iter__(self):
            events.append("open")
            database = sqlite3.connect(":memory:")
            try:
                yield from (number for at in range(300) for (number,) in database.execute("select ?", [at]))
            finally:
                database.close()
                events.append("close")

    with Batcher(Table(), 10, prefetch_bytes=0) as batcher:
        next(batcher)
        batcher.reset()
        assert np.concatenate([batch.data[0] for batch in batcher]).tolist() == list(range(300))
        next(iter(batcher))
    eventually(lambda: events == ["open", "close"] * 3)


def test_a_buffer_that_a_source_or_a_transform_refills_is_copied():
    buffer = np.empty(2)

    def refilled(value):
        buffer[:] = value
        return buffer

    for batcher in (
        Batcher((({"x": refilled(at)}, 0) for at in range(4)), 4),
        Batcher(ArrayReader(np.arange(4)), 4, transform=lambda sample, rng: Sample(refilled(sample.data)), workers=1),
    ):
        assert next(batcher).data[0][:, 0].tolist() == [0, 1, 2, 3]


def test_a_look_at_the_descriptors_uses_up_no_epoch(rec):
    batcher = Batcher(RecordStream(rec), 30)
    assert batcher.provide_label == [("label", (30,))]
    batcher.set_epoch(3)
    assert real_labels(batcher) == list(range(100))


def test_descriptors_belong_to_one_batcher():
    first, second = (Batcher(ArrayReader(np.zeros((4, 3), np.float32)), 2) for _ in range(2))
    next(first).provide_data[0].dtype = np.dtype("int8")
    assert repr(next(second).provide_data[0]._replace(name="x")) == "DataDesc('x', (2, 3), 'float32', None)"


@linux_only
@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("kind", ["reader", "iterable", "SyncIter", "mx"])
def test_ctrl_c_loses_no_batch_wherever_it_lands(kind, monkeypatch):
    values, armed, seen = np.arange(6000), [], []
    batches = {
        "reader": lambda: iter(Batcher(ArrayReader(values), 4)),
        "iterable": lambda: iter(Batcher(iter(values), 4)),
        "SyncIter": lambda: SyncIter(Batcher(ArrayReader(values), 4)),
        "mx": lambda: mx.io.NDArrayIter(values, batch_size=4),
    }[kind]()

    def interrupt(*_):
        if armed and armed.pop():
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # It may land in a finaliser.
    before, rng = signal.signal(signal.SIGALRM, interrupt), np.random.default_rng(0)
    try:
        while len(seen) < 1500:
            batch = None
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-6, -2.5))
                for batch in batches:  # noqa: B007
                    break
                armed.clear()
            except KeyboardInterrupt:
                pass
            seen += [batch] * (batch is not None)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert np.concatenate([batch.data[0] for batch in seen]).tolist() == values.tolist()


@pytest.mark.parametrize(
    "ending",
    [
        "atexit.register(lambda: print(len(list(batches()))))\nimport aioiter",
        "import aioiter\nleft = batches(); next(left); print(10)",
        "import aioiter\nclass Late:\n def __del__(self): print(1 + len(list(self.rest)))\n"
        "late = Late(); late.rest = batches(); next(late.rest)",
    ],
)
def test_reading_and_closing_at_exit(rec, ending):
    code = (
        "import atexit, sys\ndef batches(path=sys.argv[1]):\n import aioiter\n"
        " with aioiter.RecordReader(path) as reader:\n"
        "  yield from aioiter.Batcher(reader, 10, transform=lambda sample, rng: sample, prefetch_bytes=0)\n"
    )
    done = script(code + ending, rec)
    assert (done.stdout, done.stderr) == ("10\n", "")


@linux_only
def test_a_stream_in_a_forked_child_says_why_it_cannot_go_on(rec):
    code = """
        import os, sys, aioiter
        body = open(sys.argv[1], "rb").read()
        chunks = lambda: iter([body[at : at + 500] for at in range(0, len(body), 500)])
        for source in aioiter.RecordStream(chunks()), iter(aioiter.Batcher(aioiter.RecordStream(chunks()), 1)):
            next(source)
            if not os.fork():
                try:
                    list(source)
                except RuntimeError as error:
                    print("forked" in str(error), flush=True)
                os._exit(0)
            os.wait()
            print(len(list(source)), flush=True)
    """
    assert script(code, rec).stdout == "True\n99\n" * 2


@linux_only
def test_the_hosts_allocator_is_left_alone():
    code = """
        import numpy, aioiter
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
        next(aioiter.Batcher(aioiter.ArrayReader(numpy.zeros(4)), 2))
        before, pairs = resident(), [(numpy.ones(10 << 20, "u1"), numpy.ones(300 << 10, "u1")) for _ in range(20)]
        pairs = [small for _, small in pairs]
        print(resident() - before)
    """
    assert int(script(code).stdout) < 60


def test_skipping_a_streams_first_batches(rec):
    def picky(sample, rng):
        if sample.key < 9:
            raise FormatError("bad")
        return sample

    batches = list(Batcher(RecordStream(rec), 4, transform=picky, on_error="skip", last_batch="pad"))
    assert ([batch.pad for batch in batches[:4]], real_labels(batches)) == ([4, 4, 1, 0], list(range(9, 100)))
    assert indices(batches)[0] == [9] * 4
