import contextlib
import itertools
import os
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import (
    FormatError,
    IdxReader,
    IdxStream,
    RecordReader,
    RecordStream,
    RecordWriter,
    TarReader,
    TarStream,
    TarWriter,
    TFRecordReader,
    TFRecordStream,
    TFRecordWriter,
    write_idx,
)
from tests.support.running import linux_only, script, started_script, thorough_only

both = pytest.mark.parametrize(("writing", "reading"), [(TFRecordWriter, TFRecordReader), (TarWriter, TarReader)])


@both
def test_shards_roll_over_and_appear_together(tmp_path, writing, reading):
    for count in 40, 25:
        before = {path: path.read_bytes() for path in tmp_path.glob("a-*")}
        with writing(tmp_path / "a-%02d", shard_bytes=10_000) as writer:
            for number in range(count):
                writer.write({"x": b"%04d" % number * 250})
            assert {path: path.read_bytes() for path in tmp_path.glob("a-*")} == before
        assert [int(each.data[:4]) for each in reading(tmp_path / "a-*", data="x")] == list(range(count))
    assert 8000 < max(path.stat().st_size for path in tmp_path.iterdir()) <= 10_000


@both
def test_an_exception_leaves_nothing_and_no_records_make_an_empty_file(tmp_path, writing, reading):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "%d", shard_bytes=1) as writer:
        for _ in range(3):
            writer.write({"x": b"1"})
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []
    writing(tmp_path / "a").close()
    assert len(reading(tmp_path / "a")) == len(reading(tmp_path / "a", index=False)) == 0
    with pytest.raises(ValueError, match="place for a number"):
        writing(tmp_path / "a", shard_bytes=5)
    with pytest.raises(ValueError, match="cannot write"):
        writing("gs://data/a")


@pytest.mark.parametrize(
    ("writing", "arguments"),
    [
        *(
            (TFRecordWriter, [each])
            for each in ("text", {"x": [[1]]}, {"x": 2**63}, {"x": 1e99}, {"x": None}, {1: 1}, {"x": [b"", 1]})
        ),
        *((TarWriter, [{"x": b""}, key]) for key in ("a.b", "../a", "/a", "", "a\nb", "000000000", "__a__/b")),
        *((TarWriter, [each]) for each in ({}, {"a/b": b""}, {"x": 1.5}, {"x": b"", "X": b""}, {"a b": b""})),
    ],
)
def test_what_would_not_read_back_is_refused_and_costs_nothing(tmp_path, writing, arguments):
    with writing(tmp_path / "a") as writer:
        writer.write({"x": b"1"})
        with pytest.raises((TypeError, ValueError)):
            writer.write(*arguments)
    assert len((TarReader if writing is TarWriter else TFRecordReader)(tmp_path / "a")) == 1


