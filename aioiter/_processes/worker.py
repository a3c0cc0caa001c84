"""What a worker process runs. It answers its parent's requests in turn, and never outlives its parent."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from aioiter._core import buffers
from aioiter._processes.arena import Lender, Loan, mapped
from aioiter._processes.messages import dumps, receive, send

_WATCH_SECONDS = 0.2

is_worker = False


def serve(channel: socket.socket, parent: int, load: Callable[[], Callable[[Any], Any]] | None = None) -> None:
    """`load` gives the function to call, if that came with the process. Otherwise the parent sends it."""
    global is_worker
    is_worker = True
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to all, and it is the parent's to handle.
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        lender = _lender(receive(channel)[1])
        function = None
        while True:
            (job, request, returned), descriptors = receive(channel)
            if job is not None:
                load = _loader(job[0], job[1], descriptors)
                function = None
            if lender is not None:
                lender.take_back(returned)
            try:
                assert load is not None
                function = function or load()
                answer = _pack(None if request is None else function(pickle.loads(request)), lender)
            except BaseException as error:
                answer = True, dumps(portable(error)), []
            send(channel, answer)


def _leave_with(parent: int) -> None:
    if (started_by := multiprocessing.parent_process()) and os.getppid() != parent:  # A fork server lies between.
        started_by.join()
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)


def _lender(descriptors: list[int]) -> Lender | None:
    memory = mapped(descriptors[0]) if descriptors else None
    if memory is None:
        return None
    lender = Lender(memory)
    buffers.allocate = lender.allocate
    return lender


def _loader(pickled: bytes, spans: list[tuple[int, int]], descriptors: list[int]) -> Callable[[], Any]:
    """The function's large arrays, such as an index, lie in memory that all workers share."""
    memory = mapped(descriptors[0], private=True) if descriptors else None
    for descriptor in descriptors:
        os.close(descriptor)

    def load() -> Any:
        view = memoryview(memory or b"")
        try:
            return pickle.loads(pickled, buffers=[view[start:end] for start, end in spans])
        except (AttributeError, ImportError) as error:
            raise TypeError(f"a worker process cannot load the transform: {error}") from None

    return load


def _pack(value: Any, lender: Lender | None) -> tuple[bool, bytes, list[Loan]]:
    loans: list[Loan] = []

    def lend(content: memoryview) -> bool:
        loan = None if lender is None else lender.lend(content)
        if loan is not None:
            loans.append(loan)
        return loan is not None

    try:
        return False, dumps(value, lend), loans
    except BaseException:
        if lender is not None:
            lender.take_back([loan[0] for loan in loans])
        raise


def portable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    note = "In the worker process:\n" + "".join(traceback.format_exception(error))
    try:
        copy: BaseException = pickle.loads(dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return copy
