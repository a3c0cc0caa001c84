"""Await a promise on asyncio or on Trio."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint, current_token

from aioiter._threads.promise import Promise

T = TypeVar("T")

# anyio imports its backend on first use, which would read files on the event loop.
for _backend in ("asyncio", "trio") if "trio" in sys.modules else ("asyncio",):
    with contextlib.suppress(ImportError):
        importlib.import_module(f"anyio._backends._{_backend}")


async def settled(promise: Promise[Any]) -> None:
    """Wait until the promise is done. This is always a checkpoint, and cancelling it leaves the work running."""
    if promise.done:
        await checkpoint()
        return
    # anyio's own way in from a thread blocks that thread until the loop answers, so this uses the loop's.
    loop: Any = current_token().native_token
    call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
    event = anyio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has finished
            call_soon(event.set)

    try:
        promise.wakers.add(wake)
        if promise.done:
            event.set()
        await event.wait()
    finally:
        promise.wakers.discard(wake)


async def outcome(promise: Promise[T]) -> T:
    """The promise's result. Cancelling this drops the work if it has not started."""
    try:
        await settled(promise)
    finally:
        promise.cancel()
    return promise.result()