WRITE = """
    import os, sys, aioiter

    calls = 0

    def die_at_the_nth_call(event, arguments):
        global calls
        if event in ("open", "os.rename", "os.remove", "os.chmod", "os.mkdir", "fcntl.flock") and is_armed:
            calls += 1
            if calls == limit:
                os._exit(9)

    is_armed = False
    sys.addaudithook(die_at_the_nth_call)
    for line in sys.stdin:
        folder, limit = line.split()[0], int(line.split()[1])
        if not (child := os.fork()):
            is_armed = True
            with aioiter.TarWriter(f"{folder}/a-%d.tar", shard_bytes=3072) as writer:
                for number in range(6):
                    writer.write({"txt": f"new {number}"})
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def write_set(folder, tag, count, **options):
    with TarWriter(folder / "a-%d.tar", shard_bytes=3072, **options) as writer:
        for number in range(count):
            writer.write({"txt": f"{tag} {number}"})
    return [f"{tag} {number}".encode() for number in range(count)]


def outcome(paths):
    try:
        with TarReader(paths, data="txt") as reader:
            return [sample.data for sample in reader]
    except (FormatError, FileNotFoundError):
        return None


@linux_only
@pytest.mark.parametrize(("old_count", "has_manifest"), [(0, False), (6, True), (6, False), (10, True)])
@thorough_only
def test_a_kill_at_any_call_leaves_the_old_set_the_new_one_or_an_error(tmp_path, old_count, has_manifest):
    (model := tmp_path / "model").mkdir()
    old, new = write_set(model, "old", old_count) if old_count else None, [b"new %d" % at for at in range(6)]
    if old_count and not has_manifest:
        (model / ".aioiter/a-N.tar.manifest").unlink()
    seen = []
    with started_script(WRITE, stdin=subprocess.PIPE) as killer:
        for limit in itertools.count(1):
            folder = shutil.copytree(model, tmp_path / str(limit))
            print(folder, limit, file=killer.stdin, flush=True)
            has_finished = killer.stdout.readline() == "0\n"
            seen.append(outcome(folder))
            assert seen[-1] in (old, new, None) and outcome(folder / "a-*.tar") == seen[-1]
            assert outcome(folder / "a-{0..2}.tar") in (old and old[:6], new, None)
            if limit % 5 == 0 or has_finished:
                assert write_set(folder, "last", 2) == outcome(folder) or not has_manifest
                assert [name for name in os.listdir(folder) if name.startswith(".")] == [".aioiter"]
            if has_finished:
                break
    assert (seen[0], seen[-1], None in seen) == (old, new, True)


def test_only_the_old_sets_own_shards_are_deleted(tmp_path):
    write_set(tmp_path, "old", 10)
    shutil.copy(tmp_path / "a-0.tar", tmp_path / "a-77.tar")
    write_set(tmp_path, "new", 2)
    assert sorted(path.name for path in tmp_path.glob("a-*")) == ["a-0.tar", "a-0.tar.idx", "a-77.tar"]
    with pytest.raises(FormatError, match=r"a-77.tar: .* does not list this shard"):
        len(TarReader(tmp_path))


def test_a_second_writer_leaves_a_live_ones_files_alone(tmp_path):
    with TarWriter(tmp_path / "a.tar") as slow:
        slow.write({"txt": "slow"})
        with TarWriter(tmp_path / "a.tar") as quick:
            quick.write({"txt": "quick"})
    assert (outcome(tmp_path / "a.tar"), sorted(os.listdir(tmp_path))) == ([b"slow"], ["a.tar", "a.tar.idx"])


@pytest.mark.parametrize("ending", ["", "del writer", "raise KeyError"])
def test_a_forgotten_writer_keeps_its_records_aside_and_says_so(tmp_path, ending):
    old = write_set(tmp_path, "old", 3)
    code = f"""
        import aioiter
        writer = aioiter.TarWriter("a-%d.tar", shard_bytes=3072)
        for number in range(5):
            writer.write({{"txt": "new"}})
        {ending}
    """
    said = script(code, cwd=tmp_path, check=False).stderr
    (aside,) = tmp_path.glob(".*.unclosed")
    assert "never closed" in said and str(aside) in said
    assert (outcome(tmp_path), outcome(aside)) == (old, [b"new"] * 5)


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2", ".zz", ".zst"])
def test_a_suffix_compresses_every_format(tmp_path, suffix):
    texts = [b"%d" % number * 500 for number in range(30)]
    for writing, reading, streaming, name, record in [
        (TarWriter, partial(TarReader, data="x"), partial(TarStream, data="x"), "tar", lambda text: {"x": text}),
        (TFRecordWriter, TFRecordReader, TFRecordStream, "tfrecord", bytes),
        (RecordWriter, RecordReader, RecordStream, "rec", bytes),
    ]:
        (folder := tmp_path / name).mkdir()
        with writing(folder / f"a-%d.{name}{suffix}", shard_bytes=10_000) as writer:
            for text in texts:
                writer.write(record(text))
        assert (first := folder / f"a-0.{name}{suffix}").stat().st_size < 1000
        assert [each.data for each in reading(folder)] == [each.data for each in reading(folder, index=False)] == texts
        assert next(streaming(first)).data == texts[0]
    write_idx(path := tmp_path / f"items{suffix}", np.ones((500, 9), np.uint8))
    assert path.stat().st_size < 200 and len(IdxReader(path)) == len(list(IdxStream(path))) == 500


@given(st.lists(st.integers(-(2**70), 2**70) | st.integers(2**63 - 2, 2**64) | st.just(0.5), min_size=1, max_size=3))
def test_numbers_read_back_exactly_or_are_refused(tmp_path, numbers):
    with TFRecordWriter(tmp_path / "a.tfrecord") as features, RecordWriter(tmp_path / "a.rec") as records:
        with contextlib.suppress(ValueError):
            features.write({"x": numbers})
        with contextlib.suppress(ValueError):
            records.write(b"x", numbers)
    stored = [each.data for each in TFRecordReader(tmp_path / "a.tfrecord", data="x")]
    assert stored or not all(type(each) is int and -(2**63) <= each < 2**63 for each in numbers)
    for values in stored + [each.label for each in RecordReader(tmp_path / "a.rec")]:
        assert np.atleast_1d(values).tolist() == numbers


def test_a_feature_keeps_its_type(tmp_path):
    with TFRecordWriter(tmp_path / "a") as writer:
        writer.write({"x": 0.5, "y": 1})
        writer.write({"x": 2, "y": 1})
        with pytest.raises(ValueError, match="has been int64"):
            writer.write({"x": 2, "y": 0.5})
    assert {each.data.dtype.name for each in TFRecordReader(tmp_path / "a", data="x")} == {"float32"}


@given(st.lists(st.lists(st.sampled_from(["jpg", "cls", "1", "512", "a.jpg/", "", "x"]), min_size=1, max_size=6)))
def test_keys_with_spaces_read_back_through_the_index(tmp_path, words):
    keys = []
    with TarWriter(tmp_path / "a.tar") as writer:
        for key in map(" ".join, words):
            with contextlib.suppress(ValueError):
                keys.append(writer.write({"__key__": key, "__url__": "x", "jpg": b"J", "cls": -(2**63)}))
    assert list(TarReader(tmp_path / "a.tar", data="jpg", label="cls")) == [(b"J", -(2**63), key) for key in keys]
