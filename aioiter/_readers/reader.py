"""What all random-access readers offer: the plain and the async face of a `Source`."""

from __future__ import annotations

import bisect
import inspect
import operator
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from anyio.lowlevel import checkpoint

from aioiter._core.arguments import choice, integer, shown
from aioiter._core.arrays import Array, Indices, is_ascending, read_only
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Fields
from aioiter._core.errors import MissingKey
from aioiter._formats.fields import names_of
from aioiter._items.samples import Sample, items_of
from aioiter._order.split import checked_sizes
from aioiter._readers.handle import SourceHandle
from aioiter._readers.iteration import Followed, SampleIterator
from aioiter._readers.mapped import Mapper, open_mapped
from aioiter._readers.packed import Packed, Packing
from aioiter._readers.passes import Workers, compute
from aioiter._readers.source import Source, as_array, keys_of, labels_of, read_sound, require_sound
from aioiter._readers.views import (
    Split,
    checked_choice,
    checked_labels,
    open_filtered,
    open_relabelled,
    open_selection,
)
from aioiter._threads.bridge import wait_for
from aioiter._threads.forks import Lazy, ProcessLocal
from aioiter._threads.turns import UserFunction

T = TypeVar("T")

_CLOSE_SECONDS = 0.1  # Closing waits this long for a mount that may be hung.


@dataclass(frozen=True)
class ReaderStatistics:
    """Totals over all that has used a reader's files in this process, through any view. They are 0 until it is open.

    Attributes:
        bytes_read: What it has asked of its storage, or of the cache.
        requests: The HTTP requests that it has sent.
        retries: How often a call that failed was made again.
        too_long: The samples that `pack` has truncated, split or dropped for this view.
    """

    bytes_read: int = 0
    requests: int = 0
    retries: int = 0
    too_long: int = 0


