"""Iterators over other iterators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._threads.bridge import wait_for
from aioiter._threads.executor import OneThread
from aioiter._threads.forks import ProcessLocal
from aioiter._threads.future import Future
from aioiter.mx._protocol import DataBatch, DataDesc, WholeBatches, usual_layout


class ResizeIter(WholeBatches):
    """Exactly `size` batches an epoch, resetting `data_iter` whenever that ends."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    @property
    def provide_data(self) -> Any:
        return self.data_iter.provide_data

    @property
    def provide_label(self) -> Any:
        return self.data_iter.provide_label

    def _next_batch(self) -> Any:
        if self.cur == self.size:
            raise StopIteration
        batch = _next_or_none(self.data_iter)
        if batch is None:
            self.data_iter.reset()
            batch = self.data_iter.next()
        self.cur += 1
        return batch

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()


class PrefetchingIter(WholeBatches):
    """Runs each iterator one batch ahead on a thread, and joins their data and their labels."""

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = list(iters) if isinstance(iters, list | tuple) else [iters]
        if not self.iters or any(names and len(names) != len(self.iters) for names in (rename_data, rename_label)):
            raise ValueError("PrefetchingIter needs one or more iterators and, to rename, a dict for each")
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(getattr(self.iters[0], "batch_size", 0) or self.provide_data[0].shape[0])
        self._threads = ProcessLocal(partial(_threads, len(self.iters)))
        self._ahead: ProcessLocal[dict[int, Future[Any]]] = ProcessLocal(dict)

    @property
    def provide_data(self) -> list[DataDesc]:
        return _renamed([each.provide_data for each in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return _renamed([each.provide_label for each in self.iters], self.rename_label)

    def _fetches(self) -> list[Future[Any]]:
        ahead = self._ahead()
        for number, (inner, thread) in enumerate(zip(self.iters, self._threads(), strict=True)):
            if number not in ahead:
                ahead[number] = thread.submit(_next_or_none, inner)
        return [ahead[number] for number in range(len(self.iters))]

    def _next_batch(self) -> DataBatch:
        batches = []
        for number, fetch in enumerate(self._fetches()):
            try:
                batches.append(fetch.result())
            except Exception:
                del self._ahead()[number]  # The next call asks this one again.
                raise
        if all(batch is None for batch in batches):
            raise StopIteration
        if any(batch is None or batch.pad != batches[0].pad for batch in batches):
            raise AssertionError("the iterators disagree on the number of batches, or on a batch's pad")
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or ()]
        provide_data = _renamed(self._descriptors(batches, "provide_data"), self.rename_data)
        provide_label = _renamed(self._descriptors(batches, "provide_label"), self.rename_label)
        first = batches[0]
        joined = DataBatch(data, label, first.pad, first.index, first.bucket_key, provide_data, provide_label)
        self._ahead().clear()
        self._fetches()
        return joined

    def _descriptors(self, batches: list[Any], name: str) -> list[Any]:
        """Each batch's descriptors of this name, or its iterator's if the batch has none."""
        pairs = zip(batches, self.iters, strict=True)
        return [getattr(batch, name, None) or getattr(inner, name) for batch, inner in pairs]

    def reset(self) -> None:
        for fetch in self._ahead().values():
            fetch.wait()
        self._ahead().clear()
        for inner in self.iters:
            inner.reset()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        for fetch in self._fetches():
            await wait_for(fetch)
        if not self.iter_next():
            raise StopAsyncIteration
        return self._current


def _threads(count: int) -> list[OneThread]:
    return [OneThread() for _ in range(count)]


def _next_or_none(inner: Any, cancel: CancelToken | None = None) -> Any:
    try:
        return inner.next()
    except StopIteration:
        return None


def _renamed(lists: list[Any], renames: Sequence[Mapping[str, str]] | None) -> list[DataDesc]:
    return [
        DataDesc(
            names.get(each[0], each[0]),
            each[1],
            getattr(each, "dtype", np.float32),
            getattr(each, "layout", usual_layout(len(each[1]))),
        )
        for descriptors, names in zip(lists, renames or [{}] * len(lists), strict=True)
        for each in descriptors or ()
    ]
