"""The `Source` for the user's own object with `__len__` and `__getitem__`."""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import anyio
import numpy as np
from anyio.lowlevel import current_token

from aioiter._core.arrays import Array, Indices
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._core.columns import Columns, SampleOrError
from aioiter._core.errors import FormatError
from aioiter._core.excerpts import Excerpt, reopened
from aioiter._core.protocols import Fingerprint, Source
from aioiter._core.read_plan import ReadPlan
from aioiter._core.samples import as_sample
from aioiter._readers.labels import KeptLabels, read_labels
from aioiter._threads.bridge import load_anyio
from aioiter._threads.executor import JobQueue, OneThread, executor
from aioiter._threads.forks import ProcessLocal

_USUAL_ITEM_BYTES = 100_000  # Items may be slow rather than large, so jobs stay short even if they prove smaller.


def is_sequence(source: object) -> bool:
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def has_async_items(source: object) -> bool:
    return inspect.iscoroutinefunction(getattr(source, "__getitem__", None))


class SequenceSource(Source):
    """Items stay the objects that they are until a batch is laid out, so that a transform gets them unchanged."""

    def __init__(self, items: Any, concurrency: int, cancel: CancelToken) -> None:
        self._items, self._concurrency = items, concurrency
        self._queue = ProcessLocal(OneThread if concurrency == 1 else lambda: JobQueue(executor().waiting, concurrency))
        self._count = self._queue().submit(lambda cancel: len(items)).result(cancel)
        self._recent_bytes = _USUAL_ITEM_BYTES
        self._labels = KeptLabels()
        self._limits: weakref.WeakValueDictionary[object, _Limit] = weakref.WeakValueDictionary()

    @property
    def known_count(self) -> int:
        return self._count

    @property
    def sample_bytes(self) -> int:
        return _USUAL_ITEM_BYTES

    def sizes(self, positions: Indices) -> Array:
        return np.full(len(positions), self._recent_bytes)

    @property
    def plan(self) -> ReadPlan:
        return ReadPlan("threads", self._concurrency, job_bytes=max(3 << 20, 2 * self._concurrency * _USUAL_ITEM_BYTES))

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self._count, [], " sequence")

    def labels(self, positions: Indices | None, cancel: CancelToken) -> dict[str, Array]:
        return self._labels.get(self._count, positions, partial(read_labels, self, cancel=cancel))

    def excerpt(self, positions: Indices) -> Excerpt:
        """Only the user's object can make its items, so all of it travels, unless it is a mere container of them."""
        if isinstance(self._items, list | tuple | np.ndarray):
            return super().excerpt(positions)
        return reopened(partial(SequenceSource, self._items, self._concurrency), positions)

    def close(self) -> None:
        self._queue().close()

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        if not len(positions):
            return Columns({}, {}, [])
        get = self._await_items if has_async_items(self._items) else self._get_items
        columns = Columns.from_samples(get(positions, cancel))
        for row in columns.errors:
            columns.keys[row] = int(positions[row])
        self._recent_bytes = max(columns.nbytes // len(columns), _USUAL_ITEM_BYTES)
        return columns

    def _get_items(self, positions: Indices, cancel: CancelToken) -> list[SampleOrError]:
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

    def _await_items(self, positions: Indices, cancel: CancelToken) -> list[SampleOrError]:
        if cancel.event_loop is None:
            raise TypeError("the source is async, so it cannot be used from plain code; use `await` or `async for`")
        found: dict[int, SampleOrError | Exception] = {}  # It outlives a cancelled wait, whose items are not lost.
        cancel.event_loop.call(partial(self._gather, positions.tolist(), found), cancel)
        for item in (found[row] for row in sorted(found)):
            if isinstance(item, Exception) and not isinstance(item, FormatError):
                raise item
        return [found[row] for row in range(len(positions))]  # type: ignore[misc]

    async def _gather(self, positions: list[int], found: dict[int, SampleOrError | Exception]) -> None:
        await load_anyio()
        limit = self._limits.setdefault(current_token(), _Limit(self._concurrency))
        rows = iter([row for row in range(len(positions)) if row not in found])

        async def work() -> None:
            for row in rows:
                async with limit.permits:
                    try:
                        found[row] = as_sample(await self._items[positions[row]], positions[row])
                    except Exception as error:
                        found[row] = _with_context(error, positions[row])

        async with anyio.create_task_group() as tasks:
            for _ in range(min(self._concurrency, len(positions))):
                tasks.start_soon(work)


class _Limit:
    """Bounds the items that all the callers on one event loop await at once."""

    def __init__(self, concurrency: int) -> None:
        self.permits = anyio.Semaphore(concurrency)


def _get_share(items: Any, positions: list[int], cancel: CancelToken) -> list[SampleOrError]:
    if getattr(items, "__getitems__", None) is not None:
        with contextlib.suppress(FormatError):  # Asking for them one by one shows which are bad.
            several = items.__getitems__(positions)
            if len(several) != len(positions) or isinstance(several, Mapping):
                raise ValueError(f"__getitems__ must return a list of {len(positions)} items, not {several!r:.60}")
            return list(map(as_sample, several, positions))
    samples: list[SampleOrError] = []
    for position in positions:
        cancel.raise_if_cancelled()
        try:
            samples.append(as_sample(items[position], position))
        except FormatError as error:
            samples.append(error)
        except Exception as error:
            raise _with_context(error, position)  # noqa: B904
    return samples


def _with_context(error: Exception, position: int) -> Exception:
    if isinstance(error, StopIteration | StopAsyncIteration):  # It would look like the end of the epoch.
        return RuntimeError(f"the source raised {type(error).__name__} for position {position}")
    error.add_note(f"The source was asked for position {position}.")
    return error
