"""Write the text races' files: `make_text.py FOLDER`.

There are 100,000 documents of about 4 KB, cut from Python's own library, in 8 shards of Parquet and of JSON Lines. Row
groups have 1,000 rows, and each run of 50 documents shares a `source`. There is also a flat file of 200 million tokens.
"""

import json
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COUNT, SHARDS = 100_000, 8


def main(folder):
    rng = np.random.default_rng(0)
    library = Path(sysconfig.get_path("stdlib"))
    modules = sorted(path for path in library.rglob("*.py") if "site-packages" not in path.parts)
    corpus = "".join(path.read_text(errors="replace") for path in modules)
    for shard, ids in enumerate(np.split(np.arange(COUNT), SHARDS)):
        sizes = rng.lognormal(7.8, 1, len(ids)).astype(int).clip(50, 200_000)
        starts = rng.integers(len(corpus) - sizes)
        texts = [corpus[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        table = pa.table({"id": ids, "text": texts, "source": ids // 50, "score": rng.random(len(ids))})
        pq.write_table(table, folder / f"text-{shard:03}.parquet", row_group_size=1000)
        (folder / f"text-{shard:03}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    rng.integers(50_257, size=200_000_000, dtype=np.uint16).tofile(folder / "tokens.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
