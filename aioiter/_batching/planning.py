"""Plan the steps that follow a cursor, and put them in groups that are each read at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aioiter._batching.mirroring import LOOK_STEPS, Mirroring
from aioiter._batching.steps import Group, Settings, Step
from aioiter._core.arrays import Indices
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._order.schedule import BatchSlice, Cursor
from aioiter._readers.source import Source, find_types
from aioiter._shuffles.order import Epoch, EpochOrder

_SAMPLES_A_PART = 64
_SAMPLES_AT_ONCE = 16384  # An order is much cheaper in bulk.
# A group is a thread hop and one call of the store. Scattered reads overlap best in many small groups.
_SCATTERED_GROUP_SAMPLES, _GROUP_STEPS, _REMOTE_GROUP_STEPS = 2048, 32, 1024
_TRANSFORMED_GROUP_BYTES = 4 << 20  # Beside a transform, local reading costs little, and more would only hold memory.


class PlannedGroup(NamedTuple):
    """A group, with all that it takes to read it."""

    group: Group
    steps: list[Step]
    windows: Indices | None  # For an order with windows, the one that holds each row.


def epoch_at(cursor: Cursor, source: Source, settings: Settings, cancel: CancelToken) -> Epoch:
    """This counts the samples."""
    schedule, count = settings.schedule, source.count(cancel, allow_damage=settings.recipe.skips)
    carried = -(cursor.slot + cursor.short) % schedule.global_batch_size
    return Epoch(source, count, settings.recipe.seed, cursor.epoch, schedule, carried, cancel, cursor.layouts)


def cursor_after(cursor: Cursor, steps: int, settings: Settings, source: Source, cancel: CancelToken) -> Cursor:
    plan = EpochPlan(source, settings, cursor, cancel)
    length = epoch_at(cursor, source, settings, cancel).count if plan.order is None else plan.order.length
    for _ in range(min(steps, settings.schedule.steps_left(cursor.slot, length))):
        cursor = settings.schedule.cut(cursor, length).after
    return plan.with_left_over(cursor, length, cancel)


def _as_draws(slices: list[BatchSlice], edges: Callable[[Indices], Indices], length: int) -> list[BatchSlice]:
    """Each slice has one of an order's own batches, or none. The ranks' filler is whole batches from the start."""
    numbers = np.array([each.slots.start for each in slices]) % length
    spans = map(range, edges(numbers).tolist(), edges(numbers + 1).tolist())
    return [
        each._replace(slots=draws, pad=each.pad * len(draws)) if each.slots else each
        for each, draws in zip(slices, spans, strict=True)
    ]


class EpochPlan:
    """The rest of one epoch. Making it may block, to count the samples or to read their labels."""

    def __init__(self, source: Source, settings: Settings, cursor: Cursor, cancel: CancelToken) -> None:
        self.source, self._settings, self._start = source, settings, cursor
        self._epoch: Epoch | None = None
        self.mirroring: Mirroring | None = None  # A local copy that is to begin if the epoch goes on.
        self.order: EpochOrder | None = None  # None while the samples are taken as they are counted.
        if not settings.order.sequential or cursor.slot < 0 or settings.schedule.needs_length:
            self._epoch = epoch_at(cursor, source, settings, cancel)
            self.order = settings.order.arrange(self._epoch) if self._epoch.count else EpochOrder(0, np.asarray)
        find_types(source, cancel)
        facts = self.facts = source.describe()
        storage, batch_size = facts.plan, settings.schedule.batch_size
        self._group_bytes = min(storage.job_bytes, settings.prefetch_bytes // 8)
        if settings.recipe.runs_user_code and not storage.has_latency:
            self._group_bytes = min(self._group_bytes, _TRANSFORMED_GROUP_BYTES)
        self._group_steps = _REMOTE_GROUP_STEPS
        if not (storage.has_latency and settings.order.sequential):
            self._group_steps = max(min(_SCATTERED_GROUP_SAMPLES // batch_size, _GROUP_STEPS), 1)
            # A read costs a call for each part of a concat that it touches, so more parts need larger reads.
            self._group_steps = max(self._group_steps, _SAMPLES_A_PART * len(facts.storages) // batch_size)
        if facts.most_samples is not None:
            self._group_steps = min(self._group_steps, max(facts.most_samples // batch_size, 1))
        self.windows = self.order.windows if self.order and facts.most_samples is None else None
        if self.windows is not None and facts.block_edges() is not None and self.windows.length(0):
            # Only decoding some rows shows how much memory they really take, and windows and groups are cut by that.
            source.read(self.windows.members(0)[:1024:64], cancel)
        self.jobs = storage.jobs_of(min(self._group_bytes, self._group_steps * batch_size * facts.sample_bytes))

    def plan_steps(self, cursor: Cursor, cancel: CancelToken) -> list[PlannedGroup]:
        """One or more groups from the cursor on."""
        schedule = self._settings.schedule
        fitting = self._group_bytes // (schedule.batch_size * self.source.describe().sample_bytes)
        wanted = max(min(fitting, self._group_steps), 1)
        if self.source.known_count is not None:  # A scan must not get far ahead of the reads that follow it.
            wanted *= max(min(_SAMPLES_AT_ONCE // schedule.batch_size, 512) // wanted, 4)
        elif cursor == self._start:
            wanted = 1
        elif self._settings.recipe.runs_user_code:  # Planning goes on once for each batch, and every worker needs one.
            wanted = max(wanted, self._settings.workers + 1)
        length, wanted = self._length_for(cursor, wanted, cancel)
        slices = [schedule.cut(cursor, length)]
        while len(slices) < wanted and not slices[-1].after.epoch_ended:
            slices.append(schedule.cut(slices[-1].after, length))
        slices[-1] = slices[-1]._replace(after=self.with_left_over(slices[-1].after, length, cancel))
        if self.order is not None and self.order.edges is not None and length:
            slices = _as_draws(slices, self.order.edges, length)
            length = 2**62  # The slots are draws now, and must not wrap around.
        lengths = np.array([len(each.slots) for each in slices])
        edges = np.append(0, lengths.cumsum())
        slots = np.arange(edges[-1]) + (np.array([each.slots.start for each in slices]) - edges[:-1]).repeat(lengths)
        epochs, draws, positions = self._look_up(slots, length, cancel)
        numbers = draws if self._settings.order.repeats else positions
        spans = list(map(slice, edges.tolist(), edges[1:].tolist()))
        steps = [Step(each, epochs[at], positions[at], numbers[at]) for each, at in zip(slices, spans, strict=True)]
        windows = None if self.windows is None else np.where(slots < 0, -1, self.windows.of(slots))
        totals = np.append(0, self.source.sizes(positions).cumsum(dtype=np.int64))[edges]
        groups = []
        for first, end in self._group(totals, cursor.steps - self._start.steps):
            nbytes = int(totals[end] - totals[first]) if self.facts.most_samples is None else None
            group = Group(range(cursor.steps + first, cursor.steps + end), nbytes)
            own_windows = None if windows is None else windows[edges[first] : edges[end]]
            groups.append(PlannedGroup(group, steps[first:end], own_windows))
        return groups

    def with_left_over(self, cursor: Cursor, length: int, cancel: CancelToken) -> Cursor:
        """What a resume has left for the next epoch does not follow from its order, so the cursor must name it."""
        is_unusual = not self._settings.schedule.has_filler or self._start.layouts or self._start.left_over
        if cursor.slot >= 0 or not cursor.epoch_ended or (self._settings.order.remembers and not is_unusual):
            return cursor
        positions = self._look_up(np.arange(cursor.slot, 0) + length, length, cancel)[2]
        return cursor._replace(left_over=tuple(positions.tolist()))

    def _group(self, totals: Indices, done: int) -> list[tuple[int, int]]:
        """Cut steps, given the bytes before each. The first groups are small, so that the first batch comes soon."""
        bounds, first = [], 0
        if self.mirroring is not None:  # Groups stay small for longer, since the copy fetches their bytes again.
            done -= LOOK_STEPS + 2
        while first < len(totals) - 1:
            fitting = int(totals.searchsorted(totals[first] + self._group_bytes, "right")) - 1 - first
            end = first + max(min(fitting, self._group_steps, 2 * (done + first)), 1)
            bounds.append((first, end))
            first = end
        return bounds

    def _length_for(self, cursor: Cursor, steps: int, cancel: CancelToken) -> tuple[int, int]:
        """A length for `Schedule.cut`, and how many steps it is good for. This scans no further than they need."""
        if self.order is not None:
            return self.order.length, steps
        size, skips = self._settings.schedule.global_batch_size, self._settings.recipe.skips
        self.source.count(cancel, cursor.slot + size, allow_damage=skips)
        try:
            return self.source.count(cancel, cursor.slot + (steps + 1) * size, allow_damage=skips), steps
        except FormatError:  # The step that reaches the damage raises it above, even one that is to be discarded.
            return cursor.slot + 2 * size, 1

    def _look_up(self, slots: Indices, length: int, cancel: CancelToken) -> tuple[Indices, Indices, Indices]:
        """The epoch, the draw and the position of each slot. Slots ascend, and filler starts the order again."""
        epochs, draws = np.full(len(slots), self._start.epoch), slots % max(length, 1)
        own = int(slots.searchsorted(0))
        positions = draws.copy()
        if self.order is not None and own < len(slots):
            positions[own:] = self.order.positions(draws[own:])
        epoch, behind = self._epoch, slots[:own]
        if self._start.left_over:
            epochs[:own] -= 1
            draws[:own] = positions[:own] = np.array(self._start.left_over)[behind]
            return epochs, draws, positions
        while len(behind):  # These rolled over, perhaps through several short epochs.
            assert epoch is not None
            epoch = replace(epoch, number=epoch.number - 1, finished=True, cancel=cancel, layouts=())
            if epoch.number < 0:
                raise ValueError("the state is damaged: more samples have rolled over than the earlier epochs had")
            earlier = self._settings.order.length(epoch)
            epoch = replace(epoch, carried=(epoch.carried - earlier) % epoch.schedule.global_batch_size)
            behind = behind + earlier
            rows = slice(int(behind.searchsorted(0)), len(behind))
            epochs[rows], draws[rows] = epoch.number, behind[rows]
            if rows.start < rows.stop:
                positions[rows] = self._settings.order.arrange(epoch).positions(behind[rows])
            behind = behind[: rows.start]
        return epochs, draws, positions
