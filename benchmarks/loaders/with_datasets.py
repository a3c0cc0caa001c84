"""Hugging Face's `datasets` as a stream, which is how it reads data that it has not converted."""

import itertools
import os

os.environ |= {"HF_HOME": os.environ["TMPDIR"], "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}

import datasets
from harness import main, shards

COLUMNS = ["text", "source"]


def stream(kind, files, **options):
    rows = datasets.load_dataset(kind, data_files=files, split="train", streaming=True, **options)
    rows = rows.select_columns(COLUMNS).with_format("arrow").shuffle(seed=0, buffer_size=10_000)
    for epoch in itertools.count():
        rows.set_epoch(epoch)
        for table in rows.iter(256):
            yield table.to_pydict()["source"]


def parquet(folder):
    return stream("parquet", shards(folder, "text", "parquet"), columns=COLUMNS)


main(
    {
        "parquet": parquet,
        "jsonl": lambda data: stream("json", shards(data, "text", "jsonl")),
        "store-parquet": lambda data: parquet("s3://data"),
    }
)
