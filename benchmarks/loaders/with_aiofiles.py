"""The obvious async reader: one awaited seek and read per record, on OPTION handles at once."""

import asyncio
import os
import random
import struct

import aiofiles
from harness import main


def records(data, handles=1):
    loop, handles = asyncio.new_event_loop(), int(handles)
    with open(f"{data}/faces.idx") as index:
        at = [int(line.split()[1]) for line in index] + [os.path.getsize(f"{data}/faces.rec")]

    async def open_all():
        return [await aiofiles.open(f"{data}/faces.rec", "rb", buffering=0) for _ in range(handles)]

    async def read(file, keys):
        labels = []
        for key in keys:
            await file.seek(at[key])
            labels += struct.unpack_from("<12xf", await file.read(at[key + 1] - at[key]))
        return labels

    async def batch(keys):
        parts = await asyncio.gather(*(read(file, keys[i::handles]) for i, file in enumerate(files)))
        return [label for part in parts for label in part]

    files = loop.run_until_complete(open_all())
    while True:
        order = random.sample(range(len(at) - 1), len(at) - 1)
        for start in range(0, len(order), 256):
            yield loop.run_until_complete(batch(order[start : start + 256]))


main({"records": records})
