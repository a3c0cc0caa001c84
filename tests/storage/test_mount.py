"""Depth and faults, on a real FUSE mount. Speed is judged by counting reads in flight, never by the clock."""

import errno
import os
import signal
import threading
import time
from pathlib import Path

import anyio
import numpy as np
import pytest

from aioiter import Batcher, BlockShuffle, IdxReader, ImageListReader, ReadOptions, RecordReader, StorageError
from aioiter._storage.local import system
from tests.support.files import content, idx_bytes, numbered, offsets_of, overwrite
from tests.support.running import (
    eventually,
    on_both_loops,
    our_threads,
    real_labels,
    started_script,
    until_error,
    wait_until_quiet,
)

COUNT, SIZE = 1000, 9000


@pytest.fixture
def data(remote):
    return numbered(remote / "data.rec", COUNT, SIZE)


def sound(batches, count=COUNT):
    batches = list(iter(batches))
    assert all(batch.data[0] == [content(at, SIZE) for at in batch.index.tolist()] for batch in batches)
    return sorted(real_labels(batches)) == list(range(count))


def unhurried(link, **options):
    """A batcher that has delivered one batch, and has little read ahead."""
    batcher = Batcher(
        RecordReader(link.path / "data.rec", options=ReadOptions(**options)), 20, shuffle=True, prefetch_bytes=0
    )
    return batcher, [next(batcher)]


@pytest.mark.parametrize("way", ["hints", "no hints", "direct_io"])
def test_a_shuffle_keeps_many_reads_in_flight(mount, data, way, monkeypatch):
    monkeypatch.setattr(system, "CAN_HINT", way != "no hints")
    link = mount(20, direct_io=way == "direct_io")
    wait_until_quiet()
    with Batcher(RecordReader(link.path / "data.rec"), 100, shuffle=True) as batcher:
        assert sound(batcher)
    assert link.counters()["peak_in_flight"] > 30


def test_concurrency_caps_the_reads_in_flight(mount, data):
    link = mount(2, direct_io=True)  # so that the kernel splits no read
    assert sound(Batcher(RecordReader(link.path / "data.rec", options=ReadOptions(concurrency=3)), 100, shuffle=True))
    assert link.counters()["peak_in_flight"] == 3


@on_both_loops
@pytest.mark.parametrize("kind", ["records", "idx", "list", "many files"])
async def test_read_many_is_concurrent_for_every_reader(mount, remote, data, kind):
    (remote / "idx").write_bytes(idx_bytes(np.arange(200 * 5000, dtype=np.int32).reshape(200, -1)))
    (remote / "a.lst").write_text("".join(f"{at}\t0\t{at}.rec\n" for at in range(200)))
    for at in range(200):
        numbered(remote / f"{at}.rec", 1)
    link = mount(0)
    for at in range(200):  # FUSE looks up one name of a folder at a time, whoever asks
        (link.path / f"{at}.rec").stat()
    # A busy machine must have time to start many reads before the first one ends. Opening many files is slow already.
    link.delay(20 if kind == "many files" else 80)
    reader = {
        "records": RecordReader(link.path / "data.rec"),
        "idx": IdxReader(link.path / "idx", options=ReadOptions(memory_bytes=0)),
        "list": ImageListReader(link.path / "a.lst"),
        "many files": RecordReader([link.path / f"{at}.rec" for at in range(200)]),
    }[kind]
    assert len(await reader.read_many(range(0, 200, 2))) == 100
    assert link.counters()["peak_in_flight"] > 10


def test_a_scan_reads_ahead(mount, data):
    link = mount(20)
    assert len(RecordReader(link.path / "data.rec", index=False)) == COUNT
    assert link.counters()["peak_in_flight"] > 2


def test_an_idx_file_that_fits_is_read_once(mount, remote):
    (remote / "idx").write_bytes(idx_bytes(np.zeros((3000, 1000), np.uint8)))
    link = mount(direct_io=True)
    batcher = Batcher(IdxReader(link.path / "idx"), 100, shuffle=True)
    assert [len(list(batcher)) for _ in range(3)] == [30] * 3
    assert link.counters()["bytes"] < 3_010_000


def test_with_block_shuffle_a_rank_reads_only_its_share_in_large_reads(mount, data):
    links = [mount(direct_io=True) for _ in range(4)]
    options = {"shuffle": BlockShuffle(30_000, 1_000_000), "world_size": 4}
    assert sound(
        batch
        for rank, link in enumerate(links)
        for batch in Batcher(RecordReader(link.path / "data.rec"), 16, rank=rank, **options)
    )
    wait_until_quiet()
    assert sum(link.counters()["bytes"] for link in links) < 1.15 * data.stat().st_size
    assert sum(link.counters()["reads"] for link in links) < COUNT / 2


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT])
def test_an_outage_changes_no_batch(mount, data, code, caplog):
    batcher, batches = unhurried(link := mount())
    link.fail(code)
    healer = threading.Thread(target=lambda: eventually(lambda: caplog.messages) or link.fail(0))
    healer.start()
    assert sound([*batches, *batcher])
    healer.join()
    assert "data.rec" in caplog.messages[0] and "retrying" in caplog.messages[0]


