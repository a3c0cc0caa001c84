"""Measure what scattered reads cost on a network file system, whose kind does not say how many it serves at once."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo

_FEWEST_READS, _MOST_READS = 32, 128
_BYTES_APART = 64 << 10  # Any closer, and the kernel's read-ahead would join the reads.
_LEAST_SET_BYTES = 32 << 20  # A smaller set is soon read either way.
_DEAR_SECONDS = 0.0005  # For one read among many. Below this, the measure is mostly noise.
_LINK_BYTES_PER_SECOND = 100e6


def measure_seek_cost(storages: Sequence[Files], draws: int, cancel: CancelToken) -> None:
    """If scattered reads prove dear, give the plans their `seek_bytes`. `draws` is how many reads are to come."""
    if draws < 4 * _MOST_READS:
        return
    by_mount: defaultdict[int | None, list[Files]] = defaultdict(list)
    for files in filter(_is_unknown, storages):
        by_mount[_mount_of(files)].append(files)
    for parts in by_mount.values():
        if sum(files.copies.scattered_bytes for files in parts) >= _LEAST_SET_BYTES:
            _measure(parts, cancel)


def _mount_of(files: Files) -> int | None:
    """The device of the first file, past any link. None during an outage, which is left for the reads to wait out."""
    try:
        return os.stat(os.path.join(files.folder, next(iter(files.versions)))).st_dev
    except OSError:
        return None


def _measure(parts: list[Files], cancel: CancelToken) -> None:
    """This takes a few round trips, so the largest open file stands for all the parts of a concat on one mount."""
    opened = [(files, file) for files in parts for file in list(files.versions.values())]
    measured, file = max(opened, key=lambda pair: pair[1].size)
    if (count := min(file.size // _BYTES_APART, _MOST_READS)) < _FEWEST_READS:
        return
    # Latency alone does no harm, as reads overlap. So the time of a single read is taken off.
    latency = _seconds(measured, file, 1, cancel)
    seconds = (_seconds(measured, file, count, cancel) - latency) / count
    if seconds >= _DEAR_SECONDS:
        for files in parts:
            files.plan = replace(files.plan, seek_bytes=int(seconds * _LINK_BYTES_PER_SECOND))


def _is_unknown(files: Files) -> bool:
    is_network = files.plan.method == "hints" and not files.plan.seek_bytes
    return is_network and files.cache is None and bool(files.versions)


def _seconds(files: Files, file: FileInfo, count: int, cancel: CancelToken) -> float:
    # The places are random, since those of an earlier measure would be in the page cache.
    offsets = np.sort(np.random.default_rng().integers(file.size, size=count))
    started = time.perf_counter()
    files.read([file], offsets, np.ones_like(offsets), cancel, sparse=True)
    return time.perf_counter() - started
