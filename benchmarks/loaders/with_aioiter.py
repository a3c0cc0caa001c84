"""aioiter on default settings, consumed by `async for` on asyncio.

Options: "block", "large" (the blocks that `aioiter bench` recommends for rclone), "plain" and "scan" choose the order,
where "scan" is "plain" without the index. "cache=DIR" adds a cache, "threads" takes away the kernel's hints or the
worker processes, and "ticker" measures the event loop's lag. The keys of `IN_ORDER` use no batcher.
"""

import asyncio
import itertools
import queue
import sys
import time

import numpy as np
from harness import EXTRA_FIGURES, MEAN, STD, in_python, main

import aioiter

if sys.argv[1:2] == ["dataset"]:  # As for DataLoader, importing PyTorch is not timed.
    from handmade import Records

    from aioiter.torch import Loader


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
            labels.put(batch.label[0] if batch.label else batch.index)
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


def by_samples(reader):
    return (sample.label for sample in reader)


def by_mx(read_all):
    from aioiter import mx

    return (mx.recordio.unpack(payload)[0].label for payload in read_all(mx.recordio))


def by_mx_keys(path):
    def read_all(recordio):
        file = recordio.MXIndexedRecordIO(path.removesuffix(".rec") + ".idx", path, "r")
        return map(file.read_idx, file.keys)

    return by_mx(read_all)


IN_ORDER = {
    "samples": lambda path: by_samples(aioiter.RecordReader(path)),
    "stream": lambda path: by_samples(aioiter.RecordStream(path)),
    "one-by-one": lambda path: by_samples(map(aioiter.RecordReader(path).__getitem__, itertools.count())),
    "mx": lambda path: by_mx(lambda recordio: iter(recordio.MXRecordIO(path, "r").read, None)),
    "mx-keys": by_mx_keys,
}
SHUFFLES = {
    "plain": False,
    "scan": False,
    "block": aioiter.BlockShuffle(),
    "large": aioiter.BlockShuffle(16 << 20, 256 << 20),
}


def records(data, *options, name="faces"):
    way, path = next(iter(options), None), f"{data}/{name}.rec"
    if way in IN_ORDER:
        labels = IN_ORDER[way](path)
        return iter(lambda: list(itertools.islice(labels, 256)), [])
    cache = next((option.removeprefix("cache=") for option in options if option.startswith("cache=")), None)
    settings = aioiter.ReadOptions(cache_dir=cache, **{"method": "threads"} if "threads" in options else {})
    reader = aioiter.RecordReader(path, index=False if way == "scan" else None, options=settings)
    return epochs(aioiter.Batcher(reader, 256, shuffle=SHUFFLES.get(way, True)), options)


def counted(sample, rng):
    return sample._replace(data=np.array(in_python(sample.data), np.int32))


def python(data, *options):
    reader = aioiter.RecordReader(f"{data}/faces.rec")
    return epochs(
        aioiter.Batcher(reader, 256, shuffle=True, transform=counted, processes="threads" not in options), options
    )


def reader_of(folder, name, kind):
    if kind == "tfrecord":
        return aioiter.TFRecordReader(f"{folder}/{name}-*.tfrecord", data="image/encoded", label="image/class/label")
    if kind == "tar":
        return aioiter.TarReader(f"{folder}/{name}-*.tar", data="jpg", label="cls")
    return aioiter.RecordReader(f"{folder}/{name}.rec")


def shards(folder, name, kind, batch_size, shuffle=True):
    return epochs(aioiter.Batcher(reader_of(folder, name, kind), batch_size, shuffle=shuffle), ())


def images(data, options, name, **geometry):
    from aioiter.image import DecodeImage  # an extra, which the other jobs do without

    decode = DecodeImage(mirror=True, mean=MEAN, std=STD, **geometry)
    reader = aioiter.RecordReader(f"{data}/{name}.rec")
    return epochs(aioiter.Batcher(reader, 64, shuffle=True, transform=decode), options)


def text(kind, paths, *options):
    shuffle = aioiter.BlockShuffle() if "block" in options else True
    return epochs(aioiter.Batcher(kind(paths, data="text", label="source"), 256, shuffle=shuffle), options)


def table(data, *options):
    reader = aioiter.ParquetReader(f"{data}/clicks-*.parquet", label="day")
    shuffle = aioiter.BlockShuffle() if "block" in options else True
    return epochs(aioiter.Batcher(reader, 8192, shuffle=shuffle), options)


def tokens(data):
    rows = aioiter.TokenReader(f"{data}/tokens.bin", dtype="uint16").pack(2048)
    return epochs(aioiter.Batcher(rows, 32, shuffle=True), ())


def dataset(data):
    loader = Loader(Records(data, "faces", 112), 64, shuffle=True, num_workers=2)
    return (labels for _ in itertools.count() for _, labels in loader)


JOBS = {
    "parquet": lambda data, *options: text(aioiter.ParquetReader, f"{data}/text-*.parquet", *options),
    "jsonl": lambda data: text(aioiter.JsonlReader, f"{data}/text-*.jsonl"),
    "store-parquet": lambda data: text(aioiter.ParquetReader, "s3://data/text-*.parquet", "block"),
    "table": table,
    "tokens": tokens,
    "dataset": dataset,
    "idx": idx,
    "records": records,
    "huge": lambda data, *options: records(data, *options, name="huge"),
    "faces": lambda data, *options: images(data, options, "faces", size=(112, 112)),
    "photos": lambda data, *options: images(data, options, "photos", size=(224, 224), crop="random_resized"),
    "python": python,
    "tfrecord": lambda data: shards(data, "faces", "tfrecord", 256),
    "tar": lambda data: shards(data, "faces", "tar", 256),
    "store": lambda data, kind="rec": shards("s3://data", "photos", kind, 64),
    "store-exact": lambda data, *options: records("s3://data", *options),
    "store-small": lambda data: shards("s3://data", "faces", "rec", 256, aioiter.BlockShuffle()),
}

if __name__ == "__main__":
    main(JOBS)
