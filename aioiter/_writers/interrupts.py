"""Steps that Ctrl-C must not leave half done."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_SIGNALS = signal.SIGINT, signal.SIGTERM


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Python's handlers of Ctrl-C and SIGTERM until the end of the block. They run only on the main thread.

    A second signal is handled at once, in case the storage hangs.
    """
    signals = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers: dict[int, Any] = {each: own for each in signals if callable(own := signal.getsignal(each))}
    waiting: list[int] = []
    puts_off = True

    def put_off(number: int, frame: FrameType | None) -> None:
        nonlocal puts_off
        if puts_off and not waiting:
            waiting.append(number)
        else:
            puts_off = False
            waiting.clear()
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, put_off)
        yield
    finally:
        puts_off = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in waiting:
            signal.raise_signal(number)
