"""The commands take whatever `dataset` takes."""

import json
import os

import pytest

import aioiter
from tests.support.pictures import jpeg
from tests.support.running import need

need("pyarrow", "parquet")


@pytest.fixture
def table(tmp_path):
    for at, folder in enumerate(["train/k=1", "train/k=2", "test/k=1"]):
        (tmp_path / "table" / folder).mkdir(parents=True)
        (tmp_path / "table" / folder / "a.csv").write_text(f"x,text\n{at},a\n{at / 2 or 0:g},b\n")


def test_info_gives_the_splits_the_total_and_the_columns(run, table):
    total = json.loads(run("info", "table", "--json").splitlines()[-1])
    assert (total["count"], total["splits"]) == (6, {"test": 2, "train": 4})
    assert total["columns"] == {"x": "double", "text": "string", "k": "int32"}
    assert json.loads(run("info", "table", "--json", "--split", "test").splitlines()[-1])["count"] == 2


def test_convert_takes_one_split_with_its_partitions(run, table):
    assert "Choose one with --split" in run("convert", "table", "a.jsonl", status=1)
    run("convert", "table", "a.jsonl", "--split", "train")
    assert list(aioiter.dataset("a.jsonl")) == list(aioiter.dataset("table", split="train"))


@pytest.mark.parametrize("command", ["info", "verify"])
def test_a_set_that_is_not_whole_fails(run, table, tmp_path, command):
    aioiter.write([{"id": at} for at in range(30)], "shards/a-%d.jsonl", shard_bytes=100)
    run(command, "shards")
    os.remove("shards/a-1.jsonl")
    assert "a-1.jsonl" in run(command, "shards", status=1)
    run(command, "table")
    (tmp_path / "table/train/k=2/a.csv").write_text("other\n1\n")
    assert "differ" in run(command, "table", status=1)


def test_a_folder_of_images(run, tmp_path):
    for name in "train/cat/1", "train/dog/1", "train/dog/2", "val/cat/1":
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in/{name}.jpg").write_bytes(jpeg(8, 8))
    assert json.loads(run("info", "in", "--json"))["splits"] == {"train": 3, "validation": 1}
    assert "3 images" in run("show", "in", "--split", "train")
    run("convert", "in", "a.rec", "--split", "train")
    assert aioiter.RecordReader("a.rec").labels.tolist() == [0, 1, 1]
    (tmp_path / "in/val/cat/1.jpg").write_bytes(b"no image")
    assert "1.jpg" in run("verify", "in", "--decode", status=1)


def test_index_goes_into_subfolders(run):
    for folder in "train", "test":
        os.makedirs(f"set/{folder}")
        with open(f"set/{folder}/a-0.jsonl", "w") as file:
            file.write('{"a": 1}\n')
    assert run("index", "set").count("1 shards") == 2
