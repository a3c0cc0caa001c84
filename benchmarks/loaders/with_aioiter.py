"""aioiter on default settings, consumed by `async for` on asyncio."""

import asyncio
import queue

from harness import MEAN, STD, main

import aioiter


def epochs(batcher):
    loop, labels = asyncio.new_event_loop(), queue.SimpleQueue()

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


def idx(data):
    reader = aioiter.IdxReader(
        f"{data}/train-images-idx3-ubyte", f"{data}/train-labels-idx1-ubyte", dtype="float32", scale=1 / 256
    )
    return epochs(aioiter.Batcher(reader, 128, shuffle=True))


def records(data, shuffle="exact"):
    shuffle = aioiter.BlockShuffle() if shuffle == "block" else True
    return epochs(aioiter.Batcher(aioiter.RecordReader(f"{data}/faces.rec"), 256, shuffle=shuffle))


def huge(data):
    return epochs(aioiter.Batcher(aioiter.RecordReader(f"{data}/huge.rec"), 256, shuffle=True))


def images(data, name, **geometry):
    from aioiter.image import DecodeImage  # an extra, which the other jobs do without

    decode = DecodeImage(mirror=True, mean=MEAN, std=STD, **geometry)
    reader = aioiter.RecordReader(f"{data}/{name}.rec")
    return epochs(aioiter.Batcher(reader, 64, shuffle=True, transform=decode))


main(
    {
        "idx": idx,
        "records": records,
        "huge": huge,
        "faces": lambda data: images(data, "faces", size=(112, 112)),
        "photos": lambda data: images(data, "photos", size=(224, 224), crop="random_resized"),
    }
)
