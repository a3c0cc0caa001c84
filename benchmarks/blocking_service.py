"""examples/service.py as it would be with blocking reads in its handler."""

import os
import random

import service

from aioiter import mx

path = os.environ["RECORDS"]
records = mx.recordio.MXIndexedRecordIO(path.removesuffix(".rec") + ".idx", path, "r")


async def stream_batches(send):
    await send({"type": "http.response.start", "status": 200})
    keys = random.sample(records.keys, len(records.keys))
    for at in range(0, len(keys), 64):
        headers, contents = zip(*(mx.recordio.unpack(records.read_idx(key)) for key in keys[at : at + 64]), strict=True)
        body = service.encode(contents, [header.label for header in headers])
        await send({"type": "http.response.body", "body": body, "more_body": True})
        await service.anyio.lowlevel.checkpoint()
    await send({"type": "http.response.body"})


service.stream_batches = stream_batches
app = service.app
