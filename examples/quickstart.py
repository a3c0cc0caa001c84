"""Read a data set in shuffled batches, and say what happens.

python examples/quickstart.py                      the data sets in this folder, or else a small made-up one
python examples/quickstart.py IMAGES [LABELS]      IDX files, plain or compressed, such as MNIST's
python examples/quickstart.py DATA ...             .rec, .tfrecord, .tar or .lst files, or folders of class folders

Any of those may be a URL, and shards may be a pattern such as 'train-*.tar'.
"""

import asyncio
import glob
import os
import re
import sys
import tempfile
import time

import numpy as np

import aioiter

BATCH = 128
READERS = {
    "rec": aioiter.RecordReader,
    "tfrecord": aioiter.TFRecordReader,
    "tar": aioiter.TarReader,
    "lst": aioiter.ImageListReader,
}


def reader_class(path):
    """By the file's name. None means IDX, whose files have no suffix."""
    if suffix := re.search(rf"\.({'|'.join(READERS)})s?\b[^/]*$", path.partition("?")[0].lower()):
        return READERS[suffix[1]]
    return aioiter.ImageFolderReader if os.path.isdir(path) else None


def readers_for(paths):
    """A reader knows how to get each sample. Making one reads nothing yet."""
    if idx := [path for path in paths if reader_class(path) is None]:
        if len(idx) > 2:
            sys.exit("give one IDX file of images, and at most one of labels")
        yield idx, aioiter.IdxReader(*idx, dtype="float32", scale=1 / 255)
    for path in paths:
        if kind := reader_class(path):
            yield [path], kind(path)


async def one_epoch(reader):
    """A batcher decides the order, and reads ahead on threads, so the event loop stays free."""
    started, samples = time.perf_counter(), 0
    async with aioiter.Batcher(reader, BATCH, shuffle=True) as batcher:
        async for batch in batcher:
            samples += len(batch.index)
        seconds = time.perf_counter() - started
        print(f"  `async for` gave each of the {samples:,} samples once, shuffled, in {seconds:.3f} s.")
        for each in batcher.provide_data + batcher.provide_label:
            kind = "values of any length" if each.dtype == object else f"{np.dtype(each.dtype)} of shape {each.shape}"
            print(f"  batch[{each.name!r}] holds {kind}.")


def two_epochs(reader):
    """The same without an event loop, through the classic `next()` and `reset()`."""
    with aioiter.SyncIter(aioiter.Batcher(reader, BATCH, shuffle=True)) as it:
        for epoch in range(2):
            print(f"  `next()` starts epoch {epoch} with the samples at positions {it.next().index[:5].tolist()}.")
            it.reset()
    print("  Each epoch has a new order, and every run of this script has the same ones.")


def files_nearby():
    patterns = "train-images*idx3*", "train-labels*idx1*", "*.rec", "*.tfrecord"
    return [name for pattern in patterns for name in sorted(glob.glob(pattern))[:1]]


def made_up_file(folder):
    print("No data set was named or is in this folder, so here is one of 1,000 random pictures.")
    rng = np.random.default_rng(0)
    aioiter.write_idx(f"{folder}/images.gz", rng.integers(256, size=(1000, 28, 28), dtype=np.uint8))
    aioiter.write_idx(f"{folder}/labels.gz", rng.integers(10, size=1000, dtype=np.uint8))
    return [f"{folder}/images.gz", f"{folder}/labels.gz"]


def main(paths):
    for names, reader in readers_for(paths):
        print(
            f"{type(reader).__name__} reads",
            " and ".join(name.partition("?")[0].split("/")[-1] or name for name in names),
        )
        with reader:
            if not len(reader):
                print("  It has no samples.")
                continue
            asyncio.run(one_epoch(reader))
            two_epochs(reader)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(sys.argv[1:] or files_nearby() or made_up_file(folder))
        except (aioiter.AioiterError, OSError, ModuleNotFoundError) as error:
            sys.exit(str(error))
