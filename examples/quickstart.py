"""Stream a data set with `async for`, and then with `next()` and `reset()`.

python examples/quickstart.py                  on small files that it makes
python examples/quickstart.py IMAGES [LABELS]  on IDX files, plain or compressed
python examples/quickstart.py FILE.rec ...     on RecordIO files
"""

import asyncio
import sys
import tempfile
import time

import numpy as np

import aioiter


async def with_async_for(reader):
    async with aioiter.Batcher(reader, 128, shuffle=True) as batcher:
        print("  inputs:", *batcher.provide_data, *batcher.provide_label)
        started, samples = time.perf_counter(), 0
        async for batch in batcher:
            samples += len(batch.index) - batch.pad
        print(f"  async for: {samples:,} samples, {samples / (time.perf_counter() - started):,.0f} a second")


def with_next_and_reset(reader):
    with aioiter.SyncIter(aioiter.Batcher(reader, 128, shuffle=True, last_batch="roll_over")) as it:
        for epoch in range(2):
            batches = 0
            try:
                while it.next():
                    batches += 1
            except StopIteration:
                print(f"  next()/reset(): epoch {epoch} had {batches:,} batches")
            it.reset()


def stream(paths):
    records = [path for path in paths if path.lower().endswith(".rec")]
    idx = [path for path in paths if path not in records]
    if len(idx) > 2:
        sys.exit("give one IDX file of images, and at most one of labels")
    readers = {", ".join(idx): aioiter.IdxReader(*idx, dtype="float32", scale=1 / 255)} if idx else {}
    readers |= {path: aioiter.RecordReader(path) for path in records}
    for name, reader in readers.items():
        print(name)
        with reader:
            asyncio.run(with_async_for(reader))
            with_next_and_reset(reader)


def make_files(folder):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(1000, 28, 28), dtype=np.uint8), rng.integers(10, size=1000, dtype=np.uint8)
    aioiter.write_idx(f"{folder}/images.gz", images)
    aioiter.write_idx(f"{folder}/labels.gz", labels)
    with aioiter.RecordWriter(f"{folder}/train.rec") as writer:
        for image, label in zip(images, labels, strict=True):
            writer.write(image.tobytes(), label)
    return [f"{folder}/{name}" for name in ("images.gz", "labels.gz", "train.rec")]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            stream(sys.argv[1:] or make_files(folder))
        except (aioiter.AioiterError, OSError) as error:
            sys.exit(str(error))
