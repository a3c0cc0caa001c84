"""A set of many shards opens only what is read, and gives what it would if all were opened."""

import json
import os
import pickle
import re
import shutil
import tempfile

import numpy as np
import pytest

import aioiter
import aioiter.abc
from aioiter import Batcher, BlockShuffle, FileReader, FormatError
from aioiter._cli.main import main
from tests.support.running import indices, need, real_labels

SHARDS, EACH = 40, 3
COUNT, TEXT = SHARDS * EACH, "text" * 5000


def written(folder, suffix):
    """The set, and a copy of it without the manifest."""
    for module, extra in {"tfrecord": ("google_crc32c", "tfrecord"), "jsonl": ("msgspec", "json")}.values():
        need(module, extra)
    samples = [(TEXT if "json" in suffix else TEXT.encode(), number) for number in range(COUNT)]
    aioiter.write(samples, folder / "set" / f"part-%03d{suffix}", shard_bytes=70_000)
    shutil.copytree(folder / "set", folder / "bare", ignore=shutil.ignore_patterns("*.manifest"))
    return folder / "set", folder / "bare"


def opened(reader):
    (files,) = reader._handle.opened.describe().storages
    return {name for name in files.versions if not name.endswith((".manifest", ".lines", ".idx"))}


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


def test_a_listing_whose_versions_differ_from_the_downloads_is_not_trusted(tmp_path):
    class Store(aioiter.abc.Store):
        def __init__(self, listed_stamp):
            self.stamp = listed_stamp

        def stat(self, name, cancel):
            asked.append(name)
            return aioiter.abc.FileInfo(name, os.path.getsize(folder / name.removeprefix("own://set/")), ("1",))

        def list(self, name, cancel):
            sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
            return [aioiter.abc.FolderEntry(name, "file", size, self.stamp) for name, size in sizes.items()]

        def read(self, reads, cancel):
            for file, offset, into in reads:
                into[:] = (folder / os.path.basename(file.name)).read_bytes()[offset : offset + len(into)]

    folder = written(tmp_path, ".rec")[1]
    for stamp, shards_asked_for in (("1",), 1), (('"1"',), SHARDS):
        asked = []
        reader = aioiter.RecordReader("own://set", options=aioiter.ReadOptions(stores={"own": Store(stamp)}))
        assert [sample.label for sample in reader] == list(range(COUNT))
        assert len({name for name in asked if re.search(r"\d.rec$", name)}) == shards_asked_for


def uneven_tables(folder, suffix):
    """As `written`, by another program: the shards differ in size and in their blocks, and one is empty."""
    pyarrow, parquet, first = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet"), 0
    (folder / "set").mkdir()
    for number in range(SHARDS):
        ids = list(range(first, first := first + number * 7 % 23))
        schema = pyarrow.schema({"id": "int64", "text": "string"}.items())
        table = pyarrow.table([ids, [f"{at} " * (number + 50) for at in ids]], schema=schema)
        path = folder / "set" / f"part-{number:03}{suffix}"
        if suffix == ".parquet":
            parquet.write_table(table, path, number % 4 + 2)
        else:
            with pyarrow.ipc.new_stream(str(path), schema) as writer:
                writer.write_table(table, number % 4 + 2)
    shutil.copytree(folder / "set", folder / "bare")
    assert main(["index", str(folder / "set")]) == 0
    return folder / "set", folder / "bare"


def assert_alike(make, listed, bare):
    """Each order goes on without the manifest from where it was with it."""
    for shuffle in BlockShuffle(500, 9000), True, False:
        before, after = (Batcher(make(folder), 7, shuffle=shuffle) for folder in (listed, bare))
        next(before)
        after.load_state_dict(before.state_dict())
        for ours, theirs in zip(before, after, strict=True):
            np.testing.assert_equal((ours.index, ours.data), (theirs.index, theirs.data))


@pytest.mark.parametrize("data", [None, "id"])
@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_a_manifest_stands_for_the_footers_of_tables(tmp_path, suffix, data):
    folders = uneven_tables(tmp_path, suffix)
    lazy, eager = (FileReader(folder, data=data) for folder in folders)
    assert (len(lazy), lazy[70], len(opened(lazy))) == (len(eager), eager[70], 3)
    assert_alike(lambda folder: FileReader(folder, data=data), *folders)
    assert lazy.column("id").tolist() == list(range(len(eager)))


