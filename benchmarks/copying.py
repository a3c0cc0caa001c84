#!/usr/bin/env python3
"""Copy Parquet with `aioiter.write` and with pyarrow, in turns. The argument is the folder of the races' data."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from loaders.harness import memory_mb

import aioiter

ROUNDS = 3


def by_pyarrow(paths, output):
    """Row group by row group, with the compression that aioiter uses."""
    with pq.ParquetWriter(output, pq.read_schema(paths[0]), compression="zstd") as writer:
        for file in map(pq.ParquetFile, paths):
            for group in range(file.num_row_groups):
                writer.write_table(file.read_row_group(group))


def by_aioiter(paths, output):
    aioiter.write(aioiter.dataset(paths), output)


def copy_once(program, *paths):
    with tempfile.TemporaryDirectory() as folder:
        before, start = memory_mb("VmHWM"), time.perf_counter()
        {"pyarrow": by_pyarrow, "aioiter": by_aioiter}[program](paths, f"{folder}/copy.parquet")
        print(time.perf_counter() - start, memory_mb("VmHWM") - before)


def main(folder):
    for name, count in ("clicks", 2), ("clicks", 8), ("text", 8):
        paths, runs = sorted(Path(folder).glob(f"{name}-*.parquet"))[:count], {"pyarrow": [], "aioiter": []}
        for program in [*runs] * ROUNDS:
            said = subprocess.check_output([sys.executable, __file__, program, *paths], text=True)
            runs[program].append(list(map(float, said.split())))
        for program, own in runs.items():
            seconds, memory = map(statistics.median, zip(*own, strict=True))
            print(f"{count} shards of {name:7}{program:8}{seconds:6.1f} s {memory:5.0f} MB", flush=True)


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else copy_once)(*sys.argv[1:])
