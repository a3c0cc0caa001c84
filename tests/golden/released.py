"""What version 0.1.0 gives for orders, states and written files. Run this under that version to write released.json."""

import hashlib
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np

import aioiter
from aioiter.image import DecodeImage

HERE = Path(__file__).parent
SHUFFLES = {"none": False, "exact": True, "blocks": aioiter.BlockShuffle(400, 9000)}


def digest(value):
    return hashlib.sha256(value if isinstance(value, bytes) else repr(value).encode()).hexdigest()[:16]


def noisy(sample, rng):
    return aioiter.Sample(rng.random(2), sample.label)


def write_files(folder):
    with aioiter.RecordWriter(folder / "a.rec") as writer:
        for at in range(5000):
            writer.write(bytes([at % 251]) * (at % 17), at % 13, 3 * at)
    with aioiter.RecordWriter(folder / "faces.rec") as writer:
        for key in range(300, 0, -1):
            writer.write(b"face", [(key - 1) // 3, 0], key)
        for who in range(100):
            writer.write(b"", [1 + 3 * who, 4 + 3 * who], 301 + who)
        writer.write(b"", [301, 401], 0)
    aioiter.write_idx(folder / "items", np.arange(6000, dtype=np.int16).reshape(500, 3, 4))
    (folder / "a.lst").write_text("".join(f"{at}\t{at % 3}\titems\n" for at in range(40)))


def readers(folder):
    return {
        "records": aioiter.RecordReader(folder / "a.rec"),
        "scanned": aioiter.RecordReader([folder / "a.rec", HERE / "scalars.rec"], index=False),
        "faces": aioiter.RecordReader(folder / "faces.rec"),
        "idx": aioiter.IdxReader(folder / "items", scale=0.5),
        "arrays": aioiter.ArrayReader(np.zeros((333, 5), np.float32), np.arange(333)),
        "list": aioiter.ImageListReader(folder / "a.lst"),
    }


def summary(batches):
    return digest([(batch.index.tolist(), batch.pad, batch.carried, batch.data[0].tolist()) for batch in batches])


def results(folder):
    write_files(folder)
    found = {path.name: digest(path.read_bytes()) for path in sorted(folder.iterdir())}
    cases = itertools.product(readers(folder).items(), SHUFFLES.items(), [("pad", 0, 1), ("roll_over", 1, 3)])
    for (name, reader), (kind, shuffle), (policy, rank, world) in cases:
        options = {"shuffle": shuffle, "last_batch": policy, "rank": rank, "world_size": world}
        batcher = aioiter.Batcher(reader, 11, seed=5, transform=noisy, **options)
        first = summary([*iter(batcher), next(iter(batcher))])
        state = json.dumps({key: value for key, value in batcher.state_dict().items() if key != "contents"})
        batcher.load_state_dict(json.loads(state))  # That version's states had no digest of the contents.
        found[f"{name} {kind} {policy}"] = [first, state, summary([*iter(batcher), *iter(batcher)])]
    buffered = aioiter.Batcher(range(300), 7, shuffle=aioiter.BufferShuffle(40), transform=noisy, last_batch="pad")
    found["buffer"] = summary([*iter(buffered), *iter(buffered)])
    decode = DecodeImage(8, crop="random", mirror=True, interpolation="nearest", dtype="uint8")
    found["crops"] = summary(
        aioiter.Batcher(aioiter.RecordReader(HERE / "images.rec"), 3, transform=decode, last_batch="pad")
    )
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in results(Path(scratch)).items()]
    (HERE / "released.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
