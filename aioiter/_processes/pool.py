"""Call a function in worker processes. Any thread may call, and a worker's death costs no call."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from aioiter._core.buffers import SMALLEST_BYTES
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._processes import arena
from aioiter._processes.messages import dumps, receive, send
from aioiter._threads.executor import in_background
from aioiter._threads.future import Future

_ATTEMPTS = 4
_WATCH_MILLISECONDS = 500
_START = (
    "import socket, sys; sys.path[:] = sys.argv[3:]; from aioiter._processes.worker import serve; "
    "serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))"
)
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Process(Protocol):
    def kill(self) -> None: ...

    def wait(self) -> object: ...

    def poll(self) -> int | None:
        """None while it runs."""


class Launcher:
    """Starts a fresh Python, which imports only what the function needs, and never the user's script."""

    passes_function = False  # Whether a process has the function from its start, and so must end when that changes.
    is_persistent = False  # Whether such a process serves every epoch all the same.
    batches_ahead: int | None = None  # How many the processes may make ahead between them, if the user has said.
    seed = 0  # It is mixed into the seeds of the processes' global generators.

    def begin_epoch(self, epoch: int) -> None:
        """The processes that start from now on are for this epoch."""

    def start(self, channel: socket.socket, number: int, function: Callable[[Any], Any]) -> Process:
        command = [sys.executable, "-c", _START, str(channel.fileno()), str(os.getpid()), *map(str, sys.path)]
        environment = _ONE_THREAD | dict(os.environ)
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[channel.fileno()], env=environment)


class Shipment:
    """A function for the workers. Its large arrays are copied once, into memory that they all map."""

    def __init__(self, function: Callable[[Any], Any], *, pickles: bool) -> None:
        self.function = function
        self.message: tuple[bytes, list[tuple[int, int]]] | None = None
        self.descriptors: list[int] = []
        if pickles:
            self._pickle(arena.nameless_file(0))

    def _pickle(self, descriptor: int | None) -> None:
        spans: list[tuple[int, int]] = []
        if descriptor is None:
            self.message = dumps(self.function), spans
            return
        weakref.finalize(self, os.close, descriptor)
        with open(descriptor, "wb", closefd=False) as file:

            def set_aside(content: memoryview) -> bool:
                if content.nbytes < SMALLEST_BYTES:
                    return False
                start = file.seek(-file.tell() % 64, os.SEEK_CUR)
                spans.append((start, start + file.write(content)))
                return True

            self.message = dumps(self.function, set_aside), spans
        self.descriptors = [descriptor] if spans else []


class CannotSend(TypeError):
    """Some part of a request cannot be pickled."""


class _Died(Exception):
    """The argument says whether the worker had got to this call."""


class _Worker:
    """One process. Calls are answered in turn, and each caller receives its own answer."""

    def __init__(self, launcher: Launcher, number: int, shipment: Shipment) -> None:
        self.calls = 0
        self._shipment = shipment if launcher.passes_function else None  # The function that the process has now.
        self._sending = threading.Lock()
        self._latest: Future[bool] = Future()  # Whether the latest call has been answered.
        self._latest.set_result(True)
        self._channel, theirs = socket.socketpair()
        weakref.finalize(self, self._channel.close)
        self._channel.settimeout(None)
        with theirs:
            theirs.settimeout(None)
            self._process = launcher.start(theirs, number, shipment.function)
        descriptor = arena.nameless_file(arena.ARENA_BYTES)
        memory = arena.mapped(descriptor)
        self._borrower = None if memory is None else arena.Borrower(memory)
        with contextlib.suppress(OSError):  # If it has died already, the first call finds out.
            send(self._channel, None, [] if descriptor is None or memory is None else [descriptor])
        if descriptor is not None:
            os.close(descriptor)

    def call(self, shipment: Shipment, request: bytes | None) -> Any:
        answered: Future[bool] = Future()
        try:
            with self._sending:
                earlier, self._latest = self._latest, answered
                with contextlib.suppress(OSError):
                    self._send(shipment, request)
            if not earlier.result():
                raise _Died(False)
            is_error, content, buffers = self._receive()
            answered.set_result(True)
        finally:
            answered.set_result(False)
        value = pickle.loads(content, buffers=buffers)
        if is_error:
            raise value
        return value

    def _send(self, shipment: Shipment, request: bytes | None) -> None:
        is_new, self._shipment = shipment is not self._shipment, shipment
        returned = [] if self._borrower is None else self._borrower.returned()
        message = shipment.message if is_new else None, request, returned
        send(self._channel, message, shipment.descriptors if is_new else [])

    def _receive(self) -> tuple[bool, bytes, list[Any]]:
        waiter = select.poll()
        waiter.register(self._channel, select.POLLIN)
        try:
            while not waiter.poll(_WATCH_MILLISECONDS):
                if self._process.poll() is not None:  # Some other process has inherited its end of the socket.
                    raise EOFError
            (is_error, content, loans), _ = receive(self._channel)
        except (EOFError, OSError):
            raise _Died(True) from None
        return is_error, content, [self._borrower.borrow(loan) for loan in loans if self._borrower]

    def kill(self) -> None:
        """This never blocks."""
        self._process.kill()
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        in_background(self._bury)

    def _bury(self) -> None:
        self._process.wait()
        with self._sending:
            latest, self._latest = self._latest, Future()
            self._latest.set_result(False)
        latest.wait()  # An answer that is still being received must keep its memory.
        if self._borrower is not None:
            self._borrower.lender_is_gone()


class WorkerProcesses:
    """Processes that start at the first call. A call goes to the least busy one, and is repeated if that one dies."""

    def __init__(self, count: int, launcher: Launcher) -> None:
        self._launcher = launcher
        self._workers: list[_Worker | None] = [None] * count
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _kill_all, self._workers, os.getpid())

    def call(self, shipment: Shipment, request: Any, cancel: CancelToken) -> Any:
        """With None for the request, the worker only loads the function."""
        try:
            pickled = None if request is None else dumps(request)
        except (TypeError, AttributeError, RuntimeError, pickle.PicklingError) as error:
            raise CannotSend(f"the samples cannot be sent to a worker process: {error}") from None
        deaths = 0
        while deaths < _ATTEMPTS:
            cancel.raise_if_cancelled()
            worker = self._take_worker(shipment)
            try:
                return worker.call(shipment, pickled)
            except _Died as death:
                deaths += death.args[0]
                self._forget(worker)
            finally:
                with self._lock:
                    worker.calls -= 1
        raise RuntimeError(f"worker processes died {_ATTEMPTS} times on one batch: it crashes them, or memory runs out")

    def _take_worker(self, shipment: Shipment) -> _Worker:
        with self._lock:
            if not self.close.alive:
                raise Cancelled
            for number, worker in enumerate(self._workers):
                self._workers[number] = worker or _Worker(self._launcher, number, shipment)
            chosen = min(filter(None, self._workers), key=lambda each: each.calls)
            chosen.calls += 1
        if not self.close.alive:  # It was closed while they started.
            _kill_all(self._workers, os.getpid())
        return chosen

    def _forget(self, worker: _Worker) -> None:
        with self._lock:
            if worker in self._workers:
                self._workers[self._workers.index(worker)] = None
                worker.kill()


def _kill_all(workers: list[_Worker | None], owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's workers alone.
        for worker in filter(None, workers):
            worker.kill()
