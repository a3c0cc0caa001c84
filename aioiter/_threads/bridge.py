"""Await the work of threads on asyncio or on Trio, and let those threads have async code run in return."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio

from aioiter._core.cancel import CancelToken
from aioiter._threads.executor import in_background
from aioiter._threads.future import Future

T = TypeVar("T")


def _asyncio_loop() -> asyncio.AbstractEventLoop | None:
    """The loop of the asyncio task that is running, or None under Trio."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    return task.get_loop() if task else None


def checkpoint() -> Awaitable[None]:
    """Let other tasks and a cancellation in."""
    step: Awaitable[None] = asyncio.sleep(0) if _asyncio_loop() else sys.modules["trio"].lowlevel.checkpoint()
    return step


async def wait_for(*futures: Future[Any], seconds: float | None = None) -> None:
    """Wait until any of the futures is done. This is a checkpoint, and cancelling it leaves the work running."""
    if any(future.done() for future in futures):
        await checkpoint()
        return
    loop = _asyncio_loop()
    trio: Any = sys.modules.get("trio")
    event = asyncio.Event() if loop else trio.Event()
    call_soon: Any = loop.call_soon_threadsafe if loop else trio.lowlevel.current_trio_token().run_sync_soon

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has finished.
            call_soon(event.set)

    try:
        for future in futures:
            future.add_done_callback(wake)
        if seconds is None:
            await event.wait()
        elif loop:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
        else:
            with trio.move_on_after(seconds):
                await event.wait()
    finally:
        for future in futures:
            future.remove_done_callback(wake)


async def result_of(future: Future[T]) -> T:
    """Await the result. Cancelling this cancels the work."""
    try:
        await wait_for(future)
    finally:
        future.cancel()
    return future.result()


_loaded_backends: set[str] = set()


async def load_anyio() -> None:
    """Await this before using anyio, which reads its backend's modules from the disk when it is first used."""
    backend = "asyncio" if _asyncio_loop() else "trio"
    if backend not in _loaded_backends:
        await result_of(in_background(lambda: anyio.run(anyio.sleep, 0, backend=backend)))
        _loaded_backends.add(backend)


class LoopCalls:
    """An `EventLoop`: the calls that worker threads leave here are awaited by whoever waits in `serve_until`."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[], Awaitable[Any]], Future[Any]]] = deque()
        self._arrival: Future[None] = Future()

    def call(self, function: Callable[[], Awaitable[T]], cancel: CancelToken) -> T:
        result: Future[T] = Future()
        self._calls.append((function, result))
        self._arrival.set_result(None)
        try:
            return result.result(cancel)
        finally:
            result.cancel()

    async def serve_until(self, future: Future[Any]) -> None:
        if future.done():
            await checkpoint()
        while not future.done():
            self._arrival = Future()
            if not self._calls:
                await wait_for(future, self._arrival)
                continue
            function, result = self._calls[0]
            try:
                if not result.done():
                    result.set_result(await function())
            except Exception as error:
                result.set_exception(error)
            self._calls.popleft()  # After a cancellation the call stays, for the next wait.
