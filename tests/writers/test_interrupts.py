"""Whenever Ctrl-C comes, a writer leaves the old files or the new ones, and nothing else."""

import numpy as np
import pytest

from aioiter import RecordWriter, write_idx
from tests.support.interrupts import check_that_ctrl_c_leaves_all_or_nothing
from tests.support.running import linux_only

pytestmark = linux_only


def write_records(count, name="a.rec", **options):
    with RecordWriter(name, **options) as writer:
        for _ in range(count):
            writer.write(b"one of %d" % count)


def write_shards(count):
    write_records(count, "a-%d.rec", shard_bytes=1)


def write_array(count):
    write_idx("a", np.zeros(count, np.uint8))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("write", [write_records, write_shards, write_array])
@pytest.mark.parametrize("replaces", [False, True])
def test_ctrl_c_after_any_call(folder, write, replaces):
    if replaces:
        write(3)
    check_that_ctrl_c_leaves_all_or_nothing(folder, lambda: write(2))


@pytest.mark.parametrize("write", [write_records, write_shards])
def test_ctrl_c_where_nothing_can_be_renamed(folder, no_renames, write):
    check_that_ctrl_c_leaves_all_or_nothing(folder, lambda: write(2))
