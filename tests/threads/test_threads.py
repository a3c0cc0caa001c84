import asyncio
import threading
from types import SimpleNamespace

import pytest

from aioiter._threads.bridge import settled
from aioiter._threads.lane import Lane, stepping_aside
from aioiter._threads.pool import Pool
from aioiter._threads.promise import Promise
from aioiter._threads.spread import spread
from aioiter._threads.window import Window
from tests.support.running import on_both_loops


@on_both_loops
async def test_a_thread_wakes_the_loop():
    promise = Promise()
    threading.Timer(0.01, promise.fulfil, [lambda: 7]).start()
    await settled(promise)
    assert (promise.result(), promise.wakers) == (7, set())


def test_waking_a_loop_that_has_finished_is_harmless():
    promise, loop = Promise(), asyncio.new_event_loop()
    task = loop.create_task(settled(promise))
    loop.run_until_complete(asyncio.sleep(0))
    (wake,) = promise.wakers
    task.cancel()
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    wake()
    assert not promise.wakers


def test_a_job_that_steps_aside_lets_the_next_one_start():
    lane, second_ran = Lane(Pool(4), 1), threading.Event()

    def first(seconds):
        return second_ran.wait(seconds)

    def polite():
        with stepping_aside():
            return first(20)

    for job, expected in (lambda: first(0.1), False), (polite, True):
        second_ran.clear()
        promises = lane.submit(job), lane.submit(second_ran.set)
        assert [promise.result() for promise in promises] == [expected, None]


def test_spread_uses_its_threads_and_raises_the_first_error():
    together = threading.Barrier(4, timeout=20)

    def step(number):
        together.wait()
        if number:
            raise ValueError(number)

    with pytest.raises(ValueError, match="1"):
        spread(step, 4, Pool(8), 4)


def test_a_window_keeps_order_and_its_budget():
    loaded = []

    def load(plans):
        loaded.extend(plans)
        return [SimpleNamespace(plan=plan, nbytes=100) for plan in plans]

    window = Window(Lane(Pool(4), 4), iter(range(200)), load, 1200, group=8)
    for expected in range(201):
        while promise := window.pending():
            promise.wait()
        assert len(loaded) <= expected + 12
        if expected < 200:
            assert window.peek().plan == expected
            window.pop()
    assert window.peek() is None
