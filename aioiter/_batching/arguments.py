"""Turn a batcher's `shuffle` and `source` into the things that the engine works with."""

from __future__ import annotations

from typing import Any

from aioiter._batching.one_pass_source import check_one_pass
from aioiter._core.protocols import Order
from aioiter._order.buffer import BufferShuffle
from aioiter._order.plain import ExactShuffle, Unshuffled
from aioiter._readers.reader import Reader


def choose_order(shuffle: Any) -> tuple[Order, int | None]:
    """The order and, for a `BufferShuffle`, which mixes samples as they arrive, the size of its buffer."""
    if hasattr(shuffle, "arrange") and not isinstance(shuffle, type):
        return shuffle, None
    if isinstance(shuffle, BufferShuffle):
        return Unshuffled(), shuffle.size
    if hasattr(shuffle, "__len__") or shuffle not in (True, False):
        raise ValueError(f"shuffle must be True, False, or an order such as BlockShuffle(), not {shuffle!r:.60}")
    return ExactShuffle() if shuffle else Unshuffled(), None


def choose_source(source: Any, order: Order) -> Any:
    if not isinstance(source, Reader):
        check_one_pass(source)
        if not order.sequential:
            raise ValueError(
                "a one-pass source can only be shuffled by BufferShuffle(size); other shuffles need a reader"
            )
    return source
