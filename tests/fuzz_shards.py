"""Feed damaged TFRecord and tar files to the readers and streams. Anything but FormatError stops it.

python -m tests.fuzz_shards [ROUNDS [SEED]]
"""

import contextlib
import random
import sys
import tempfile
import tracemalloc
from pathlib import Path

import aioiter
from tests.support.shards import outcomes, tar_bytes, tf_frame

GOLDEN = Path(__file__).parent / "golden"
MOST_BYTES = 32 << 20


def mutated(content, rng):
    changed = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, length = rng.randrange(len(changed) + 1), rng.choice([1, 1, 1, 4, 512])
        piece = rng.choice(
            [rng.randbytes(length), b"\xff" * length, b"7" * length, bytes(length), b"", content[:length]]
        )
        changed[at : at + length] = piece
    return bytes(changed[: rng.choice([None, None, None, rng.randrange(len(content) + 1)])])


def with_sound_checksums(archive):
    """So that the damage gets past the first check."""
    blocks = [bytearray(archive[at : at + 512]) for at in range(0, len(archive), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 256)
    return b"".join(blocks)


def cases(rng):
    records = (GOLDEN / "theirs.tfrecord").read_bytes()
    payloads = [sample.data for sample in aioiter.TFRecordStream(records)]
    features = {"data": ["image/encoded", "tokens", "box"], "label": "image/class/label"}
    regular = tar_bytes([(f"{at}.{field}", b"7") for at in range(10) for field in ("cls", "jpg")], 2, 1.5)
    while True:
        yield "TFRecord", mutated(rng.choice([records, (GOLDEN / "theirs.tfrecord.gz").read_bytes()]), rng), features
        victim = rng.randrange(len(payloads))
        yield (
            "TFRecord",
            b"".join(tf_frame(mutated(each, rng) if at == victim else each) for at, each in enumerate(payloads)),
            features,
        )
        archive = mutated(
            rng.choice([regular, (GOLDEN / "theirs.tar").read_bytes(), (GOLDEN / "odd.tar").read_bytes()]), rng
        )
        yield "Tar", rng.choice([bytes, with_sound_checksums])(archive), rng.choice([{}, {"label": "cls"}])


def fuzz(rounds, seed=0):
    """Returns how many of the files were refused."""
    refused = 0
    with tempfile.TemporaryDirectory() as folder:
        for number, (kind, content, names) in zip(range(rounds), cases(random.Random(seed)), strict=False):
            (path := Path(folder, str(number))).write_bytes(content)
            tracemalloc.start()
            try:
                with (
                    contextlib.suppress(aioiter.FormatError),
                    getattr(aioiter, f"{kind}Reader")(path, **names) as reader,
                ):
                    outcomes(reader)
                list(getattr(aioiter, f"{kind}Stream")(content, **names))
            except aioiter.FormatError:
                refused += 1
            finally:
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            assert peak < MOST_BYTES, f"round {number} took {peak:,} bytes"
            path.unlink()
    return refused


if __name__ == "__main__":
    print(fuzz(*map(int, sys.argv[1:] or [10_000])), "were refused")
