"""What people write by hand for a table: pyarrow loads all of it, and NumPy shuffles it."""

import itertools

import numpy as np
import pyarrow.parquet as pq
from harness import main, shards


def load(folder):
    whole = pq.read_table(shards(folder, "clicks", "parquet"))
    return {name: column.to_numpy() for name, column in zip(whole.column_names, whole.columns, strict=True)}


def table(folder):
    columns = load(folder)
    for epoch in itertools.count():
        order = np.random.default_rng(epoch).permutation(len(columns["day"]))
        for rows in np.split(order, range(8192, len(order), 8192)):
            batch = {name: column.take(rows) for name, column in columns.items()}
            yield batch["day"]


main({"table": table})
