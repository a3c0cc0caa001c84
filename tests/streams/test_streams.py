import asyncio
import gzip
import io
import itertools
import os
import subprocess
import threading
import tracemalloc

import aiofiles
import anyio
import anyio.abc
import numpy as np
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from aioiter import Batcher, FormatError, IdxStream, RecordReader, RecordStream
from tests.support.files import GOLDEN, MAGIC, framed, idx_bytes, offsets_of, overwrite, packed
from tests.support.running import linux_only, on_both_loops, real_labels, started_script, until_error

SCALARS = GOLDEN / "scalars.rec"
EXPECTED = list(RecordReader(SCALARS, index=False))


def cut(data, step):
    return [data[at : at + step] for at in range(0, len(data), step)]


async def arriving(chunks):
    for chunk in chunks:
        yield chunk


@given(st.lists(st.integers(0, 540)))
def test_bytes_cut_anywhere(cuts):
    data = SCALARS.read_bytes()
    assert (
        list(RecordStream(data[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None]))) == EXPECTED
    )


@on_both_loops
async def test_every_kind_of_source():
    with open(SCALARS, "rb") as plain:
        async with await anyio.open_file(SCALARS, "rb") as wrapped:
            for source in (
                SCALARS,
                plain,
                wrapped,
                io.BytesIO(SCALARS.read_bytes()),
                arriving(cut(SCALARS.read_bytes(), 3)),
            ):
                async with RecordStream(source) as stream:
                    assert [sample async for sample in stream] == EXPECTED
            assert not wrapped.closed and not plain.closed


@pytest.mark.asyncio
async def test_cancelling_loses_nothing_from_aiofiles_a_pipe_or_a_socket():
    async def drain(source, write, close):
        stream, samples = RecordStream(source), []
        for chunk in cut(SCALARS.read_bytes(), 50):
            with anyio.move_on_after(0.005):
                async for sample in stream:
                    samples.append(sample)
            write(chunk)
        close()
        assert samples + [sample async for sample in stream] == EXPECTED

    socket = asyncio.StreamReader()
    await drain(socket, socket.feed_data, socket.feed_eof)
    for use_aiofiles in False, True:
        reading, writing = os.pipe()
        with open(writing, "wb", buffering=0) as writer, open(reading, "rb") as plain:
            async with aiofiles.open(reading, "rb", closefd=False) as wrapped:
                await drain(wrapped if use_aiofiles else plain, writer.write, writer.close)
                assert not wrapped.closed


@on_both_loops
async def test_a_generator_outlives_a_timeout():
    async def stalling(items):
        yield items[0]
        await gate.wait()
        yield items[1]

    records = [framed(packed(0, b"x"))] * 2
    for source in (
        RecordStream(stalling(records)),
        Batcher(RecordStream(stalling(records)), 1),
        Batcher(stalling([1, 2]), 1),
    ):
        gate = anyio.Event()
        await anext(source)
        with anyio.move_on_after(0.02) as scope:
            await anext(source)
        gate.set()
        assert scope.cancelled_caught and len([each async for each in source]) == 1


