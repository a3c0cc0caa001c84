"""Batching requests: by time, with an error for each, and with nothing lost to a timeout."""

import asyncio
import contextvars
import gc
import json
import queue
import threading

import anyio
import numpy as np
import pytest

import aioiter
from aioiter import Batcher, FormatError
from tests.support.running import on_both_loops, script

WHO = contextvars.ContextVar("who")


@on_both_loops
async def test_a_generator_with_scopes_survives_timeouts_in_one_task_with_the_callers_context():
    tasks, ended = set(), anyio.Event()

    async def source():
        try:
            with anyio.CancelScope():
                for number in range(1000):
                    with anyio.move_on_after(0.002):
                        await anyio.sleep(1)
                    tasks.add(anyio.get_current_task().id)
                    yield number, WHO.get()
        finally:
            ended.set()

    WHO.set(7)
    batcher, rows = Batcher(source(), 3), []
    while len(rows) < 12:
        with anyio.move_on_after(0.001):
            rows += zip(*await anext(batcher), strict=True)
    assert (
        rows == [(number, 7) for number in range(12)] and len(tasks - {anyio.get_current_task().id}) == len(tasks) == 1
    )
    del batcher
    gc.collect()
    with anyio.fail_after(5):
        await ended.wait()


@pytest.mark.parametrize("runner", ["asyncio.run(main())", "trio.run(main)"])
def test_a_bare_break_leaves_no_warning(runner):
    code = f"""
        import asyncio, trio, aioiter, itertools
        async def source():
            for number in itertools.count():
                yield number
        async def main():
            async for batch in (kept := aioiter.Batcher(source(), 2)):
                break
            globals()["kept"] = kept
        {runner}
    """
    assert script(code).stderr == ""


@on_both_loops
async def test_a_quiet_source_gives_short_batches_and_a_busy_one_full_ones():
    send, receive = anyio.create_memory_object_stream(1000)
    with send, receive, anyio.fail_after(20):
        batcher = Batcher(receive, 8, max_wait=0.2)
        send.send_nowait(0)
        assert (await anext(batcher))["data"].tolist() == [0]
        for number in range(1, 804):
            send.send_nowait(number)
        assert len((await anext(batcher)).index) == 8
        await anyio.sleep(0.3)
        assert receive.statistics().current_buffer_used > 700  # So a full queue pushes back.
        assert [len((await anext(batcher)).index) for _ in range(100)] == [8] * 99 + [3]


def test_max_wait_over_a_plain_source():
    items = queue.SimpleQueue()
    batcher = Batcher(iter(items.get, None), 4, max_wait=0.01, last_batch="pad")
    items.put(5)
    assert ((batch := next(batcher))["data"].tolist(), batch.pad) == ([5] * 4, 3)
    items.put(None)
    assert list(batcher) == []
    with pytest.raises(ValueError, match="not for a reader"):
        Batcher([1], 1, max_wait=1)


@pytest.mark.asyncio
@pytest.mark.parametrize("turns", [0, 1, 3, 50])
async def test_drain_gives_all_that_was_taken_and_takes_no_more(turns):
    requests, seen = asyncio.Queue(), []
    batcher = Batcher(requests, 4)

    async def consume():
        seen.extend([number async for numbers, _ in batcher for number in numbers.tolist()])

    consumer = asyncio.create_task(consume())
    for number in range(turns):
        requests.put_nowait(number)
        await asyncio.sleep(0.001)
    requests.put_nowait(turns)
    batcher.drain()
    await asyncio.wait_for(consumer, 10)
    assert seen + [requests.get_nowait() for _ in range(requests.qsize())] == list(range(turns + 1))
    assert [batch async for batch in batcher] == []


@on_both_loops
async def test_closing_wakes_a_waiter():
    async def wait(source):
        with pytest.raises(ValueError, match="closed"):
            await anext(source)

    send, receive = anyio.create_memory_object_stream(1)
    with send, receive, anyio.fail_after(10):
        for source in Batcher(receive, 2), aioiter.RecordStream(receive):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(wait, source)
                await anyio.sleep(0.05)
                await source.aclose()


@pytest.mark.parametrize("processes", [False, True])
def test_each_request_gets_its_own_answer_or_its_own_error(processes):
    def parse(sample, rng):
        return sample.data | {"body": np.array(json.loads(sample.data["body"]))}

    bodies = ["junk", "junk", "junk", "junk", "[1]", "[1, 2]", "junk", "[3, 4]"]
    requests = [{"body": body, "reply": threading.Lock()} for body in bodies]
    empty, batch = Batcher(
        iter(requests), 4, transform=parse, on_error="report", processes=processes, workers=1, max_skipped=0
    )
    assert (len(empty.index), empty["reply"], len(empty.errors)) == (0, [], 4)
    assert (batch["body"].tolist(), batch["reply"]) == ([[1, 2], [3, 4]], [requests[5]["reply"], requests[7]["reply"]])
    assert [sample.data for sample, _ in batch.errors] == [requests[4], requests[6]]
    assert "unequal shapes" in str(batch.errors[0][1]) and isinstance(batch.errors[1][1], json.JSONDecodeError)


def test_failures_of_reading_mapping_and_a_batch_transform_are_reported():
    class Flaky:
        def __len__(self):
            return 5

        def __getitem__(self, position):
            return [0, {}, 2, 3, 4][position] + 0

    class Inverse(aioiter.abc.BatchTransform):
        def transform_batch(self, columns, seeds, cancel):
            return aioiter.abc.Columns({"data": [1 / (each - 3) for each in columns.fields["data"]]}, columns.keys)

    view = aioiter.SequenceReader(Flaky()).map(lambda sample: sample.data + 0 * (1 // sample.data))
    (batch,) = batcher = Batcher(view, 5, transform=Inverse(), on_error="report")
    assert [(sample.key, type(error)) for sample, error in batch.errors] == [
        (0, ZeroDivisionError),
        (1, TypeError),
        (3, ZeroDivisionError),
    ]
    assert (batch["data"].tolist(), batcher.statistics().skipped) == ([-1, 1], 3)


@on_both_loops
async def test_async_transforms_keep_the_order_and_resume_exactly():
    running = most = 0

    async def fetch(sample, rng):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await anyio.sleep(0.002 * (sample.key % 3))
        running -= 1
        return noisy(sample, rng)

    def noisy(sample, rng):
        if sample.key == 5:
            raise FormatError("bad")
        return sample.data + rng.random()

    options = {"shuffle": True, "workers": 3, "on_error": "skip"}
    expected = [data.tolist() for data, _ in Batcher(range(30), 4, transform=[noisy] * 3, **options)]
    batcher, resumed = (Batcher(range(30), 4, transform=[noisy, fetch, noisy], **options) for _ in range(2))
    seen = []
    while len(seen) < 3:
        with anyio.move_on_after(0.001):
            seen.append((await anext(batcher))["data"].tolist())
    assert most == 3
    resumed.load_state_dict(batcher.state_dict())
    assert seen + [data.tolist() async for data, _ in resumed] == expected
    with pytest.raises(TypeError, match="async for"):
        next(batcher)


@on_both_loops
async def test_an_object_with_a_clone_method_is_passed_as_it_is():
    reply, _ = anyio.create_memory_object_stream()

    async def requests():
        yield {"number": 1, "reply": reply}

    with reply, _:
        assert [batch["reply"][0] is reply async for batch in Batcher(requests(), 2)] == [True]
