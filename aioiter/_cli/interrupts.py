"""When Ctrl-C and SIGTERM stop a command: at once, unless its outputs are just getting their names."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Iterator
from types import FrameType

from aioiter._writers.interrupts import uninterrupted


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM raise `KeyboardInterrupt` too, and raise that again if it lands in a finaliser, which drops it."""

    def on_dropped(dropped: sys.UnraisableHookArgs) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            sys.setprofile(_interrupt_next_call)  # Whatever this hook raised would be dropped as well.
        else:
            hook(dropped)

    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    hook, sys.unraisablehook = sys.unraisablehook, on_dropped
    try:
        yield
    finally:
        sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, handler)


def _interrupt_next_call(frame: FrameType, event: str, argument: object) -> None:
    """Python removes a profile function that raises, so this happens once."""
    if event == "call":
        raise KeyboardInterrupt


@contextlib.contextmanager
def together() -> Iterator[contextlib.ExitStack]:
    """Writers that are entered on this stack get their names at the end of the block, and none after an exception.

    The block should finish each of them, so that a full disk shows before the first one has replaced anything.
    """
    with contextlib.ExitStack() as last, contextlib.ExitStack() as outputs:
        yield outputs
        last.enter_context(uninterrupted())
