"""Decide whether a scattered epoch is to copy its files to the local disk, and when. Costs are in bytes of the link."""

from __future__ import annotations

import contextlib
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._order.schedule import Schedule
from aioiter._readers.handle import SourceHandle
from aioiter._shuffles.order import EpochOrder
from aioiter._storage.cache_entries import entry_name
from aioiter._storage.files import Files
from aioiter._storage.local.mounts import is_real_disk
from aioiter._storage.mirror import Mirror, MirrorFolder
from aioiter._storage.scratch import Scratch
from aioiter._storage.seek_cost import measure_seek_cost
from aioiter._threads.cores import local_ranks
from aioiter._threads.executor import in_background

_log = logging.getLogger("aioiter")

LOOK_STEPS = 6  # A loop that takes no more batches than this may only be inspecting the data.
# The gain is the cost of reading the rest of the epoch directly, divided by that of copying the files.
_LEAST_GAIN = 1.5  # Below this, no copy is made.
_CRAWLING_GAIN = 4  # From this on, the user is warned if no copy can be made.
_REQUEST_BYTES = 4 << 20
_SLOW_STEP_BYTES = 256 << 20  # A step that costs this much takes seconds.


class Mirroring:
    """A planned copy. It waits until direct reads have cost an eighth of it, so that a few batches do not start it."""

    def __init__(self, name: object, storages: list[Files], folder: MirrorFolder, step_cost: int) -> None:
        self._name, self._storages, self._folder = name, storages, folder
        self._nbytes = folder.missing_bytes
        self.after_steps = max(LOOK_STEPS, math.ceil(self._nbytes / 8 / step_cost))
        if step_cost >= max(_SLOW_STEP_BYTES, self._nbytes / 2):  # Even a few steps would cost as much as the copy.
            self.after_steps = 0

    def begin(self) -> None:
        """This does no I/O."""
        for files in self._storages:
            if files.copies.mirror is None:
                request_bytes = files.options.request_bytes or max(files.plan.request_bytes, _REQUEST_BYTES)
                plan = replace(files.plan, request_bytes=request_bytes)
                files.copies.mirror = Mirror(self._folder, files.store_of, plan)
                files.copies.close_along(files.copies.mirror)
        message = "%s: small reads are slow there, so the shuffle copies its %s MB to TMPDIR while the reader is open"
        in_background(partial(_log.info, message, self._name, f"{self._nbytes / 1e6:,.0f}"))


def plan_mirroring(
    handle: SourceHandle,
    storages: Sequence[Files],
    order: EpochOrder,
    slot: int,
    schedule: Schedule,
    cancel: CancelToken,
) -> Mirroring | None:
    """For the rest of an epoch, from `slot` on. Where a copy would pay but cannot be made, this warns."""
    draws_per_slot = 1
    if order.edges is not None and order.length:  # Each slot is a whole batch, so the first one's size stands for all.
        draws_per_slot = int(order.edges(np.array([1]))[0])
    draws = (order.length - slot) * draws_per_slot
    allowed = [files for files in storages if files.copies.mirror is None and not files.options.direct]
    measure_seek_cost(allowed, draws, cancel)
    wanting = [files for files in allowed if files.plan.seek_bytes and files.copies.scattered_bytes]
    nbytes = sum(files.copies.scattered_bytes for files in wanting)
    if not nbytes:
        return None
    seek_bytes = min(files.plan.seek_bytes for files in wanting)
    share = nbytes / sum(files.copies.scattered_bytes for files in storages)
    # Each machine fetches nearly everything, once for all of its ranks.
    ranks = min(local_ranks(), schedule.world_size)
    gain = draws * share * ranks / schedule.world_size * seek_bytes / nbytes
    if gain < _LEAST_GAIN:
        if gain * schedule.world_size / ranks >= _CRAWLING_GAIN and schedule.world_size > ranks:
            _warn(handle, wanting, "each machine would have to copy all of it", "")
        return None
    try:
        name = entry_name("mirror", *(files.location(next(iter(files.versions))) for files in wanting))
        make_scratch = partial(Scratch, name, cache=None, limit=None, advice="TMPDIR needs more room")
        with contextlib.closing(make_scratch()) as scratch:
            obstacle = _obstacle(scratch, nbytes, wanting)
    except OSError as error:
        obstacle = str(error)
    if obstacle is None:
        step_cost = math.ceil(schedule.batch_size * draws_per_slot * share * ranks * seek_bytes)
        return Mirroring(handle.name, wanting, MirrorFolder(make_scratch, nbytes), step_cost)
    if gain >= _CRAWLING_GAIN:
        cause = f"the data set's {nbytes / 1e6:,.0f} MB cannot be copied to the local disk, as {obstacle}"
        _warn(handle, wanting, cause, ", or make room for the copy")
    return None


def _warn(handle: SourceHandle, storages: list[Files], cause: str, otherwise: str) -> None:
    blocks = "16 << 20, 256 << 20" if any(files.plan.slow_seeks for files in storages) else ""
    handle.warn_once(
        f"{handle.name}: this shuffle will be slow, since small reads are slow there, and {cause}. Pass "
        f"shuffle=aioiter.BlockShuffle({blocks}){otherwise}"
    )


def _obstacle(scratch: Scratch, nbytes: int, storages: list[Files]) -> str | None:
    for files in storages:
        if (limit := files.options.scratch_bytes) is not None and files.copies.scattered_bytes > limit:
            return f"scratch_bytes is {limit:,}"
    if not is_real_disk(scratch.folder):
        return "TMPDIR is in memory or on a mount"
    if nbytes > min(scratch.room(), (shutil.disk_usage(scratch.folder).free + scratch.used()) // 2):
        return "that would take too much of TMPDIR's free space"
    return None
