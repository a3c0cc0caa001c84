"""The local copies of decoded rows."""

import pickle
import shutil

import numpy as np
import pytest

from aioiter import Batcher, BlockShuffle, ParquetReader, ReadOptions, StorageError
from tests.support.running import linux_only, need, script, wait_until_quiet

need("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq


@pytest.fixture(autouse=True)
def small_segments(monkeypatch, tmp_path):
    monkeypatch.setattr("aioiter._readers.stored_rows.HELD_BYTES", 0)
    monkeypatch.setattr("aioiter._readers.stored_rows._SEGMENT_BYTES", 4000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()


def write(path, first=0):
    ids = range(first, first + 400)
    pq.write_table(
        pa.table({"id": ids, "text": [f"row {at}" for at in ids], "more": [{"a": [at]} for at in ids]}), path, 20
    )
    return path


def shuffled_ids(reader):
    found = []
    for batch in Batcher(reader, 50, shuffle=True):
        assert batch["text"] == [f"row {at}" for at in batch["id"]]
        found += batch["id"].tolist()
    return sorted(found)


def test_nothing_from_the_cache_is_unpickled(tmp_path, monkeypatch):
    path, options = write(tmp_path / "a.parquet"), ReadOptions(cache_dir=tmp_path / "cache")
    monkeypatch.setattr(pickle, "loads", None)
    times = []
    for _ in range(2):
        with ParquetReader(path, options=options) as reader:
            assert shuffled_ids(reader) == list(range(400))
        times.append({each: each.stat().st_ino for each in tmp_path.glob("cache/**/*.block")})
    assert len(times[0]) > 2 and times[0] == times[1]


def test_a_damaged_copy_is_made_again(tmp_path):
    path, options = write(tmp_path / "a.parquet"), ReadOptions(cache_dir=tmp_path / "cache")
    with ParquetReader(path, options=options) as reader:
        shuffled_ids(reader)
    copies = [each for each in tmp_path.glob("cache/**/*.block") if b'"sections"' in each.read_bytes()]
    assert copies
    for each in copies:
        each.write_bytes(each.read_bytes().replace(b"row 1", b"row 2"))
    with ParquetReader(path, options=options) as reader:
        assert shuffled_ids(reader) == list(range(400))


@linux_only
@pytest.mark.parametrize("folder", ["cache", "tmp"])
def test_copies_that_vanish_are_made_again(tmp_path, folder):
    options = ReadOptions(cache_dir=tmp_path / "cache" if folder == "cache" else None)
    with ParquetReader(write(tmp_path / "a.parquet"), options=options) as reader:
        first = reader.select(np.random.default_rng(0).permutation(120))
        assert sorted(next(Batcher(first, 120))["id"]) == list(range(120))
        (inner,) = (tmp_path / folder).iterdir()
        shutil.rmtree(inner)
        assert shuffled_ids(reader) == list(range(400))


def test_a_copy_is_not_used_for_a_shard_that_has_changed(tmp_path):
    for first in 1000, 2000:
        path = write(tmp_path / "a.parquet", first)
        with ParquetReader(path, options=ReadOptions(cache_dir=tmp_path / "cache")) as reader:
            assert shuffled_ids(reader) == list(range(first, first + 400))


def test_scratch_bytes_counts_what_is_really_written(tmp_path):
    pq.write_table(pa.table({"text": ["a long prompt" * 100] * 4000}), path := tmp_path / "a.parquet", 100)
    with ParquetReader(path, options=ReadOptions(scratch_bytes=1 << 20)) as reader:
        with pytest.raises(StorageError, match="scratch_bytes"):
            list(Batcher(reader, 50, shuffle=True))
        wait_until_quiet()
        assert sum(each.stat().st_size for each in tmp_path.glob("tmp/**/*.block*")) <= 1 << 20
        assert sum(len(batch["text"]) for batch in Batcher(reader, 50, shuffle=BlockShuffle())) == 4000


@linux_only
def test_rows_that_are_far_larger_than_their_file_stay_within_the_budgets(tmp_path):
    group = pa.table({"text": [str(row % 4) * 20_000 for row in range(200)]})
    with pq.ParquetWriter(path := tmp_path / "a.parquet", group.schema) as writer:
        for _ in range(150):
            writer.write_table(group)
    code = """
        import aioiter, pyarrow.parquet, re, sys
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        before, shuffle = peak(), aioiter.BlockShuffle(window_bytes=8 << 20)
        batches = aioiter.Batcher(aioiter.ParquetReader(sys.argv[1]), 32, shuffle=shuffle, prefetch_bytes=16 << 20)
        assert sum(len(text) for batch in batches for text in batch["text"]) == 600_000_000
        assert peak() - before < 400, peak() - before
    """
    script(code, path)
