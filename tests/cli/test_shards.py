"""The commands on TFRecord and tar, and `convert`."""

import json
import os
import shutil

import numpy as np
import pytest

import aioiter
from aioiter import TFRecordReader
from tests.golden.shards import HERE
from tests.support.files import face_records, overwrite, write_keyed
from tests.support.shards import plain


def contents(reader):
    return [(sample.data, plain(sample.label)) for sample in reader]


@pytest.mark.parametrize("name", ["images.rec", "vectors.rec"])
def test_a_rec_goes_through_every_format_unharmed(run, tmp_path, name):
    for source, output in (HERE / name, "a.tar"), ("a.tar", "b.tfrecord"), ("b.tfrecord", "c.tar"), ("c.tar", "d.rec"):
        run("convert", source, output)
    assert contents(aioiter.RecordReader(tmp_path / "d.rec")) == contents(aioiter.RecordReader(HERE / name))
    assert "--force" in run("convert", "a.tar", "d.rec", status=2)


def test_idx_goes_there_and_back_and_faces_lose_their_ranges(run, tmp_path):
    aioiter.write_idx(tmp_path / "x", np.arange(60, dtype=np.int16).reshape(10, 2, 3))
    aioiter.write_idx(tmp_path / "y", np.arange(10, dtype=np.uint8))
    run("convert", "x", "out-%02d.tar", "--labels", "y", "--shard-bytes", "8000")
    assert "--labels" in run("convert", "out-*.tar", "x2", "--to", "idx", status=2)
    run("convert", "out-*.tar", "x2", "--to", "idx", "--labels", "y2")
    assert [(tmp_path / name).read_bytes() for name in ("x2", "y2")] == [
        (tmp_path / name).read_bytes() for name in "xy"
    ]
    run("convert", write_keyed(tmp_path / "f.rec", face_records([3, 2])), "f.tfrecord")
    assert aioiter.TFRecordReader(tmp_path / "f.tfrecord", label="label").labels.tolist() == [0, 0, 0, 1, 1]


def test_other_features_are_kept(run, tmp_path):
    run("convert", HERE / "theirs.tfrecord.gz", "a.tar")
    fields = aioiter.TarReader(tmp_path / "a.tar")[2].data
    assert (fields["cls"], json.loads(fields["box.json"]), fields["data"]) == (b"20000", [0.5, -1.25, 2], b"\2" * 74)


@pytest.mark.parametrize("name", ["a.tar", "a.tfrecord"])
def test_every_command(run, tmp_path, name):
    run("convert", HERE / "images.rec", name)
    written = (tmp_path / f"{name}.idx").read_bytes()
    run("index", name, "--force")
    assert (tmp_path / f"{name}.idx").read_bytes() == written
    shutil.copy(tmp_path / name, tmp_path / "nameless")
    facts = json.loads(run("info", "nameless", "--json"))
    assert (facts["count"], facts["classes"]) == (7, 7)
    assert facts.get("features", facts.get("fields")) in (
        {"data": "bytes", "label": "int64"},
        {"cls": "bytes", "jpg": "bytes (in 6)", "png": "bytes (in 1)"},
    )
    assert "7 records, sound" in run("verify", name, "--decode")
    assert "7 images" in run("show", name)
    assert "Use: " in run("bench", name, "--seconds", "1")
    overwrite(tmp_path / name, 3, b"!")
    assert "1 problem" in run("verify", name, status=1)
    assert "left out" in run("unpack", name, "out", status=1)
    assert len(list(tmp_path.glob("out/*.[jp]*g"))) == 6


def test_unpacking_never_uses_a_members_name(run, tmp_path):
    run("unpack", HERE / "odd.tar", "a/b/out")
    assert (os.listdir(tmp_path / "a"), (tmp_path / "a/b/out/000000003.pkl").exists()) == (["b"], True)
    assert json.loads((tmp_path / "a/b/out/keys.json").read_text())["000000003"] == "../../up"


def test_the_index_of_a_compressed_shard_is_of_its_content(run, tmp_path):
    run("index", path := shutil.copy(HERE / "theirs.tfrecord.gz", tmp_path))
    assert list(TFRecordReader(path, index=f"{path}.idx")) == list(TFRecordReader(HERE / "theirs.tfrecord.gz"))


def test_a_value_that_the_format_cannot_hold_is_one_line(run, tmp_path):
    assert "JSON cannot hold bytes" in run("convert", HERE / "images.rec", "a.jsonl", status=2)
    assert not os.listdir(tmp_path)


def test_labels_are_widened_after_a_face_set(run, tmp_path):
    write_keyed(tmp_path / "a.rec", face_records([2, 1]))
    write_keyed(tmp_path / "b.rec", [(0, 0.5, b"x")])
    run("convert", "a.rec", "b.rec", "c.tfrecord")
    assert TFRecordReader(tmp_path / "c.tfrecord", label="label").labels.tolist() == [0, 0, 1, 0.5]
