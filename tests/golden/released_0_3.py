"""What version 0.3.0 stored and gave. To record it, run this file with that version installed."""

import json
from pathlib import Path

import numpy as np

import aioiter

FOLDER = Path(__file__).with_name("released-0.3")
COUNT = 60
ORDERS = {"exact": True, "blocks": aioiter.BlockShuffle(100, 600)}


def tokens(number):
    return np.arange(number, number + 1 + number % 7, dtype=np.uint16)


def write_files():
    rows = [{"id": number, "text": "word " * (number % 9), "input_ids": tokens(number)} for number in range(COUNT)]
    aioiter.write(rows, FOLDER / "parquet/part-%02d.parquet", shard_bytes=1000)
    aioiter.write(rows, FOLDER / "jsonl/part-%02d.jsonl", shard_bytes=1500)
    aioiter.write([{"input_ids": row["input_ids"]} for row in rows], FOLDER / "tokens/part-%02d.bin", shard_bytes=200)


def views(reader):
    labelled = reader.with_labels(np.arange(COUNT) % 3)
    plain = {
        "whole": reader,
        "select": reader.select(slice(None, 5, -1)),
        "labelled": labelled,
        "map": reader.map(lambda sample: {"input_ids": np.asarray(sample.data["input_ids"])}),
        "concat": aioiter.concat([labelled.select(slice(20)), labelled]),
    }
    packed = {f"{name}, packed": view.pack(9, eos=1) for name, view in plain.items()}
    return (
        plain | packed | {f"{name}, in whole rows": plain[name].pack(9, eos=1, whole=True) for name in ("whole", "map")}
    )


def results(folder, states=None):
    """By case, the state after two batches, and the positions of the rest. Given `states`, it resumes from those."""
    found = {}
    with aioiter.FileReader(folder) as reader:
        for name, view in views(reader).items():
            for order, shuffle in ORDERS.items():
                case = f"{name}, {order}"
                with aioiter.Batcher(view, 4, shuffle=shuffle, collate=lambda samples, rng: (samples, ())) as batcher:
                    if states is None:
                        next(batcher), next(batcher)
                    else:
                        batcher.load_state_dict(states[case])
                    state = batcher.state_dict()
                    rest = " ".join(str(position) for batch in batcher for position in batch.index)
                found[case] = {"state": state, "rest": rest}
    return found


if __name__ == "__main__":
    write_files()
    for kind in "parquet", "jsonl", "tokens":
        cases = (f"{json.dumps(case)}: {json.dumps(each)}" for case, each in results(FOLDER / kind).items())
        (FOLDER / f"{kind}.json").write_text("{\n" + ",\n".join(cases) + "\n}\n")
