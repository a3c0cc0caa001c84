import asyncio
import os
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import Batcher, FormatError, RecordReader
from tests.golden import scenario
from tests.support.files import (
    GOLDEN,
    MAGIC,
    content,
    face_records,
    numbered,
    offsets_of,
    overwrite,
    part,
    write_keyed,
    write_records,
)
from tests.support.running import indices, linux_only, on_both_loops, real_labels, script, until_error

POLICIES = ["pad", "discard", "roll_over", "keep"]


@pytest.mark.parametrize("index", [None, False])
def test_files_that_mxnet_wrote(index):
    keys = scenario.KEYS if index is None else range(7)
    assert list(RecordReader(GOLDEN / "scalars.rec", index=index)) == list(
        zip(scenario.PAYLOADS, scenario.LABELS, keys, strict=True)
    )
    vectors = [sample.label.tolist() for sample in RecordReader(GOLDEN / "vectors.rec", index=index)]
    assert vectors == [[label, key, -1] for label, key in zip(scenario.LABELS, scenario.KEYS, strict=True)]
    assert list(RecordReader(GOLDEN / "bare.rec", header=False)) == [
        (data, (), at) for at, data in enumerate(scenario.PAYLOADS)
    ]


@on_both_loops
async def test_access_by_position_and_key():
    async with RecordReader(GOLDEN / "scalars.rec") as reader:
        assert (len(reader), reader.keys.tolist(), reader.position(300)) == (7, scenario.KEYS, 2)
        assert (await reader.read(-1)).key == 6
        assert [sample.key for sample in await reader.read_many([2, 0, 2])] == [300, 7, 300]
        assert [sample.data async for sample in reader] == scenario.PAYLOADS
        assert await reader.read_many([]) == []
        for position in 7, -8, 2**70:
            with pytest.raises(IndexError):
                await reader.read(position)
        with pytest.raises(KeyError):
            reader.position(1)
    with pytest.raises(ValueError, match="closed"):
        await reader.read(0)


def test_an_index_may_list_some_records_in_any_order_or_twice(tmp_path):
    path = numbered(tmp_path / "data.rec", 30, size=100_000)
    offsets, chosen = offsets_of(path), [29, 3, 17, 3, 0]
    (other := tmp_path / "some").write_text("".join(f"{1000 - at} {offsets[at]}\r\n\r\n" for at in chosen), "utf-8-sig")
    reader = RecordReader(path, index=other)
    assert list(reader) == [(content(at, 100_000), at, 1000 - at) for at in chosen]
    with pytest.raises(KeyError, match="more than once"):
        reader.position(997)


def test_records_of_very_different_sizes(tmp_path):
    contents = [b"a", MAGIC * 50_000, b"", bytes(3_000_000), b"b"] * 2
    write_records(path := tmp_path / "data.rec", [(0, each) for each in contents])
    assert [data for batch in Batcher(RecordReader(path), 1) for data in batch.data[0]] == contents


def test_other_writers_records_name_the_option_that_reads_them(tmp_path):
    (path := tmp_path / "data.pr").write_bytes(5 * (part(1, b"\xff" * 8) + part(2, b"b" * 10) + part(3, b"c" * 29)))
    for options, advice in ({}, 'parts="concat"'), ({"parts": "concat"}, "header=False"):
        with pytest.raises(FormatError, match=advice):
            list(RecordReader(path, **options))
    assert [each.data for each in RecordReader(path, header=False, parts="concat")] == [
        b"\xff" * 8 + b"b" * 10 + b"c" * 29
    ] * 5


def test_a_reader_has_one_label_shape(tmp_path):
    write_records(path := tmp_path / "data.rec", [([1, 2], b"a"), ([3, 4], b"b"), (5, b"c"), ([6, 7, 8], b"d")])
    samples, error = until_error(RecordReader(path), FormatError)
    assert ([sample.label.tolist() for sample in samples], error.key) == ([[1, 2], [3, 4]], 2)
    assert "label_width" in str(error)
    (batch,) = Batcher(RecordReader(path, label_width=3, label_dtype="int32", label_layout="CN"), 4)
    np.testing.assert_array_equal(batch.label[0], np.int32([[1, 3, 5, 6], [2, 4, -1, 7], [-1, -1, -1, 8]]), strict=True)
    write_records(path, [([1.5], b"a")])
    assert RecordReader(path)[0].label.shape == (1,)
    with pytest.raises(FormatError, match=r"cannot hold the value 1\.5"):
        RecordReader(path, label_dtype="int64")[0]


