"""States that 0.2.0 saved over `{0..11}`, whose names it sorted. Run this under that version to write the JSON."""

import json
import tempfile
from pathlib import Path

import aioiter

CASES = {
    "in order": {"last_batch": "pad"},
    "exact": {"shuffle": True, "last_batch": "roll_over"},
    "blocks": {"shuffle": aioiter.BlockShuffle(100, 2000), "last_batch": "keep"},
    "joined": {"shuffle": True, "last_batch": "keep"},
}


def write_shards(folder):
    for shard in range(12):
        with aioiter.RecordWriter(folder / f"{shard}.rec") as writer:
            for number in range(5 + shard):
                writer.write(b"x" * shard, 100 * shard + number)


def batcher_for(folder, name):
    reader = aioiter.RecordReader(folder / "{0..11}.rec")
    if name == "joined":
        reader = aioiter.concat([aioiter.ArrayReader([b"x"], [9999.0]), reader])
    return aioiter.Batcher(reader, 4, seed=3, **CASES[name])


def labels_of(batches):
    return [int(label) for batch in batches for label in batch.trimmed().label[0]]


if __name__ == "__main__":
    cases = []
    with tempfile.TemporaryDirectory() as scratch:
        write_shards(Path(scratch))
        for name in CASES:
            batcher = batcher_for(Path(scratch), name)
            for _ in range(7):
                next(batcher)
            cases.append({"name": name, "state": batcher.state_dict(), "rest": labels_of(iter(batcher))})
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
