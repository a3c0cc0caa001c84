"""`batched`: every caller gets its own answer, error or cancellation."""

import asyncio
import functools
import gc
import random
import threading
import time
import weakref

import anyio
import pytest

from aioiter import ServiceStatistics, batched
from tests.support.running import on_both_loops


def awaited(function):
    async def run(value):
        await anyio.lowlevel.checkpoint()
        return function(value)

    return run


both_kinds = pytest.mark.parametrize("kind", [lambda function: function, awaited], ids=["plain", "async"])


async def outcomes(call, requests):
    """They call in this order. An error comes as its type."""
    found = [None] * len(requests)

    async def one(at, task_status):
        task_status.started()
        try:
            found[at] = await call(requests[at])
        except Exception as error:
            found[at] = type(error)

    async with anyio.create_task_group() as tasks:
        for at in range(len(requests)):
            await tasks.start(one, at)
    return found


@pytest.fixture
def no_overtaking(monkeypatch):
    """On a busy machine, a quick transform can take long enough for later requests to pass it."""
    monkeypatch.setattr("aioiter._batching.line.OVERTAKEN_AFTER_SECONDS", 60)


@both_kinds
@on_both_loops
async def test_objects_pass_as_they_are_and_a_lone_request_is_served(kind):
    requests = [[1], {"a": object()}, None, (1, 2), bytearray(b"x")]
    async with batched(kind(list), 2, max_wait=0.01) as call:
        assert list(map(id, await outcomes(call, requests))) == list(map(id, requests))
        assert await call(7) == 7
    with pytest.raises(RuntimeError, match="closed"):
        await call(1)


@both_kinds
@on_both_loops
async def test_errors_reach_only_their_own_callers(kind, no_overtaking):
    def function(numbers):
        if 4 in numbers:
            raise KeyError
        results = {6: [0], 8: {0: 0, 1: 1}, 10: [0, 0, 0], 12: [StopIteration(), asyncio.CancelledError()]}
        return results.get(numbers[0], [OSError() if each == 3 else each for each in numbers])

    async with batched(kind(function), 2, max_wait=30, transform=kind(int)) as call:
        found = await outcomes(call, ["nonsense", *map(str, range(2, 16))])
        assert call.statistics() == ServiceStatistics(requests=15, batches=7, waiting=0, errors=12)
    errors = [each for each in (KeyError, ValueError, TypeError, ValueError, RuntimeError) for _ in range(2)]
    assert found == [ValueError, 2, OSError, *errors, 14, 15]


@both_kinds
@pytest.mark.asyncio
async def test_a_function_cannot_end_the_service(kind):
    def function(errors):
        if errors[0]:
            raise errors[0]
        return errors

    async with batched(kind(function), 1, max_wait=0) as call:
        assert await outcomes(call, [asyncio.CancelledError, StopIteration, None]) == [RuntimeError, RuntimeError, None]
    async with batched(functools.partial(anyio.to_thread.run_sync, list), 1, max_wait=0) as call:
        assert await call(1) == 1

    async def recursive(requests):
        return [await call(1)]

    async with batched(recursive, 1, max_wait=0) as call:
        assert await outcomes(call, [1]) == [RuntimeError]


@on_both_loops
async def test_under_overload_few_are_prepared_and_all_keep_their_order(no_overtaking):
    gate, prepared, batches = threading.Event(), [], []

    def function(numbers):
        batches.append(numbers)
        gate.wait(30)
        return numbers

    def transform(number):
        prepared.append(number)
        time.sleep(0.002 * (number % 3))
        return number

    service = batched(function, 4, max_wait=30, transform=transform, max_pending=8)
    async with service as call, anyio.create_task_group() as tasks:
        tasks.start_soon(outcomes, call, range(100))
        while call.statistics().waiting < 100 or len(prepared) < 12:
            await anyio.sleep(0.01)
        await anyio.sleep(0.05)
        assert (len(prepared), len(batches)) == (12, 1)
        gate.set()
    assert batches == [list(range(first, first + 4)) for first in range(0, 100, 4)]


