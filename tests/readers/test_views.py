import threading

import anyio
import numpy as np
import pytest

import aioiter
from aioiter import (
    ArrayReader,
    Batcher,
    BlockShuffle,
    FormatError,
    ImageFolderReader,
    PadToLongest,
    ReadOptions,
    RecordReader,
    Sample,
    SequenceReader,
    concat,
)
from tests.support import readers
from tests.support.files import face_records, numbered, write_keyed
from tests.support.running import on_both_loops, real_labels

TEN = ArrayReader(np.arange(10), np.arange(10))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TEN.select([10]), "position 10 is out of range"),
        (lambda: TEN.select([-11]), "position -11"),
        (lambda: TEN.select([2**70]), "out of range"),
        (lambda: TEN.select([True] * 9), "mask has 9"),
        (lambda: TEN.select([0.5]), "integers"),
        (lambda: TEN.split([0.5, 0.4]), "add up to 1"),
        (lambda: TEN.split([5, 4])[0], "add up to 9"),
        (lambda: TEN.with_labels([1, 2]), "2 labels"),
        (lambda: concat([TEN, ArrayReader(np.arange(3))]), "part 0 has.*label.*part 1 has"),
        (lambda: concat([TEN, ArrayReader(np.zeros((3, 2), int), np.arange(3))]), r"shape \(2,\)"),
        (lambda: concat([TEN, ArrayReader([b"x"], [0])]), "bytes"),
        (lambda: concat([TEN.with_labels(np.arange(10) / 3)], offset_labels=True), "whole labels"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        len(make())


def test_a_view_does_no_io_at_first_and_leaves_its_parent_open(rec):
    concat(
        RecordReader("missing.rec").select([1]).with_labels([0]).split([0.5, 0.5], stratify=True), offset_labels=True
    )
    with (parent := RecordReader(rec)).select([5]) as view:
        assert view[0].key == 5
    assert parent[6].key == 6


def test_a_stratified_split():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [500, 95, 10, 32]))
    views = ArrayReader(labels, labels).split([0.7, 0.2, 0.1], stratify=True)
    assert sorted(key for view in views for key in view.keys) == list(range(637))
    for view, share in zip(views, [0.7, 0.2, 0.1], strict=True):
        assert np.abs(np.bincount(view.labels, minlength=4) - share * np.bincount(labels)).max() <= 1


def test_offset_labels_never_overflow():
    part = ArrayReader(np.arange(2), np.array([200, 3], np.uint8))
    joined = concat([part, part.select([]), part, part], offset_labels=True)
    assert joined.labels.tolist() == real_labels(Batcher(joined, 4)) == [200, 3, 401, 204, 602, 405]


