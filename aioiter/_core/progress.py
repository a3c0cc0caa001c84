"""Tell the user of work that may take long. The commands draw a bar, and a program gets one line in its log."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Protocol

PATIENCE_SECONDS = 2.0


class Progress(Protocol):
    def update(self, nbytes: int, /) -> object: ...

    def close(self) -> None: ...


class _LogOnce:
    def __init__(self, what: str, total_bytes: int | None) -> None:
        self._message = what + (f" ({total_bytes / 1e6:,.0f} MB)" if total_bytes else "")
        self._due = time.monotonic() + PATIENCE_SECONDS

    def update(self, nbytes: int) -> None:
        if time.monotonic() > self._due:
            self._due = math.inf
            logging.getLogger("aioiter").warning("%s", self._message)

    def close(self) -> None:
        self._due = math.inf


# The command line replaces this with a function that draws a bar.
begin: Callable[[str, int | None], Progress] = _LogOnce