@pytest.mark.parametrize("shuffle", [False, True])
def test_several_files_with_and_without_indexes(tmp_path, shuffle):
    counts = [3, 0, 4, 5, 0, 2]
    paths = [
        numbered(tmp_path / f"{at}.rec", count, index=at in (0, 1, 3, 4), first=sum(counts[:at]))
        for at, count in enumerate(counts)
    ]
    reader = RecordReader(paths)
    batches = list(iter(Batcher(reader, 4, shuffle=shuffle)))
    assert sorted(real_labels(batches)) == list(range(14))
    assert all(batch.data[0] == [content(at) for at in batch.index] for batch in batches)
    assert reader.keys.tolist() == [0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 12, 13]


@linux_only
def test_thousands_of_files_need_few_descriptors(tmp_path):
    for at in range(2000):
        numbered(tmp_path / f"{at:04}.rec", 2, first=2 * at)
    code = """
        import glob, resource, sys, aioiter
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        batcher = aioiter.Batcher(aioiter.RecordReader(sorted(glob.glob(sys.argv[1] + "/*.rec"))), 100, shuffle=True)
        print(sum((batch.label[0] == batch.index).sum() for batch in batcher))
    """
    assert script(code, tmp_path).stdout == "4000\n"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("count", "world"), [(0, 1), (5, 1), (896, 1), (900, 1), (901, 3)])
def test_no_index_gives_the_same_batches(tmp_path, policy, count, world):
    path, world = numbered(tmp_path / "data.rec", count, size=5000), 1 if policy == "keep" else world
    batchers = [
        Batcher(RecordReader(path, index=index), 7, last_batch=policy, rank=world - 1, world_size=world)
        for index in (None, False)
    ]
    for _ in range(2):
        with_index, without = (
            [(batch.label[0].tolist(), batch.pad, each.epoch) for batch in each] for each in batchers
        )
        assert with_index == without
    assert sorted(os.listdir(tmp_path)) == ["data.idx", "data.rec"]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_index_starts_without_a_scan(tmp_path, policy):
    path = numbered(tmp_path / "data.rec", 300, size=10_000, index=False)
    os.truncate(path, 2**40)  # a scan would take minutes, and find this damaged
    assert next(Batcher(RecordReader(path), 4, last_batch=policy)).index.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("index", [None, False])
def test_a_cut_off_file_gives_its_good_batches_first(rec, index, policy):
    offsets = offsets_of(rec)
    os.truncate(rec, offsets[45] + 40)
    batcher = Batcher(RecordReader(rec, index=index), 10, last_batch=policy)
    for expected in list(range(40)), []:
        batches, error = until_error(batcher, FormatError)
        assert real_labels(batches) == expected
        assert (error.path, error.offset, error.key, "truncated" in str(error)) == (str(rec), offsets[45], 45, True)


def test_the_length_of_a_damaged_file_without_an_index_is_an_error(rec):
    overwrite(rec, offsets_of(rec)[45], b"junk")
    with pytest.raises(FormatError, match="key 45"):
        len(RecordReader(rec, index=False))


