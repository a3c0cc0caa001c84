"""A step of a batcher: as it is planned, and as it is delivered."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from aioiter._core.arrays import Indices
from aioiter._core.batch import DataBatch
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError
from aioiter._order.schedule import Cursor, Cut
from aioiter._threads.promise import Promise


class Step(NamedTuple):
    cut: Cut
    epochs: Indices  # for each row, the epoch whose order it is from
    positions: Indices


@dataclass(slots=True)
class Delivery:
    after: Cursor
    batch: DataBatch | None = None  # None at the end of an epoch that had no batch left
    skipped: tuple[FormatError, ...] = ()
    samples: int = 0
    batch_bytes: int = 0
    nbytes: int = 0  # the most that it held while it was made
    read_seconds: float = 0
    transform_seconds: float = 0


class Feed(Protocol):
    """Makes the deliveries that follow a cursor. It belongs to one process."""

    def ready(self, cursor: Cursor) -> Promise[Any] | bool:
        """True if `peek` will not wait. Otherwise a promise to wait for, or False if only `pull` can help."""

    async def pull(self) -> None:
        """Take more from an async source."""

    def peek(self) -> Delivery:
        """The next delivery, or its error."""

    def pop(self, delivery: Delivery) -> None:
        """Move past what `peek` gave."""

    def close(self) -> None:
        """Drop what was read ahead, without blocking."""

    def template(self) -> Columns | None:
        """Finished rows, perhaps none, that show the batches' inputs, if that is known without blocking."""
