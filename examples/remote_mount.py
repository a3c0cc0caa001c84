"""Read from a slow mount: large blocks, a local cache, and a timeout that loses nothing.

python examples/remote_mount.py /mnt/bucket/train.rec CACHE_FOLDER [PATIENCE_SECONDS]
"""

import asyncio
import sys

import aioiter


async def main(path, cache, patience=5.0):
    options = aioiter.ReadOptions(cache_dir=cache, cache_bytes=20 << 30, retry_seconds=60)
    batcher = aioiter.Batcher(aioiter.RecordReader(path, options=options), 256, shuffle=aioiter.BlockShuffle())
    while batcher.epoch < 2:
        try:
            async with asyncio.timeout(float(patience)):
                batch = await anext(batcher, None)
        except TimeoutError:
            print("the mount is slow; the same batch is still to come", flush=True)
            continue
        if batch is None:
            batcher.reset()
    totals = batcher.statistics()
    print(f"{totals.samples} samples in two epochs, after waiting {totals.wait_seconds:.1f} s in all")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