def test_an_index_of_another_file(tmp_path, rec):
    other = numbered(tmp_path / "other.rec", 100, size=48).with_suffix(".idx")
    samples, error = until_error(RecordReader(rec, index=other), FormatError)
    assert (len(samples), error.key) == (1, 1)
    assert f"{other} belongs to another file" in str(error)
    other.write_text("")
    with pytest.raises(FormatError, match="lists no record"):
        len(RecordReader(rec, index=other))


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<html>\n<title>403</title>", "text that starts '<html>"),
        (b"\0\0\x08\x01\0\0\0\x01\x07", "IdxReader"),
        (b"\x1f\x8b\x08" + bytes(30), "gzip"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(rec, data, cause, index):
    rec.write_bytes(data)
    with pytest.raises(FormatError, match=cause) as caught:
        len(RecordReader(rec, index=index))
    assert (caught.value.path, caught.value.offset) == (str(rec), 0)


@linux_only
def test_what_is_no_file(tmp_path, rec):
    os.mkfifo(fifo := tmp_path / "fifo")
    for reader, kind in [
        (RecordReader(tmp_path / "missing.rec"), FileNotFoundError),
        (RecordReader(rec, index=tmp_path / "missing.idx"), FileNotFoundError),
        (RecordReader(rec, index=tmp_path), IsADirectoryError),
        (RecordReader(fifo), FormatError),
    ]:
        with pytest.raises(kind):
            len(reader)


@given(data=st.data(), index=st.sampled_from([None, False]), damaged=st.sampled_from([".rec", ".idx"]))
def test_damaged_bytes_raise_nothing_but_format_errors(tmp_path, data, index, damaged):
    write_records(path := tmp_path / "data.rec", [([at, 1], MAGIC * (at % 3) + b"xyz") for at in range(6)])
    size = path.with_suffix(damaged).stat().st_size
    overwrite(
        path.with_suffix(damaged), data.draw(st.integers(0, size - 1)), data.draw(st.binary(min_size=1, max_size=4))
    )
    os.truncate(path.with_suffix(damaged), data.draw(st.one_of(st.just(size), st.integers(0, size))))
    for on_error in "raise", "skip":
        try:
            assert all(
                len(rows) == 4
                for rows in indices(Batcher(RecordReader(path, index=index), 4, on_error=on_error, last_batch="pad"))
            )
        except FormatError as error:
            assert error.path.startswith(str(tmp_path / "data."))


def test_threads_and_pickled_copies_share_a_reader(rec):
    reader, results = RecordReader(rec, index=False), []
    threads = [
        threading.Thread(target=lambda: results.append([reader[at].label for at in range(100)])) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [list(range(100))] * 4
    assert pickle.loads(pickle.dumps(reader))[7] == reader[7]


@pytest.mark.parametrize("header_at", [0, 4, 99])
def test_a_face_set_gives_images_and_identities(tmp_path, header_at):
    *records, header = face_records([3, 1, 2])
    records.insert(header_at, header)
    path = write_keyed(tmp_path / "faces.rec", records)
    reader = RecordReader([path, path], faces=True)
    assert list(reader) == [(content(key), who, key) for key, who in enumerate([0, 0, 0, 1, 2, 2], 1)] * 2
    assert reader.identities.tolist() == [[0, 3], [3, 4], [4, 6], [6, 9], [9, 10], [10, 12]]
    assert asyncio.run(reader.read_identities()).tolist() == reader.identities.tolist()
    assert (len(RecordReader(path, faces=False)), RecordReader(path, faces=False).identities) == (10, None)


@pytest.mark.parametrize("first", [2**24 - 6, 2**24 + 1, 2**24 + 2, 2**25 + 3, 2**26 + 1, 2**26 + 4])
@pytest.mark.parametrize("counts", [[3, 1, 1, 2, 5, 1], [2, 2, 4, 1, 1, 1, 1]])
def test_rounded_counts_are_confirmed_against_the_records(tmp_path, first, counts):
    reader = RecordReader(write_keyed(tmp_path / "faces.rec", face_records(counts, first)))
    assert reader.keys.tolist() == list(range(first, first + sum(counts)))
    assert reader.identities.tolist() == [
        [end - count, end] for count, end in zip(counts, np.cumsum(counts), strict=True)
    ]


def test_face_sets_can_be_forced_and_are_not_guessed(tmp_path):
    write_records(path := tmp_path / "data.rec", [([3, 5], b"image"), ([4, 0], b"image")])
    assert [sample.label.tolist() for sample in RecordReader(path)] == [[3, 5], [4, 0]]
    assert [sample.label for sample in RecordReader(path, faces=True)] == [3, 4]
    write_records(path, [([3, 5], b"")] * 6)
    assert len(RecordReader(path)) == 6


@pytest.mark.parametrize("index", [None, False])
def test_detection_labels(index):
    reader = RecordReader(GOLDEN / "boxes.rec", index=index, detection=True)
    (batch,) = Batcher(reader, 7)
    for number, label in enumerate(batch.label[0]):
        objects = scenario.objects(number)
        np.testing.assert_array_equal(label, np.float32(objects + [-1] * (15 - len(objects))).reshape(3, 5))
    assert RecordReader(GOLDEN / "boxes.rec", detection=True, max_objects=9)[0].label.shape == (9, 5)
    for options, advice in ({}, "detection=True"), ({"detection": True, "max_objects": 2}, "max_objects is 2"):
        with pytest.raises(FormatError, match=advice):
            list(RecordReader(GOLDEN / "boxes.rec", **options))
