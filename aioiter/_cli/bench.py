"""Measure this file on this storage under each way of shuffling, and print the settings to use."""

from __future__ import annotations

import argparse
import contextlib
import shutil
import tempfile
import threading
import time
from typing import Any, NamedTuple

import aioiter
from aioiter._cli.common import SOUND, UsageError, add_input, positive, progress_bar
from aioiter._cli.inputs import Input
from aioiter._core.urls import scheme_of
from aioiter._storage.local.system import forget

_GOOD_ENOUGH = 0.5  # An exact shuffle is worth half of the rate.
_WORTH_LARGER_BLOCKS = 1.5
_FAST_BYTES = 100e6  # Few consumers take more in a second.
_PATIENCE = 4  # A way may take this many times `--seconds` for its first batch.
_LARGE_BLOCKS = aioiter.BlockShuffle(block_bytes=16 << 20, window_bytes=256 << 20)


class _Way(NamedTuple):
    """One setting to measure."""

    shuffle: Any
    spelling: str
    is_cached: bool = False

    @property
    def name(self) -> str:
        return f"shuffle={self.spelling}, filling a cache" if self.is_cached else f"shuffle={self.spelling}"


class _Rate(NamedTuple):
    """What one way gave."""

    samples: float
    bytes: float
    first_seconds: float
    requests_an_epoch: float
    plan: aioiter.ReadPlan | None


_IN_ORDER, _EXACT, _CACHED = _Way(False, "False"), _Way(True, "True"), _Way(True, "True", is_cached=True)
_BLOCKS = _Way(aioiter.BlockShuffle(), "BlockShuffle()")
_LARGE = _Way(_LARGE_BLOCKS, f"BlockShuffle({_LARGE_BLOCKS.block_bytes}, {_LARGE_BLOCKS.window_bytes})")


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file of records, or an IDX file")
    parser.add_argument("--seconds", type=positive, default=5, help="for each way, at most one epoch (default: 5)")
    parser.add_argument("--batch-size", type=positive, default=256)


def run(args: argparse.Namespace) -> int:
    source = Input(args, args.file)
    if source.is_list:
        raise UsageError("loose files are read one by one under every shuffle; pack them, and measure the .rec")
    with tempfile.TemporaryDirectory(prefix="aioiter-", ignore_cleanup_errors=True) as cache:
        with progress_bar("measuring", 5, " ways") as bar:
            rates = {_IN_ORDER: _measure(source, _IN_ORDER, cache)}
            plan = rates[_IN_ORDER].plan
            # The exact shuffle goes last, since on a slow mount its reads linger.
            block_ways = [_BLOCKS, _LARGE] if plan and plan.slow_seeks else [_BLOCKS]
            for way in *block_ways, _CACHED, _EXACT:
                bar.update()
                rates[way] = _measure(source, way, cache)
        fits = source.size < shutil.disk_usage(cache).free // 2
    _print_table(rates, shows_requests=bool(plan and plan.method == "requests"))
    best = _BLOCKS
    if _LARGE in rates and rates[_LARGE].samples > _WORTH_LARGER_BLOCKS * rates[_BLOCKS].samples:
        best = _LARGE
    if rates[_EXACT].samples >= _GOOD_ENOUGH * rates[best].samples or rates[_EXACT].bytes >= _FAST_BYTES:
        print(f"Use: Batcher(reader, {args.batch_size}, shuffle=True)")
    else:
        print(f"Use: Batcher(reader, {args.batch_size}, shuffle=aioiter.{best.spelling})")
        if fits:
            print(
                "Or, as the data fits on the local disk: shuffle=True, and options=aioiter.ReadOptions(cache_dir=...)"
            )
    print(f"The storage is read as: {plan}")
    return SOUND


def _print_table(rates: dict[_Way, _Rate], *, shows_requests: bool) -> None:
    requests_title = f"{'requests an epoch':>19}" if shows_requests else ""
    print(f"{'':44}{'samples/s':>12}{'MB/s':>9}{'first batch s':>15}{requests_title}")
    for way, rate in rates.items():
        first = f"{rate.first_seconds:.2f}" if rate.first_seconds else "none came"
        requests = f"{rate.requests_an_epoch:19,.0f}" if shows_requests else ""
        print(f"{way.name:44}{rate.samples:12,.0f}{rate.bytes / 1e6:9,.1f}{first:>15}{requests}")


def _measure(source: Input, way: _Way, cache: str) -> _Rate:
    args = source.args
    _forget(args.file)
    reader = source.stored(options=aioiter.ReadOptions(cache_dir=cache if way.is_cached else None))
    collate = _unstacked if source.has_names and source.suffix != ".tfrecord" else None
    started, first, length = time.perf_counter(), 0.0, 0
    with reader, aioiter.Batcher(reader, args.batch_size, shuffle=way.shuffle, collate=collate) as batcher:
        giving_up = threading.Timer(_PATIENCE * args.seconds, batcher.close)
        giving_up.start()
        try:
            for _ in batcher:
                if not first:
                    first = time.perf_counter() - started
                    length = len(reader) if scheme_of(args.file) else 0
                if time.perf_counter() - started > args.seconds and batcher.statistics().batches > 1:
                    break
        except ValueError:
            if giving_up.is_alive() and time.perf_counter() - started < _PATIENCE * args.seconds:
                raise
        finally:
            giving_up.cancel()
        seconds, totals = time.perf_counter() - started, batcher.statistics()
    requests = totals.requests * length / max(totals.samples, 1)
    return _Rate(totals.samples / seconds, totals.bytes / seconds, first, requests, totals.read_plan)


def _unstacked(samples: list[aioiter.Sample], rng: object) -> tuple[list[Any], None]:
    """A `collate` for samples that need not have the same fields or shapes."""
    return [sample.data for sample in samples], None


def _forget(path: str) -> None:
    """Drop a file from the page cache, or each way would profit from the one before."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        forget(file.fileno(), 0, 0)
