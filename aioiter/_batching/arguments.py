"""Turn a batcher's `shuffle` and `source` into the things that the engine works with."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from aioiter._batching.one_pass_source import check_one_pass
from aioiter._core.arguments import shown
from aioiter._core.protocols import Order
from aioiter._order.buffer import BufferShuffle
from aioiter._order.function import FunctionOrder
from aioiter._order.plain import ExactShuffle, Unshuffled
from aioiter._readers.reader import Reader
from aioiter._readers.sequence import SequenceReader
from aioiter._readers.sequence_source import is_sequence


def choose_order(shuffle: Any) -> tuple[Order, int | None]:
    """The order and, for a `BufferShuffle`, which mixes samples as they arrive, the size of its buffer."""
    if hasattr(shuffle, "arrange") and not isinstance(shuffle, type):
        return shuffle, None
    if isinstance(shuffle, BufferShuffle):
        return Unshuffled(), shuffle.size
    if callable(shuffle) and not isinstance(shuffle, type):
        return FunctionOrder(shuffle), None
    if hasattr(shuffle, "__len__") or shuffle not in (True, False):
        raise ValueError(
            f"shuffle must be True, False, an order such as BlockShuffle(), or a function, not {shown(shuffle)}"
        )
    return ExactShuffle() if shuffle else Unshuffled(), None


def choose_source(source: Any, order: Order) -> Any:
    if not isinstance(source, Reader):
        can_be_iterated = order.sequential and isinstance(source, Iterable | AsyncIterable)
        if is_sequence(source) and not can_be_iterated and not isinstance(source, str | bytes | Mapping):
            return SequenceReader(source)
        check_one_pass(source)
        if not order.sequential:
            raise ValueError(
                "a one-pass source can only be shuffled by BufferShuffle(size); other shuffles need a reader"
            )
    return source
