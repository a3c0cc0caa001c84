"""Storage that misbehaves for a moment."""

import errno
import gzip
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from aioiter import Batcher, FormatError, IdxReader, ReadOptions, RecordReader, RecordStream, StorageError, mx
from aioiter._storage.local import page_cache, system
from tests.support.files import content, idx_bytes, numbered
from tests.support.running import linux_only, until_error

READS = {
    "indexed": lambda path: [sample.data for sample in RecordReader(path)],
    "scanned": lambda path: [sample.data for sample in RecordReader(path, index=False)],
    "cached": lambda path: [sample.data for sample in RecordReader(path, options=ReadOptions(cache_dir=path.parent))],
    "stream": lambda path: [sample.data for sample in RecordStream(path)],
    "mx": lambda path: [mx.recordio.unpack(each)[1] for each in iter(mx.recordio.MXRecordIO(path, "r").read, None)],
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("fault", ["empty", "zeros", errno.ECONNABORTED, errno.EAGAIN, errno.ECANCELED, errno.ENOENT])
def test_one_bad_read_changes_nothing(rec, monkeypatch, read, fault):
    real, faults = system._preadv, [fault]

    def flaky(descriptor, targets, offset):
        count = real(descriptor, targets, offset)
        if count > (4500 if read == "cached" else 2000) and faults and faults.pop():
            if isinstance(fault, int):
                raise OSError(fault, os.strerror(fault))
            targets[0][:] = bytes(len(targets[0]))
            return count * (fault == "zeros")
        return count

    monkeypatch.setattr(system, "_preadv", flaky)
    monkeypatch.setattr(page_cache, "AVAILABLE", False)
    assert READS[read](rec) == [content(at) for at in range(100)]
    assert not faults


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_rewrite_that_the_attribute_cache_hides(mount, remote, tmp_path, is_cached):
    path, link = numbered(remote / "data.rec", 2000, 9000), mount()
    reader = RecordReader(link.path / "data.rec", options=ReadOptions(cache_dir=tmp_path if is_cached else None))
    batches = [next(batcher := Batcher(reader, 4, shuffle=True, prefetch_bytes=0))]
    changed = path.read_bytes().replace(b";", b"!")
    with open(path, "r+b") as file:
        file.write(changed)
    more, error = until_error(batcher, StorageError)
    assert "changed" in str(error)
    assert all(batch.data[0] == [content(at, 9000) for at in batch.index.tolist()] for batch in batches + more)
    # The pattern is too long for the four bytes of a page's checksum to form it by chance.
    rewritten, entries = re.compile(rb"!\d+!\d+!\d+!"), list(tmp_path.glob("*/*.block"))
    assert rewritten.search(changed) and bool(entries) == is_cached
    assert not any(rewritten.search(entry.read_bytes()) for entry in entries)


@linux_only
def test_a_file_under_a_lease_opens(rec):
    holder = (
        "import fcntl, os, signal, sys; file = os.open(sys.argv[1], os.O_RDWR);"
        "signal.signal(signal.SIGIO, lambda *_: fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK));"
        "fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", holder, rec], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"\n"
        assert len(RecordReader(rec, options=ReadOptions(retry_seconds=0))) == 100


@linux_only
def test_a_cache_with_no_locks_is_passed_over(rec, tmp_path, monkeypatch, caplog):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert RecordReader(rec, options=ReadOptions(cache_dir=tmp_path / "cache"))[5].data == content(5)
    assert ["without it" in message for message in caplog.messages] == [True]


def test_bytes_after_compressed_data_are_not_called_a_truncation(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(idx_bytes(np.zeros(3, np.uint8))) + b"\n")
    with pytest.raises(FormatError, match="appended"):
        len(IdxReader(path))


def test_the_plan_is_shown_and_can_be_overridden(rec):
    with Batcher(RecordReader(rec, options=ReadOptions(method="streams", request_bytes=999)), 4) as batcher:
        plan = batcher.statistics().read_plan
    assert (plan.method, plan.request_bytes, plan.slow_seeks) == ("streams", 999, True)
