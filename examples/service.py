"""A service that classifies uploaded images in dynamic batches, and streams stored data.

pip install fastapi uvicorn
DATA=train.rec uvicorn --app-dir examples service:app
curl --data-binary @cat.jpg localhost:8000/classify
"""

import contextlib
import dataclasses
import json
import os
import time

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import Response, StreamingResponse
from starlette.requests import ClientDisconnect

import aioiter
from aioiter.image import DecodeImage

BATCH_SIZE, MAX_WAIT, MAX_UPLOAD_BYTES = 32, 0.005, 8 << 20

reader = aioiter.FileReader(os.environ.get("DATA", "train.rec"))
decode = DecodeImage(64, max_pixels=4096 * 4096)


def model(images):
    """It stands for a network on a GPU, whose cost is mostly for each call. It names the strongest colour."""
    time.sleep(0.01)
    return [("red", "green", "blue")[channel] for channel in np.stack(images).mean(axis=(2, 3)).argmax(axis=1)]


@contextlib.asynccontextmanager
async def lifespan(app):
    async with reader, aioiter.batched(model, BATCH_SIZE, max_wait=MAX_WAIT, transform=decode) as call:
        yield {"classify": call}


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
    try:
        return {"class": await request.state.classify(await upload_of(request))}
    except aioiter.FormatError as error:  # Only this upload is no image.
        raise HTTPException(422, str(error)) from None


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
async def health(request: Request):
    totals = {"reader": reader.statistics(), "classify": request.state.classify.statistics()}
    return {name: dataclasses.asdict(each) for name, each in totals.items()}
