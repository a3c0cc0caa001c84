"""A shuffle copies slow storage where that pays, and gives the same batches either way."""

import errno
import itertools
import logging
import shutil

import pytest

import aioiter
from aioiter import Batcher, ReadOptions, RecordReader
from aioiter._batching.mirroring import Mirroring
from aioiter._storage.local.mounts import is_real_disk
from tests.support.running import eventually, linux_only, need, wait_for_jobs

need("pycurl", "cloud")

COUNT = 3000


@pytest.fixture(autouse=True)
def url(bucket, room_for_a_copy, monkeypatch):
    monkeypatch.setattr("aioiter._storage.mirror.PIECE_BYTES", 1)
    monkeypatch.setattr("aioiter._batching.mirroring._REQUEST_BYTES", 1)
    samples = [(b"%04d" % number * 500, number) for number in range(COUNT)]
    aioiter.write(samples, bucket.folder / "a-%d.rec", shard_bytes=4 << 20)
    return f"{bucket.url}/a-{{0..1}}.rec"


def pieces(tmp_path):
    return list(tmp_path.glob("tmp/**/*.block"))


def labels(batches):
    found = []
    for batch in batches:
        found += batch["label"].astype(int).tolist()
        assert batch["data"] == [b"%04d" % number * 500 for number in found[-len(batch.index) :]]
    return found


def order(**options):
    return [int(each) for batch in Batcher(range(COUNT), 20, shuffle=True, **options) for each in batch.index]


@pytest.mark.parametrize("waits", [True, False])
def test_an_epoch_makes_a_private_copy_that_goes_with_the_reader(tmp_path, url, caplog, monkeypatch, waits):
    caplog.set_level(logging.INFO, "aioiter")
    if not waits:
        monkeypatch.setattr("aioiter._storage.mirror._WAITED_OUT_BYTES", -1)
        monkeypatch.setattr("aioiter._storage.mirror._WORTH_WAITING", 0)
    with RecordReader(url) as reader, Batcher(reader, 20, shuffle=True) as batcher:
        assert labels(batcher) == order()
        before = batcher.statistics()
        assert before.read_plan.local_copy and (before.requests < 400 or not waits)
        eventually(lambda: len(labels(batcher)) and len(pieces(tmp_path)) == 6)
        requests = batcher.statistics().requests
        assert sorted(labels(batcher)) == list(range(COUNT)) and batcher.statistics().requests == requests
        assert {each.stat().st_mode & 0o77 for each in pieces(tmp_path)} == {0}
    eventually(lambda: not pieces(tmp_path))
    assert ["copies its 6 MB" in each for each in caplog.messages] == [True]


def test_a_look_copies_nothing(tmp_path, url):
    with RecordReader(url) as reader, Batcher(reader, 20, shuffle=True) as batcher:
        assert labels(itertools.islice(batcher, 5)) == order()[:100]
        assert batcher.statistics().requests < 250 and not batcher.statistics().read_plan.local_copy
    assert not pieces(tmp_path)


@pytest.mark.parametrize(
    ("case", "warning"),
    [
        ("direct", None),
        ("small view", None),
        ("limit", "scratch_bytes"),
        ("tmpfs", "in memory"),
        ("machines", "each machine"),
    ],
)
def test_where_it_reads_directly(tmp_path, url, caplog, monkeypatch, case, warning):
    monkeypatch.setattr("aioiter._batching.mirroring.is_real_disk", lambda folder: case != "tmpfs")
    options = ReadOptions(direct=case == "direct", scratch_bytes=5 << 20 if case == "limit" else None)
    with RecordReader(url, options=options) as reader:
        view = reader.select(slice(100)) if case == "small view" else reader
        with Batcher(view, 2, shuffle=True, world_size=30 if case == "machines" else 1) as batcher:
            assert len(labels(itertools.islice(batcher, 40))) == 80
            assert not batcher.statistics().read_plan.local_copy and not pieces(tmp_path)
    assert [warning in each and "shuffle=aioiter.BlockShuffle()" in each for each in caplog.messages] == [True] * bool(
        warning
    )


@linux_only
def test_a_tmpfs_is_no_real_disk():
    assert not is_real_disk("/dev/shm")


def test_the_ranks_of_a_machine_share_one_copy(url, bucket, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with RecordReader(url) as one, RecordReader(url) as other:
        for rank, reader in enumerate([one, other]):
            ranks = {"rank": rank, "world_size": 2}
            assert labels(Batcher(reader, 20, shuffle=True, **ranks)) == order(**ranks)
    assert bucket.counters()["bytes"] < 1.4 * 2000 * COUNT


@pytest.mark.parametrize("fault", ["full", "removed"])
def test_a_copy_that_fails_costs_no_batch(tmp_path, url, monkeypatch, caplog, fault):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr("aioiter._storage.scratch.Scratch._append", refuse)
    with RecordReader(url) as reader, Batcher(reader, 20, shuffle=True) as batcher:
        first = labels(itertools.islice(batcher, 30))
        shutil.rmtree(tmp_path / "tmp", ignore_errors=True)
        assert first + labels(batcher) == order()
        assert batcher.statistics().read_plan.local_copy == (fault == "removed")
    assert ("goes on with direct reads" in caplog.text) == (fault == "full")


@pytest.mark.parametrize("taken", [1, 3, 5])
def test_the_copy_goes_at_once_after_an_outage(tmp_path, url, bucket, no_collector, taken):
    with RecordReader(url, options=ReadOptions(retry_seconds=0.1)) as reader:
        batcher = Batcher(reader, 20, shuffle=True)
        found = labels(itertools.islice(batcher, taken))
        bucket.fail(503)
        with pytest.raises(aioiter.StorageError):
            for batch in batcher:
                found += labels([batch])
        bucket.fail(0)
        wait_for_jobs()  # A piece that is just giving up would show the outage once more.
        assert found + labels(batcher) == order() and pieces(tmp_path)
    eventually(lambda: not pieces(tmp_path))


def test_a_part_that_is_closed_before_the_copy_begins_does_not_keep_it(tmp_path, url, monkeypatch):
    planned, begin = [], Mirroring.begin
    monkeypatch.setattr(Mirroring, "begin", lambda self: planned.append(self))
    with RecordReader(url) as one:
        with RecordReader(url) as other, Batcher(aioiter.concat([one, other]), 20, shuffle=True) as batcher:
            labels(itertools.islice(batcher, 40))
        begin(planned[0])
        assert labels(Batcher(one, 20, shuffle=True)) == order() and pieces(tmp_path)
    eventually(lambda: not pieces(tmp_path))


@pytest.mark.parametrize("taken", [40, None])
def test_the_copy_goes_with_a_reader_that_is_dropped_unclosed(tmp_path, bucket, url, no_collector, taken):
    batches = itertools.islice(Batcher(aioiter.dataset(url), 20, shuffle=True), taken)
    assert len([next(batches) for _ in range(30)]) and pieces(tmp_path)
    list(batches)
    del batches
    eventually(lambda: not pieces(tmp_path))
