"""Daemon threads that start on demand and retire when idle."""

from __future__ import annotations

import _thread
import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable

from aioiter._threads.forks import ProcessLocal, process_lock

_IDLE_SECONDS = 0.25


class Pool:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._wanted = threading.Condition(self._lock)
        self._calls: deque[Callable[[], None]] = deque()
        self._threads = self._idle = 0

    def start(self, call: Callable[[], None], most: int = 1) -> None:
        """Have a thread make the call, which must not raise, unless it is already waiting `most` times over."""
        with self._lock:
            if self._calls.count(call) >= most:
                return
            self._calls.append(call)
            self._wanted.notify()
            if len(self._calls) <= self._idle or self._threads >= self.limit:
                return
        threading.Thread(target=self._serve, name="aioiter", daemon=True).start()

    def _serve(self) -> None:
        with self._lock:  # threads count themselves, so that Ctrl-C in `start` cannot spoil the count
            if self._threads >= self.limit:
                return
            self._threads += 1
        while call := self._next_call():
            call()
            del call  # an idle thread keeps nothing alive

    def _next_call(self) -> Callable[[], None] | None:
        with self._lock:
            self._idle += 1
            self._wanted.wait_for(self._calls.__len__, _IDLE_SECONDS)
            self._idle -= 1
            if self._calls:
                return self._calls.popleft()
            self._threads -= 1
            return None


def in_background(call: Callable[[], object]) -> None:
    """For finalisers, which can run on an event loop or under any lock, and so may only start a bare thread."""
    with contextlib.suppress(RuntimeError):  # the interpreter is exiting
        _thread.start_new_thread(call, ())


_pools: ProcessLocal[weakref.WeakValueDictionary[Hashable, Pool]] = ProcessLocal(weakref.WeakValueDictionary)
_pools_lock = process_lock()


def shared_pool(name: Hashable, limit: int) -> Pool:
    """The pool of this name, with room for at least `limit` threads.

    Pools are named after their data. So a hung mount traps a bounded number of threads, however many readers
    and batchers try it, and none that other data needs.
    """
    with _pools_lock():
        pool = _pools().setdefault(name, Pool(limit))
        pool.limit = max(pool.limit, limit)
        return pool
