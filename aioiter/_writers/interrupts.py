"""Steps that Ctrl-C must not leave half done."""

from __future__ import annotations

from collections.abc import Callable

# A program's handler of SIGTERM usually raises the second.
INTERRUPTS = KeyboardInterrupt, SystemExit


def to_the_end(step: Callable[[], object]) -> None:
    """If `step` is interrupted, take it again before the interrupt goes on. It must be safe to repeat from any point.

    Another Ctrl-C ends the repeat, in case the storage hangs.
    """
    try:
        step()
    except INTERRUPTS:
        step()
        raise
