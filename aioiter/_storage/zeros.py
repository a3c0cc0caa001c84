"""A mount that is restarting may answer a read with zeros, and a cache may keep them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_START, _RUN = bytes(16), bytes(512)


def past_zeros(attempt: Callable[[bool], tuple[T, Iterable[bytes]]]) -> T:
    """Read and parse. If the bytes that are in doubt hold zeros, do that once more, past every cache.

    `attempt` is told whether to read afresh. It returns its result, and any bytes that did not parse.
    """
    result, doubted = attempt(False)
    has_zeros = any(stored and (_START.startswith(stored[:16]) or _RUN in stored) for stored in doubted)
    return attempt(True)[0] if has_zeros else result
