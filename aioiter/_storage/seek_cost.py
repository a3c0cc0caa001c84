"""Measure what scattered reads cost on a network file system, whose kind does not say how many it serves at once."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._storage.files import Files
from aioiter._storage.store import FileInfo

_READS = 128
_LEAST_FILE_BYTES = _READS << 16  # In a smaller file, the kernel's read-ahead would join the reads.
_LEAST_SET_BYTES = 32 << 20  # A smaller set is soon read either way.
_DEAR_SECONDS = 0.0005  # For one read among many. Below this, the measure is mostly noise.
_LINK_BYTES_PER_SECOND = 100e6


def measure_seek_cost(files: Files, cancel: CancelToken) -> None:
    """If scattered reads prove dear, give the plan their `seek_bytes`. This takes a few round trips."""
    is_unknown = files.plan.method == "hints" and not files.plan.seek_bytes and files.cache is None
    if not is_unknown or files.copies.scattered_bytes < _LEAST_SET_BYTES:
        return
    file = max(list(files.versions.values()), key=lambda each: each.size)
    if file.size < _LEAST_FILE_BYTES:
        return
    # Latency alone does no harm, as reads overlap. So the time of a single read is taken off.
    latency = _seconds(files, file, 1, cancel)
    seconds = (_seconds(files, file, _READS, cancel) - latency) / _READS
    if seconds >= _DEAR_SECONDS:
        files.plan = replace(files.plan, seek_bytes=int(seconds * _LINK_BYTES_PER_SECOND))


def _seconds(files: Files, file: FileInfo, count: int, cancel: CancelToken) -> float:
    # The places are random, since those of an earlier measure would be in the page cache.
    offsets = np.sort(np.random.default_rng().integers(file.size, size=count))
    started = time.perf_counter()
    files.read([file], offsets, np.ones_like(offsets), cancel, sparse=True)
    return time.perf_counter() - started