class Reader:
    """Samples by position: the base of every reader, and the type of a view.

    `len(reader)` is the count, `reader[i]` is a `Sample`, and `for` or `async for` goes through all of them in order.
    A file with no index is scanned once for its count. If damage puts the count in doubt, that is a `FormatError`.

    Constructing a reader does no I/O. Awaited calls never block the event loop, and plain calls may block. A reader
    has no position of its own, so tasks, threads, child processes and batchers can share it.

    Args:
        open_source: Is given a `CancelToken` on a worker at the first use, and returns an `aioiter.abc.Source`. It must
            not refer to the reader, or an abandoned reader would keep its files until a collection.
        name: What messages call the data. Readers of one name share a limit on the threads that it can block.
        is_async: Whether reading runs async code, so that only awaited calls can read.
    """

    def __init__(
        self, open_source: Callable[[CancelToken], Source], name: Hashable = None, *, is_async: bool = False
    ) -> None:
        self._handle = SourceHandle(name, open_source, is_async=is_async)
        self._spelling = f"{type(self).__name__}({str(name)!r})" if isinstance(name, str) else type(self).__name__
        self._keys: Lazy[Array] = Lazy()
        self._by_key: Lazy[Any] = Lazy()
        self._followed = ProcessLocal(partial(Followed, self._handle))

    def __init_subclass__(cls) -> None:
        if {"__getitem__", "__getitems__"} & vars(cls).keys():
            raise TypeError(
                f"batchers and views would pass by {cls.__name__}.__getitem__. Pass a transform, or put the reader "
                "inside a class of your own that has __len__ and __getitem__"
            )

    def __repr__(self) -> str:
        source = self._handle.opened
        count = None if source is None else source.known_count
        return f"<{self._spelling}>" if count is None else f"<{self._spelling}, {count:,} samples>"

    def __len__(self) -> int:
        return self._handle.count(allow_damage=False)

    def __bool__(self) -> bool:
        return True  # Testing an optional reader must not open it.

    def __getitem__(self, position: Any) -> Any:
        return self._item(position)

    def _item(self, position: Any) -> Any:
        sample = self._followed().sample_at(int(position)) if isinstance(position, int | np.integer) else None
        return self.__getitems__([position])[0] if sample is None else sample

    def __getitems__(self, positions: Iterable[int]) -> list[Sample]:
        """Several samples, in merged and concurrent reads. PyTorch's DataLoader calls this."""
        return self._handle.call(partial(_read_samples, _as_positions(positions)))

    async def read(self, position: int) -> Sample:
        """The sample at `position`."""
        return (await self.read_many([position]))[0]

    async def read_many(self, indices: Iterable[int]) -> list[Sample]:
        """The samples at the positions `indices`, in that order, fetched in merged and concurrent reads."""
        return await self._handle.await_call(partial(_read_samples, _as_positions(indices)))

    async def get(self, key: int | str) -> Sample:
        """The one sample with this `key`. Raises `KeyError` if there is none, or several."""

        def read(source: Source, cancel: CancelToken) -> Sample:
            return _read_samples(np.array([self._position_in(self._find_keys(source, cancel), key)]), source, cancel)[0]

        return await self._handle.await_call(read)

    def statistics(self) -> ReaderStatistics:
        """Totals for a metrics page. This does no I/O."""
        if (source := self._handle.opened) is None:
            return ReaderStatistics()
        facts = source.describe()
        totals = [files.statistics() for files in facts.storages]
        return replace(ReaderStatistics(*map(sum, zip(*totals, strict=True))), too_long=facts.too_long)

    async def scan(self) -> None:
        """Make `len()` and `keys` free. Files with no index are read through once for that."""
        await self._handle.await_call(self._find_keys)

    def __iter__(self) -> Iterator[Sample]:
        return SampleIterator(self._handle)

    def __aiter__(self) -> AsyncIterator[Sample]:
        return SampleIterator(self._handle)

    @property
    def keys(self) -> Array:
        """The key of each position, as a read-only array."""
        source, keys = self._handle.opened, self._keys.value
        return read_only(self._handle.call(self._find_keys) if source is None or keys is None else keys)

    def _find_keys(self, source: Source, cancel: CancelToken) -> Array:
        # An index gives the keys of a file that is cut off. A scan that meets damage cannot.
        source.count(cancel, allow_damage=source.describe().fingerprint().samples is not None)
        return self._keys.get(lambda: keys_of(source, cancel))

    def position(self, key: int | str) -> int:
        """The position of the one sample with this `key`. Raises `KeyError` if there is none, or several."""
        return self._position_in(self.keys, key)

    def _position_in(self, keys: Array, key: int | str) -> int:
        found = []
        wanted = key if isinstance(key, str | bytes) else operator.index(key)
        if keys.dtype.hasobject:
            found = np.flatnonzero(keys == wanted)[:2].tolist()
        elif isinstance(wanted, int) == (keys.dtype.kind in "iu") and (
            not isinstance(wanted, int) or abs(wanted) < 2**63
        ):
            by_key = self._by_key.get(lambda: range(len(keys)) if is_ascending(keys) else keys.argsort(kind="stable"))
            at = bisect.bisect_left(by_key, wanted, key=keys.item)
            found = [position for position in by_key[at : at + 2] if keys[position] == wanted]
        if not found:
            raise MissingKey(key, self._handle.name if isinstance(self._handle.name, str) else "the data")
        if len(found) > 1:
            raise KeyError(f"key {key} occurs more than once, at positions {found}")
        return int(found[0])

    @property
    def labels(self) -> Any:
        """Every label, as a read-only array, or a dict of them if there are several fields.

        This reads as little content as it can, and the result is kept in `cache_dir` if there is one.
        """
        return self._handle.call(_read_labels)

    async def read_labels(self) -> Any:
        """As `labels`, without blocking the event loop."""
        return await self._handle.await_call(_read_labels)

    def select(self, positions: Any) -> Reader:
        """A view of some samples, in the order given. Its positions start at 0, and its keys are this reader's.

        Args:
            positions: Integers, which may repeat, or a slice, or a boolean mask.
        """
        return self._view("select", partial(open_selection, self._handle, checked_choice(positions)))

    def split(self, sizes: Sequence[float], *, seed: int = 0, stratify: bool = False) -> list[Reader]:
        """Random views that share no sample, and have all of them between them. Each keeps this reader's order.

        Args:
            sizes: Fractions that add up to 1, or counts that add up to the length.
            seed: It decides the split, which is the same on every machine and in every release.
            stratify: Whether to keep each label's share in every view.
        """
        split = Split(self._handle, checked_sizes(sizes), integer("seed", seed, -(2**64)), bool(stratify))
        return [self._view(f"split[{number}]", partial(split.open_part, number)) for number in range(len(split.sizes))]

    def with_labels(self, labels: Any) -> Reader:
        """A view of the same data with other labels.

        Args:
            labels: An array with a row for each position, or a dict of them. It is not copied.
        """
        return self._view("with_labels", partial(open_relabelled, self._handle, checked_labels(labels)))

    def column(self, name: str, *, fill_null: Any = None) -> Array:
        """The field `name` of every sample, even if `data=` does not name it. This reads as little else as it can.

        What cannot be stacked comes as an array of objects. A null is NaN among floats, and otherwise None.

        Args:
            name: The field.
            fill_null: What stands for each null instead, so that integers and booleans keep their type.
        """
        return self._handle.call(partial(_read_column, name, fill_null))

    async def read_column(self, name: str, *, fill_null: Any = None) -> Array:
        """As `column`, with the same `name` and `fill_null`, without blocking the event loop."""
        return await self._handle.await_call(partial(_read_column, name, fill_null))

    def map(
        self,
        function: Callable[[Any], Any],
        *,
        batched: bool = False,
        keep: Sequence[str] = (),
        workers: int | None = None,
    ) -> Reader:
        """A view whose samples are `function(sample)`, which workers call whenever one is read. Keys stay.

        The function must always give the same for a sample. For random changes, use a batcher's transform.

        Args:
            batched: Whether it takes a dict of lists, and returns a mapping of sequences with as many rows. A pass
                gives it a few hundred rows at a time, and a batcher those of a batch.
            keep: The result replaces the row. These columns are carried over, unless the result has them.
            workers: How many threads may call it at once. By default it gets one call at a time in a process, unless
                the batcher or the pass that reads it is given `workers`.
        """
        workers = None if workers is None else integer("workers", workers, 1)
        is_batched = choice("batched", batched, (True, False))
        mapper = Mapper(_checked_function(function, workers), is_batched, names_of("keep", keep) or ())
        view = self._view("map", partial(open_mapped, self._handle, mapper))
        view._handle.maps += (mapper,)
        return view

    def compute(
        self, function: Callable[[Sample], Any], *, workers: int | None = None, processes: bool = False
    ) -> Array:
        """An array of `function(sample)` for every sample, from one pass. Nothing of it is kept.

        Args:
            workers: How many call it at once. By default that is one thread, or a process for each core.
            processes: Whether they are processes, for a function that holds the GIL.
        """
        work = partial(compute, self._handle, _checked_function(function), Workers(workers, processes))
        return self._handle.call(lambda source, cancel: work(cancel))

    async def acompute(
        self, function: Callable[[Sample], Any], *, workers: int | None = None, processes: bool = False
    ) -> Array:
        """As `compute`, with the same `function`, `workers` and `processes`, without blocking the event loop."""
        work = partial(compute, self._handle, _checked_function(function), Workers(workers, processes))
        return await self._handle.await_call(lambda source, cancel: work(cancel))

    def filter(
        self, function: Callable[[Sample], Any], *, workers: int | None = None, processes: bool = False
    ) -> Reader:
        """A view of the samples for which `function(sample)` is true.

        Its first use makes a pass, as `compute` does with `workers` and `processes`, in every process that has the
        view. For a large job, save the result of `compute` once, and hand that to `select`.
        """
        opening = partial(open_filtered, self._handle, _checked_function(function), Workers(workers, processes))
        return self._view("filter", opening)

    def pack(
        self,
        length: int,
        *,
        lengths: Any = None,
        eos: int | None = None,
        overlap: int = 0,
        whole: bool = False,
        pad_id: int | None = None,
        too_long: str = "error",
    ) -> Reader:
        """A view of rows of int64 tokens, cut from the samples laid end to end. A rest that fills no row is left out.

        A row's data is a dict: each sequence field under its own name, and "position_ids", which starts from 0 at each
        row and each document. A label that is a sequence is the field "labels", and is -100 at each such start. There
        is no "attention_mask", and the tokens where that was 0 are left out. Pass `use_cache=False` to a model of
        Transformers, or it ignores the packing.

        What a `map` has given is kept on the local disk while the view lasts, so its function must not be random.

        Args:
            length: The tokens in a row.
            lengths: The tokens in each sample. Token files know them, and for others the first use makes a pass.
            eos: A token to follow each sample. Its label is -100 only if the one before it is.
            overlap: How many tokens each row shares with the next.
            whole: Put only whole samples in a row, and pad. There is then always a field "labels". By default it has
                the tokens, and -100 on the padding and outside a "completion_mask" or "assistant_masks".
            pad_id: The padding. By default it is `eos`, or else 0.
            too_long: With `whole`, a sample that is longer than a row is an "error". "truncate" keeps its start, with
                no `eos`, "split" cuts it into pieces, and "drop" leaves it out.
        """
        packing = Packing(length, lengths, eos, overlap, whole, pad_id, too_long)
        return self._view("pack", partial(Packed, self._handle, packing))

    def _view(self, method: str, open_source: Callable[[CancelToken], Source]) -> Reader:
        view = self._view_maker()(open_source, self._handle.name, is_async=self._handle.is_async)
        view._handle.maps = self._handle.maps
        view._spelling = f"{self._spelling}.{method}"
        return view

    def _view_maker(self) -> Callable[..., Reader]:
        return Reader

    def __enter__(self) -> Self:
        self._handle.wait_until_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._handle.await_call(lambda source, cancel: None)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Release the files. This returns at once even if their mount is hung."""
        if closing := self._handle.close():
            closing.wait(_CLOSE_SECONDS)

    async def aclose(self) -> None:
        """As `close`, without blocking the event loop."""
        closing = self._handle.close()
        await (wait_for(closing, seconds=_CLOSE_SECONDS) if closing else checkpoint())


def _checked_function(function: Any, workers: int | None = None) -> UserFunction:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"function must be a plain function of one sample, not {shown(function)}")
    return UserFunction(function, workers)


def _read_column(name: str, fill_null: Any, source: Source, cancel: CancelToken) -> Array:
    if not source.count(cancel):
        return np.empty(0)
    fields = Fields((name,), fill_null=fill_null)
    return as_array(require_sound(source.read_fields(fields, None, cancel), source).fields[name])


def _read_labels(source: Source, cancel: CancelToken) -> Any:
    labels = {name: read_only(values) for name, values in labels_of(source, cancel).items()}
    if not labels:
        raise ValueError("the reader has no labels")
    return labels if len(labels) > 1 else next(iter(labels.values()))


def handle_of(reader: Reader) -> SourceHandle:
    """The way in for the layers that build on readers."""
    return reader._handle


def _read_samples(positions: Indices, source: Source, cancel: CancelToken) -> list[Sample]:
    if not len(positions):
        return []
    low, high = int(positions.min()), int(positions.max())
    count = source.count(cancel) if low < 0 else source.count(cancel, high + 1, allow_damage=True)
    if low < -count or high >= count:
        raise IndexError(f"position {high if high >= count else low} is out of range for {count} samples")
    return items_of(read_sound(source, positions % count if low < 0 else positions, cancel))


def _as_positions(indices: Iterable[int]) -> Indices:
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and indices.dtype.kind == "i":
        return indices.astype(np.int64)
    try:
        return np.fromiter(map(operator.index, indices), np.int64)
    except OverflowError:
        raise IndexError("a position is out of range") from None
