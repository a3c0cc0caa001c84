"""A writer harms nothing, and loses nothing that it accepted."""

import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aioiter import AsyncRecordWriter, RecordReader, RecordWriter, StorageError, write_idx
from tests.support.running import linux_only, on_both_loops, script

ZEROS = np.zeros(3, np.uint8)


def write(path, keys, **options):
    with RecordWriter(path, **options) as writer:
        for key in keys:
            writer.write(key.to_bytes(4), key=key)


def keys_of(path):
    samples = list(RecordReader(path))
    assert [int.from_bytes(sample.data[:4]) for sample in samples] == [sample.key for sample in samples]
    return sorted(sample.key for sample in samples)


@on_both_loops
async def test_the_async_writer(tmp_path):
    async with AsyncRecordWriter(tmp_path / "a.rec") as writer:
        for key in range(300):
            await writer.write(key.to_bytes(4) * 3000, key=key)
    assert keys_of(tmp_path / "a.rec") == list(range(300))


def test_threads_share_a_writer(tmp_path):
    with RecordWriter(tmp_path / "a.rec") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: writer.write(key.to_bytes(4) * 5000, key=key), range(600)))
    assert keys_of(tmp_path / "a.rec") == list(range(600))


@linux_only
def test_a_forked_child_changes_nothing(tmp_path):
    code = """
        import os, sys, aioiter
        with aioiter.RecordWriter(sys.argv[1]) as writer:
            writer.write(bytes(4))
            if not os.fork():
                writer.write(b"from the child")
            os.wait()
            writer.write((1).to_bytes(4))
    """
    assert "belongs to the parent process" in script(code, tmp_path / "a.rec").stderr
    assert keys_of(tmp_path / "a.rec") == [0, 1]


def test_readers_and_writers_at_once_never_mix_versions(tmp_path):
    write(path := tmp_path / "a.rec", range(100, 120))

    def read():
        try:
            return keys_of(path)[0]
        except StorageError:
            return 100

    with ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(write, path, range(at * 100, at * 110)) if at % 2 else pool.submit(read) for at in range(1, 120)
        ]
    assert all((job.result() or 100) % 100 == 0 for job in jobs)
    assert keys_of(path)[0] % 100 == 0


@linux_only
def test_the_index_of_records_that_were_deleted_under_the_writer_replaces_nothing(tmp_path):
    write(path := tmp_path / "a.rec", [1, 2])
    with pytest.raises(FileNotFoundError), RecordWriter(path) as writer:
        writer.write(bytes(100_000), key=0)
        max(tmp_path.glob(".*.part"), key=os.path.getsize).unlink()
    assert keys_of(path) == [1, 2]


def test_a_data_file_that_is_named_like_the_index_stays(tmp_path):
    write_idx(other := tmp_path / "train.idx", ZEROS)
    before = other.read_bytes()
    with pytest.raises(FileExistsError, match="no index"):
        write(tmp_path / "train.rec", [0])
    for _ in range(2):
        write(tmp_path / "train.rec", [0], index=False)
    assert other.read_bytes() == before


def test_a_relative_path_means_what_it_did_at_first(tmp_path, rec, monkeypatch):
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    with RecordWriter("data.rec") as writer:
        os.chdir(tmp_path)
        writer.write(bytes(4))
    assert (keys_of(tmp_path / "first/data.rec"), RecordReader(rec).keys[-1], rec.with_suffix(".idx").exists()) == (
        [0],
        99,
        True,
    )


@linux_only
def test_permissions_pipes_and_long_names(tmp_path):
    write_idx(path := tmp_path / ("数" * 82), ZEROS)
    path.chmod(0o600)
    write_idx(path, ZEROS)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileExistsError, match="pipe"):
        write_idx(tmp_path / "pipe", ZEROS)


def test_where_nothing_can_be_renamed(tmp_path, no_renames):
    write(tmp_path / "a.rec", [4, 5])
    with pytest.raises(FileExistsError, match="cannot rename"):
        RecordWriter(tmp_path / "a.rec").write(b"")
    assert (keys_of(tmp_path / "a.rec"), sorted(os.listdir(tmp_path))) == ([4, 5], ["a.idx", "a.rec"])


def test_a_rename_that_copies_and_then_fails(tmp_path, monkeypatch):
    write(path := tmp_path / "a.rec", [7, 8])
    replace = os.replace

    def half_way(source, target):
        if target != str(path):
            return replace(source, target)
        shutil.copy(source, target)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "replace", half_way)
    with pytest.raises(StorageError, match=r"what was written is in .*\.part"):
        write(path, [0, 1, 2])
    assert keys_of(path) == [0, 1, 2]


@linux_only
def test_a_full_disks_error_names_the_file(tmp_path):
    code = """
        import resource, sys, numpy, aioiter
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        aioiter.write_idx(sys.argv[1], numpy.zeros(9000, "u1"))
    """
    assert script(code, tmp_path / "mine", check=False).stderr.endswith(f"File too large: '{tmp_path}/mine'\n")
