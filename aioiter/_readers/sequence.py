"""The user's own object with `__len__` and `__getitem__`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from aioiter._core.arguments import integer
from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._core.columns import KEYS, Columns, Fields
from aioiter._core.errors import FormatError
from aioiter._core.read_plan import ReadPlan
from aioiter._items.samples import SampleOrError, columns_of, kept
from aioiter._processes import worker
from aioiter._readers.data_frames import FrameRows, by_row
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.excerpts import Excerpt, reopened
from aioiter._readers.reader import Reader
from aioiter._readers.source import Source, or_all
from aioiter._threads.awaiting import Permits, await_each
from aioiter._threads.executor import JobQueue, OneThread, executor
from aioiter._threads.forks import ProcessLocal

_USUAL_ITEM_BYTES = 100_000  # Items may be slow rather than large, so jobs stay short even if they prove smaller.


def is_sequence(source: object) -> bool:
    is_iterable_dataset = any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    has_items = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    return has_items and not is_iterable_dataset and not isinstance(source, str | bytes | Mapping)


class SequenceReader(Reader):
    """A PyTorch or Hugging Face data set, an h5py data set, or anything else with `__len__` and `__getitem__`.

    An item is a `Sample`, a `(data, label)` pair, a longer tuple, a dict or a bare value. `__getitems__` is used if
    there is one. An Arrow table or a data frame gives a dict for each row.

    Args:
        source: The object. If its `__getitem__` is `async`, items are awaited on the caller's event loop, and only
            awaited calls can read.
        concurrency: How many items are fetched at once. At 1, the source is only ever called from one thread.
    """

    def __init__(self, source: Any, *, concurrency: int = 1) -> None:
        if not is_sequence(source) and not isinstance(source, Mapping):
            raise TypeError(f"source must have __len__ and __getitem__, unlike {type(source).__name__}")
        opening = partial(SequenceSource, by_row(source), integer("concurrency", concurrency, 1))
        super().__init__(opening, is_async=inspect.iscoroutinefunction(source.__getitem__))
        self._spelling = f"SequenceReader({type(source).__name__})"


class SequenceSource(Source):
    """Items stay the objects that they are until a batch is stacked, so that a transform gets them unchanged."""

    def __init__(self, items: Any, concurrency: int, cancel: CancelToken) -> None:
        self._items, self._concurrency = items, concurrency
        self._is_container = isinstance(items, list | tuple | np.ndarray | FrameRows)
        self._queue = ProcessLocal(OneThread if concurrency == 1 else lambda: JobQueue(executor().waiting, concurrency))
        self._count = self._queue().submit(lambda cancel: len(items)).result(cancel)
        self._types = items.types if isinstance(items, FrameRows) else None
        self._permits = ProcessLocal(partial(Permits, concurrency))
        self._recent_bytes = _USUAL_ITEM_BYTES

    @property
    def known_count(self) -> int:
        return self._count

    def sizes(self, positions: Indices) -> Array:
        return np.full(len(positions), self._recent_bytes)

    def describe(self) -> Description:
        most = 2 * self._concurrency
        return Description(
            partial(Fingerprint, self._count, [], " sequence"),
            most_samples=most,
            plan=ReadPlan("threads", self._concurrency, job_bytes=max(3 << 20, most * _USUAL_ITEM_BYTES)),
            is_portable=lambda: not self._is_container and not inspect.iscoroutinefunction(self._items.__getitem__),
        )

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields == KEYS:
            return Columns({}, or_all(positions, self, cancel))
        return super().read_fields(fields, positions, cancel)

    def excerpt(self, positions: Indices) -> Excerpt | None:
        """Only the user's object can make its items, so all of it travels, unless it is a mere container of them."""
        if self._is_container:
            return None
        return reopened(partial(SequenceSource, self._items, self._concurrency), positions)

    def close(self) -> None:
        self._queue().close()

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if not len(positions):
            return Columns({}, [])
        is_alone = worker.is_worker and self._concurrency == 1  # A worker process has only one thread that reads.
        columns = columns_of(
            _get_share(self._items, positions.tolist(), cancel) if is_alone else self._get(positions, cancel)
        )
        for row in columns.errors:
            columns.keys[row] = int(positions[row])
        columns.roles = columns.roles._replace(types=self._types)
        self._recent_bytes = max(columns.nbytes // len(columns), _USUAL_ITEM_BYTES)
        return columns

    def _get(self, positions: Indices, cancel: CancelToken) -> list[SampleOrError]:
        if inspect.iscoroutinefunction(self._items.__getitem__):
            return await_each(partial(_await_item, self._items), positions.tolist(), self._permits(), cancel)
        shares = np.array_split(positions, min(len(positions), 1 if self._concurrency == 1 else 4 * self._concurrency))
        futures = [self._queue().submit(_get_share, self._items, share.tolist()) for share in shares]
        try:
            return [item for future in futures for item in future.result(cancel)]
        except Cancelled:
            cancel.raise_if_cancelled()
            raise ValueError("the reader is closed") from None
        finally:
            for future in futures:
                future.cancel()


def _get_share(items: Any, positions: list[int], cancel: CancelToken) -> list[SampleOrError]:
    if getattr(items, "__getitems__", None) is not None:
        with contextlib.suppress(FormatError):  # Asking for them one by one shows which are bad.
            several = items.__getitems__(positions)
            if len(several) != len(positions) or isinstance(several, Mapping):
                raise ValueError(f"__getitems__ must return a list of {len(positions)} items, not {several!r:.60}")
            return list(map(kept, several, positions))
    samples: list[SampleOrError] = []
    for position in positions:
        cancel.raise_if_cancelled()
        try:
            samples.append(kept(items[position], position))
        except Exception as error:
            samples.append(_bad_sample(error, position))
    return samples


async def _await_item(items: Any, position: int) -> SampleOrError:
    try:
        return kept(await items[position], position)
    except Exception as error:
        return _bad_sample(error, position)


def _bad_sample(error: Exception, position: int) -> FormatError:
    """Only a `FormatError` is about one sample. Any other is raised."""
    if isinstance(error, FormatError):
        return error
    if isinstance(error, StopIteration | StopAsyncIteration):  # It would look like the end of the epoch.
        raise RuntimeError(f"the source raised {type(error).__name__} for position {position}") from error
    error.add_note(f"The source was asked for position {position}.")
    raise error
