"""What the writers of record files share: their states, and safety under threads and forks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self, TypeVar

from aioiter._core.errors import warn
from aioiter._writers.interrupts import uninterrupted
from aioiter._writers.shards import Output

T = TypeVar("T")

OPEN, CLOSED, ABORTED, FAILED = "open", "closed", "aborted", "broken by an earlier failure, so nothing was written"


class Writer:
    """Threads may share a writer. A forked child may not use its parent's, and leaves it unharmed."""

    def __init__(self, output: Output) -> None:
        self._path, self._output = output.path, output
        self._if_forgotten = weakref.finalize(self, _rescue, output, os.getpid())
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
                self._if_forgotten.detach()

    def abort(self) -> None:
        """Throw away what was written. After `close()` this does nothing."""
        self._stop(ABORTED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        try:
            if kind is None and self._state != ABORTED:
                self.close()
        finally:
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
            with self._lock, uninterrupted():
                self._state = state if self._state == OPEN else self._state
                self._if_forgotten.detach()
                self._output.discard()


def finish(writer: Writer) -> None:
    """Do all of `close()` but the renames. No record may follow."""
    writer._guarded(writer._output.finish)


def _rescue(output: Output, owner: int) -> None:
    """Set aside an unclosed writer's files. They may be incomplete, so they get no real names, but may be costly."""
    if os.getpid() != owner:
        return
    try:
        if output.count:
            warn(
                f"the writer of {output.path} was never closed, so that was not written. Its {output.count:,} records "
                f"are in {output.set_aside()}. Use a `with` block, or call close()"
            )
    except OSError as error:
        warn(f"the writer of {output.path} was never closed, and its records could not be kept: {error}")
    finally:
        output.discard()
