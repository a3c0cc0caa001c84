"""Call the user's functions one at a time, since they may share what is not safe for threads, such as a tokenizer.

A call takes two turns: that of the consumer that it serves, so that the functions of one batcher or pass never overlap,
and then that of the function, which all consumers share. A function that reads another reader is a consumer of its own,
so it never waits for itself.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._threads.forks import ProcessLocal, process_lock

T = TypeVar("T")


class Consumer:
    """A batcher, a pass or a loop. If its user has asked for several `workers`, their calls may overlap."""

    def __init__(self, workers: int | None = None) -> None:
        self.turn = threading.RLock() if workers in (None, 1) else None

    def serve(self, work: Callable[[CancelToken], T], cancel: CancelToken) -> T:
        """Do some work for it on this thread."""
        before = _serving.set((self, cancel))
        try:
            return work(cancel)
        finally:
            _serving.reset(before)


_serving: ContextVar[tuple[Consumer | None, CancelToken]] = ContextVar("serving", default=(None, NEVER_CANCELLED))


class UserFunction:
    """A function, and how many calls of it may run at once. `workers` overrides what a consumer says."""

    def __init__(self, function: Callable[..., Any], workers: int | None = None) -> None:
        self.function, self.workers = function, workers
        self._turn = ProcessLocal(partial(_new_turn, function, workers))

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.function, self.workers)

    @contextlib.contextmanager
    def turn(self) -> Iterator[Callable[..., Any]]:
        """Gives the function. Take this once for a run of rows, as handing it to another thread takes a while."""
        consumer, cancel = _serving.get()
        with contextlib.ExitStack() as held:
            if consumer and consumer.turn and self.workers in (None, 1):
                held.enter_context(cancel.holding(consumer.turn))
            if self.workers or not consumer or consumer.turn:
                held.enter_context(cancel.holding(self._turn()))
            cancel.raise_if_cancelled()
            yield self.function


# An entry lasts only while a `UserFunction` keeps its owner alive, so an id is never that of another object.
_turns: ProcessLocal[weakref.WeakValueDictionary[Any, threading.RLock]] = ProcessLocal(weakref.WeakValueDictionary)
_turns_lock = process_lock()


def _new_turn(function: Any, workers: int | None) -> threading.RLock | threading.Semaphore:
    """Each look-up of a method makes a new object, so a method goes by its owner and its name."""
    if workers is not None and workers > 1:
        return threading.Semaphore(workers)
    while isinstance(function, partial):
        function = function.func
    key = (id(function.__self__), function.__name__) if inspect.ismethod(function) else (id(function), "__call__")
    with _turns_lock():
        return _turns().setdefault(key, threading.RLock())
