"""Whenever Ctrl-C comes, a writer leaves the old files or the new ones, and nothing else."""

import gc
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

from aioiter import RecordWriter, SequenceReader, dataset, write, write_idx
from tests.support.interrupts import check_that_ctrl_c_leaves_all_or_nothing
from tests.support.running import effort, linux_only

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


def test_ctrl_c_waits_for_a_worker_that_is_renaming(folder, monkeypatch):
    def replace_slowly(source, target, real=os.replace):
        if str(target).endswith("a-0.tar"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.3)
        real(source, target)

    write([{"txt": "old"}] * 2, "a-%d.tar", shard_bytes=1)
    monkeypatch.setattr("aioiter._writers.write._CLEAN_UP_SECONDS", 0)
    monkeypatch.setattr(os, "replace", replace_slowly)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write(SequenceReader([{"txt": "new"}] * 3), "a-%d.tar", shard_bytes=1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert list(dataset(folder)) == [{"txt": b"new"}] * 3


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Ctrl-C can come before anything holds a file that was opened.
def test_the_next_write_works_whatever_call_ctrl_c_lands_in(folder):
    def rows(steps):
        yield {"txt": "new"}
        calls = itertools.count()

        def watch(frame, event, argument):
            if event in ("call", "c_return") and next(calls) == steps:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        sys.setprofile(watch)

    previous, tracebacks = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        for steps in itertools.count(0, effort(quick=67, thorough=23)):
            try:
                write(rows(steps), "a-%d.tar")
                break
            except KeyboardInterrupt as error:
                tracebacks.append(error)  # A notebook keeps them, and with them any lock that a frame holds.
            finally:
                sys.setprofile(None)
            assert write([{"txt": "next"}], "a-%d.tar") == 1
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(tracebacks) > 20
    tracebacks.clear()
    gc.collect()
