"""What a batcher has done so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from aioiter._batching.steps import BatchResult
from aioiter._core.errors import FormatError, records_lost
from aioiter._core.read_plan import ReadPlan
from aioiter._order.schedule import Cursor

_ANY_LOSS = 1_000_000  # A `max_skipped` this large asks for whatever can be salvaged.


@dataclass(frozen=True)
class Statistics:
    """Totals over the batches that were delivered. Whatever was only read ahead is not in them.

    Attributes:
        batches: The batches delivered.
        samples: Their rows that are not filler.
        bytes: Their size.
        skipped: The samples that `on_error` has left out. Those in a damaged stretch are estimated.
        wait_seconds: How long the consumer waited for batches.
        read_seconds: The workers' time in reading. Workers overlap, so this can exceed the clock.
        transform_seconds: The workers' time in transforms and `collate`.
        read_plan: How the reader uses its storage, once it is open.
        requests: The HTTP requests that the reader has sent, for any purpose.
        gil_seconds: An estimate of the part of `transform_seconds` that threads spent waiting for the GIL. If it is
            more than a quarter, try `processes=True`.
        too_long: The samples of the whole source that `pack` has truncated, split or dropped.
    """

    batches: int = 0
    samples: int = 0
    bytes: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    read_seconds: float = 0.0
    transform_seconds: float = 0.0
    read_plan: ReadPlan | None = None
    requests: int = 0
    gil_seconds: float = 0.0
    too_long: int = 0


class Tally(NamedTuple):
    """All that delivering a batch changes.

    It is one value, so that one assignment delivers, and one takes that back.
    """

    cursor: Cursor = Cursor()
    skipped_in_epoch: int = 0
    batches: int = 0
    samples: int = 0
    bytes: int = 0
    skipped: int = 0
    read_seconds: float = 0.0
    transform_seconds: float = 0.0
    gil_seconds: float = 0.0

    def after(self, result: BatchResult, max_skipped: int) -> Tally:
        before = in_epoch = self.skipped_in_epoch if self.cursor.steps else 0
        for error in result.skipped:
            lost = records_lost(error)
            in_epoch += lost or 1
            if lost is None and max_skipped < _ANY_LOSS:
                cause = f"nothing says how many records that has cost, so skipping it takes max_skipped={_ANY_LOSS:_}"
            elif in_epoch > max_skipped:
                cause = f"with it, {in_epoch:,} records are lost in this epoch, and max_skipped={max_skipped}"
            else:
                continue
            place: dict[str, Any] = {"path": error.path, "offset": error.offset, "line": error.line, "key": error.key}
            raise FormatError(f"{error.reason} ({cause})", **place) from error
        return Tally(
            result.after,
            in_epoch,
            self.batches + result.has_batch,
            self.samples + result.samples,
            self.bytes + result.nbytes,
            self.skipped + in_epoch - before + result.reported,
            self.read_seconds + result.read_seconds,
            self.transform_seconds + result.transform_seconds,
            self.gil_seconds + result.gil_seconds,
        )
