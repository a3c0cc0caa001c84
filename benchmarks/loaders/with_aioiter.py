"""aioiter on default settings, consumed by `async for` on asyncio.

Options: "block", "plain" and "scan" choose the order ("scan" is "plain" without the index), "cache=DIR" adds a
cache, "threads" takes away the kernel's hints, and "ticker" measures the event loop's lag.
"""

import asyncio
import queue
import time

import numpy as np
from harness import EXTRA_FIGURES, MEAN, STD, main

import aioiter


async def tick(lags, due):
    while True:
        await asyncio.sleep(max(due - time.perf_counter(), 0))
        now = time.perf_counter()
        lags.append(now - due)
        due = now + 0.001


def epochs(batcher, options):
    loop, labels = asyncio.new_event_loop(), queue.SimpleQueue()
    if "ticker" in options:
        lags = []
        _ticker = loop.create_task(tick(lags, time.perf_counter()))
        EXTRA_FIGURES["lag_p99_ms"] = lambda: 1000 * np.percentile(lags, 99)
        EXTRA_FIGURES["lag_worst_ms"] = lambda: 1000 * max(lags)

    async def pull(count):  # several batches a call, so entering the loop is not what is timed
        async for batch in batcher:
            labels.put(batch.label[0])
            if labels.qsize() == count:
                return

    count = 1
    while True:
        loop.run_until_complete(pull(count))
        while not labels.empty():
            yield labels.get()
        count = 8


def idx(data, *options):
    images, labels = f"{data}/train-images-idx3-ubyte", f"{data}/train-labels-idx1-ubyte"
    reader = aioiter.IdxReader(images, labels, dtype="float32", scale=1 / 256)
    return epochs(aioiter.Batcher(reader, 128, shuffle=True), options)


def records(data, *options, name="faces"):
    if "threads" in options:
        aioiter._storage.system.CAN_HINT = False
    cache = next((option.removeprefix("cache=") for option in options if option.startswith("cache=")), None)
    index = False if "scan" in options else None
    reader = aioiter.RecordReader(f"{data}/{name}.rec", index=index, options=aioiter.ReadOptions(cache_dir=cache))
    shuffle = aioiter.BlockShuffle() if "block" in options else not {"plain", "scan"} & set(options)
    return epochs(aioiter.Batcher(reader, 256, shuffle=shuffle), options)


def images(data, options, name, **geometry):
    from aioiter.image import DecodeImage  # an extra, which the other jobs do without

    decode = DecodeImage(mirror=True, mean=MEAN, std=STD, **geometry)
    reader = aioiter.RecordReader(f"{data}/{name}.rec")
    return epochs(aioiter.Batcher(reader, 64, shuffle=True, transform=decode), options)


main(
    {
        "idx": idx,
        "records": records,
        "huge": lambda data, *options: records(data, *options, name="huge"),
        "faces": lambda data, *options: images(data, options, "faces", size=(112, 112)),
        "photos": lambda data, *options: images(data, options, "photos", size=(224, 224), crop="random_resized"),
    }
)
