"""Embed every image of a face set on Ray, and write the result as Parquet.

python examples/embed_with_ray.py TRAIN_REC OUTPUT_FOLDER
"""

import os
import sys

import numpy as np

import aioiter
import aioiter.ray
from aioiter.image import DecodeImage


class Embed:
    """Ray makes one for each actor. A random projection stands in for a trained model."""

    def __init__(self):
        self.projection = np.random.default_rng(0).standard_normal((3 * 112 * 112, 64), np.float32)

    def __call__(self, batch):
        vectors = batch["data"].reshape(len(batch["data"]), -1) @ self.projection
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return {"key": batch["key"], "identity": batch["label"], "embedding": vectors}


def main(records, output):
    reader = aioiter.RecordReader(records, label_dtype="int64")
    faces = aioiter.ray.read(reader, transform=DecodeImage(112, mean=127.5, std=128))
    faces.map_batches(Embed, batch_size=256).write_parquet(os.path.abspath(output))
    print(f"embedded {faces.count():,} faces")


if __name__ == "__main__":
    main(*sys.argv[1:])