def test_rows_of_a_listed_set_are_decoded_to_the_disk_for_an_exact_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    need("pyarrow", "parquet")
    rows = aioiter.ArrayReader(np.arange(400)).map(lambda sample: (TEXT * 5, int(sample.data)))
    aioiter.write(rows, tmp_path / "set" / "%03d.parquet", shard_bytes=10_000)
    with aioiter.ParquetReader(tmp_path / "set", label="label") as reader:
        assert len(reader) == 400 and len(opened(reader)) == 1
        assert sorted(real_labels(Batcher(reader, 50, shuffle=True))) == list(range(400))
        assert list(tmp_path.glob("aioiter-scratch*/*/*"))


def test_a_shard_of_another_schema_is_an_error_when_it_is_reached(tmp_path):
    folder = uneven_tables(tmp_path, ".parquet")[0]
    aioiter.write([{"id": "1", "text": "a"}], folder / "part-020.parquet")
    with pytest.raises(FormatError, match=r"part-020.parquet.*mends it"):
        indices(Batcher(FileReader(folder), 8, on_error="skip"))
    assert main(["index", str(folder)]) == 0
    with pytest.raises(FormatError, match=r"part-020.parquet.*differ in id"):
        indices(Batcher(FileReader(folder), 8, on_error="skip"))


@pytest.mark.parametrize(("name", "value"), [("blocks", [[1, 2], [5, 1]]), ("tokens", 3)])
def test_a_manifest_whose_counts_are_wrong_is_an_error(tmp_path, name, value):
    folder = (uneven_tables(tmp_path, ".parquet") if name == "blocks" else token_files(tmp_path))[0]
    (path,) = folder.glob(".aioiter/*.manifest")
    stored = json.loads(path.read_text())
    stored["shards"][1][name] = value
    path.write_text(json.dumps(stored))
    with pytest.raises(FormatError, match=r"part-001.*does not fit.*mends it"):
        list(FileReader(folder))


def token_files(folder):
    rng = np.random.default_rng(0)
    documents = [rng.integers(1, 60_000, size, np.uint16) for size in rng.integers(0, 9, 6000)]
    aioiter.write(documents, folder / "set" / "part-%03d.bin", shard_bytes=1200)
    shutil.copytree(folder / "set", folder / "bare", ignore=shutil.ignore_patterns("*.manifest"))
    return folder / "set", folder / "bare"


@pytest.mark.parametrize("packing", [{}, {"eos": 0, "overlap": 1}])
def test_packing_opens_only_the_token_files_that_its_rows_lie_in(tmp_path, packing):
    folders = token_files(tmp_path)
    tokens = aioiter.TokenReader(folders[0])
    lazy, eager = tokens.pack(50, **packing), aioiter.TokenReader(folders[1]).pack(50, **packing)
    np.testing.assert_equal((len(lazy), lazy[200]), (len(eager), eager[200]))
    assert len(opened(tokens)) <= 3 and len(list(folders[0].glob("*.bin"))) > 32
    assert_alike(lambda folder: aioiter.TokenReader(folder).pack(50, **packing), *folders)
    in_workers = Batcher(lazy, 500, transform=lambda sample, rng: sample, processes=True, workers=1)
    np.testing.assert_equal(next(in_workers).data, next(Batcher(eager, 500)).data)


def test_the_requests_to_open_tables_in_a_bucket(bucket):
    uneven_tables(bucket.folder, ".parquet")
    reader = aioiter.ParquetReader("s3://data/set")
    assert reader[len(reader) // 2] == aioiter.ParquetReader(bucket.folder / "bare")[len(reader) // 2]
    assert reader.statistics().requests <= 12


@pytest.mark.parametrize("suffix", [".parquet", ".bin", ".tar.gz"])
def test_the_command_makes_the_manifest_that_the_writer_made(tmp_path, suffix):
    if suffix == ".parquet":
        need("pyarrow", "parquet")
    aioiter.write([np.arange(at) for at in range(300)], tmp_path / f"%d{suffix}", shard_bytes=60_000)
    (path,) = tmp_path.glob(".aioiter/*.manifest")
    written_by_the_writer = path.read_text()
    assert main(["index", str(tmp_path)]) == 0
    assert path.read_text() == written_by_the_writer