def test_a_stale_descriptor_is_reopened(mount, data):
    batcher, batches = unhurried(link := mount())
    link.go_stale()
    assert sound([*batches, *batcher]) and link.counters()["failures"]


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"shuffle": BlockShuffle(50_000, 500_000)}, {"on_error": "skip"}]
)
@pytest.mark.parametrize("index", [None, False])
def test_after_a_long_outage_the_same_batch_comes(mount, remote, options, index):
    numbered(remote / "data.rec", 3 * COUNT, SIZE)  # A scan may have read 17 MiB by the time that the outage begins.
    link = mount(direct_io=True)
    reader = RecordReader(link.path / "data.rec", index=index, options=ReadOptions(retry_seconds=0.1))
    batches = [next(batcher := Batcher(reader, 50, prefetch_bytes=0, **options))]
    link.fail(errno.EIO)
    more, error = until_error(batcher, StorageError)
    assert (error.errno, error.path) == (errno.EIO, str(link.path / "data.rec"))
    wait_until_quiet()
    link.fail(0)
    assert sound([*batches, *more, *batcher], 3 * COUNT) and not batcher.statistics().skipped


@pytest.mark.parametrize("change", ["replaced", "shortened"])
def test_a_changed_file_is_an_error_and_never_a_mix(mount, remote, data, change):
    batcher, batches = unhurried(link := mount())
    if change == "replaced":
        (other := remote / "other").write_bytes(data.read_bytes().replace(b";", b"!"))
        os.utime(other, ns=(data.stat().st_atime_ns, data.stat().st_mtime_ns + 1))
        other.replace(data)
        link.go_stale()
    else:
        os.truncate(data, SIZE * 10)
    more, error = until_error(batcher, StorageError)
    assert "changed" in str(error) and not sound([*batches, *more])


def test_a_local_file_that_is_rewritten_in_place(rec):
    reader = RecordReader(rec)
    reader[0]
    overwrite(rec, offsets_of(rec)[1] + 32, b"new")
    os.utime(rec, ns=(0, 1))
    for positions in [1], range(0, 100, 2):
        with pytest.raises(StorageError, match="changed"):
            reader.__getitems__(positions)


@on_both_loops
async def test_a_hung_mount_holds_up_nothing_else(mount, data, rec):
    link = mount()
    async with RecordReader(link.path / "data.rec") as reader:
        patient = Batcher(reader, 20, shuffle=True)
        unopened = [RecordReader(link.path / "data.rec") for _ in range(100)]
        link.hang(True)
        for attempt in range(300):
            with anyio.move_on_after(0.002) as scope:
                if attempt % 3 == 0:
                    await reader.read(COUNT - 1 - attempt)
                else:
                    await anext(patient if attempt % 3 == 1 else Batcher(unopened[attempt // 3], 200, shuffle=True))
            assert scope.cancelled_caught
        assert len(our_threads()) <= 200  # Each of two pools gives 32, and the open reader has 128 helpers.
        assert len([batch async for batch in Batcher(RecordReader(rec), 10)]) == 10
        for each in unopened:  # Only closing stops an opening, which would go on retrying into the next test.
            await each.aclose()
        link.hang(False)
        assert sound([batch async for batch in patient])
        link.hang(True)
        await patient.aclose()


@pytest.mark.parametrize("shuffle", [True, False])
def test_ctrl_c_close_and_exit_on_a_hung_mount(mount, data, shuffle):
    """Scattered reads wait for pages. Long ones open the file, and the kernel then waits for the daemon's answer."""
    code = """
        import sys, aioiter
        reader = aioiter.RecordReader(sys.argv[1])
        batcher = aioiter.Batcher(reader, 100, shuffle=sys.argv[2] == "True", prefetch_bytes=32 << 20)
        print(len(reader))
        input()
        for call in lambda: reader[500], lambda: next(batcher):
            try:
                print("waiting")
                call()
            except KeyboardInterrupt:
                pass
        batcher.close(), reader.close()
    """
    link = mount()
    with started_script(code, link.path / "data.rec", shuffle, stdin=-1) as child:
        try:
            assert child.stdout.readline() == f"{COUNT}\n"
            link.hang(True)
            print(file=child.stdin, flush=True)
            for _ in range(2):
                assert child.stdout.readline() == "waiting\n"
                time.sleep(0.2)
                child.send_signal(signal.SIGINT)
            if not shuffle:
                eventually(lambda: " Z " in Path(f"/proc/{child.pid}/stat").read_text())  # Python has ended.
                link.hang(False)
            assert child.wait(20) == 0
        finally:
            link.hang(False)
