"""Compressed shards are inflated when first needed, once for a machine, within a bounded disk."""

import contextlib
import gzip
import os
import shutil
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, BlockShuffle, BufferShuffle, FormatError, ReadOptions, StorageError, TarReader
from aioiter._cli.main import main
from aioiter._core.cancel import CancelToken
from aioiter._storage.copies import Copies
from aioiter._storage.store import FileInfo, single_read
from tests.support.files import scratch_files
from tests.support.running import ROOT, eventually, linux_only, need, real_labels, script

pytestmark = linux_only
fcntl = pytest.importorskip("fcntl")
SHARDS, EACH, SHARD_BYTES = 12, 10, 120_000
COUNT = SHARDS * EACH


def content(label):
    return np.random.default_rng(label).bytes(10_000)


@pytest.fixture(params=["listed", "indexed", "bare"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "set").mkdir()
    with aioiter.TarWriter(tmp_path / "set/%02d.tar.gz", shard_bytes=SHARD_BYTES, index=request.param != "bare") as tar:
        for label in range(COUNT):
            tar.write({"bin": content(label), "cls": label})
    if request.param != "listed":
        (tmp_path / "set/.aioiter/N.tar.gz.manifest").unlink()
    return tmp_path / "set"


def reader_of(folder, **options):
    return TarReader(folder, data="bin", label="cls", options=ReadOptions(**options))


def copies(folder):
    return scratch_files(folder.parent, "*.block*")


def bytes_in_use(folder):
    """While this holds the lock, no copy grows or is evicted. One may be seen before and after its rename."""
    sizes = {}
    for path in folder.parent.glob("aioiter-scratch*/*/total"):
        with open(path) as total:
            fcntl.flock(total, fcntl.LOCK_EX)
            for copy in copies(folder):
                with contextlib.suppress(FileNotFoundError):
                    status = copy.stat()
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def test_a_sample_and_a_state_need_only_the_first_shards(folder):
    with reader_of(folder) as reader:
        state = Batcher(reader, 4).state_dict()
        assert reader[15].data == content(15)
        assert {path.read_bytes() for path in copies(folder)} == {
            gzip.decompress((folder / f"{number:02}.tar.gz").read_bytes()) for number in range(2)
        }
        assert len(reader) == COUNT and Batcher(reader, 4).state_dict() == state
    assert main(["index", str(folder)]) == 0
    with reader_of(folder) as reader:
        Batcher(reader, 4).load_state_dict(state)


def test_processes_share_the_copies_and_the_last_removes_them(folder):
    with reader_of(folder) as reader:
        assert sorted(real_labels(Batcher(reader, 8, shuffle=True))) == list(range(COUNT))
        inodes = {path.stat().st_ino for path in copies(folder)}
        assert script(f"import aioiter; print(len(list(aioiter.TarReader({str(folder)!r}))))").stdout.strip() == "120"
        assert {path.stat().st_ino for path in copies(folder)} == inodes and len(inodes) == SHARDS
    eventually(lambda: not copies(folder))  # Closing waits only briefly.


@pytest.mark.parametrize("shuffle", [False, BufferShuffle(30)])
def test_a_set_that_does_not_fit_is_read_in_turn_within_the_limit(folder, shuffle):
    limit = 3 * SHARD_BYTES
    with reader_of(folder, scratch_bytes=limit) as reader, Batcher(reader, 7, shuffle=shuffle) as batcher:
        for _ in range(2):
            pairs = [pair for batch in batcher for pair in zip(*batch, strict=True)]
            assert sorted(pairs) == sorted((content(label), label) for label in range(COUNT))
            assert 0 < bytes_in_use(folder) <= limit


def test_readers_that_evict_each_others_copies_stay_right(folder):
    def labels_at(seed):
        positions = np.random.default_rng(seed).integers(COUNT, size=40).tolist()
        with reader_of(folder, scratch_bytes=2 * SHARD_BYTES) as reader:
            return [reader[at].data for at in positions] == list(map(content, positions))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(labels_at, range(4)))


def test_copies_that_grow_side_by_side_keep_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    shared, peaks = Copies(limit=3000), []

    def copy(number):
        def pieces(owner, cancel):
            for _ in range(20):
                yield bytes([number]) * 100
                peaks.append(bytes_in_use(tmp_path / "set"))

        file = shared.add(FileInfo(f"shard {number}", 50, ()), "set", str(number), pieces, None, CancelToken())
        shared.read(reads := single_read(file, 0, file.size), None, CancelToken())
        return reads.buffer.tobytes()

    with contextlib.closing(shared), ThreadPoolExecutor(8) as threads:
        copy(99)
        (first,) = copies(tmp_path / "set")
        first.rename(f"{first}.part")  # This is what a killed process leaves.
        assert list(threads.map(copy, range(24))) == [bytes([number]) * 2000 for number in range(24)]
    assert 2000 <= max(peaks) <= 3000


