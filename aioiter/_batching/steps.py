"""A step of a batcher: as it is planned, and as it is delivered."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from aioiter._core.arrays import Indices
from aioiter._core.batch import DataBatch
from aioiter._core.errors import FormatError
from aioiter._order.schedule import BatchSlice, Cursor


class Step(NamedTuple):
    """One batch to make. The arrays have an entry for each row."""

    slice: BatchSlice
    epochs: Indices  # The epoch whose order the row is from.
    positions: Indices
    seed_numbers: Indices  # With the seed and the epoch, these decide the rows' generators.


class BatchResult(NamedTuple):
    """A finished step. It has no batch at the end of an epoch that had none left."""

    after: Cursor
    batch: DataBatch | None = None
    skipped: tuple[FormatError, ...] = ()
    samples: int = 0
    nbytes: int = 0
    read_seconds: float = 0
    transform_seconds: float = 0
    gil_seconds: float = 0


class Producer(Protocol):
    """Makes the batches that follow a cursor. It belongs to one process, and asking for a batch does not use it up."""

    def poll(self, cursor: Cursor) -> BatchResult | None:
        """The step at the cursor, or its error. None means that it is not ready: wait, and ask again."""

    def wait(self) -> None: ...

    async def await_progress(self) -> None: ...

    def restart(self, *, has_delivered: bool) -> None:
        """The cursor has jumped, so drop what was made ahead. This never blocks."""

    def close(self) -> None: ...
