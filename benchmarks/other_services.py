"""The example's service without aioiter's batcher: with no batching, and with the few lines that people write."""

import asyncio
import contextlib

import numpy as np
from fastapi import FastAPI, Request
from service import BATCH_SIZE, MAX_WAIT, health, model, upload_of

from aioiter.image import DecodeImage

decode = DecodeImage(64)
requests = asyncio.Queue(4 * BATCH_SIZE)
one_call_at_a_time = asyncio.Lock()


def classify_all(uploads):
    return model(np.stack([decode(upload) for upload in uploads]))


async def answer():
    while True:
        batch = [await requests.get()]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(MAX_WAIT):
                while len(batch) < BATCH_SIZE:
                    batch.append(await requests.get())
        uploads, replies = zip(*batch, strict=True)
        for reply, outcome in zip(replies, await asyncio.to_thread(classify_all, uploads), strict=True):
            reply.set_result(outcome)


@contextlib.asynccontextmanager
async def lifespan(app):
    answering = asyncio.create_task(answer())
    yield
    answering.cancel()


unbatched, handwritten = FastAPI(), FastAPI(lifespan=lifespan)
for app in unbatched, handwritten:
    app.get("/health")(health)


@unbatched.post("/classify")
async def alone(request: Request):
    image = await asyncio.to_thread(decode, await upload_of(request))
    async with one_call_at_a_time:  # There is one model, as there is one GPU.
        return {"class": (await asyncio.to_thread(model, image[None]))[0]}


@handwritten.post("/classify")
async def batched(request: Request):
    reply = asyncio.get_running_loop().create_future()
    await requests.put((await upload_of(request), reply))
    return {"class": await reply}