@pytest.mark.parametrize("shuffle", [True, BlockShuffle()])
def test_a_shuffle_of_a_set_that_does_not_fit_is_refused(folder, shuffle):
    with pytest.raises(StorageError, match=r"needs all of them inflated.*BufferShuffle"):
        next(Batcher(reader_of(folder, scratch_bytes=3 * SHARD_BYTES), 7, shuffle=shuffle))


def test_a_shard_that_does_not_fit_is_an_error(folder):
    with pytest.raises(StorageError, match="Set TMPDIR"):
        reader_of(folder, scratch_bytes=SHARD_BYTES // 2)[0]
    assert not copies(folder)


def test_a_damaged_shard_is_an_error_when_it_is_reached(folder):
    os.truncate(folder / "05.tar.gz", 5000)
    labels = []
    with pytest.raises(FormatError, match=r"05.tar.gz.*(truncated|damaged)"):
        for batch in Batcher(reader_of(folder), 2, on_error="skip"):
            labels += batch.label[0].tolist()
    assert labels == list(range(5 * EACH))


def test_copies_that_are_deleted_are_made_again(folder):
    with reader_of(folder) as reader:
        assert len(reader) == COUNT
        shutil.rmtree(next(folder.parent.glob("aioiter-scratch*")))
        assert [sample.data for sample in reader] == list(map(content, range(COUNT)))
    eventually(lambda: not copies(folder))


def test_a_forked_child_reads_an_inflated_idx_file_after_its_parent_has_closed(tmp_path):
    aioiter.write_idx(tmp_path / "a.gz", np.arange(3000, dtype=np.int32))
    code = """
        import aioiter, os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Later Pythons warn of every fork beside threads.
        reader, (closed, tell) = aioiter.IdxReader("a.gz", options=aioiter.ReadOptions(memory_bytes=0)), os.pipe()
        reader[0]
        if os.fork():
            reader._handle.close().wait()
            os.write(tell, b"!")
            os.wait()
        else:
            os.read(closed, 1)
            print(reader[2999].data)
    """
    assert script(code, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}).stdout == "2999\n"
    assert not scratch_files(tmp_path)


def test_without_locks_each_reader_has_its_own_copies(folder):
    code = """
        import aioiter, errno, fcntl, glob, sys

        def refuse(*arguments):
            raise OSError(errno.ENOLCK, "No locks available")

        fcntl.flock = refuse
        readers = [aioiter.TarReader(sys.argv[1]) for _ in range(2)]
        print(*(len(list(reader)) for reader in readers), len(glob.glob("aioiter-scratch*/*/*.block")))
    """
    assert script(code, folder, cwd=folder.parent).stdout == f"{COUNT} {COUNT} {2 * SHARDS}\n"
    assert not scratch_files(folder.parent)


def as_on_windows(code, folder):
    prelude = "from tests.support import windows\nimport aioiter, os, sys\nwindows.pretend()\n"
    done = script(prelude + textwrap.dedent(code), folder, cwd=ROOT)
    assert not done.stderr
    return done.stdout.strip()


def test_on_windows_copies_keep_within_the_limit_and_those_of_a_killed_job_go(folder):
    code = f"""
        options = aioiter.ReadOptions(scratch_bytes={3 * SHARD_BYTES})
        reader = aioiter.TarReader(sys.argv[1], label="cls", options=options)
        print([int(sample.label) for sample in reader], flush=True)
    """
    assert as_on_windows(code + "    os._exit(0)", folder) == str(list(range(COUNT)))
    assert 0 < sum(path.stat().st_size for path in copies(folder)) <= 3 * SHARD_BYTES
    as_on_windows(code, folder)
    assert not scratch_files(folder.parent)


@pytest.mark.parametrize("cache", [None, "cache"])
def test_on_windows_parquet_is_shuffled_exactly(tmp_path, monkeypatch, cache):
    need("pyarrow", "parquet")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    aioiter.write([{"id": at, "text": f"{at:05}" * 4000} for at in range(2500)], tmp_path / "a.parquet")
    code = f"""
        options = aioiter.ReadOptions(cache_dir={cache and str(tmp_path / cache)!r})
        readers = [aioiter.ParquetReader(sys.argv[1], options=options) for _ in range(2)]
        for batches in zip(*(aioiter.Batcher(reader, 500, shuffle=True) for reader in readers)):
            print(*(int(text[-5:]) for batch in batches for text in batch["text"]))
    """
    numbers = list(map(int, as_on_windows(code, tmp_path / "a.parquet").split()))
    assert numbers != sorted(numbers) == sorted([*range(2500)] * 2)
    assert not scratch_files(tmp_path)
