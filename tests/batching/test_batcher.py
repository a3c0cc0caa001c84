import dataclasses
import threading
import time

import numpy as np
import pytest

import aioiter
from aioiter import ArrayReader, Batcher, DataIter, FormatError, RecordReader, Sample, SyncIter
from tests.support.files import numbered, offsets_of, overwrite, write_records
from tests.support.running import indices, real_labels, until_error, wait_until_quiet

SEVEN = ArrayReader(np.arange(7), np.arange(7))


def test_the_position_through_an_epoch():
    batcher = Batcher(SEVEN, 3, last_batch="roll_over")
    batcher.reset()
    assert (batcher.epoch, next(batcher).index.tolist(), batcher.epoch) == (0, [0, 1, 2], 0)
    batcher.set_epoch(0)
    assert (indices(batcher), batcher.epoch) == ([[3, 4, 5]], 1)
    assert next(batcher, "end") == next(batcher, "end") == "end"
    batcher.reset()
    batcher.reset()
    assert (next(batcher).index.tolist(), len(batcher)) == ([6, 0, 1], 2)
    batcher.reset()
    assert (batcher.epoch, next(batcher).index.tolist(), next(batcher).index.tolist(), batcher.epoch) == (
        2,
        [0, 1, 2],
        [3, 4, 5],
        3,
    )
    batcher.hard_reset()
    assert (batcher.epoch, next(batcher).carried) == (0, 0)


def test_set_epoch_gives_that_epochs_order():
    running, jumping = (Batcher(ArrayReader(np.arange(50)), 8, shuffle=True) for _ in range(2))
    epochs = [indices(running) for _ in range(4)]
    for epoch in 3, 1, 2:
        jumping.set_epoch(epoch)
        assert indices(jumping) == epochs[epoch] != epochs[epoch - 1]


def test_a_loops_iterator_stays_finished():
    loop = iter(Batcher(SEVEN, 3))
    assert [len(list(loop)) for _ in range(2)] == [3, 0]


def test_sync_iter_and_its_hooks():
    with SyncIter(Batcher(SEVEN, 3, last_batch="pad")) as it:
        assert (it.batch_size, it.provide_data, it.provide_label) == (3, [("data", (3,))], [("label", (3,))])
        seen = []
        while it.iter_next():
            seen.append((it.getdata()[0].tolist(), it.getlabel()[0].tolist(), it.getindex().tolist(), it.getpad()))
        assert seen[-1] == ([6, 0, 1], [6, 0, 1], [6, 0, 1], 2) and len(seen) == 3
        assert list(it) == []
        it.reset()
        assert it.next().index.tolist() == [0, 1, 2]
        it.hard_reset()
        assert len(list(it)) == 3
    with pytest.raises(ValueError, match="closed"):
        it.next()
    assert SEVEN[0].key == 0


