"""One thread sends all of a store's requests, oldest first. Several would spend their time passing the GIL around."""

from __future__ import annotations

import logging
import time
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from aioiter._core.cancel import CancelToken
from aioiter._storage.local.system import socket_budget
from aioiter._storage.remote import answers
from aioiter._storage.remote.client import Client, Exchange
from aioiter._storage.remote.pacing import Pacing
from aioiter._threads.executor import JobQueue, Pool
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.future import Future

_TICK_SECONDS = 0.01
_MOST_FAILURES = 8
_LONGEST_WAIT = 900  # For one call in all. The hub's window of requests lasts 300 seconds.
_QUIET_WAIT = 2
_BUSY_SECONDS = 2.0

_log = logging.getLogger("aioiter")
_pumps: ProcessLocal[weakref.WeakValueDictionary[int, Pump]] = ProcessLocal(weakref.WeakValueDictionary)


class _Call:
    """The requests of one caller, who is woken once, when they are over."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self.waiting = deque(enumerate(exchanges))
        self.answers: dict[int, Exchange] = {}
        self.running = self.failures = 0
        self.is_abandoned = False
        self.waits_until = float("inf")  # Set when a server first asks it to wait.
        self.over: Future[None] = Future()


class Pump:
    """Keeps to the depth, and sends stragglers twice. Only its own thread touches the client and the pacing."""

    def __init__(self, depth: int, scheme: str) -> None:
        self.pacing, self.requests, self._scheme = Pacing(depth), 0, scheme
        self._used_at, self._sockets = float("-inf"), 0
        self._client, self._thread = Client(), JobQueue(Pool(1), 1)
        self._arrived: deque[_Call] = deque()
        self._calls: list[_Call] = []
        self._running: dict[Exchange, tuple[_Call, int]] = {}
        self._twins: dict[Exchange, Exchange] = {}
        self._is_due = self._is_closed = False
        _pumps()[id(self)] = self

    def exchange(self, exchanges: Sequence[Exchange], cancel: CancelToken) -> dict[int, Exchange]:
        """The answers by number. After several failures, the requests that have not been sent are left out."""
        self._arrived.append(call := _Call(exchanges))
        try:
            self._wake()
            call.over.result(cancel)
        finally:
            call.is_abandoned = True
            call.over.wait(10 * _TICK_SECONDS)  # A sink must not be called once its owner has gone on.
        return call.answers

    def close(self) -> None:
        self._is_closed = True
        self._wake()

    def _wake(self) -> None:
        self._client.interrupt()
        if not self._is_due:  # A run that is under way may be just about to end, so one more follows it.
            self._is_due = True
            run = self._thread.submit(self._run)
            run.add_done_callback(lambda: self._after(run))

    def _after(self, run: Future[None]) -> None:
        """No caller may be left waiting, as when no thread could be started."""
        try:
            run.result()
        except Exception as error:
            self._is_due = False
            for call in *self._calls, *self._arrived:
                call.over.set_exception(error)

    def _run(self, cancel: CancelToken) -> None:
        self._is_due = False
        while self._arrived or self._calls:
            cancel.raise_if_cancelled()
            if self._arrived:
                while self._arrived:
                    self._calls.append(self._arrived.popleft())
                self._share_sockets()
            self._calls = [call for call in self._calls if self._advance(call)]
            self._copy_straggler()
            for answer in self._client.poll(_TICK_SECONDS) if self._calls else ():
                if answer in self._running:  # Otherwise its twin has just won.
                    self._finish(answer)
        if self._is_closed:
            self._client.close()

    def _share_sockets(self) -> None:
        """The busy pumps of a process divide one budget. If it is short, the others are woken to close theirs."""
        now, budget = time.monotonic(), socket_budget()
        if any(call.waiting or call.running for call in self._calls):
            self._used_at = now
        pumps = [pump for each in _pumps().valuerefs() if (pump := each()) and not pump._is_closed]
        busy = [pump for pump in pumps if now - pump._used_at < _BUSY_SECONDS]
        share = max(budget // max(len(busy), 1), 1)
        self._sockets = share if self in busy else 0
        if not self._is_closed:
            self._client.keep_at_most(self._sockets)
        wanted = min(share, int(self.pacing.depth))
        if self in busy and wanted + sum(pump._client.connections for pump in pumps if pump is not self) > budget:
            for pump in pumps:
                if not pump._calls and pump._client.connections > (share if pump in busy else 0):
                    pump._wake_to_share()

    def _wake_to_share(self) -> None:
        self._arrived.append(_Call([]))
        self._wake()

    def _has_room(self) -> bool:
        in_flight = len(self._running) - len(self._twins) // 2
        return len(self._running) < self._sockets and self.pacing.has_room(in_flight, time.monotonic())

    def _advance(self, call: _Call) -> bool:
        """Send what there is room for. False means that the call is over."""
        if call.is_abandoned or self._is_closed:
            for exchange in [each for each, (owner, _) in self._running.items() if owner is call]:
                self._forget(exchange)
            call.over.set_exception(ValueError("the reader is closed"))
            return False
        if call.failures >= _MOST_FAILURES:
            call.waiting.clear()
        while call.waiting and self._has_room():
            self._send(call, *call.waiting.popleft())
        if not call.waiting and not call.running:
            call.over.set_result(None)
        return not call.over.done()

    def _send(self, call: _Call, number: int, exchange: Exchange) -> None:
        exchange.started = time.monotonic()
        self._running[exchange] = call, number
        call.running, self.requests = call.running + 1, self.requests + 1
        self._client.start(exchange)

    def _forget(self, exchange: Exchange) -> None:
        self._running.pop(exchange)[0].running -= 1
        if twin := self._twins.pop(exchange, None):
            del self._twins[twin]
        if exchange in self._client.running:
            self._client.stop(exchange)

    def _finish(self, answer: Exchange) -> None:
        (call, number), twin, now = self._running[answer], self._twins.get(answer), time.monotonic()
        self._forget(answer)
        if answers.is_throttled(answer) and self._heed(answer, call, now):
            if not twin:
                call.waiting.appendleft((number, Exchange(answer.address, answer.span, answer.sink)))
        elif answers.is_success(answer):
            self.pacing.succeeded(answer.span[1] if answer.span else 0, now - answer.started)
            call.answers[number] = answer
            if twin:
                self._forget(twin)
        elif not twin:
            call.answers[number], call.failures = answer, call.failures + 1

    def _heed(self, answer: Exchange, call: _Call, now: float) -> bool:
        """Slow down. True means that a wait is being kept, after which the request is sent again as no failure."""
        if wait := answers.asked_wait(answer):
            call.waits_until = min(call.waits_until, now + _LONGEST_WAIT)
        if now + wait > call.waits_until:
            answer.refused_wait, wait = wait, 0
        if wait >= _QUIET_WAIT and not self.pacing.is_paused(now):
            _log.warning("the %s:// server asks for a wait of %.0f s, and reading goes on after it", self._scheme, wait)
        self.pacing.throttled(now, wait)
        return wait > 0

    def _copy_straggler(self) -> None:
        if len(self._running) > self._sockets or self.pacing.is_paused(time.monotonic()):
            return
        oldest = next((each for each in self._running if each.span and each not in self._twins), None)
        if oldest and oldest.span and self.pacing.should_copy(oldest.span[1], time.monotonic() - oldest.started):
            twin = replace(oldest, lines=[], pieces=[])
            self._twins |= {oldest: twin, twin: oldest}
            self._send(*self._running[oldest], twin)