@linux_only
def test_a_fifo(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    writer = threading.Thread(target=fifo.write_bytes, args=[SCALARS.read_bytes()])
    writer.start()
    assert list(RecordStream(fifo)) == EXPECTED
    writer.join()


@linux_only
def test_the_process_exits_while_stdin_is_still_open():
    code = """
        import sys, aioiter
        batcher = aioiter.Batcher(aioiter.RecordStream(sys.stdin.buffer), 2)
        print(next(batcher).label[0])
    """
    with started_script(code, stdin=subprocess.PIPE) as child:
        child.stdin.buffer.write(SCALARS.read_bytes())
        child.stdin.flush()
        assert (child.wait(60), child.stdout.read()) == (0, "[0.  1.5]\n")


def test_a_cut_off_end_is_not_a_clean_one(rec):
    offsets = offsets_of(rec)
    assert len(list(RecordStream(rec.read_bytes()[: offsets[9]]))) == 9
    stream = RecordStream(rec.read_bytes()[: offsets[9] + 3])
    for expected in 9, 0:
        samples, error = until_error(stream, FormatError)
        assert (len(samples), error.offset, error.key, "cut off" in str(error)) == (expected, offsets[9], 9, True)
    batches, _ = until_error(
        Batcher(RecordStream(rec.read_bytes()[: offsets[9] + 3]), 4, last_batch="discard"), FormatError
    )
    assert real_labels(batches) == list(range(8))
    overwrite(rec, offsets[50], b"junk")
    assert real_labels(Batcher(RecordStream(rec), 8, on_error="skip")) == [*range(50), *range(51, 100)]


def test_text_is_told_apart():
    with pytest.raises(FormatError, match="Git LFS"):
        next(RecordStream(cut(b"version https://git-lfs.github.com/spec/v1\n", 1)))
    with pytest.raises(TypeError, match="binary"):
        RecordStream(io.StringIO())
    with pytest.raises(TypeError, match="async for"):
        iter(RecordStream(arriving([])))


def test_an_oversized_record_is_refused_before_it_is_buffered():
    def source():
        yield MAGIC + (2**28 + 1).to_bytes(4, "little")
        raise AssertionError("the body was asked for")

    with pytest.raises(FormatError, match="max_record_bytes=268,435,456"):
        next(RecordStream(source()))
    with pytest.raises(FormatError, match="max_record_bytes=99"):
        next(RecordStream(framed(MAGIC * 25), header=False, max_record_bytes=99))
    assert next(RecordStream(framed(MAGIC * 25), header=False, max_record_bytes=100)).data == MAGIC * 25


def test_memory_stays_bounded():
    chunk = framed(packed(0, bytes(5000))) * 100
    tracemalloc.start()
    try:
        assert sum(1 for _ in RecordStream(itertools.repeat(chunk, 100))) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@on_both_loops
@pytest.mark.parametrize("step", [1, 37, 10**6])
async def test_idx_with_labels_from_another_kind_of_source(step):
    images, labels = np.arange(600, dtype=np.int16).reshape(100, 2, 3), np.arange(100, dtype=np.uint8)
    stream = IdxStream(
        arriving(cut(gzip.compress(idx_bytes(images)), step)), io.BytesIO(idx_bytes(labels)), scale=2, layout="TNC"
    )
    (batch,) = [batch async for batch in Batcher(stream, 100)]
    np.testing.assert_array_equal(batch["data"], 2 * images.swapaxes(0, 1).astype(np.float32), strict=True)
    np.testing.assert_array_equal(batch["label"], labels, strict=True)


def test_a_cut_off_idx_stream():
    samples, error = until_error(IdxStream(idx_bytes(np.arange(10, dtype=np.int32))[:-5]), FormatError)
    assert ([sample.data for sample in samples], error.offset) == (list(range(8)), 40)


async def samples_despite_timeouts(source, send, close):
    stream, samples = RecordStream(source), []
    for chunk in cut(SCALARS.read_bytes(), 50):
        with anyio.move_on_after(0.005):
            async for sample in stream:
                samples.append(sample)
        await send(chunk)
    await close()
    return samples + [sample async for sample in stream]


@on_both_loops
async def test_timeouts_lose_nothing_from_an_anyio_socket_or_file():
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        sender = await anyio.connect_tcp("127.0.0.1", listener.extra(anyio.abc.SocketAttribute.local_port))
        async with await listener.listeners[0].accept() as socket:
            assert await samples_despite_timeouts(socket, sender.send, sender.aclose) == EXPECTED
    reading, writing = os.pipe()
    async with await anyio.open_file(reading, "rb") as file, await anyio.open_file(writing, "wb", 0) as writer:
        assert await samples_despite_timeouts(file, writer.write, writer.aclose) == EXPECTED


def test_timeouts_lose_nothing_from_a_trio_stream_or_channel():
    async def main():
        sender, stream = trio.testing.memory_stream_one_way_pair()
        assert await samples_despite_timeouts(stream, sender.send_all, sender.aclose) == EXPECTED
        sender, channel = trio.open_memory_channel(100)
        assert await samples_despite_timeouts(channel, sender.send, sender.aclose) == EXPECTED

    trio.run(main)
