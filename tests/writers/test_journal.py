"""A write that is resumed ends as an unbroken one does."""

import itertools
import os
import signal

import numpy as np
import pytest

import aioiter
from aioiter import dataset, write
from tests.support.interrupts import killed_at_change
from tests.support.running import effort, linux_only, thorough_only

pytestmark = linux_only

COUNT, SHARD_BYTES = 120, {".tar": 30_000, ".parquet": 9000}
NEEDS = {".tfrecord": "google_crc32c", ".parquet": "pyarrow", ".jsonl": "msgspec"}
ROWS = {
    ".rec": lambda at: (b"%03d" % at * 60, at),
    ".tfrecord": lambda at: {"text": b"%03d" % at * 60, "x": 0.5 if at < 60 else 1},
    ".tar": lambda at: {"txt": f"{at}"},
    ".jsonl": lambda at: {"text": f"{at:03}" * 60},
    ".bin": lambda at: np.full(90, at, np.uint16 if at < 60 else np.int64),
    ".parquet": lambda at: {"text": np.random.default_rng(at).bytes(300), "x": [None, 1, np.nan][at // 40]},
}


@pytest.fixture(params=ROWS)
def suffix(request):
    pytest.importorskip(NEEDS.get(request.param, "numpy"))
    return request.param


def run(folder, suffix, watch=None, count=COUNT, **options):
    def make(sample):
        return (watch and watch(sample.data)) or ROWS[suffix](sample.data)

    options = {"shard_bytes": SHARD_BYTES.get(suffix, 4000), "resume": True} | options
    return write(aioiter.SequenceReader(range(count)).map(make), folder / f"%02d{suffix}", **options)


def fail_at(last):
    return lambda at: None if at < last else 1 / 0


def assert_whole(folder, expected):
    np.testing.assert_equal(list(dataset(folder)), expected)
    assert [each.name for each in folder.glob(".*")] == [".aioiter"]


@pytest.fixture
def expected(tmp_path, suffix):
    run(tmp_path / "unbroken", suffix, resume=False)
    return list(dataset(tmp_path / "unbroken"))


@pytest.mark.parametrize("first_resumes", [False, True])
def test_a_kill_among_the_rows_costs_at_most_one_shard(tmp_path, suffix, expected, first_resumes):
    shards = [len(aioiter.FileReader(each)) for each in (tmp_path / "unbroken").glob(f"*{suffix}")]
    for last in range(3, COUNT, effort(quick=87, thorough=29)):
        folder, calls = tmp_path / str(last), []

        def kill(at, last=last):
            return os.kill(os.getpid(), signal.SIGKILL) if at == last else None

        assert killed_at_change(-1, lambda folder=folder: run(folder, suffix, kill, resume=first_resumes))
        assert run(folder, suffix, calls.append) == COUNT
        assert_whole(folder, expected)
        assert len(calls) <= COUNT - last + max(shards) + 2 * len(shards) + 8 * (not first_resumes) * max(shards)


@thorough_only
def test_a_kill_at_any_rename_and_then_another(tmp_path, suffix, expected):
    for moment in itertools.count(0, 5):
        folder = tmp_path / str(moment)
        run(folder, suffix, count=50)
        if not killed_at_change(moment, lambda folder=folder: run(folder, suffix)):
            break
        killed_at_change(moment // 2, lambda folder=folder: run(folder, suffix))
        run(folder, suffix)
        assert_whole(folder, expected)
    assert moment > 10


def test_another_source_other_settings_or_other_results_are_refused(tmp_path, suffix, expected):
    folder, calls = tmp_path / "set", []
    with pytest.raises(ZeroDivisionError):
        run(folder, suffix, fail_at(100))
    refusals = {
        "another source": {"count": COUNT + 1},
        "other settings": {"shard_bytes": 5000},
        "row 0 is not what": {
            "count": COUNT,
            "watch": lambda at: [ROWS[suffix](at + 1)][0] if suffix != ".bin" else [9],
        },
    }
    for message, options in refusals.items():
        with pytest.raises(ValueError, match=message):
            run(folder, suffix, **options)
    run(folder, suffix, calls.append)
    assert len(calls) < 70
    assert_whole(folder, expected)


@pytest.mark.parametrize("has_manifest", [False, True])
def test_a_source_that_was_edited_to_the_same_size_is_refused(tmp_path, has_manifest):
    rows = [{"id": at, "text": "a" * 3000} for at in range(400)]
    write(rows, tmp_path / "in" / ("%d.jsonl" if has_manifest else "0.jsonl"))

    def copy(last):
        source = dataset(tmp_path / "in").map(lambda row: fail_at(last)(row["id"]) or row)
        return write(source, tmp_path / "out/%d.jsonl", shard_bytes=300_000, resume=True)

    with pytest.raises(ZeroDivisionError):
        copy(350)
    path = tmp_path / "in/0.jsonl"
    content, times = path.read_bytes(), (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    path.write_bytes(content.replace(b":150,", b":105,"))
    assert path.read_bytes() != content
    with pytest.raises(ValueError, match="another version of a source file"):
        copy(400)
    path.write_bytes(content)
    os.utime(path, ns=times)
    assert copy(400) == 400
    assert list(dataset(tmp_path / "out")) == rows


def test_without_it_leftovers_are_cleared(tmp_path, suffix, expected):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "set", suffix, fail_at(100))
    calls = []
    run(tmp_path / "set", suffix, calls.append, resume=False)
    assert len(calls) == COUNT
    assert_whole(tmp_path / "set", expected)


def test_what_cannot_be_resumed(tmp_path):
    with pytest.raises(TypeError, match="iterable"):
        write(iter([b""]), tmp_path / "%d.rec", resume=True)
    with pytest.raises(ValueError, match="a place for a number"):
        write([b""], tmp_path / "a.rec", resume=True)
    with aioiter.RecordWriter(tmp_path / "%d.rec", shard_bytes=1) as writer:
        writer.write(b"")
        with pytest.raises(ValueError, match="under way"):
            write([b""], tmp_path / "%d.rec", resume=True)
