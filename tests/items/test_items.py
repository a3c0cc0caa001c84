"""Any item comes to a transform, and out in a batch, the same through every source, view and order."""

import collections
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher, PadToLongest, Sample, SequenceReader

COUNT = 6
Parts = collections.namedtuple("Parts", "ids mask target")

# A shape is a function from a sample's number to its value, so that all samples are alike.
LEAVES = st.sampled_from(
    [
        lambda n: n,
        lambda n: n / 2,
        lambda n: 2**63 + n if n % 2 else -n,
        lambda n: b"%d\0" % n,
        lambda n: str(n),
        lambda n: [n, n + 1],
        lambda n: ["a"] * n,
        lambda n: np.full((2, 1), n, np.int8),
        lambda n: np.float32(n),
        lambda n: None if n % 2 else n,
    ]
)


def dicts(inner, names="abc"):
    entries = st.dictionaries(st.sampled_from(names), inner, min_size=1)
    return entries.map(lambda shapes: lambda n: {name: shape(n) for name, shape in shapes.items()})


def tuples(inner, sizes):
    parts = st.sampled_from(sizes).flatmap(lambda size: st.tuples(*[inner] * size))
    return parts.map(lambda shapes: lambda n: tuple(shape(n) for shape in shapes))


NESTS = st.recursive(LEAVES, lambda inner: dicts(inner) | tuples(inner, [1, 2, 3]), max_leaves=4)
PAIRS = st.tuples(NESTS, LEAVES | dicts(LEAVES, "xy")).map(lambda both: lambda n: (both[0](n), both[1](n)))
ITEMS = LEAVES | dicts(NESTS) | tuples(NESTS, [1, 3, 4]) | PAIRS

SOURCES = {
    "list": lambda items: items,
    "iterator": iter,
    "select": lambda items: SequenceReader(items[::-1]).select(slice(None, None, -1)),
    "concat": lambda items: aioiter.concat([SequenceReader(items).select(slice(0)), SequenceReader(items)]),
}


def exactly(value):
    """A form that is equal only for the same types and values."""
    if isinstance(value, dict):
        return {name: exactly(each) for name, each in value.items()}
    return type(value), list(map(exactly, value)) if isinstance(value, list | tuple) else repr(value)


def row_of(entry, row):
    if isinstance(entry, dict):
        return {name: row_of(each, row) for name, each in entry.items()}
    return tuple(row_of(each, row) for each in entry) if isinstance(entry, tuple) else entry[row]


@settings(max_examples=settings.default.max_examples * 2)
@given(ITEMS, st.sampled_from(list(SOURCES)), st.integers(0, 3), st.integers(1, 4), st.booleans())
def test_an_item_is_the_same_everywhere(shape, source, order, size, transforms):
    items, seen = [shape(number) for number in range(COUNT)], []
    shuffle = [False, aioiter.BufferShuffle(3), True, aioiter.BlockShuffle()][
        order % 2 if source == "iterator" else order
    ]
    is_tuple = isinstance(items[0], tuple)

    def look(sample, rng):
        seen.append(sample[:2] if is_tuple and len(items[0]) == 2 else sample.data)
        return sample

    batcher = Batcher(SOURCES[source](items), size, shuffle=shuffle, last_batch="keep", transform=[look] * transforms)
    rows = {at: row_of(tuple(batch), row) for batch in batcher for row, at in enumerate(batch.index.tolist())}
    np.testing.assert_equal([rows[at] for at in range(COUNT)], items if is_tuple else [(item, ()) for item in items])
    assert sorted(str(exactly(each)) for each in seen) == sorted(str(exactly(each)) for each in items * transforms)


def test_a_batch_is_keywords():
    batch = next(Batcher([{"ids": [1, 2], "audio": {"rate": 8}, "labels": 1}] * 2, 2))
    assert list(dict(**batch)) == [name for name, _ in batch.items()] == ["ids", "audio", "labels"]
    assert repr(batch) == "DataBatch(ids=int64[2, 2], audio={'rate': int64[2]}, labels=int64[2])"
    assert list(next(Batcher([Parts(1, 2, 3)], 1)).keys()) == ["ids", "mask", "target"]


@pytest.mark.parametrize("shuffle", [False, aioiter.BufferShuffle(2)])
@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_a_readers_names_last(tmp_path, shuffle, transform):
    with aioiter.TarWriter(path := tmp_path / "a.tar") as writer:
        writer.write({"txt": b"x", "cls": 1})
    for kind in aioiter.TarReader, aioiter.TarStream:
        batch = next(Batcher(kind(path, data=["txt"], label=["cls"]), 1, shuffle=shuffle, transform=transform))
        assert list(batch.keys()) == ["txt", "cls"]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"a": 1}, {"b": 1}], r"fields in their data: \['a'\] for key 0, \['b'\] for key 1"),
        ([(1, 2, 3), (1, 2, 3, 4)], "3 parts for key 0, 4 parts for key 1"),
        ([Sample(1), Sample(1, 2)], "fields in their label"),
        ([({"a": 1}, {"a": 1})] * 2, "both have 'a'"),
    ],
)
def test_samples_that_do_not_fit_together(items, message):
    with pytest.raises(ValueError, match=message):
        next(Batcher(items, 2))


