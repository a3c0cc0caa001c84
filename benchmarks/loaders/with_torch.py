import json
import os

import numpy as np
import torch
from handmade import Records
from harness import in_python, main, shards
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)


def epochs(dataset, batch_size, workers):
    loader = DataLoader(
        dataset, batch_size, shuffle=True, num_workers=int(workers), persistent_workers=int(workers) > 0
    )
    while True:
        for _, labels in loader:
            yield labels


def idx(data, workers=0):
    images = np.fromfile(f"{data}/train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 1, 28, 28)
    labels = np.fromfile(f"{data}/train-labels-idx1-ubyte", np.uint8, offset=8)
    return epochs(TensorDataset(torch.from_numpy(images) / 256, torch.from_numpy(labels)), 128, workers)


class Counted(Records):
    def __getitem__(self, i):
        content, label = super().__getitem__(i)
        return np.array(in_python(content), np.int32), label


class Lines:
    """The documents of the JSON Lines shards, each read with one call."""

    def __init__(self, data):
        self.places = []
        for name in shards(data, "text", "jsonl"):
            descriptor, offset = os.open(name, os.O_RDONLY), 0
            with open(name, "rb") as file:
                for line in file:
                    self.places.append((descriptor, len(line), offset))
                    offset += len(line)

    def __len__(self):
        return len(self.places)

    def __getitem__(self, i):
        row = json.loads(os.pread(*self.places[i]))
        return row["text"], row["source"]


class Rows:
    """Rows of 2,048 tokens from a memory map."""

    def __init__(self, data):
        self.tokens = np.memmap(f"{data}/tokens.bin", np.uint16, "r")

    def __len__(self):
        return len(self.tokens) // 2048

    def __getitem__(self, i):
        return self.tokens[2048 * i : 2048 * (i + 1)].astype(np.int64), i


main(
    {
        "jsonl": lambda data, workers=2: epochs(Lines(data), 256, workers),
        "tokens": lambda data, workers=0: epochs(Rows(data), 32, workers),
        "dataset": lambda data, workers=2: epochs(Records(data, "faces", 112), 64, workers),
        "idx": idx,
        "python": lambda data, workers=2: epochs(Counted(data, "faces"), 256, workers),
        "records": lambda data, workers=0: epochs(Records(data, "faces"), 256, workers),
        "faces": lambda data, workers=2: epochs(Records(data, "faces", 112), 64, workers),
        "photos": lambda data, workers=2: epochs(Records(data, "photos", 224), 64, workers),
    }
)
