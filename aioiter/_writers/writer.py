"""What the writers of record files share: their states, and safety under threads and forks."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from aioiter._core.arguments import local_path

T = TypeVar("T")

OPEN, CLOSED, ABORTED, FAILED = "open", "closed", "aborted", "broken by an earlier failure, so nothing was written"


def output_path(name: str, value: Any) -> str:
    """An absolute path, so that a later change of the working folder changes nothing."""
    path = local_path(name, value)
    # The kernel knows the working folder without I/O, so this is safe on an event loop too.
    return path if os.path.isabs(path) else os.path.join(os.fsdecode(os.getcwdb()), path)


class Output(Protocol):
    """The files of one data set. They are made when the first record comes, and appear on `commit`."""

    def append(self, record: Any) -> None: ...

    def commit(self) -> None: ...

    def discard(self) -> None: ...


class Writer:
    """Threads may share a writer. A forked child may not use its parent's, and leaves it unharmed."""

    def __init__(self, path: str, output: Output) -> None:
        self._path, self._output = path, output
        self._state, self._owner = OPEN, os.getpid()
        self._lock = threading.RLock()

    def close(self) -> None:
        """Complete the files. Raises if a write failed or the writer was aborted, since nothing will then appear."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if self._state != CLOSED:
                self._require_open()
                self._guarded(self._output.commit)
                self._state = CLOSED

    def abort(self) -> None:
        """Throw away what was written. After `close()` this does nothing."""
        self._stop(ABORTED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        if kind is None and self._state != ABORTED:
            self.close()
        self.abort()

    def _write(self, prepare: Callable[[], T]) -> T:
        """If `prepare` raises, the writer is as it was."""
        self._require_open()
        with self._lock:
            self._require_open()
            record = prepare()
            self._guarded(self._output.append, record)
        return record

    def _require_open(self) -> None:
        if os.getpid() != self._owner:
            raise RuntimeError(f"the writer of {self._path} belongs to the parent process; give each process a file")
        if self._state != OPEN:
            raise ValueError(f"the writer of {self._path} is {self._state}")

    def _guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except BaseException:
            self._stop(FAILED)
            raise

    def _stop(self, state: str) -> None:
        if os.getpid() == self._owner:
            with self._lock:
                self._state = state if self._state == OPEN else self._state
                self._output.discard()
