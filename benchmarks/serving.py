#!/usr/bin/env python3
"""`aioiter.batched` against a careful hand-written queue, in turns. Each client calls again once it has its answer."""

import asyncio
import contextlib
import statistics
import time

import aioiter

SIZE, MAX_WAIT, ROUNDS, SECONDS = 32, 0.005, 5, 1.5


@contextlib.asynccontextmanager
async def by_hand(function, size, *, max_wait):
    """It is bounded, drops cancelled requests, passes errors on, and runs the model on a thread."""
    requests, loop = asyncio.Queue(4 * size), asyncio.get_running_loop()

    async def serve():
        while True:
            batch = [await requests.get()]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max_wait):
                    while len(batch) < size:
                        batch.append(await requests.get())
            batch = [(request, reply) for request, reply in batch if not reply.done()]
            try:
                answers = await asyncio.to_thread(function, [request for request, _ in batch])
            except Exception as error:
                answers = [error] * len(batch)
            for (_, reply), answer in zip(batch, answers, strict=True):
                if not reply.done():
                    (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)

    async def call(request):
        await requests.put((request, reply := loop.create_future()))
        return await reply

    serving = asyncio.create_task(serve())
    yield call
    serving.cancel()


async def measure(batched, clients, model_seconds):
    """The requests a second, and the median milliseconds from a call to the start of its batch."""
    waits = []

    def model(requests):
        waits.append(time.perf_counter() - requests[0])
        if model_seconds:
            time.sleep(model_seconds)
        return requests

    async def client():
        count = 0
        while (now := time.perf_counter()) < start + SECONDS:
            assert await call(now) == now
            count += 1
        return count

    async with batched(model, SIZE, max_wait=MAX_WAIT) as call:
        await call(time.perf_counter())
        start = time.perf_counter()
        counts = await asyncio.gather(*(client() for _ in range(clients)))
        return sum(counts) / (time.perf_counter() - start), 1000 * statistics.median(waits)


def main():
    for clients, model_seconds in (1, 0.01), (32, 0.01), (512, 0.01), (512, 0):
        runs = {by_hand: [], aioiter.batched: []}
        for batched in [*runs] * ROUNDS:
            runs[batched].append(asyncio.run(measure(batched, clients, model_seconds)))
        for batched, own in runs.items():
            rate, wait = map(statistics.median, zip(*own, strict=True))
            print(f"{clients:3} clients, {model_seconds} s: {batched.__name__:8}{rate:9,.1f} a second, {wait:6.2f} ms")


if __name__ == "__main__":
    main()
