"""Call a function in worker processes, which are spawned at the first call and never outlive their parent."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing.context import SpawnContext
from typing import Any

from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._processes import mailbox

_ATTEMPTS = 4
ADVICE = (
    "With processes=True, define transforms at the top level of a file that can be imported, and not as lambdas or in "
    'a notebook. Put a script\'s own work under `if __name__ == "__main__":`'
)


class _NeverStarted(BrokenProcessPool):
    """The worker died on an earlier call, so its death says nothing about this one."""


class _Worker(SpawnContext):
    """One process in a pool of its own, so that its death disturbs no other. As the pool's context, it learns of it."""

    def __init__(self) -> None:
        self.calls = 0
        self._function: bytes | None = None  # The pickle that it has been sent.
        self._latest: Future[mailbox.Letter] | None = None
        self._lock = threading.Lock()
        self._processes: list[Any] = []
        self._pool = ProcessPoolExecutor(1, self, _prepare_worker)
        self._pool.submit(int)  # This starts it, so that all load their modules side by side.

    def Process(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        self._processes.append(multiprocessing.get_context("spawn").Process(*arguments, **keywords))
        return self._processes[-1]

    def run(self, function: bytes, box: str | None, letter: mailbox.Letter) -> mailbox.Letter:
        """Calls run in turn. None can be cancelled: the worker knows a mailbox by a number that would be used again."""
        try:
            with self._lock:
                earlier, news = self._latest, None if self._function is function else function
                future = self._latest = self._pool.submit(_serve, news, box, letter)
                self._function = function
            return future.result()
        except BrokenProcessPool:
            if earlier is not None and earlier.exception():
                raise _NeverStarted from None
            raise

    def kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(AttributeError, ValueError):  # It has not started yet, or is gone.
                process.kill()


class WorkerProcesses:
    """Any thread may call. A call goes to the least busy worker, and is made again if that one dies."""

    def __init__(self, count: int) -> None:
        self._workers: list[_Worker | None] = [None] * count
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _kill_all, self._workers, os.getpid())
        _all.add(self)

    def call(self, function: bytes, arguments: tuple[Any, ...], cancel: CancelToken) -> Any:
        """`function` is a pickle, which a worker is sent only when it has another."""
        deaths = 0
        while deaths < _ATTEMPTS:
            cancel.raise_if_cancelled()
            with mailbox.open_mailbox() as box:
                letter, worker = mailbox.put(box, arguments), self._take_worker()
                try:
                    is_error, value = mailbox.take(box, worker.run(function, box, letter))
                except BrokenProcessPool as error:
                    deaths += not isinstance(error, _NeverStarted)
                    with self._lock:
                        self._workers[:] = [None if each is worker else each for each in self._workers]
                    continue
                finally:
                    with self._lock:
                        worker.calls -= 1
            cancel.raise_if_cancelled()
            if is_error:
                raise value
            return value
        raise RuntimeError(
            f"worker processes died {_ATTEMPTS} times on one batch: the transform crashes, runs out of memory, or "
            f"cannot be imported. {ADVICE}"
        )

    def _take_worker(self) -> _Worker:
        with self._lock:
            if not self.close.alive:
                raise Cancelled
            self._workers[:] = workers = [worker or _Worker() for worker in self._workers]
            worker = min(workers, key=lambda each: each.calls)
            worker.calls += 1
        if not self.close.alive:  # It was closed while they started.
            _kill_all(self._workers, os.getpid())
        return worker


def _kill_all(workers: list[_Worker | None], owner: int) -> None:
    for worker in filter(None, workers if os.getpid() == owner else []):
        worker.kill()


_all: weakref.WeakSet[WorkerProcesses] = weakref.WeakSet()
is_exiting = threading.Event()


def _before_pools_are_joined() -> None:
    is_exiting.set()
    for processes in list(_all):
        processes.close()


# The pools wait for their work before `atexit` runs, so a hung transform would hang the exit. They use this hook too.
with contextlib.suppress(RuntimeError):
    threading._register_atexit(_before_pools_are_joined)  # type: ignore[attr-defined]

# What follows runs in a worker.
_function: list[bytes | Callable[..., Any]] = []


def _prepare_worker() -> None:
    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to all, and it is the parent's to handle.
    threading.Thread(target=leave_with_parent, daemon=True).start()


def _serve(function: bytes | None, box: str | None, letter: mailbox.Letter) -> mailbox.Letter:
    _function[:] = _function if function is None else [function]
    try:
        if isinstance(call := _function[0], bytes):
            try:
                call = _function[0] = pickle.loads(call)
            except (AttributeError, ImportError) as error:
                raise TypeError(f"a worker process cannot load the transform ({error}). {ADVICE}") from None
        return mailbox.put(box, (False, call(*mailbox.take(box, letter))))
    except BaseException as error:
        return mailbox.put(box, (True, _portable(error)))


def _portable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    note = "In the worker process:\n" + "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return copy
