"""Measure this file on this storage under each way of shuffling, and print the settings to use."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import time
from typing import Any, NamedTuple

import aioiter
from aioiter._cli import inputs
from aioiter._cli.common import SOUND, UsageError, add_input, positive, progress_bar
from aioiter._formats.record_index import index_beside
from aioiter._storage.system import forget

_GOOD_ENOUGH = 0.5  # of BlockShuffle's rate: an exact shuffle is worth that much
_FAST_BYTES = 100e6  # a second; few consumers take more


class _Rate(NamedTuple):
    samples: float
    bytes: float
    first_seconds: float


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a .rec or an IDX file")
    parser.add_argument("--seconds", type=positive, default=5, help="for each way, at most one epoch (default: 5)")
    parser.add_argument("--batch-size", type=positive, default=256)


def run(args: argparse.Namespace) -> int:
    kind = inputs.kind_of(args.file)
    if kind == inputs.LIST:
        raise UsageError("loose files are read one by one under every shuffle; pack them, and measure the .rec")
    with tempfile.TemporaryDirectory(prefix="aioiter-", ignore_cleanup_errors=True) as cache:
        ways: dict[str, tuple[Any, str | None]] = {
            "shuffle=False": (False, None),
            "shuffle=True": (True, None),
            "shuffle=BlockShuffle()": (aioiter.BlockShuffle(), None),
            "shuffle=True, filling a cache": (True, cache),
        }
        with progress_bar("measuring", len(ways), " ways") as bar:
            rates = {}
            for name, (shuffle, cache_dir) in ways.items():
                rates[name] = _measure(args, kind, shuffle, aioiter.ReadOptions(cache_dir=cache_dir))
                bar.update()
        fits = os.path.getsize(args.file) < shutil.disk_usage(cache).free // 2
    print(f"{'':32}{'samples/s':>12}{'MB/s':>9}{'first batch s':>15}")
    for name, rate in rates.items():
        print(f"{name:32}{rate.samples:12,.0f}{rate.bytes / 1e6:9,.1f}{rate.first_seconds:15.2f}")
    exact, blocks = rates["shuffle=True"], rates["shuffle=BlockShuffle()"]
    if exact.samples >= _GOOD_ENOUGH * blocks.samples or exact.bytes >= _FAST_BYTES:
        print(f"Use: Batcher(reader, {args.batch_size}, shuffle=True)")
    else:
        print(f"Use: Batcher(reader, {args.batch_size}, shuffle=aioiter.BlockShuffle())")
        if fits:
            print(
                "Or, as the data fits on the local disk: shuffle=True, and options=aioiter.ReadOptions(cache_dir=...)"
            )
    return SOUND


def _measure(args: argparse.Namespace, kind: str, shuffle: Any, options: aioiter.ReadOptions) -> _Rate:
    _forget(args.file, index_beside(args.file))
    if kind == inputs.RECORDS:
        reader: aioiter.Reader = inputs.payloads(args, options)
    else:
        reader = aioiter.IdxReader(args.file, options=options)
    started, first = time.perf_counter(), 0.0
    with reader, aioiter.Batcher(reader, args.batch_size, shuffle=shuffle, last_batch="keep") as batcher:
        for _ in batcher:
            first = first or time.perf_counter() - started
            if time.perf_counter() - started > args.seconds:
                break
        seconds, totals = time.perf_counter() - started, batcher.statistics()
    return _Rate(totals.samples / seconds, totals.bytes / seconds, first)


def _forget(*paths: str) -> None:
    """Drop files from the page cache, or each way would profit from the one before."""
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            forget(0, 0, file.fileno())
