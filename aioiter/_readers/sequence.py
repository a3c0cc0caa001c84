"""Anything with `__len__` and `__getitem__`."""

from __future__ import annotations

from functools import partial
from typing import Any

from aioiter._core.arguments import integer
from aioiter._readers.reader import Reader
from aioiter._readers.sequence_source import SequenceSource, has_async_items, is_sequence


class SequenceReader(Reader):
    """A PyTorch or Hugging Face data set, an h5py data set, or anything else with `__len__` and `__getitem__`.

    An item is a `Sample`, a `(data, label)` pair or bare data. `__getitems__` is used if there is one.

    Args:
        source: The object. If its `__getitem__` is `async`, items are awaited on the caller's event loop, and only
            awaited calls can read.
        concurrency: How many items are fetched at once. At 1, the source is only ever called from one thread.
    """

    def __init__(self, source: Any, *, concurrency: int = 1) -> None:
        if not is_sequence(source) or isinstance(source, str | bytes):
            raise TypeError(f"source must have __len__ and __getitem__, unlike {type(source).__name__}")
        opening = partial(SequenceSource, source, integer("concurrency", concurrency, 1))
        super().__init__(None, opening, is_async=has_async_items(source))
