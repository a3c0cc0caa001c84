"""Await the work of threads on any loop of anyio's, and let those threads have async code run in return.

Three things take the loop's own calls, as anyio has none for them: waking the loop without waiting for it, shielding
from `asyncio.Task.cancel`, and starting a task that outlives its caller's scopes.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import importlib
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint, current_token

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.errors import AioiterError
from aioiter._threads.future import Future

T = TypeVar("T")

# anyio would import these at its first call, which stops the loop while some thirty files are read.
for _library in {"asyncio", "trio"} & sys.modules.keys():
    with contextlib.suppress(ImportError):
        importlib.import_module(f"anyio._backends._{_library}")


def loop_caller() -> Callable[[Callable[[], object]], None]:
    """A function by which any thread has the running loop make a call.

    `anyio.from_thread.run_sync` would wait for the loop, and so stop the reading ahead during each training step.
    """
    loop: Any = current_token().native_token
    schedule = loop.call_soon_threadsafe if isinstance(loop, asyncio.AbstractEventLoop) else loop.run_sync_soon

    def call_soon(function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has finished.
            schedule(function)

    return call_soon


async def wait_for(*futures: Future[Any], seconds: float | None = None) -> None:
    """Wait until any of the futures is done. This is a checkpoint, and cancelling it leaves the work running."""
    if any(future.done() for future in futures):
        await checkpoint()
        return
    event = anyio.Event()
    wake = partial(loop_caller(), event.set)
    try:
        for future in futures:
            future.add_done_callback(wake)
        with contextlib.nullcontext() if seconds is None else anyio.move_on_after(seconds):
            await event.wait()
    finally:
        for future in futures:
            future.remove_done_callback(wake)


async def wait_shielded(future: Future[Any], seconds: float) -> None:
    """As `wait_for`, for clean-up: a cancellation takes effect only afterwards."""
    deadline, cancelled = time.monotonic() + seconds, None
    with anyio.CancelScope(shield=True):
        while not future.done() and time.monotonic() < deadline:
            try:
                await wait_for(future, seconds=deadline - time.monotonic())
            except asyncio.CancelledError as error:  # `Task.cancel` goes through the shield.
                cancelled = error
    if cancelled is not None:
        raise cancelled


class LoopEnded(AioiterError, RuntimeError):
    """A task was cancelled from outside, as every task is when its event loop ends."""


class LoopCalls(EventLoop):
    """Workers leave their calls here. Whoever waits in `serve_until` starts a task for each, in its own context."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[], Awaitable[Any]], Future[Any]]] = deque()
        self._arrival: Future[None] = Future()

    def start(self, function: Callable[[], Awaitable[T]]) -> Future[T]:
        result: Future[T] = Future()
        self._calls.append((function, result))
        self._arrival.set_result(None)
        return result

    def start_tasks(self) -> None:
        """Call this on the event loop."""
        while self._calls:
            function, result = self._calls.popleft()
            if not result.done():
                _start_task(function, result)

    async def serve_until(self, *futures: Future[Any]) -> None:
        """As `wait_for`. The tasks go on if this is cancelled."""
        while True:
            self._arrival = Future()
            self.start_tasks()
            await wait_for(*futures, self._arrival)
            if any(future.done() for future in futures):
                return


_tasks: set[asyncio.Task[None]] = set()  # An event loop keeps only weak references to its tasks.


def _start_task(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    """Cancelling the future ends the task."""
    is_asyncio = isinstance(current_token().native_token, asyncio.AbstractEventLoop)
    start = _start_asyncio_task if is_asyncio else _start_trio_task
    stop = start(function, result)
    result.add_done_callback(partial(_stop_task, result.token, partial(loop_caller(), stop)))


def _start_asyncio_task(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> Callable[[], object]:
    """A cancel scope would also cancel each `await` in the `finally` of plain asyncio code, so it is not used here."""
    task = asyncio.create_task(_run(function, result), name="aioiter")

    def on_task_done(_: object) -> None:
        _tasks.discard(task)
        result.set_exception(_loop_ended() if task.cancelling() else RuntimeError("async code raised CancelledError"))

    _tasks.add(task)
    task.add_done_callback(on_task_done)
    return task.cancel


def _start_trio_task(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> Callable[[], object]:
    scope = anyio.CancelScope()

    async def run() -> None:
        try:
            with scope:
                await _run(function, result)
        finally:
            result.set_exception(_loop_ended())

    sys.modules["trio"].lowlevel.spawn_system_task(run, name="aioiter", context=contextvars.copy_context())
    return scope.cancel


async def _run(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    try:
        result.set_result(await function())
    except Exception as error:
        result.set_exception(error)


def _stop_task(token: CancelToken, stop: Callable[[], object]) -> None:
    if token.cancelled:
        stop()


def _loop_ended() -> LoopEnded:
    return LoopEnded("the task that read this async source was cancelled, or its event loop ended, so it cannot go on")
