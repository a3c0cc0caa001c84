"""Event loops, cancellation, signals, forks and exits."""

import asyncio
import gzip
import itertools
import os
import signal
import threading
import time

import anyio
import numpy as np
import pytest
import trio.testing
from blockbuster import BlockingError, blockbuster_ctx

import aioiter
from aioiter import ArrayReader, Batcher, RecordReader, SyncIter, mx
from tests.support.files import GOLDEN, idx_bytes, offsets_of, overwrite
from tests.support.pictures import decoder_if_installed
from tests.support.running import (
    eventually,
    indices,
    linux_only,
    need,
    on_both_loops,
    open_files,
    script,
    started_script,
    wait_until_quiet,
)


def dawdle(sample, rng):
    time.sleep(rng.random() / 2000)
    return sample


@pytest.mark.asyncio
async def test_nothing_blocks_the_loop(tmp_path, rec):
    (images := tmp_path / "images").write_bytes(gzip.compress(idx_bytes(np.zeros((20, 2, 2), np.uint8))))
    (labels := tmp_path / "labels").write_bytes(idx_bytes(np.zeros(20, np.uint8)))
    (listed := tmp_path / "a.lst").write_text("0\t1\tlabels\n" * 9)
    overwrite(rec, offsets_of(rec)[50], b"junk")
    decoders = decoder_if_installed((8, 8))
    spooled, cached = aioiter.ReadOptions(memory_bytes=0), aioiter.ReadOptions(cache_dir=tmp_path / "cache")
    with blockbuster_ctx():
        with pytest.raises(BlockingError):
            os.stat(rec)
        for reader, options in [
            (aioiter.IdxReader(images, labels, options=spooled), {"shuffle": True}),
            (RecordReader(rec, options=cached), {"shuffle": aioiter.BlockShuffle(), "on_error": "skip"}),
            (RecordReader(GOLDEN / "images.rec", index=False), {"transform": decoders}),
            (aioiter.ImageListReader(listed), {}),
            (ArrayReader(np.arange(9)), {"transform": dawdle}),
        ]:
            async with reader, Batcher(reader, 4, **options) as batcher:
                assert batcher.provide_data[0].shape[0] == 4
                await reader.scan()
                assert len(reader.keys) == len(reader) >= len(await reader.read_many([0, 1])) == 2
                assert len(batcher) == len([batch async for batch in batcher])
                batcher.load_state_dict(batcher.state_dict())
                assert (await anext(aiter(reader))).key == 0
        async with aioiter.AsyncRecordWriter(tmp_path / "new.rec") as writer:
            async for sample in aioiter.RecordStream(GOLDEN / "images.rec"):
                await writer.write(*sample)
        for iterator in [
            mx.io.MNISTIter(image=images, label=labels, batch_size=10),
            mx.io.ImageRecordIter(path_imgrec=tmp_path / "new.rec", data_shape=(3, 8, 8), batch_size=4),
            mx.image.ImageDetIter(4, (3, 8, 8), path_imgrec=GOLDEN / "boxes.rec"),
        ]:
            assert len([batch async for batch in iterator]) == 2


def test_every_awaited_step_is_a_checkpoint(rec):
    async def main():
        reader = RecordReader(rec)
        batcher, samples, stream = Batcher(reader, 50), aiter(reader), aioiter.RecordStream(rec)
        steps = [reader.__aenter__, batcher.__aenter__, reader.scan, lambda: reader.read_many([])]
        steps += [lambda source=source: anext(source, None) for source in (batcher, samples, stream) for _ in range(4)]
        for step in [*steps, batcher.aclose, stream.aclose, reader.aclose]:
            await trio.sleep(0.005)  # so that the result is ready
            with trio.testing.assert_checkpoints():
                await step()

    trio.run(main)


@on_both_loops
@pytest.mark.parametrize("source", ["reader", "generator", "samples"])
async def test_timeouts_lose_and_repeat_nothing(rec, source):
    reader, timeouts, seen = RecordReader(rec, index=False), 0, []
    items = {
        "reader": lambda: Batcher(reader, 2, transform=dawdle, prefetch_bytes=0),
        "generator": lambda: Batcher(((at, at) for at in range(100)), 2, transform=dawdle, prefetch_bytes=0),
        "samples": lambda: aiter(reader),
    }[source]()
    for seconds in itertools.cycle([0, 1e-5, 1e-4, 1e-3]):
        with anyio.move_on_after(seconds) as scope:
            if (item := await anext(items, None)) is None:
                break
            seen += np.ravel(item.label).tolist()
        timeouts += scope.cancelled_caught
    assert seen == list(range(100)) and timeouts > 10