def test_a_data_iter_made_of_hooks():
    class Countdown(DataIter):
        left = 3

        def iter_next(self):
            self.left -= 1
            return self.left >= 0

        def getdata(self):
            return [self.left]

    assert [batch.data for batch in Countdown()] == [[2], [1], [0]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Batcher(SEVEN, 0), "at least 1"),
        (lambda: Batcher(SEVEN, 2.0), "integer"),
        (lambda: Batcher(SEVEN, 2, last_batch="drop"), "'pad', 'discard', 'roll_over', 'keep'"),
        (lambda: Batcher(SEVEN, 2, rank=2, world_size=2), "below world_size"),
        (lambda: Batcher(SEVEN, 2, on_error="ignore"), "'raise', 'skip'"),
        (lambda: Batcher(SEVEN, 2, shuffle="yes"), "BlockShuffle"),
        (lambda: Batcher(SEVEN, 2, transform=3), "function"),
        (lambda: Batcher("train.rec", 2), "RecordReader"),
        (lambda: SyncIter(SEVEN), "Batcher"),
        (lambda: RecordReader("a.rec", parts="join"), "'mxnet', 'concat'"),
        (lambda: RecordReader(["a.rec", "b.rec"], index="a.idx"), "one file for each"),
        (lambda: RecordReader([]), "from 1 to"),
        (lambda: aioiter.IdxReader("a", dtype="text"), "'float32'"),
        (lambda: aioiter.IdxReader("a", dtype="uint8", scale=2), "'float32'"),
        (lambda: aioiter.IdxReader("a", layout="CHW"), "batch axis"),
        (lambda: ArrayReader(np.zeros(3), np.zeros(4)), "same number"),
        (lambda: ArrayReader(np.zeros((3, 2)), layout="NCHW"), "4 axes"),
        (lambda: ArrayReader({"a": np.zeros(3)}, layout={"b": "N"}), "inputs are"),
        (lambda: aioiter.ReadOptions(concurrency=0), "at least 1"),
        (lambda: aioiter.ReadOptions(cache_bytes=1), "cache_dir"),
        (lambda: aioiter.BlockShuffle(0), "at least 1"),
    ],
)
def test_bad_arguments_fail_at_construction(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_transforms_randomness_depends_on_seed_epoch_and_position_alone():
    def draws(size, **options):
        noise = lambda sample, rng: Sample({"noise": rng.random(2), "same": sample.data}, sample.label)  # noqa: E731
        batcher = Batcher(ArrayReader(np.arange(40)), size, transform=noise, **options)
        assert batcher.provide_data == [("noise", (size, 2)), ("same", (size,))]
        return [
            {int(at): row.tolist() for batch in batcher for at, row in zip(batch["same"], batch["noise"], strict=True)}
            for _ in range(2)
        ]

    first, second = reference = draws(4, workers=1)
    assert reference == draws(7, workers=5, shuffle=True, prefetch_bytes=0) != draws(4, seed=1)
    assert len({row[0] for epoch in (first, second) for row in epoch.values()}) == 80


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("prefetch_bytes", [0, 1 << 20])
def test_workers_is_how_many_threads_transform(workers, prefetch_bytes):
    active, most = set(), [0]

    def slow(sample, rng):
        active.add(threading.get_ident())
        time.sleep(0.002)
        most[0] = max(most[0], len(active))
        active.discard(threading.get_ident())
        return sample

    with Batcher(
        ArrayReader(np.arange(120)), 6, transform=slow, workers=workers, prefetch_bytes=prefetch_bytes
    ) as batcher:
        list(batcher)
    assert most == [workers]


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_a_transforms_error_arrives_at_its_batch_and_the_position_stays(raised, seen):
    broken = [True]

    def flaky(sample, rng):
        if sample.key == 4 and broken:
            raise raised
        return sample

    batcher = Batcher(SEVEN, 2, transform=flaky, on_error="skip", last_batch="pad")
    assert indices(until_error(batcher, seen)[0]) == [[0, 1], [2, 3]]
    broken.clear()
    assert indices(batcher) == [[4, 5], [6, 0]]


def test_unequal_shapes_are_named():
    with pytest.raises(ValueError, match=r"unequal shapes.*\(1,\) for key 0, \(2,\) for key 1"):
        next(Batcher(SEVEN, 2, transform=lambda sample, rng: Sample(np.zeros(sample.key + 1))))


def test_prefetch_is_bounded_and_stops_at_the_end_of_an_epoch():
    made = []

    def large(sample, rng):
        made.append(sample.key)
        return Sample(np.zeros(1000, np.uint8))

    batcher = Batcher(ArrayReader(np.arange(20)), 2, transform=large, prefetch_bytes=8000)
    for number, _ in enumerate(batcher, 1):
        time.sleep(0.005)
        assert len(made) <= 2 * (number + 4)
    wait_until_quiet()
    assert sorted(made) == list(range(20))


def test_statistics(rec):
    batcher = Batcher(
        RecordReader(rec),
        30,
        transform=lambda sample, rng: Sample(np.zeros(3, np.uint8), sample.label),
        last_batch="pad",
    )
    before = batcher.statistics()
    list(batcher)
    after = batcher.statistics()
    assert (before.samples, after.batches, after.samples, after.bytes, after.skipped) == (0, 4, 100, 120 * 7, 0)
    assert min(after.wait_seconds, after.read_seconds, after.transform_seconds) > 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        after.samples = 0


@pytest.mark.parametrize("index", [None, False])
def test_skipping_keeps_shapes_and_counts(tmp_path, caplog, index):
    path = numbered(tmp_path / "data.rec", 14)
    offsets = offsets_of(path)
    overwrite(path, offsets[0], b"\0\1\2\3")
    overwrite(path, offsets[2] + 4, (5000).to_bytes(4, "little"))
    for at in 4, 5, 6, 7, 13:
        overwrite(path, offsets[at] + 8, b"\xff\xff")
    batcher = Batcher(RecordReader(path, index=index), 4, on_error="skip", last_batch="pad")
    assert len(batcher) == 4
    batches = list(batcher)
    assert [(batch.label[0].tolist(), batch.pad) for batch in batches] == [
        ([1, 3, 1, 3], 2),
        ([1] * 4, 4),
        ([8, 9, 10, 11], 0),
        ([12, 1, 12, 1], 3),
    ]
    assert (batches[0].index.tolist(), batcher.statistics().skipped) == ([1, 3, 1, 3], 7)
    assert sorted(
        int(message.split("key ")[1].split(",")[0]) for message in caplog.messages if str(path) in message
    ) == [0, 2, 4, 5, 6, 7, 13]
    strict = Batcher(RecordReader(path, index=index), 4, on_error="skip", max_skipped=6, last_batch="pad")
    batches, error = until_error(strict, FormatError)
    assert (len(batches), error.key, "max_skipped=6" in str(error)) == (3, 13, True)
    lenient = Batcher(RecordReader(path, index=index), 4, on_error="skip", max_skipped=7)
    assert real_labels(lenient) == real_labels(lenient) == [1, 3, 8, 9, 10, 11, 12]


@pytest.mark.parametrize("shuffle", [False, True, aioiter.BlockShuffle(200, 2000)])
def test_ranks_make_the_same_steps_when_records_are_skipped(rec, shuffle):
    for offset in offsets_of(rec)[10:40]:
        overwrite(rec, offset, b"junk")
    ranks = [
        list(Batcher(RecordReader(rec), 8, shuffle=shuffle, on_error="skip", rank=rank, world_size=3))
        for rank in range(3)
    ]
    assert [len(batches) for batches in ranks] == [5, 5, 5]
    assert sorted(label for batches in ranks for label in real_labels(batches)) == [*range(10), *range(40, 100)]


@pytest.mark.parametrize("index", [True, False])
def test_every_worker_gets_a_batch_even_if_each_is_a_read_of_its_own(tmp_path, index):
    def meet(sample, rng):
        if 8 <= sample.label < 14:
            all_working.wait(30)
        return Sample(len(sample.data), sample.label)

    write_records(path := tmp_path / "a.rec", [(n, bytes(3 << 20)) for n in range(20)], index=index)
    all_working = threading.Barrier(6)
    assert len(list(Batcher(RecordReader(path), 1, transform=meet, workers=6))) == 20
