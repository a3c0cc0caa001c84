"""The orders, splits, states and files that 0.2.0 added. Run this under that version to write the data beside it."""

import gzip
import json
from pathlib import Path

import numpy as np

import aioiter

FOLDER = Path(__file__).parent / "released-0.2"
COUNT = 24
AMOUNTS = np.arange(COUNT) % 7 + 1
ORDERS = {
    "weighted": aioiter.WeightedShuffle(AMOUNTS),
    "balanced": aioiter.WeightedShuffle("balanced"),
    "groups": aioiter.GroupShuffle(2),
    "lengths": aioiter.LengthShuffle(AMOUNTS),
    "mix": aioiter.MixShuffle([0.7, 0.3]),
    "blocks": aioiter.BlockShuffle(100, 9000),
    "function": lambda count, seed, epoch: np.arange(count)[::-1],
}


def write_files():
    with aioiter.TarWriter(FOLDER / "a.tar") as tar, aioiter.TFRecordWriter(FOLDER / "a.tfrecord") as tfrecord:
        for at in range(COUNT):
            tar.write({"txt": b"%d" % at, "cls": at % 4}, f"a b/{at}")
            tfrecord.write({"text": b"%d" % at, "class": at % 4})
    (FOLDER / "packed.tar.gz").write_bytes(gzip.compress((FOLDER / "a.tar").read_bytes(), mtime=0))


def readers():
    return {
        "tar": aioiter.TarReader(FOLDER / "a.tar", data="txt", label="cls"),
        "tfrecord": aioiter.TFRecordReader(FOLDER / "a.tfrecord", data="text", label="class"),
        "gzip": aioiter.TarReader([FOLDER / "packed.tar.gz"] * 2, data="txt", label="cls").select(slice(12, 36)),
    }


def numbers(batches):
    return [int(text) for batch in batches for text in batch.data[0]]


def results(states=None):
    """Each batcher goes on from the state in `states`, if that is given."""
    found, saved = {}, {}
    for name, reader in readers().items():
        found[f"{name} samples"] = [[data.decode(), int(label), key] for data, label, key in reader]
        for stratify in False, True:
            parts = reader.split([0.5, 0.5], seed=3, stratify=stratify)
            found[f"{name} split {stratify}"] = [[int(sample.data) for sample in part] for part in parts]
        for kind, order in ORDERS.items():
            case, options = f"{name} {kind}", {"shuffle": order, "last_batch": "pad", "rank": 1, "world_size": 2}
            before, after = (aioiter.Batcher(aioiter.concat(parts), 4, seed=5, **options) for _ in range(2))
            first, saved[case] = numbers([next(before)]), before.state_dict()
            after.load_state_dict((states or saved)[case])
            found[case] = [first, numbers(after), numbers(after)]
    return found, saved


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_files()
    for file_name, values in zip(["results.json", "states.json"], results(), strict=True):
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items()]
        (FOLDER / file_name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
