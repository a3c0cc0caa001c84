"""Await the work of threads on asyncio or on Trio, and let those threads have async code run in return."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._core.errors import AioiterError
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


async def wait_shielded(future: Future[Any], seconds: float) -> None:
    """As `wait_for`, for clean-up: a cancellation takes effect only afterwards."""
    if not _asyncio_loop():
        with sys.modules["trio"].CancelScope(shield=True):
            return await wait_for(future, seconds=seconds)
    deadline, cancelled = time.monotonic() + seconds, None
    while not future.done() and time.monotonic() < deadline:
        try:
            await wait_for(future, seconds=deadline - time.monotonic())
        except asyncio.CancelledError as error:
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
                (_start_asyncio_task if _asyncio_loop() else _start_trio_task)(function, result)

    async def serve_until(self, *futures: Future[Any]) -> None:
        """As `wait_for`. The tasks go on if this is cancelled."""
        while True:
            self._arrival = Future()
            self.start_tasks()
            await wait_for(*futures, self._arrival)
            if any(future.done() for future in futures):
                return


_tasks: set[asyncio.Task[None]] = set()  # An event loop keeps only weak references to its tasks.


def _start_asyncio_task(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    loop = asyncio.get_running_loop()
    task = loop.create_task(_run(function, result), name="aioiter")

    def on_task_done(_: object) -> None:
        _tasks.discard(task)
        result.set_exception(_loop_ended() if task.cancelling() else RuntimeError("async code raised CancelledError"))

    _tasks.add(task)
    task.add_done_callback(on_task_done)
    result.add_done_callback(partial(_stop_task, result.token, loop.call_soon_threadsafe, task.cancel))


def _start_trio_task(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    trio = sys.modules["trio"]
    scope = trio.CancelScope()

    async def run() -> None:
        try:
            with scope:
                await _run(function, result)
        finally:
            result.set_exception(_loop_ended())

    trio.lowlevel.spawn_system_task(run, name="aioiter", context=contextvars.copy_context())
    call_soon = trio.lowlevel.current_trio_token().run_sync_soon
    result.add_done_callback(partial(_stop_task, result.token, call_soon, scope.cancel))


async def _run(function: Callable[[], Awaitable[Any]], result: Future[Any]) -> None:
    try:
        result.set_result(await function())
    except Exception as error:
        result.set_exception(error)


def _stop_task(token: CancelToken, call_soon: Callable[[Any], object], stop: Callable[[], object]) -> None:
    if token.cancelled:
        with contextlib.suppress(RuntimeError):  # The loop has finished.
            call_soon(stop)


def _loop_ended() -> LoopEnded:
    return LoopEnded("the task that read this async source was cancelled, or its event loop ended, so it cannot go on")