def test_formats_mix_in_a_concat(tmp_path):
    joined = concat([readers.records(tmp_path), SequenceReader(readers.Items())])
    for batch in Batcher(joined, 7, shuffle=True):
        assert [int(data) // 4 for data in batch.data[0]] == batch.label[0].tolist()


def test_two_face_sets_in_one_reader_must_be_said_to_number_people_alike(tmp_path):
    path = write_keyed(tmp_path / "a.rec", face_records([2, 1]))
    assert RecordReader([path, path], faces=True).labels.tolist() == [0, 0, 1] * 2
    with pytest.raises(aioiter.FormatError, match="offset_labels=True"):
        len(RecordReader([path, path]))


def test_a_face_sets_labels_come_from_its_table_only_if_that_is_sound(mount, remote):
    rows = [(key, label, data * 400) for key, label, data in face_records([100] * 5)]
    write_keyed(remote / "sound.rec", rows)
    write_keyed(remote / "wrong.rec", [*rows[:500], (501, [1, 102], b""), (502, [102, 201], b""), *rows[502:]])
    link, expected = mount(direct_io=True), np.repeat(np.arange(5), 100).tolist()
    assert RecordReader(link.path / "sound.rec").labels.tolist() == expected
    assert link.counters()["reads"] < 40
    assert RecordReader(link.path / "wrong.rec").labels.tolist() == expected


def test_labels_read_no_content_and_are_kept_in_the_cache(mount, remote, tmp_path):
    size = numbered(remote / "a.rec", 300, 50_000).stat().st_size
    for most in size // 20, 30_000:
        link = mount(direct_io=True)
        labels = RecordReader(link.path / "a.rec", options=ReadOptions(cache_dir=tmp_path)).labels
        assert (labels.tolist(), labels.flags.writeable) == (list(range(300)), False)
        assert link.counters()["bytes"] < most + (2 << 20) * (most > 30_000)


def test_block_shuffle_makes_large_reads_through_views(mount, remote):
    numbered(remote / "a.rec", 3000, 7000)
    link = mount(direct_io=True)
    view = RecordReader(link.path / "a.rec").select(np.random.default_rng(0).permutation(3000)).split([0.7, 0.3])[0]
    assert len(set(real_labels(Batcher(view, 50, shuffle=BlockShuffle())))) == 2100
    assert link.counters()["reads"] < 200


def test_a_subclass_cannot_have_a_getitem_that_batches_would_pass_by():
    with pytest.raises(TypeError, match="Pass a transform"):
        type("Doubled", (RecordReader,), {"__getitem__": lambda self, position: position})


def test_a_sequence_is_wrapped_called_from_one_thread_and_its_objects_kept():
    threads = set()

    class Items:
        def __len__(self):
            return threads.add(threading.get_ident()) or 50

        def __getitem__(self, position):
            threads.add(threading.get_ident())
            if position == 7:
                raise FormatError("bad")
            return {position}, position

    batcher = Batcher(
        Items(), 8, shuffle=True, on_error="skip", transform=lambda sample, rng: (sample.data.pop(), sample.label)
    )
    assert sorted(real_labels(batcher)) == [*range(7), *range(8, 50)]
    assert (len(threads), len(Batcher([1, 2, 3], 2, shuffle=True))) == (1, 2)


@on_both_loops
async def test_async_items_overlap_on_the_callers_loop_and_survive_timeouts():
    active, most, threads = set(), [0], set()

    class Remote:
        def __len__(self):
            return 60

        async def __getitem__(self, position):
            threads.add(threading.get_ident())
            active.add(position)
            most[0] = max(most[0], len(active))
            try:
                await anyio.sleep(0.002)
            finally:
                active.discard(position)
            return position, position

    batcher, seen = Batcher(reader := SequenceReader(Remote(), concurrency=5), 10), []
    while len(seen) < 6:
        with anyio.move_on_after(0.005):
            seen.append(await anext(batcher))
    assert (real_labels(seen), most, threads) == (list(range(60)), [5], {threading.get_ident()})
    assert [sample.data async for sample in reader.select([4, 2])] == [4, 2]
    for plain in lambda: reader[0], lambda: list(reader), lambda: next(batcher):
        with pytest.raises(TypeError, match="async"):
            plain()


def test_an_image_folders_classes(tmp_path):
    reader = readers.image_folder(tmp_path)
    assert (reader.classes, reader[4].label.dtype) == ([f"c{at}" for at in range(6)], np.int64)
    renumbered = ImageFolderReader(tmp_path, classes=["other", *reader.classes[::-1]])
    assert {sample.data: sample.label for sample in renumbered} == {each.data: 6 - each.label for each in reader}


def test_a_batch_unpacks_and_trims():
    batch = list(
        Batcher(ArrayReader({"a": np.zeros((2, 5)), "b": [b"x"] * 5}, layout={"a": "TN"}), 3, last_batch="pad")
    )[-1]
    data, label = trimmed = batch.trimmed()
    assert (data["a"].shape, data["b"], label, "a" in batch, "z" in batch) == ((2, 2), [b"x"] * 2, (), True, False)
    assert (trimmed.pad, trimmed.key.tolist(), trimmed.provide_data[0].shape, batch.pad) == (0, [3, 4], (2, 2), 1)
    assert [(x.tolist(), y.tolist()) for x, y in Batcher(TEN.select([7]), 1)] == [([7], [7])]


@pytest.mark.parametrize("wrap", [list, SequenceReader])
def test_padding(wrap):
    batcher = Batcher(wrap([Sample([1, 2, 3], 0), Sample([], 1), Sample([4], 2)]), 4, collate=PadToLongest(-1))
    data, label = next(batcher).trimmed()
    np.testing.assert_array_equal(data["data"], [[1, 2, 3], [-1, -1, -1], [4, -1, -1]], strict=True)
    assert (data["length"].tolist(), label.tolist()) == ([3, 0, 1], [0, 1, 2])


@pytest.mark.parametrize(
    ("pattern", "shards"),
    [
        ("", [0, 1, 2]),
        ("t-*", [0, 1, 2]),
        ("t-0000{0..1}-of-00003.rec", [0, 1]),
        ("t@3.rec", [0, 1, 2]),
        ("../**/*{0,2}-of*", [0, 2]),
    ],
)
def test_folders_and_patterns(tmp_path, pattern, shards):
    (folder := tmp_path / "set").mkdir()
    for at in 2, 0, 1:
        numbered(folder / f"t-0000{at}-of-00003.rec", 1, first=at)
    (folder / "property").write_text("3,112,112")
    assert RecordReader(f"{folder}/{pattern}").labels.tolist() == shards


def test_patterns_that_match_too_little_or_are_names(tmp_path):
    numbered(tmp_path / "a[1].rec", 2)
    numbered(tmp_path / "a1.rec", 1)
    assert len(RecordReader(tmp_path / "a[1].rec")) == 2
    for pattern in "b*.rec", "a{1..2}.rec", "a@2":
        with pytest.raises(FileNotFoundError):
            len(RecordReader(tmp_path / pattern))
    with pytest.raises(ValueError, match="more than 262,144"):
        len(RecordReader(tmp_path / "a{0..999999999999}"))
