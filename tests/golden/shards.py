"""Record how TensorFlow and WebDataset write and read the samples below.

Run it with a Python that has both. It writes the files named `theirs`, and checks that they read those named `ours`,
which aioiter's writers made. The tests then need neither.
"""

import json
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = [
    {
        "image/encoded": [bytes([number]) * (number * 37)],
        "image/class/label": [number * number * 5000 - 7 * (number == 3)],
        "weight": [number / 4],
        "tokens": [-(2**63), 2**63 - 1, 300, 0][: number % 5],
        "box": [0.5, -1.25, number + 0.0],
        "wörds": [b"", b"a\0"],
    }
    for number in range(12)
]
KINDS = {"image/encoded": "bytes", "wörds": "bytes", "weight": "float", "box": "float"}
SAMPLES = {
    f"{'long/' * 30 * (number == 2)}d.x/{'é' * (number == 4)}{number}": {
        "cls": b"%d" % number,
        "seg.png": b"p" * 200 * number,
    }
    for number in range(6)
}


def main():
    import tensorflow as tf
    import webdataset

    def feature(name, values):
        kind = KINDS.get(name, "int64")
        return tf.train.Feature(**{f"{kind}_list": getattr(tf.train, f"{kind.title()}List")(value=values)})

    messages = [tf.train.Features(feature={name: feature(name, each[name]) for name in each}) for each in EXAMPLES]
    for compression, suffix in ("", ""), ("GZIP", ".gz"), ("ZLIB", ".zz"):
        with tf.io.TFRecordWriter(str(HERE / f"theirs.tfrecord{suffix}"), compression) as writer:
            for message in messages:
                writer.write(tf.train.Example(features=message).SerializeToString())
    sequence = tf.train.SequenceExample(context=messages[1])
    sequence.context.feature["nothing"].Clear()
    for name, steps in {"frames": [[1, 2], [3, 4]], "ragged": [[1], [2, 3]]}.items():
        sequence.feature_lists.feature_list[name].feature.extend(feature(name, step) for step in steps)
    with tf.io.TFRecordWriter(str(HERE / "theirs-sequence.tfrecord")) as writer:
        writer.write(sequence.SerializeToString())
    ours = [
        tf.train.Example.FromString(each.numpy()).features for each in tf.data.TFRecordDataset(HERE / "ours.tfrecord")
    ]
    assert ours == messages

    with open(HERE / "theirs.tar", "wb") as file, webdataset.TarWriter(file, format="PAX", mtime=1.5) as writer:
        for key, fields in SAMPLES.items():
            writer.write({"__key__": key, **fields})
    read = {}
    for name in "ours.tar", "theirs.tar", "odd.tar":
        samples = webdataset.WebDataset(str(HERE / name), shardshuffle=False)
        read[name] = {each["__key__"]: {field: each[field] for field in each if field[:2] != "__"} for each in samples}
    assert read["ours.tar"] == read["theirs.tar"] == SAMPLES
    (HERE / "odd.json").write_text(json.dumps(read["odd.tar"], default=bytes.decode, indent=1) + "\n")


if __name__ == "__main__":
    main()