@on_both_loops
async def test_cancelled_requests_are_dropped_and_freed():
    class Request:
        pass

    gate, seen, alive = threading.Event(), [], weakref.WeakSet()

    async def impatient():
        alive.add(request := Request())
        with anyio.move_on_after(0.01):
            await call(request)

    async with batched(
        lambda requests: seen.extend(requests) or [gate.wait(30)] * len(requests), 2, max_wait=0
    ) as call:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call, "first")
            while not seen:
                await anyio.sleep(0.001)
            async with anyio.create_task_group() as others:
                for _ in range(200):
                    others.start_soon(impatient)
            gc.collect()
            assert not alive and call.statistics().waiting == 1
            gate.set()
        assert await call("last") and seen == ["first", "last"]


@pytest.mark.parametrize("is_async", [False, True])
@on_both_loops
async def test_transforms_that_hang_hold_up_nobody(is_async):
    gate = threading.Event()

    async def hang_on_the_loop(number):
        return await anyio.sleep_forever() if number < 0 else number

    transform = hang_on_the_loop if is_async else lambda number: gate.wait(30) if number < 0 else number
    try:
        async with batched(list, 4, max_wait=0, transform=transform) as call, anyio.create_task_group() as tasks:
            for _ in range(6):
                tasks.start_soon(call, -1)
            await anyio.sleep(0.01)
            with anyio.fail_after(20):
                assert await call(5) == 5
            tasks.cancel_scope.cancel()
    finally:
        gate.set()


@pytest.mark.parametrize("end", ["leave", "raise", "cancel"])
@pytest.mark.parametrize("transform", [None, awaited(int)])
@both_kinds
@on_both_loops
async def test_the_end_of_the_block_leaves_nobody_waiting(end, transform, kind):
    found = []

    async def callers(call):
        found.extend(await outcomes(call, range(9)))

    async with anyio.create_task_group() as tasks:
        with anyio.CancelScope() as scope, pytest.raises(KeyError) if end == "raise" else anyio.CancelScope():
            async with batched(kind(list), 16, max_wait=300, transform=transform) as call:
                tasks.start_soon(callers, call)
                while call.statistics().waiting < 9:
                    await anyio.sleep(0.001)
                if end == "raise":
                    raise KeyError
                if end == "cancel":
                    scope.cancel()
                    await anyio.sleep(0)
    assert found == ([RuntimeError] * 9 if end == "cancel" else list(range(9)))


@pytest.mark.parametrize("transform", [None, int])
@both_kinds
@on_both_loops
async def test_a_crowd_with_timeouts(kind, transform):
    rng, seen, answered = random.Random(0), [], []

    def function(numbers):
        seen.extend(numbers)
        return [-each for each in numbers]

    async def client(first):
        for number in range(first, first + 40):
            with anyio.move_on_after(rng.choice([0, 0.001, 0.003]) if number % 2 else 60):
                assert await call(number) == -number
                answered.append(number)

    service = batched(kind(function), 8, max_wait=0.001, transform=transform)
    async with service as call, anyio.create_task_group() as tasks:
        for first in range(0, 2000, 40):
            tasks.start_soon(client, first)
    assert set(range(0, 2000, 2)) <= set(answered) <= set(seen) and len(set(seen)) == len(seen)


@pytest.mark.asyncio
async def test_a_function_that_cancels_its_task_and_a_call_from_another_loop():
    async def function(requests):
        if requests[0]:
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        return requests

    async with batched(function, 8, max_wait=float("inf"), max_pending=1) as call:
        assert await outcomes(call, [1, 0, 1, 0]) == [RuntimeError, 0, RuntimeError, 0]
        with pytest.raises(RuntimeError, match="only on the event loop"):
            await asyncio.to_thread(asyncio.run, call(0))
