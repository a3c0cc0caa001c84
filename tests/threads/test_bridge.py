"""What anyio alone would get wrong."""

import asyncio
import os
import subprocess
import sys
import threading

import anyio
import pytest

import aioiter
from aioiter._threads.bridge import wait_for
from aioiter._threads.future import Future
from aioiter._writers import async_records
from tests.support.running import on_both_loops


@on_both_loops
async def test_a_worker_finishes_a_future_while_the_loop_is_busy():
    future, has_returned = Future(), threading.Event()

    def work():
        future.set_result(None)
        has_returned.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(wait_for, future)
        await anyio.wait_all_tasks_blocked()
        (worker := threading.Thread(target=work)).start()
        was_free = has_returned.wait(10)  # This blocks the loop, as a training step does.
    worker.join()
    assert was_free


@pytest.mark.asyncio
async def test_cancelling_a_task_waits_for_its_abort(tmp_path, monkeypatch):
    has_arrived, gate, abort = threading.Event(), threading.Event(), async_records._abort

    def held_abort(*arguments):
        has_arrived.set()
        gate.wait(60)
        abort(*arguments)

    monkeypatch.setattr(async_records, "_abort", held_abort)
    monkeypatch.setattr(async_records, "_CLEAN_UP_SECONDS", 60)
    writer = aioiter.AsyncRecordWriter(tmp_path / "a.rec")
    await writer.write(b"x")
    task = asyncio.create_task(writer.abort())
    try:
        assert await asyncio.to_thread(has_arrived.wait, 60)
        task.cancel()
        await asyncio.sleep(0.05)
        assert not task.done() and os.listdir(tmp_path)
    finally:
        gate.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_the_first_wait_imports_nothing_of_anyio_on_the_loop(library):
    program = f"""
import sys, numpy, {library}
import aioiter

async def main():
    before = set(sys.modules)
    await aioiter.ArrayReader(numpy.arange(3)).read(0)
    print([name for name in set(sys.modules) - before if name.startswith("anyio")])

{"asyncio.run(main())" if library == "asyncio" else "trio.run(main)"}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
