"""Every reader and view over the same samples: sample n has data that spells n, and the label n // 4."""

import importlib.util

import numpy as np

import aioiter
from tests.support.files import face_records, idx_bytes, write_keyed, write_records

COUNT = 24
LABELS = np.arange(COUNT) // 4
DATA = [b"%d" % number for number in range(COUNT)]


def number_of(data):
    return int(data)


class Items:
    def __len__(self):
        return COUNT

    def __getitem__(self, position):
        return DATA[position], LABELS[position]


class AwaitedItems(Items):
    async def __getitem__(self, position):
        return DATA[position], LABELS[position]


def records(folder, index=True):
    for part in 0, 1:
        write_records(
            folder / f"{part}.rec",
            list(zip(LABELS.tolist(), DATA, strict=True))[part * 10 : 10 + part * 99],
            index=index,
        )
    return aioiter.RecordReader(folder / "*.rec")


def faces(folder):
    rows = [(key, label, data and DATA[key - 1]) for key, label, data in face_records([4] * (COUNT // 4))]
    return aioiter.RecordReader(write_keyed(folder / "faces.rec", rows[::-1]))


def idx(folder):
    for name, values in ("data", np.arange(COUNT)), ("labels", LABELS):
        (folder / name).write_bytes(idx_bytes(values.astype(np.int16)))
    return aioiter.IdxReader(folder / "data", folder / "labels", dtype="float32")


def image_folder(folder):
    for number, data in enumerate(DATA):
        (folder / f"c{number // 4}").mkdir(exist_ok=True)
        (folder / f"c{number // 4}/{number:02}.jpg").write_bytes(data)
    return aioiter.ImageFolderReader(folder)


def image_list(folder):
    image_folder(folder)
    (folder / "a.lst").write_text("".join(f"{at}\t{at // 4}\tc{at // 4}/{at:02}.jpg\n" for at in range(COUNT)))
    return aioiter.ImageListReader(folder / "a.lst")


def tfrecords(folder, index=True):
    with aioiter.TFRecordWriter(folder / "%d.tfrecord", shard_bytes=600, index=index) as writer:
        for data, label in zip(DATA, LABELS, strict=True):
            writer.write({"x": data, "y": label})
    return aioiter.TFRecordReader(folder, data="x", label="y")


def tars(folder, index=True):
    with aioiter.TarWriter(folder / "%d.tar", shard_bytes=22_000, index=index) as writer:
        for data, label in zip(DATA, LABELS, strict=True):
            writer.write({"x": data, "cls": label})
    return aioiter.TarReader(folder, data="x", label="cls")


def written(suffix):
    def make(folder):
        items = [(str(number), label) for number, label in enumerate(LABELS)]
        aioiter.write(items, folder / f"%d{suffix}", shard_bytes=200)
        return aioiter.FileReader(folder, data="data", label="label")

    return make


READERS = {
    "parquet": written(".parquet"),
    "jsonl": written(".jsonl"),
    "tfrecords": tfrecords,
    "tars": tars,
    "scanned tars": lambda folder: tars(folder, index=False),
    "arrays": lambda folder: aioiter.ArrayReader(DATA, LABELS),
    "sequence": lambda folder: aioiter.SequenceReader(Items()),
    "threaded sequence": lambda folder: aioiter.SequenceReader(Items(), concurrency=3),
    "records": records,
    "scanned": lambda folder: records(folder, index=False),
    "faces": faces,
    "idx": idx,
    "folder": image_folder,
    "list": image_list,
}


def tuple_of(sample):
    return sample.data, sample.label


def is_kept(sample):
    return number_of(sample.data) % 4 != 1


MASK = np.arange(COUNT) % 4 != 1
PICKS = [23, 1, 1, 8, 17, 4, 12, -2]
# With seed 0, these samples are the second part of a split of 24 into [0.25, 0.75].
SPLIT = np.flatnonzero(aioiter.abc.Permutation(COUNT, "split", 0)[np.arange(COUNT)] >= 6)

# Each gives the view, and the numbers of its samples.
VIEWS = {
    "whole": lambda reader, numbers: (reader, numbers),
    "positions": lambda reader, numbers: (reader.select(PICKS), numbers[PICKS]),
    "slice of a mask": lambda reader, numbers: (reader.select(MASK).select(slice(None, 2, -1)), numbers[MASK][:2:-1]),
    "split": lambda reader, numbers: (reader.split([0.25, 0.75])[1], numbers[SPLIT]),
    "map and filter": lambda reader, numbers: (reader.map(tuple_of).filter(is_kept), numbers[MASK]),
    "relabelled": lambda reader, numbers: (reader.with_labels(LABELS.astype(np.int8)), numbers),
    "concat": lambda reader, numbers: (
        aioiter.concat([reader.select(slice(15, None)), reader.select(slice(15))]),
        np.roll(numbers, -15),
    ),
}
for kind, module in {"tfrecords": "google_crc32c", "parquet": "pyarrow", "jsonl": "msgspec"}.items():
    if importlib.util.find_spec(module) is None:
        del READERS[kind]