def test_each_field_has_its_own_padding_and_lengths():
    items = [
        {"ids": [5] * n, "attention_mask": [1] * n, "labels": [7] * n, "audio": {"wave": np.ones(4 - n)}}
        for n in (2, 1)
    ]
    for collate in PadToLongest(9), PadToLongest({"ids": 9}):
        batch = next(Batcher(items, 2, collate=collate))
        assert [batch[name][1].tolist() for name in ("ids", "attention_mask", "labels")] == [[5, 9], [1, 0], [7, -100]]
        assert [batch[name].tolist() for name in ("length", "ids_length", "wave_length")] == [[2, 1], [2, 1], [2, 3]]
        assert list(batch.keys()) == list(items[0])
    with pytest.raises(ValueError, match=r"a value for \['tokens'\]"):
        next(Batcher(items, 2, collate=PadToLongest({"tokens": 1})))


def test_a_feature_of_varying_length_keeps_its_axis(tmp_path):
    pytest.importorskip("google_crc32c")
    for name, counts in ("a", [1, 1, 3, 1]), ("late", [1] * 65 + [2]):
        with aioiter.TFRecordWriter(tmp_path / name) as writer:
            for count in counts:
                writer.write({"x": np.zeros(4), "boxes": np.arange(count)})

    def shapes(name, **options):
        reader = aioiter.concat([aioiter.TFRecordReader(tmp_path / name, data="x", label="boxes", **options)])
        return [labels.shape for _, labels in Batcher(reader, 2, collate=PadToLongest())]

    assert shapes("a") == [(2, 1), (2, 3)]
    assert shapes("late", lists=["boxes"])[-2:] == [(2, 1), (2, 2)]
    with pytest.raises(ValueError, match="lists="):
        shapes("late")


def test_filler_that_collate_has_mixed_in_cannot_be_trimmed():
    batch = next(Batcher([1, 2, 3], 4, last_batch="pad", collate=lambda samples, rng: {"packed": np.zeros((2, 8))}))
    with pytest.raises(ValueError, match="cannot be told apart"):
        batch.trimmed()


@pytest.mark.parametrize("library", ["pyarrow", "pandas"])
def test_tables_are_read_by_row(library):
    arrow, module = pytest.importorskip("pyarrow"), pytest.importorskip(library)
    table = arrow.table({"a": arrow.array([1, 2, 3], "int8"), "b": [2**60 + 1, None, 5], "c": ["x", "y", "z"]})
    if library == "pandas":
        table = table.to_pandas(types_mapper={arrow.int64(): module.Int64Dtype()}.get).set_axis([7, 0, 1])
    batch = next(Batcher(table, 2))
    assert (batch["a"].dtype, batch["a"].tolist(), batch["b"], batch["c"]) == (
        np.int8,
        [1, 2],
        [2**60 + 1, None],
        ["x", "y"],
    )


def test_reprs_do_no_io():
    view = aioiter.RecordReader("absent.rec").select([1])
    assert repr(Batcher(view, 8, shuffle=True)) == (
        "<Batcher of <RecordReader('absent.rec').select>, batches of 8, shuffle exact, at step 0 of epoch 0>"
    )
    with aioiter.ArrayReader({"x": np.zeros(1200)}) as reader:
        assert repr(reader) == "<ArrayReader(x), 1,200 samples>"


class Clips:
    """Mostly small, with a stretch of large ones."""

    def __len__(self):
        return 400

    def __getitem__(self, position):
        return bytes(2 << 20 if 200 <= position < 260 else 10)


@pytest.mark.parametrize("kind", ["sequence", "iterable", "file"])
def test_memory_is_bounded_whatever_the_sizes(tmp_path, kind):
    source = Clips() if kind == "sequence" else map(Clips().__getitem__, range(400))
    if kind == "file":
        with aioiter.RecordWriter(tmp_path / "a.rec", header=False) as writer:
            for clip in [b"small"] * 20_000 + list(source):
                writer.write(clip)
        source = aioiter.RecordReader(tmp_path / "a.rec", header=False)
    shuffle = kind != "iterable" and aioiter.BlockShuffle(window_bytes=8 << 20)
    tracemalloc.start()
    try:
        collections.deque(Batcher(source, 2, shuffle=shuffle, prefetch_bytes=8 << 20), 0)
        assert tracemalloc.get_traced_memory()[1] < 60 << 20  # The large ones have 120 MB.
    finally:
        tracemalloc.stop()


def test_a_view_has_labels_beside_a_bad_record(tmp_path):
    with aioiter.TarWriter(tmp_path / "a.tar") as writer:
        for at in range(20):
            writer.write({"txt": b"x"} | ({"cls": at} if at < 19 else {}))
    reader = aioiter.TarReader(tmp_path / "a.tar", data="txt", label="cls")
    assert reader.select(slice(19)).labels.tolist() == list(range(19))
    with pytest.raises(aioiter.FormatError, match="no field 'cls'"):
        assert reader.labels


def test_a_buffer_is_copied_wherever_it_is_in_a_list():
    def refilled(buffer):
        for number in range(3):
            buffer[:] = number
            yield {"x": [number, buffer]}

    batch = next(Batcher(refilled(np.zeros(1)), 3, collate=lambda rows, rng: {"x": [row["x"][1][0] for row in rows]}))
    assert batch["x"] == [0, 1, 2]
