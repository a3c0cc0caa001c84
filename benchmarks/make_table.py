"""Write the table race's files: `make_table.py FOLDER`.

They are a log of clicks, in the order of its days: 4,000,000 rows of 40 numbers, in 8 shards of one row group each.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COUNT, SHARDS, ROWS_A_DAY = 4_000_000, 8, 10_000


def main(folder):
    rng = np.random.default_rng(0)
    for shard, ids in enumerate(np.split(np.arange(COUNT), SHARDS)):
        columns = {"day": ids // ROWS_A_DAY}
        for number in range(13):
            columns[f"dense{number}"] = rng.lognormal(size=len(ids)).astype(np.float32)
        for number in range(26):
            categories = 100 * 10 ** (number % 6)
            columns[f"sparse{number}"] = (rng.zipf(1.2, len(ids)) % categories).astype(np.int32)
        pq.write_table(pa.table(columns), folder / f"clicks-{shard:03}.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
