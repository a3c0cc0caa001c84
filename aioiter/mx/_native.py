"""What the iterators that MXNet implements in C++ have in common."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, ParamSpec, Self

import aioiter
from aioiter.mx._converting import ConvertingBatcher
from aioiter.mx._errors import as_mxnet_errors
from aioiter.mx._protocol import DataBatch, WholeBatches

P = ParamSpec("P")

_TUNING = "prefetch_buffer ctx verbose silent device_id shuffle_chunk_size shuffle_chunk_seed preprocess_threads"
_TAKES_TEXT = re.compile(r"path_.*|.*(_name|_csv|_mode|layout|dtype)|image|label|mean_img|rotate_list|aug_seq|ctx")
_WORDS = {"true": True, "false": False, "none": None}


class NativeIter(WholeBatches):
    """A batcher's batches, as a subclass converts them. The getters give arrays, and at first show the first batch."""

    def __init__(self, batcher: ConvertingBatcher) -> None:
        super().__init__(batcher.batch_size)
        self._batcher = batcher

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        raise NotImplementedError

    def _next_batch(self) -> DataBatch:
        try:
            return self._batcher.next_as(self._convert)
        except Exception:  # Leaving a `with` after the batch has been taken would give Ctrl-C a chance to lose it.
            with as_mxnet_errors():
                raise

    def _batch(self) -> aioiter.DataBatch:
        with as_mxnet_errors():
            if self._current is None and (first := self._batcher.peek()) is not None:
                self._current = self._convert(first)
        return super()._batch()

    def getdata(self) -> Any:
        """The current batch's data."""
        return self._batch().data[0]

    def getlabel(self) -> Any:
        """The current batch's labels."""
        return self._batch().label[0]

    def reset(self) -> None:
        self._batcher.reset()
        self._current = None

    def hard_reset(self) -> None:
        """Start a new epoch."""
        self._batcher.set_epoch(self._batcher.epoch + 1)
        self._current = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> DataBatch:
        with as_mxnet_errors():
            self._current = batch = await self._batcher.anext_as(self._convert)
        return batch


def native_keywords(init: Callable[P, None]) -> Callable[P, None]:
    """MXNet passed every value to C++ as text, so "False" and "(3, 8, 8)" mean what they spell."""

    @functools.wraps(init)
    def parsing(*args: P.args, **kwargs: P.kwargs) -> None:
        with as_mxnet_errors():
            given: Any = kwargs | parsed(kwargs, inspect.signature(init).parameters)
            init(*args, **given)

    return parsing


def parsed(keywords: Mapping[str, Any], known: Container[str]) -> dict[str, Any]:
    """The known keywords alone, since the text of any other may be anything."""
    return {name: _value(name, value) for name, value in keywords.items() if name in known}


def _value(name: str, value: Any) -> Any:
    if not isinstance(value, str) or _TAKES_TEXT.fullmatch(name):
        return value
    try:
        return _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise ValueError(f"{name} must be a number, a tuple, true or false, not {value!r}") from None


def warn_of_unknown(owner: object, given: Iterable[str], also_ignored: str = "") -> None:
    """Keywords that only tuned MXNet's internals pass in silence."""
    if unknown := [name for name in given if name not in f"{_TUNING} {also_ignored}".split()]:
        warnings.warn(f"{type(owner).__name__} ignores {', '.join(unknown)}, as MXNet did", stacklevel=4)
