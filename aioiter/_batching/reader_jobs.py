"""What the workers do for a batcher over a reader. Each job is a function, and its arguments are plain data."""

from __future__ import annotations

import contextlib
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from aioiter._batching.finishing import BatchMaker, Origin, schema_of
from aioiter._batching.planning import EpochPlan, Group
from aioiter._batching.settings import Settings
from aioiter._batching.steps import BatchResult, Step
from aioiter._batching.windows import HeldWindow, pick
from aioiter._core.arrays import NO_POSITIONS
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import FormatError, is_outage
from aioiter._core.protocols import Source
from aioiter._order.schedule import BatchSlice, Cursor
from aioiter._readers.handle import SourceHandle
from aioiter._threads.executor import JobQueue
from aioiter._threads.future import Future

_PROBED_SAMPLES = 64


class StepRead(NamedTuple):
    """One step's samples, or why they could not be read."""

    outcome: Columns | Exception
    seconds: float


def open_epoch(
    handle: SourceHandle, settings: Settings, cursor: Cursor, cancel: CancelToken
) -> tuple[EpochPlan, list[Group]]:
    plan = EpochPlan(handle.open(cancel), settings, cursor, cancel)
    if plan.source.plan.slow_seeks and plan.order is not None and not (settings.order.sequential or plan.order.windows):
        handle.warn_once(
            f"{handle.name}: this mount opens a new stream at every seek, so this shuffle will be hundreds of times "
            "slower than reading in order. Pass options=ReadOptions(cache_dir=...) to the reader, or use "
            "shuffle=BlockShuffle(). `aioiter bench` measures both"
        )
    return plan, plan.plan_steps(cursor, cancel)


def plan_more(plan: EpochPlan, cursor: Cursor, cancel: CancelToken) -> tuple[EpochPlan, list[Group]]:
    return plan, plan.plan_steps(cursor, cancel)


def read_group(
    source: Source, group: Group, held: dict[int, Future[HeldWindow]], cancel: CancelToken, *, casts: bool = False
) -> list[StepRead]:
    """`casts` does a pending cast now, in one call for all steps, since each call has to win the GIL back."""
    started, steps = perf_counter(), group.steps
    positions = np.concatenate([step.positions for step in steps])
    try:
        if group.windows is not None and len(positions):
            columns, waited = pick(source, positions, group.windows, held, cancel)
        else:
            columns, waited = source.read(positions, cancel), 0.0
    except Cancelled:
        raise
    except Exception as error:
        if len(steps) == 1 or is_outage(error) or group.windows is not None:
            return [StepRead(error, 0)] * len(steps)
        # The failure may belong to one step, and those before it must come first.
        return [read for step in steps for read in read_group(source, group._replace(steps=[step]), held, cancel)]
    columns = columns.cast_data() if casts else columns
    seconds, size = (perf_counter() - started + waited) / len(steps), len(steps[0].positions)
    return [StepRead(columns.take(slice(at * size, (at + 1) * size)), seconds) for at in range(len(steps))]


def finish_step(
    maker: BatchMaker, source: Source, step: Step, read: StepRead, helpers: JobQueue | None, cancel: CancelToken
) -> BatchResult:
    if isinstance(read.outcome, Exception):
        raise read.outcome
    origin = Origin(source.locate, partial(find_schema, maker, source))
    return maker.make(read.outcome, step, origin, cancel, helpers)._replace(read_seconds=read.seconds)


def transform_step(
    maker: BatchMaker,
    source: Source,
    step: Step,
    reads: Future[list[StepRead]],
    number: int,
    helpers: JobQueue | None,
    cancel: CancelToken,
) -> BatchResult:
    return finish_step(maker, source, step, reads.result()[number], helpers, cancel)


def read_and_finish(
    maker: BatchMaker, source: Source, group: Group, held: dict[int, Future[HeldWindow]], cancel: CancelToken
) -> list[BatchResult | Exception]:
    """With no transform, making a batch is too little work to be worth another thread hop."""
    results: list[BatchResult | Exception] = []
    for step, read in zip(group.steps, read_group(source, group, held, cancel, casts=True), strict=True):
        try:
            results.append(finish_step(maker, source, step, read, None, cancel))
        except Exception as error:
            return [*results, error]
    return results


def find_schema(maker: BatchMaker, source: Source, cancel: CancelToken) -> Columns | None:
    """What the batches look like. With a transform, this runs it on a sound sample. None if it finds no such sample."""
    if maker.schema is None and not maker.recipe.runs_user_code and (empty := source.read(NO_POSITIONS, cancel)).data:
        maker.schema = schema_of(empty.cast_data())
    # Try the first few, and then some from all over, since damage tends to come in stretches.
    spacing = max((source.known_count or 0) // _PROBED_SAMPLES, 1)
    for position in sorted({*range(_PROBED_SAMPLES), *range(0, spacing * _PROBED_SAMPLES, spacing)}):
        if maker.schema is not None or source.count(cancel, position + 1, allow_damage=True) <= position:
            break
        positions = np.array([position])
        step = Step(BatchSlice(range(1), 0, 0, Cursor()), np.zeros_like(positions), positions, positions)
        with contextlib.suppress(FormatError):
            if (made := maker.run(source.read(positions, cancel), step, maker.recipe, cancel).columns) is not None:
                maker.schema = schema_of(made)
    return maker.schema
