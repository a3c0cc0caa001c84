import asyncio
import gzip
import lzma
import os

import numpy as np
import pytest

from aioiter import AsyncRecordWriter, RecordReader, RecordWriter, write_idx
from tests.golden import scenario
from tests.support.files import GOLDEN, IDX_CODES, idx_bytes, snapshot
from tests.support.running import linux_only, script, wait_until_quiet


@pytest.mark.asyncio
@pytest.mark.parametrize("name", ["scalars", "vectors"])
async def test_both_writers_match_mxnet_byte_for_byte(tmp_path, name):
    labels = (
        scenario.LABELS
        if name == "scalars"
        else [[*pair, -1] for pair in zip(scenario.LABELS, scenario.KEYS, strict=True)]
    )
    with RecordWriter(tmp_path / "sync.rec") as plain:
        async with AsyncRecordWriter(tmp_path / "async.rec") as awaited:
            for record in zip(scenario.PAYLOADS, labels, scenario.KEYS, strict=True):
                assert plain.write(*record) == await awaited.write(*record) == record[2]
            assert not list(tmp_path.glob("[!.]*"))
    expected = {
        f"{kind}{suffix}": (GOLDEN / f"{name}{suffix}").read_bytes()
        for kind in ("sync", "async")
        for suffix in (".rec", ".idx")
    }
    assert snapshot(tmp_path) == expected


def test_bare_records_and_no_stale_index(rec):
    with RecordWriter(rec, header=False, index=False) as writer:
        for payload in scenario.PAYLOADS:
            writer.write(payload)
    assert snapshot(rec.parent) == {"data.rec": (GOLDEN / "bare.rec").read_bytes()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((b"", 0, 0), "already written"),
        ((b"", 2**24 + 1), "float32"),
        ((b"", np.array([1, 2**24 + 1])), "float32"),
        ((b"", 2.0**24 + 1), "float32"),
        ((b"", 10**40), "float32"),
        ((b"", 1e39), "float32"),
        ((b"", "cat"), "number"),
        ((b"", 0, -1), "at least 0"),
        ((np.zeros(2**29 - 24, np.uint8).data,), "at most"),
        (("text",), "bytes"),
    ],
)
def test_a_bad_record_is_refused_and_the_writer_goes_on(tmp_path, arguments, message):
    with RecordWriter(tmp_path / "a.rec") as writer:
        writer.write(b"first", 0.1)
        with pytest.raises((TypeError, ValueError), match=message):
            writer.write(*arguments)
        writer.write(b"second")
    assert list(RecordReader(tmp_path / "a.rec")) == [(b"first", np.float32(0.1), 0), (b"second", 0, 1)]


def test_an_exception_or_an_abort_leaves_the_old_files(rec):
    before = snapshot(rec.parent)
    with pytest.raises(KeyError), RecordWriter(rec) as writer:
        writer.write(b"new")
        raise KeyError
    with RecordWriter(rec) as writer:
        writer.write(b"new")
        writer.abort()
    assert snapshot(rec.parent) == before


@pytest.mark.parametrize("failing_call", [0, 1])
def test_a_failure_while_renaming_puts_the_old_index_back(rec, monkeypatch, failing_call):
    before, calls, replace = snapshot(rec.parent), iter(range(9)), os.replace

    def flaky(source, target):
        if next(calls) == failing_call:
            raise PermissionError
        replace(source, target)

    monkeypatch.setattr(os, "replace", flaky)
    with pytest.raises(PermissionError), RecordWriter(rec) as writer:
        writer.write(b"new")
    assert snapshot(rec.parent) == before


@linux_only
@pytest.mark.parametrize("ending", ["full", "killed"])
def test_a_full_disk_or_a_kill_leaves_the_old_files(rec, ending):
    code = """
        import os, resource, sys, aioiter
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with aioiter.RecordWriter(sys.argv[1]) as writer:
            writer.write(bytes(50_000))
            if sys.argv[2] == "killed":
                os.kill(os.getpid(), 9)
            try:
                writer.write(bytes(500_000))
            except OSError:
                pass
    """
    before, done = snapshot(rec.parent), script(code, rec, ending, check=False)
    assert done.returncode == -9 if ending == "killed" else "earlier failure" in done.stderr
    assert {name: data for name, data in snapshot(rec.parent).items() if ending == "full" or name[0] != "."} == before


@pytest.mark.asyncio
async def test_cancelling_at_any_point_leaves_old_or_complete_files(rec):
    async def write():
        async with AsyncRecordWriter(rec) as writer:
            await asyncio.gather(
                *(writer.write(bytes([at]) * size) for at, size in enumerate([700_000, 700_000, 2_000_000, 3]))
            )

    before, turns = snapshot(rec.parent), 0
    while snapshot(rec.parent) == before:
        task, turns = asyncio.ensure_future(write()), turns * 3 // 2 + 1
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        wait_until_quiet()
        assert len(os.listdir(rec.parent)) == 2
    assert [set(sample.data) for sample in RecordReader(rec)] == [{0}, {1}, {2}, {3}] and turns > 5


@pytest.mark.parametrize("dtype", IDX_CODES)
@pytest.mark.parametrize(("name", "unpack"), [("a", bytes), ("a.gz", gzip.decompress), ("a.XZ", lzma.decompress)])
def test_write_idx(tmp_path, dtype, name, unpack):
    array = np.arange(24).astype(dtype).reshape(2, 3, 4).T
    write_idx(tmp_path / name, array)
    assert unpack((tmp_path / name).read_bytes()) == idx_bytes(array)


def test_write_idx_refuses_other_types(tmp_path):
    with pytest.raises(ValueError, match=r"int64.*uint8, int8"):
        write_idx(tmp_path / "a", np.zeros(3, np.int64))
    assert not snapshot(tmp_path)
