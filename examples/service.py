"""An ASGI service over one shared reader.

RECORDS=train.rec uvicorn --app-dir examples service:app

GET  /health    answers at once, whatever else is going on
GET  /batches   streams one shuffled epoch. Each batch is three .npy arrays: labels, sizes and the joined contents
POST /upload    batches the .rec in the request's body as it arrives, and answers with a summary
"""

import io
import json
import os
import secrets

import anyio
import numpy as np

import aioiter

reader = aioiter.RecordReader(os.environ["RECORDS"])  # no I/O yet


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    match scope["method"], scope["path"]:
        case "GET", "/health":
            await answer(send, 200, {"ok": True})
        case "GET", "/batches":
            await until_hang_up(receive, stream_batches(send))
        case "POST", "/upload":
            await batch_upload(receive, send)
        case _:
            await answer(send, 404, {"error": "no such route"})


async def stream_batches(send):
    async with aioiter.Batcher(reader, 64, shuffle=True, seed=secrets.randbits(32), prefetch_bytes=8 << 20) as batcher:
        await send({"type": "http.response.start", "status": 200})
        async for batch in batcher:
            await send({"type": "http.response.body", "body": encode(batch.data[0], batch.label[0]), "more_body": True})
        await send({"type": "http.response.body"})


def encode(contents, labels):
    body = io.BytesIO()
    for array in labels, list(map(len, contents)), np.frombuffer(b"".join(contents), np.uint8):
        np.save(body, array)
    return body.getvalue()


async def until_hang_up(receive, work):
    """A server drops what is sent to a client that has gone, so the work must be cancelled."""

    async def watch():
        while (await receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        await work
        tasks.cancel_scope.cancel()


async def batch_upload(receive, send):
    async def body():
        more = True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ConnectionError
            more = message.get("more_body", False)
            yield message.get("body", b"")

    try:
        stream = aioiter.RecordStream(body(), max_record_bytes=16 << 20)
        async with aioiter.Batcher(stream, 64) as batcher:
            sizes = [len(batch.index) async for batch in batcher]
    except aioiter.FormatError as error:
        await answer(send, 400, {"error": str(error)})
    except ConnectionError:
        pass
    else:
        await answer(send, 200, {"batches": len(sizes), "records": sum(sizes)})


async def answer(send, status, value):
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(value).encode()})