@pytest.mark.asyncio
async def test_asyncios_own_cancellation_at_any_turn_of_the_loop():
    batcher, seen = Batcher(ArrayReader(np.arange(300)), 1, transform=dawdle, prefetch_bytes=0), []
    for turns in itertools.cycle(range(12)):
        task = asyncio.ensure_future(anext(batcher, None))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            if task.result() is None:
                break
            seen += task.result().index.tolist()
    assert seen == list(range(300))


@on_both_loops
async def test_break_goes_on_where_it_stopped():
    batcher, seen = Batcher(ArrayReader(np.arange(6)), 2), []
    for _ in range(4):
        async for batch in batcher:
            seen.append(batch)
            break
    assert indices(seen) == [[0, 1], [2, 3], [4, 5], [0, 1]]


@on_both_loops
async def test_a_second_waiter_is_refused_and_closing_wakes_the_first():
    release = threading.Event()
    batcher = Batcher(ArrayReader(np.arange(6)), 2, transform=lambda sample, rng: release.wait(30) and sample)

    async def first():
        with pytest.raises(ValueError, match="closed"):
            await anext(batcher)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(first)
        await anyio.wait_all_tasks_blocked()
        with pytest.raises(RuntimeError, match="already waiting"):
            await anext(batcher)
        await batcher.aclose()
    release.set()


@linux_only
def test_ctrl_c_while_waiting_loses_nothing():
    code = """
        import threading, numpy, aioiter
        release = threading.Event()
        stall = lambda sample, rng: (sample.key < 2 or release.wait()) and sample
        it = aioiter.SyncIter(aioiter.Batcher(aioiter.ArrayReader(numpy.arange(6)), 2, transform=stall))
        try:
            print(it.next().index)
            it.next()
        except KeyboardInterrupt:
            release.set()
            print([batch.index.tolist() for batch in it])
    """
    with started_script(code) as child:
        assert child.stdout.readline() == "[0 1]\n"
        time.sleep(0.2)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "[[2, 3], [4, 5]]\n"


@linux_only
@pytest.mark.parametrize("shuffle", [True, aioiter.BlockShuffle(), aioiter.BufferShuffle(4)])
def test_an_abandoned_batcher_leaves_nothing_behind(rec, shuffle):
    wait_until_quiet()
    batcher = Batcher(RecordReader(rec), 4, shuffle=shuffle, transform=dawdle)
    next(batcher)
    assert open_files(rec.parent) == [str(rec)]
    del batcher
    wait_until_quiet()
    eventually(lambda: wait_until_quiet() or not open_files(rec.parent))


@linux_only
def test_closing_a_reader_releases_its_files(rec):
    with RecordReader(rec) as reader:
        assert reader[0].key == 0
    eventually(lambda: not open_files(rec.parent))


def test_the_process_exits_cleanly_without_close():
    need("cv2", "image")
    code = """
        import sys, aioiter
        from aioiter.image import DecodeImage
        batcher = aioiter.Batcher(aioiter.RecordReader(sys.argv[1]), 256, transform=DecodeImage((200, 200)), workers=4)
        print(len(next(batcher).index))
    """
    done = script(code, GOLDEN / "images.rec")
    assert (done.stdout, done.stderr) == ("7\n", "")


@on_both_loops
async def test_sync_iter_inside_a_running_loop(rec):
    assert len(list(SyncIter(Batcher(RecordReader(rec), 10)))) == 10


@linux_only
@pytest.mark.parametrize("index", ["None", "False"])
def test_a_forked_child_and_its_parent_both_go_on(rec, index):
    code = """
        import os, sys, aioiter
        it = aioiter.SyncIter(aioiter.Batcher(aioiter.RecordReader(sys.argv[1], index=eval(sys.argv[2])), 10))
        samples = iter(aioiter.RecordReader(sys.argv[1], index=eval(sys.argv[2])))
        it.next(), next(samples)
        if child := os.fork():
            os.waitpid(child, 0)
        print([int(batch.label[0][0]) for batch in it], len(list(samples)), flush=True)
    """
    assert script(code, rec, index).stdout == f"{list(range(10, 100, 10))} 99\n" * 2
