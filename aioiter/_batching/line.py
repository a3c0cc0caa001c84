"""The calls of a service, from their arrival to their batch."""

from __future__ import annotations

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import anyio

from aioiter._batching.one_pass import OnePass
from aioiter._order.schedule import Cursor, Schedule
from aioiter._threads.future import Future

OVERTAKEN_AFTER_SECONDS = 0.25  # A request whose transform takes longer holds up no others.


class Call:
    """One request on its way."""

    __slots__ = ("answer", "came_at", "is_over", "is_ready", "preparing_since", "request", "woken")

    def __init__(self, request: Any, *, is_ready: bool) -> None:
        self.request, self.is_ready = request, is_ready
        self.came_at = time.monotonic()
        self.preparing_since: float | None = None
        self.woken = anyio.Event()  # It is set when a call that is not ready gets in, and when any has its answer.
        self.answer: list[Any] = []  # Once there is one: the answer, and its traceback if it is an error.
        self.is_over = False  # Its caller has left.


class Line:
    """Calls wait outside until there is room, are prepared inside, and are then cut into steps as a batcher's are.

    The event loop adds calls. One other thread, or a task, calls `next_batch`.
    """

    def __init__(self, size: int, max_wait: float, room: int, on_loop: Callable[[Callable[[], object]], None]) -> None:
        self._max_wait, self._room, self._on_loop = max_wait, room, on_loop
        self._outside: OrderedDict[Call, None] = OrderedDict()
        self._inside: deque[Call] = deque()
        self._overtaken: set[Call] = set()
        self._ready: deque[Call] = deque()
        self._admitted = self._gone = 0  # Only the loop writes the first, and only `next_batch` the second.
        self._steps = OnePass(Schedule(size, "keep", 0, 1), Cursor())
        self._number = 0
        self._wanted = 1  # How many ready calls are worth waking the other side for.
        self.news: Future[None] = Future()

    def join(self, call: Call) -> None:
        if not call.is_ready or self._outside or self._admitted - self._gone >= self._room:
            self._outside[call] = None
            self.advance()
            return
        self._admitted += 1
        self._ready.append(call)
        if len(self._ready) == self._wanted:
            self.news.set_result(None)

    def leave(self, call: Call) -> None:
        """The caller has left. An admitted call keeps its room until its turn, which bounds the abandoned calls."""
        call.is_over = True  # This comes first, since `Service._started` reads the two in the other order.
        call.request = None
        if not call.answer:
            self._outside.pop(call, None)
            self.advance(call)

    def hurry(self) -> None:
        """No more calls will come, so none waits for others."""
        self._max_wait = 0
        self.news.set_result(None)

    def is_held_up(self, call: Call) -> bool:
        return call in self._inside

    def advance(self, changed: Call | None = None) -> None:
        """Let calls in, and pass on those that are ready, in their order."""
        if changed in self._overtaken:
            self._overtaken.remove(changed)
            self._ready.append(changed)
        while self._outside and self._admitted - self._gone < self._room:
            call, _ = self._outside.popitem(last=False)
            self._admitted += 1
            self._inside.append(call)
            if not call.is_ready:
                call.woken.set()
        while self._inside:
            first = self._inside[0]
            if first.is_ready or first.is_over:
                self._ready.append(self._inside.popleft())
            elif first.preparing_since and time.monotonic() - first.preparing_since > OVERTAKEN_AFTER_SECONDS:
                self._overtaken.add(self._inside.popleft())
            else:
                break
        if len(self._ready) >= self._wanted:
            self.news.set_result(None)

    def next_batch(self, asked_at: float) -> list[Call] | float:
        """The calls of the next batch, or how long to wait for `news` before asking again."""
        steps = self._steps
        self.news = Future()
        while (found := steps.step(self._number)) is None:
            # This is set before `_ready` is checked, so that a call that arrives in between still signals `news`.
            self._wanted = steps.lacking if steps.has_samples else 1
            if self._ready:
                taken = [self._ready.popleft() for _ in range(min(steps.lacking, len(self._ready)))]
                if wanted := [call for call in taken if not call.is_over]:
                    steps.add(wanted, wanted[0].came_at)
                self._make_room(len(taken) - len(wanted))
            elif (seconds := steps.seconds_left(self._max_wait, asked_at)) > 0:
                return seconds
            else:
                steps.cut_short()
        self._number += 1
        steps.forget_before(self._number)
        calls: list[Any] = found.items
        self._make_room(len(calls))
        return calls

    def _make_room(self, count: int) -> None:
        self._gone += count
        if count and self._outside:
            self._on_loop(self.advance)
