"""A set of many shards opens only what is read, and gives what it would if all were opened."""

import gzip
import os
import pickle
import shutil
import tempfile

import pytest

import aioiter
from aioiter import Batcher, BlockShuffle, FileReader, FormatError
from tests.support.running import indices, need, real_labels

SHARDS, EACH = 40, 3
COUNT, TEXT = SHARDS * EACH, "text" * 5000


def written(folder, suffix):
    """The set, and a copy of it without the manifest."""
    for module, extra in {"tfrecord": ("google_crc32c", "tfrecord"), "jsonl": ("msgspec", "json")}.values():
        need(module, extra)
    samples = [(TEXT if "json" in suffix else TEXT.encode(), number) for number in range(COUNT)]
    aioiter.write(samples, folder / "set" / f"part-%03d{suffix}", shard_bytes=70_000)
    shutil.copytree(folder / "set", folder / "bare", ignore=shutil.ignore_patterns("manifest.*"))
    return folder / "set", folder / "bare"


def opened(reader):
    (files,) = reader._handle.opened.storages()
    return {name for name in files.versions if not name.endswith((".json", ".idx"))}


@pytest.mark.parametrize("suffix", [".rec", ".tar", ".tfrecord", ".jsonl", ".tfrecord.gz", ".jsonl.gz"])
def test_a_manifest_changes_only_what_is_opened(tmp_path, suffix):
    folders = written(tmp_path, suffix)
    lazy, eager = (FileReader(folder) for folder in folders)
    assert (len(lazy), lazy[70], len(opened(lazy))) == (COUNT, eager[70], 2)
    assert pickle.loads(pickle.dumps(lazy))[100] == eager[100]
    for shuffle in BlockShuffle(50_000, 900_000), True, False:
        before, after = Batcher(FileReader(folders[0]), 7, shuffle=shuffle), Batcher(eager, 7, shuffle=shuffle)
        next(before)
        after.load_state_dict(before.state_dict())
        assert indices(before) == indices(after)
    assert list(lazy) == list(eager) and FileReader(folders[0]).keys.tolist() == eager.keys.tolist()


def test_worker_processes_open_shards_for_themselves(tmp_path):
    reader = FileReader(written(tmp_path, ".rec")[0])
    batcher = Batcher(reader, 8, transform=lambda sample, rng: sample, processes=True, workers=2)
    assert real_labels(batcher) == list(range(COUNT))


@pytest.mark.parametrize("fault", ["cut", "swapped", "index", "gone"])
def test_a_shard_that_does_not_fit_the_manifest_is_an_error_that_says_how_to_mend_it(tmp_path, fault):
    folder = written(tmp_path, ".rec")[0]
    shard = folder / "part-020.rec"
    if fault == "cut":
        os.truncate(shard, 50)
    elif fault == "swapped":
        shutil.copy(folder / "part-021.rec", shard)
    elif fault == "index":
        shard.with_suffix(".idx").write_text("60\t0\n")
    else:
        shard.unlink()
    with pytest.raises(FormatError, match=r"part-020.rec.*`aioiter index FOLDER` mends it"):
        indices(Batcher(FileReader(folder / "part-{000..039}.rec"), 8, on_error="skip"))


def test_no_writer_replaces_a_shard_that_has_not_been_opened_yet(tmp_path):
    folder = written(tmp_path, ".rec")[0]
    with pytest.raises(ValueError, match="is being read"):
        aioiter.write(FileReader(folder).select([0]), folder / "part-030.rec")


@pytest.mark.parametrize("suffix", [".rec", ".tar", ".tfrecord"])
def test_the_requests_to_open_a_set_in_a_bucket(bucket, suffix):
    kind = {".rec": aioiter.RecordReader, ".tar": aioiter.TarReader, ".tfrecord": aioiter.TFRecordReader}[suffix]
    written(bucket.folder, suffix)
    for folder, most in ("set", 12), ("bare", SHARDS + 12):
        reader = kind(f"s3://data/{folder}")
        assert (len(reader), reader[70]) == (COUNT, kind(bucket.folder / folder)[70])
        assert reader.statistics().requests <= most
        assert list(reader) == list(kind(bucket.folder / folder))


def test_readers_share_the_inflated_copies_and_the_last_removes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = written(tmp_path, ".jsonl.gz")[0]
    with FileReader(folder) as first:
        with FileReader(folder) as second:
            assert first[70] == second[70]
        copies = {path.read_bytes() for path in tmp_path.glob("aioiter-scratch*/*/*")}
        assert len(list(tmp_path.glob("aioiter-scratch*/*/*"))) == 2 and first[71].key == 71
        assert copies == {gzip.decompress((folder / f"part-{at:03}.jsonl.gz").read_bytes()) for at in (0, 23)}
    assert not list(tmp_path.glob("aioiter-scratch*/*/*"))


def test_calls_in_order_on_slow_storage_are_read_ahead(bucket):
    aioiter.write([(bytes(1000), number) for number in range(2000)], bucket.folder / "a.rec")
    reader = FileReader("s3://data/a.rec")
    positions = [*range(1500), 3, 3, *range(1990, 2000), *range(-8, 8)]
    assert [reader[at].label for at in positions] == [at % 2000 for at in positions]
    assert reader.statistics().requests < 60
    with pytest.raises(IndexError):
        [reader[at] for at in range(1990, 2001)]


def test_short_runs_of_calls_in_order_fetch_at_most_twice_what_they_use(bucket):
    aioiter.write([(bytes(1000), number) for number in range(4000)], bucket.folder / "a.rec")
    reader = FileReader("s3://data/a.rec")
    len(reader)
    before = reader.statistics().bytes_read
    positions = [first + at for first in range(0, 4000, 1000) for at in range(256)]
    assert [reader[at].label for at in positions] == positions
    assert reader.statistics().bytes_read - before < 2 * 1032 * len(positions)


def test_a_sequence_is_never_read_ahead_of_calls():
    class Items:
        def __len__(self):
            return 1000

        def __getitem__(self, position):
            asked.append(position)
            return position

    asked, reader = [], aioiter.SequenceReader(Items(), concurrency=4)
    assert [reader[at].data for at in range(50)] == asked
