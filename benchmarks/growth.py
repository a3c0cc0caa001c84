#!/usr/bin/env python3
"""Show how the time and memory of a shuffled epoch of Parquet grow with row groups, columns and a concat's parts."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from loaders.harness import memory_mb

import aioiter

SIZES = {"row groups": (5000, 10_000, 20_000), "columns": (1250, 2500, 5000), "parts": (250, 500, 1000)}


def write(folder, what, size):
    """A row group has 20 rows, a column 2,000, and a part 1,000."""
    rng = np.random.default_rng(0)
    rows = {"row groups": 20 * size, "columns": 2000, "parts": 1000}[what]
    table = pa.table({f"c{at}": rng.random(rows, np.float32) for at in range(size if what == "columns" else 4)})
    for part in range(size if what == "parts" else 1):
        pq.write_table(table, f"{folder}/{part}.parquet", 20 if what == "row groups" else None)


def epoch(folder):
    before, start = memory_mb("VmHWM"), time.perf_counter()
    readers = [aioiter.ParquetReader(path) for path in Path(folder).iterdir()]
    data = readers[0] if len(readers) == 1 else aioiter.concat(readers)
    rows = sum(len(batch["c0"]) for batch in aioiter.Batcher(data, 1024, shuffle=True))
    assert rows == len(data)
    print(f"{time.perf_counter() - start:6.1f} s {memory_mb('VmHWM') - before:5} MB")


def main():
    for what, sizes in SIZES.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                write(folder, what, size)
                print(f"{size:7,} {what:12}", end="", flush=True)
                subprocess.run([sys.executable, __file__, folder], check=True)


if __name__ == "__main__":
    epoch(sys.argv[1]) if len(sys.argv) > 1 else main()
