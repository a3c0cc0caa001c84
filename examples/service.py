"""A service that classifies uploaded images in dynamic batches, and streams stored data.

pip install fastapi uvicorn
DATA=train.rec uvicorn --app-dir examples service:app
curl --data-binary @cat.jpg localhost:8000/classify
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import time

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import Response, StreamingResponse
from starlette.requests import ClientDisconnect

import aioiter
from aioiter.image import DecodeImage

BATCH_SIZE, MAX_WAIT, MAX_UPLOAD_BYTES = 32, 0.005, 8 << 20

reader = aioiter.FileReader(os.environ.get("DATA", "train.rec"))
decode = DecodeImage(64, input="image", max_pixels=4096 * 4096)
requests = asyncio.Queue(4 * BATCH_SIZE)  # When it is full, uploads wait.


def model(images):
    """It stands for a network on a GPU, whose cost is mostly for each call. It names the strongest colour."""
    time.sleep(0.01)
    return [("red", "green", "blue")[channel] for channel in images.mean(axis=(2, 3)).argmax(axis=1)]


def settle(reply, outcome):
    if not reply.done():  # Otherwise its request was cancelled.
        reply.set_result(outcome)


async def answer(batcher):
    async for batch in batcher:
        for sample, error in batch.errors:
            settle(sample.data["reply"], HTTPException(422, str(error)))
        if len(batch.index):
            try:
                outcomes = await asyncio.to_thread(model, batch["image"])
            except Exception:
                outcomes = [HTTPException(500, "the model failed")] * len(batch.index)
            for reply, outcome in zip(batch["reply"], outcomes, strict=True):
                settle(reply, outcome)


@contextlib.asynccontextmanager
async def lifespan(app):
    async with (
        reader,
        aioiter.Batcher(requests, BATCH_SIZE, transform=decode, max_wait=MAX_WAIT, on_error="report") as batcher,
    ):
        answering = asyncio.create_task(answer(batcher))
        yield
        await requests.join()
        batcher.drain()
        await answering


app = FastAPI(lifespan=lifespan)


async def upload_of(request):
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"an image may have at most {MAX_UPLOAD_BYTES:,} bytes")
    return bytes(content)


@app.post("/classify")
async def classify(request: Request):
    reply = asyncio.get_running_loop().create_future()
    await requests.put({"image": await upload_of(request), "reply": reply})
    if isinstance(outcome := await reply, HTTPException):
        raise outcome
    return {"class": outcome}


@app.exception_handler(ClientDisconnect)
async def hung_up(request, error):
    return Response(status_code=400)


@app.get("/samples/{key}")
async def sample(key: int):
    try:
        return Response((await reader.get(key)).data)
    except KeyError:
        raise HTTPException(404, "no such key") from None


@app.get("/labels")
async def labels(seed: int = 0):
    """A line of JSON for each batch of a shuffled epoch. Each request has a batcher of its own over the one reader."""

    async def lines():
        async with aioiter.Batcher(reader, 64, shuffle=True, seed=seed, prefetch_bytes=8 << 20) as batcher:
            async for batch in batcher:
                yield json.dumps({"keys": batch.key.tolist(), "labels": batch["label"].tolist()}) + "\n"

    return StreamingResponse(lines(), media_type="application/jsonl")


@app.get("/health")
async def health():
    return dataclasses.asdict(reader.statistics())
