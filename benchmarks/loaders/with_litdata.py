import os
import tempfile

import litdata
from harness import main, shards
from litdata.streaming.item_loader import ParquetLoader


def parquet(data):
    folder = tempfile.mkdtemp()  # It indexes a whole folder, and writes that index there.
    for path in shards(data, "text", "parquet"):
        os.link(path, os.path.join(folder, os.path.basename(path)))
    litdata.index_parquet_dataset(folder)
    rows = litdata.StreamingDataset(folder, item_loader=ParquetLoader(low_memory=False), shuffle=True)
    loader = litdata.StreamingDataLoader(rows, batch_size=256)
    while True:
        for batch in loader:
            yield batch["source"]


main({"parquet": parquet})
