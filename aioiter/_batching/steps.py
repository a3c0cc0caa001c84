"""The values that go through the pipeline, and the feed that they come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._items.assembly import Finish, Rows
from aioiter._items.transforms import BatchTransform
from aioiter._order.schedule import BatchSlice, Cursor, Schedule
from aioiter._processes.pool import Launcher
from aioiter._readers.source import Source
from aioiter._shuffles.order import Order
from aioiter._threads.future import Future

T = TypeVar("T")


@dataclass(frozen=True)
class Recipe:
    """What is done to the rows of every batch. It can be pickled if the user's functions can."""

    seed: int
    transform: BatchTransform | None
    assemble: Callable[[Columns, Rows], tuple[Any, int]]  # It gives the batch and its bytes.
    runs_user_code: bool
    suits_processes: bool | None  # See `BatchTransform`.
    on_error: str
    has_filler: bool

    @property
    def skips(self) -> bool:
        return self.on_error != "raise"


@dataclass(frozen=True)
class Settings:
    """A batcher's checked arguments. Workers hold these, and never the batcher."""

    schedule: Schedule
    order: Order
    buffer_size: int | None  # With this, the source is read in one pass, and `order` is the unshuffled one.
    recipe: Recipe
    max_skipped: int
    workers: int
    asked_workers: int | None
    prefetch_bytes: int
    processes: bool | Launcher | None  # None if they are to start by themselves, once that pays.
    finish: Finish
    max_wait: float | None


class Step(NamedTuple):
    """One batch to make. The arrays have an entry for each row."""

    slice: BatchSlice
    epochs: Indices  # The epoch whose order the row is from.
    positions: Indices
    seed_numbers: Indices  # With the seed and the epoch, these decide the rows' generators.


class StepRows(NamedTuple):
    """A step and its samples, the source that its maker is to read them from, or why they could not be read."""

    step: Step
    outcome: Columns | Source | Exception
    read_seconds: float = 0


class BatchResult(NamedTuple):
    """A finished step. It has no batch if it lost every row, or is the end of an epoch that had none left."""

    after: Cursor
    has_batch: bool = False
    batch: Any = None
    skipped: tuple[FormatError, ...] = ()
    samples: int = 0
    nbytes: int = 0
    read_seconds: float = 0
    transform_seconds: float = 0
    gil_seconds: float = 0
    reported: int = 0


class Group(NamedTuple):
    """Consecutive steps that one job reads."""

    steps: range  # Their numbers in the epoch.
    nbytes: int | None  # None if only reading tells.


Read: TypeAlias = Callable[[CancelToken], list[StepRows]]


class EpochRows(Protocol):
    """The rest of one epoch, in groups that are numbered from 0. Only the methods with a `CancelToken` block."""

    trickles: bool  # Whether batches may come one by one, so that all workers should share each.

    @property
    def jobs(self) -> int:
        """How many groups to read at once."""

    @property
    def has_news(self) -> bool:
        """Whether `plan` has more groups to give."""

    def plan(self, current: int, ahead: int) -> Future[Any] | None:
        """Keep so many groups planned from the current one on. Until that is, this gives what to wait for."""

    def group(self, number: int) -> Group | None:
        """None if it has not been planned."""

    def start(self, number: int, job: Callable[[Read, CancelToken], T]) -> Future[T]:
        """Run `job` on a thread that may read, with the function that reads this group."""

    def locate(self, position: int) -> dict[str, Any]: ...

    def examples(self, cancel: CancelToken) -> Iterator[StepRows]:
        """Single samples, among which to look for a sound one."""

    def close(self) -> None: ...


class Feed(Protocol):
    """Where rows come from: a reader, or a source that is read in one pass. It belongs to one process."""

    def rows_from(self, cursor: Cursor) -> EpochRows: ...

    def delivered(self, cursor: Cursor) -> None:
        """The steps before the cursor will not be asked for again."""

    def drain(self) -> None:
        """Take nothing more from the source."""

    def jump(self, *, has_delivered: bool) -> None:
        """The next cursor will not follow from the last."""

    def close(self) -> None: ...


def single_step(epoch: int, position: int) -> Step:
    positions = np.array([position])
    return Step(BatchSlice(range(1), 0, 0, Cursor()), np.array([epoch]), positions, positions)
