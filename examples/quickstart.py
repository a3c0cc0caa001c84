"""Read a data set in shuffled batches, and say what happens.

python examples/quickstart.py                      a data set in this folder, or else a small made-up one
python examples/quickstart.py IMAGES [LABELS]      IDX files, plain or compressed, such as MNIST's
python examples/quickstart.py DATA ...             the files, folder, pattern or URL of one data set, in any format
"""

import argparse
import asyncio
import glob
import sys
import tempfile
import time
from collections.abc import Mapping

import numpy as np

import aioiter

BATCH = 128


def summary(values):
    if isinstance(values, np.ndarray):
        return f"{values.dtype} of shape {values.shape}"
    if isinstance(values, Mapping):
        return f"a dict of {', '.join(values)}"
    return f"a list of {len(values)} values, such as {type(values[0]).__name__}"


async def one_epoch(reader, collate):
    """A batcher decides the order, and reads ahead on threads, so the event loop stays free."""
    started, samples, columns = time.perf_counter(), 0, {}
    async with aioiter.Batcher(reader, BATCH, shuffle=True, collate=collate) as batcher:
        async for batch in batcher:
            samples += len(batch.index)
            columns = columns or {name: summary(values) for name, values in batch.items()}
        seconds = time.perf_counter() - started
        print(f"  `async for` gave each of the {samples:,} samples once, shuffled, in {seconds:.3f} s.")
        for name, kind in columns.items():
            print(f"  batch[{name!r}] holds {kind}.")


def two_epochs(reader, collate):
    """The same without an event loop, through the classic `next()` and `reset()`."""
    with aioiter.SyncIter(aioiter.Batcher(reader, BATCH, shuffle=True, collate=collate)) as it:
        for epoch in range(2):
            print(f"  `next()` starts epoch {epoch} with the samples at positions {it.next().index[:5].tolist()}.")
            it.reset()
    print("  Each epoch has a new order, and every run of this script has the same ones.")


def files_nearby():
    for pattern in "train-images*idx3*", "*.rec", "*.tfrecord":  # IDX images bring the labels beside them.
        if names := sorted(glob.glob(pattern)):
            return names[:1]
    return []


def made_up_file(folder):
    print("No data set was named or is in this folder, so here is one of 1,000 random pictures.")
    rng = np.random.default_rng(0)
    aioiter.write_idx(f"{folder}/images.gz", rng.integers(256, size=(1000, 28, 28), dtype=np.uint8))
    aioiter.write_idx(f"{folder}/labels.gz", rng.integers(10, size=1000, dtype=np.uint8))
    return [f"{folder}/images.gz", f"{folder}/labels.gz"]


def main(paths, **choices):
    """A reader knows how to get each sample. Making one reads nothing yet."""
    is_image_list = len(paths) == 1 and paths[0].partition("?")[0].endswith(".lst")
    paths = paths[0] if len(paths) == 1 else paths
    with aioiter.ImageListReader(paths) if is_image_list else aioiter.dataset(paths, **choices) as reader:
        count = len(reader)
        print(reader)
        if not count:
            print("  It has no samples.")
            return
        try:
            asyncio.run(one_epoch(reader, collate := None))
        except ValueError as error:
            if "PadToLongest" not in str(error):
                raise
            print("  Its arrays differ in length, so `PadToLongest` pads them.")
            asyncio.run(one_epoch(reader, collate := aioiter.PadToLongest()))
        two_epochs(reader, collate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", metavar="DATA")
    parser.add_argument("--split", help="which split to read, if there are several")
    parser.add_argument("--name", help="which of the configurations that the folder's README lists")
    parser.add_argument("--format", help="the only files to see, such as parquet")
    parser.add_argument("--columns", type=lambda names: names.split(","), help="their names, with commas between")
    choices = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(choices.pop("paths") or files_nearby() or made_up_file(folder), **choices)
        except (aioiter.AioiterError, OSError, ModuleNotFoundError, ValueError) as error:
            sys.exit(str(error))
