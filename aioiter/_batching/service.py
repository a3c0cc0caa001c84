"""Gather single calls into batches for one function."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import anyio
from anyio.lowlevel import checkpoint

from aioiter._batching.line import OVERTAKEN_AFTER_SECONDS, Call, Line
from aioiter._core.arguments import integer, number, shown
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import TEXT
from aioiter._items.transforms import is_awaited
from aioiter._threads.bridge import loop_caller, wait_for
from aioiter._threads.executor import JobQueue, OneThread, executor

_PENDING_BATCHES = 4
_IDLE_SECONDS = 0.1  # The function's thread looks this often whether the service has ended.

# The batch that this code is at work on.
_answering: ContextVar[list[Call] | None] = ContextVar("answering", default=None)


@dataclass(frozen=True)
class ServiceStatistics:
    """What `batched` has done so far.

    Attributes:
        requests: The calls that have come.
        batches: The calls of the function.
        waiting: The callers that wait for an answer now.
        errors: The callers that got an error. Cancelled ones are not among them.
    """

    requests: int = 0
    batches: int = 0
    waiting: int = 0
    errors: int = 0


def batched(
    function: Callable[[list[Any]], Any],
    size: int,
    *,
    max_wait: float,
    transform: Callable[[Any], Any] | None = None,
    max_pending: int | None = None,
) -> contextlib.AbstractAsyncContextManager[Service]:
    """An async context manager that gives `call`, where `await call(request)` returns that request's answer.

    Every caller gets its own answer, error or cancellation, and the service goes on in every case. A cancelled request
    is dropped if its batch has not started. Leaving the block answers all who have called, and cancelling it gives them
    a `RuntimeError`, as a later call gets. `call.statistics()` gives the totals.

    Args:
        function: It takes a list of requests, and returns as many answers, one batch at a time. A plain one runs on a
            worker thread, and an async one on the loop. An answer that is an exception is raised to its caller. If it
            raises, or returns another number of answers, each caller of that batch gets the error.
        size: The most requests in a batch.
        max_wait: How many seconds a request waits for others.
        transform: It prepares one request first, on any of several threads or, if it is async, in the caller's task.
            If it raises, only that caller gets the error.
        max_pending: How many requests may be prepared ahead of the function, by default four batches. Further callers
            wait their turn.
    """
    if not callable(function) or not (transform is None or callable(transform)):
        raise TypeError(f"function and transform must be functions, not {shown(function)} and {shown(transform)}")
    size = integer("size", size, 1)
    room = _PENDING_BATCHES * size if max_pending is None else integer("max_pending", max_pending, 1)
    number("max_wait", max_wait)
    size = min(size, room)  # A larger batch could never fill.
    return _serving(partial(Service, function, size, max_wait, transform, room))


@contextlib.asynccontextmanager
async def _serving(make: Callable[[], Service]) -> AsyncIterator[Service]:
    service = make()
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(service._serve)
        try:
            try:
                yield service
            except Exception as error:
                failure = error
            await service._finish()
        except BaseException as error:
            failure = error
        finally:
            service._stop()
            tasks.cancel_scope.cancel()
    if failure is not None:  # Within the task group, it would come out wrapped in a group.
        raise failure


class Service:
    """What `batched` gives."""

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        size: int,
        max_wait: float,
        transform: Callable[[Any], Any] | None,
        room: int,
    ) -> None:
        self._function, self._transform, self._on_loop = function, transform, loop_caller()
        self._line = Line(size, max_wait, room, self._on_loop)
        self._calls: set[Call] = set()  # Those whose callers wait.
        self._preparing: set[anyio.CancelScope] = set()
        self._emptied = anyio.Event()
        self._is_open = True
        self._thread = threading.get_ident()
        self._running: list[Call] | None = None
        self._requests = self._batches = self._errors = 0

    async def __call__(self, request: Any) -> Any:
        if not self._is_open:
            raise _closed()
        if threading.get_ident() != self._thread:
            raise RuntimeError("a service takes calls only on the event loop that has entered its block")
        if self._running and _answering.get() is self._running:
            raise RuntimeError("the function of a service cannot call that service, as it would wait for itself")
        call = Call(request, is_ready=self._transform is None)
        self._requests += 1
        self._calls.add(call)
        try:
            self._line.join(call)
            await call.woken.wait()
            if not call.answer:
                await self._prepare_and_wait(call)
            if isinstance(answer := call.answer[0], BaseException):
                raise _raisable(answer).with_traceback(call.answer[1])  # Other callers may have raised it too.
            return answer
        except Exception:
            self._errors += 1
            raise
        finally:
            self._calls.remove(call)
            self._line.leave(call)
            call.answer = []
            if not self._is_open and not self._calls:
                self._emptied.set()

    def statistics(self) -> ServiceStatistics:
        """Totals for a metrics page."""
        return ServiceStatistics(self._requests, self._batches, len(self._calls), self._errors)

    async def _prepare_and_wait(self, call: Call) -> None:
        call.woken = anyio.Event()
        with anyio.CancelScope() as scope:  # Closing the service cancels this.
            self._preparing.add(scope)
            try:
                call.request = await self._transformed(call)
            finally:
                self._preparing.remove(scope)
        call.is_ready, call.came_at = True, time.monotonic()
        self._line.advance(call)
        while not call.answer and self._line.is_held_up(call):
            with anyio.move_on_after(OVERTAKEN_AFTER_SECONDS / 4):
                await call.woken.wait()
            self._line.advance()
        await call.woken.wait()

    async def _transformed(self, call: Call) -> Any:
        assert self._transform is not None
        if is_awaited(self._transform):
            call.preparing_since = time.monotonic()
            return await self._transform(call.request)
        # With a queue for each call, the pool adds threads where some are stuck.
        with contextlib.closing(JobQueue(executor().transforming, 1, self)) as queue:
            preparing = queue.submit(copy_context().run, _call_transform, self._transform, call, call.request)
            await wait_for(preparing)
            return preparing.result()

    async def _serve(self) -> None:
        try:
            if is_awaited(self._function):
                await self._answer_on_the_loop()
            else:
                with contextlib.closing(OneThread()) as thread:
                    answering = thread.submit(copy_context().run, self._answer_on_a_thread)
                    await wait_for(answering)
                    answering.result()
        finally:
            self._stop()

    def _answer_on_a_thread(self, cancel: CancelToken) -> None:
        """It cuts its own batches, so one follows another with no trip to the loop."""
        asked_at = time.monotonic()
        while not cancel.cancelled:
            if not isinstance(found := self._line.next_batch(asked_at), list):
                self._line.news.wait(min(found, _IDLE_SECONDS))
                continue
            calls, requests = self._started(found)
            try:
                answers = _answers_of(self._function(requests), len(calls)) if calls else []
            except BaseException as error:
                answers = [error] * len(calls)
            self._running = None
            self._on_loop(partial(_settle, calls, answers))
            del requests, answers
            asked_at = time.monotonic()

    async def _answer_on_the_loop(self) -> NoReturn:
        asked_at = time.monotonic()
        while True:
            if not isinstance(found := self._line.next_batch(asked_at), list):
                await wait_for(self._line.news, seconds=found)
                continue
            async with anyio.create_task_group() as tasks:  # Whatever the function does to its task ends with that.
                tasks.start_soon(self._await_function, found)
            await checkpoint()
            asked_at = time.monotonic()

    async def _await_function(self, batch: list[Call]) -> None:
        calls, requests = self._started(batch)
        try:
            answers = _answers_of(await self._function(requests), len(calls)) if calls else []
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # If the service itself is cancelled, its next checkpoint shows that.
            answers = [error] * len(calls)
        self._running = None
        _settle(calls, answers)

    def _started(self, calls: list[Call]) -> tuple[list[Call], list[Any]]:
        """The calls that are still wanted, and their requests.

        A caller that leaves sets `is_over` and then drops its request. Reading them in the other order never gives a
        dropped one.
        """
        requests = [(call, call.request) for call in calls]
        wanted = [(call, request) for call, request in requests if not call.is_over and not call.answer]
        self._batches += bool(wanted)
        self._running = calls
        _answering.set(calls)
        return [call for call, _ in wanted], [request for _, request in wanted]

    async def _finish(self) -> None:
        self._is_open = False
        self._line.hurry()
        if self._calls:
            await self._emptied.wait()

    def _stop(self) -> None:
        self._is_open = False
        _settle(list(self._calls), [_closed() for _ in self._calls])
        for scope in self._preparing:
            scope.cancel()
        self._line.hurry()


def _call_transform(transform: Callable[[Any], Any], call: Call, request: Any, cancel: CancelToken) -> Any:
    call.preparing_since = time.monotonic()
    try:
        return _not_awaitable(transform(request), "transform")
    except BaseException as error:
        raise _raisable(error)  # noqa: B904


def _answers_of(result: Any, count: int) -> list[Any]:
    is_by_name = isinstance(result, Mapping | set) or hasattr(result, "columns")  # A table would give its columns.
    if isinstance(_not_awaitable(result, "function"), TEXT) or is_by_name or not hasattr(result, "__iter__"):
        raise TypeError(f"the function must return a list with an answer for each request, not {shown(result)}")
    answers = list(itertools.islice(result, count + 1))
    if len(answers) != count:
        found = "more" if len(answers) > count else len(answers)
        raise ValueError(f"the function was given {count} requests, but returned {found} answers")
    return answers


def _not_awaitable(result: Any, name: str) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"the {name} returned a coroutine; make the {name} itself an `async def`")
    return result


def _settle(calls: list[Call], answers: list[Any]) -> None:
    for call, answer in zip(calls, answers, strict=True):
        if not call.is_over and not call.answer:
            call.answer = [answer, answer.__traceback__ if isinstance(answer, BaseException) else None]
            call.woken.set()


def _raisable(error: BaseException) -> Exception:
    """Some exceptions would pass for the caller's own cancellation, exit or end."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration | StopAsyncIteration):
        return error
    replacement = RuntimeError(f"the request failed with {error!r}")
    replacement.__cause__ = error
    return replacement


def _closed() -> RuntimeError:
    return RuntimeError("the service is closed: its `async with batched(...)` block has ended")
