"""Get the daemon threads out of other libraries before the interpreter stops.

Python ends a daemon thread where it next wants the GIL. Inside a C++ library such as PyTorch, that aborts the process.
So the exit raises `SystemExit` in each thread that is at work, and waits for those that compute. One that is blocked,
as on a hung mount, is left behind: if it ever wakes, it meets the exception first.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

_GRACE_SECONDS = 0.1  # Most jobs notice within this that they are cancelled.
_QUIET_SECONDS = 0.4
_MOST_SECONDS = 60.0


@dataclass
class _Thread:
    cpu_seconds: Callable[[], float]
    may_stop: bool = True  # False while it cleans up, which the exit must not interrupt.


class AtWork:
    """A thread is at work within `with`."""

    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = {}
        self._expected: list[None] = []  # Its length is a counter that needs no lock.

    def expect(self) -> None:
        """A thread has been given a job, and is about to be at work."""
        self._expected.append(None)

    def cancel_expectation(self) -> None:
        self._expected.pop()

    def __enter__(self) -> _Thread:
        ident, clock = threading.get_ident(), time.process_time
        if hasattr(time, "pthread_getcpuclockid"):
            clock = partial(_seconds_of, time.pthread_getcpuclockid(ident))
        thread = self._threads[ident] = _Thread(clock)
        self.cancel_expectation()
        return thread

    def __exit__(self, *exc_info: object) -> None:
        del self._threads[threading.get_ident()]

    def stop(self) -> None:
        self._wait(_GRACE_SECONDS)
        for ident, thread in self._threads.copy().items():
            if thread.may_stop:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))
        deadline = time.monotonic() + _MOST_SECONDS
        while self._threads and time.monotonic() < deadline:
            before = {ident: thread.cpu_seconds() for ident, thread in self._threads.copy().items()}
            self._wait(_QUIET_SECONDS)
            used = [thread.cpu_seconds() - before.get(ident, 0) for ident, thread in self._threads.copy().items()]
            if max(used, default=0) < _QUIET_SECONDS / 50:
                return

    def _wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (self._expected or self._threads) and time.monotonic() < end:
            time.sleep(0.002)


def _seconds_of(clock: int) -> float:
    try:
        return time.clock_gettime(clock)
    except OSError:  # The thread has ended.
        return 0
