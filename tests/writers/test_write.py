import json

import numpy as np
import pytest

import aioiter
from aioiter._cli.main import main
from tests.support.files import GOLDEN

NEEDS = {".tfrecord": "google_crc32c", ".parquet": "pyarrow", ".jsonl": "msgspec"}
ITEMS = {
    ".rec": lambda at: (b"%d" % at * 40, at),
    ".tfrecord": lambda at: b"%d" % at * 40,
    ".tar": lambda at: {"txt": b"%d" % at * 40},
    ".parquet": lambda at: {
        "text": str(at) * 40,
        "ids": np.arange(at % 3 + 1, dtype=np.int16),
        "more": {"maybe": at or None},
    },
    ".jsonl": lambda at: {"text": f"{at}\n\u2028" * 40, "ids": np.arange(2), "big": 2**70},
    ".bin": lambda at: {"input_ids": np.arange(at % 7 * 9, dtype=np.uint16)},
}


@pytest.fixture(params=ITEMS)
def suffix(request):
    pytest.importorskip(NEEDS.get(request.param, "numpy"))
    return request.param


def assert_holds(reader, suffix, numbers):
    found = [sample[:2] if suffix == ".rec" else sample.data for sample in reader]
    np.testing.assert_equal(found, [ITEMS[suffix](at) for at in numbers])


@pytest.mark.parametrize("how", ["threads", "processes", "iterable"])
def test_what_is_written_reads_back_in_order(tmp_path, suffix, how):
    make = ITEMS[suffix]
    source = (
        map(make, range(300))
        if how == "iterable"
        else aioiter.SequenceReader(range(300)).map(lambda sample: make(sample.data))
    )
    assert (
        aioiter.write(
            source, tmp_path / f"new/part-%02d{suffix}", shard_bytes=6000, workers=2, processes=how == "processes"
        )
        == 300
    )
    (manifest,) = tmp_path.glob("new/.aioiter/*.manifest")
    shards = json.loads(manifest.read_text())["shards"]
    assert len(shards) > 1 and sum(shard["records"] for shard in shards) == 300
    assert_holds(aioiter.FileReader(tmp_path / "new"), suffix, range(300))


def test_a_failure_or_an_input_leaves_the_old_file(tmp_path, suffix):
    aioiter.write(list(map(ITEMS[suffix], range(1, 9))), path := tmp_path / f"a{suffix}")
    names, reader = sorted(tmp_path.iterdir()), aioiter.FileReader(path)
    with pytest.raises(ZeroDivisionError):
        aioiter.write((ITEMS[suffix](9 // (900 - at)) for at in range(999)), path)
    with pytest.raises(ValueError, match="is being read"):
        aioiter.write(reader.select([0]), path)
    assert sorted(tmp_path.iterdir()) == names
    assert_holds(reader, suffix, range(1, 9))


@pytest.mark.parametrize(
    ("name", "items", "message"),
    [
        ("a.bin", [np.ones(1, np.uint16), [70_000]], "row 1: .*cannot hold 70000"),
        ("a.bin", [([1], 0)], "row 0: .*one vector"),
        ("a.bin", [[1], [0.5]], "row 1: .*'data' is float64"),
        ("a.jsonl", [{}, {"a": {"b": [float("nan")]}}], "row 1: the field 'a.b' has nan"),
        ("a.jsonl", [{"a": [{1: 2}]}], "row 0: the field 'a' has the key 1"),
        ("a.jsonl", [{"a": np.zeros(1, "M8[ns]")}], "the field 'a' has .*JSON cannot hold"),
        ("a.tar", [{"a": 1}, {"a": {1: 2}}], "row 1: the field 'a' has the key 1"),
        ("a.tfrecord", [{"a": 1}] * 300 + [{"a": 0.5}], "row 300: .*'a' has been"),
        ("a.tfrecord", [{"a": 1e300}], "row 0: .*'a' has a value that is too large"),
        ("a.rec", [(b"", 1), (b"", 1e300)], "row 1: .*label"),
        ("a.rec", [(b"", None)], "row 0: .*'label' is None"),
        ("a.rec", [{"data": b"", "more": 1}], "row 0: .*'more'"),
        ("a.csv", [1], "must end in"),
    ],
)
def test_what_a_format_cannot_hold(tmp_path, name, items, message):
    pytest.importorskip(NEEDS.get(name[1:], "numpy"))
    with pytest.raises(ValueError, match=message):
        aioiter.write(items, tmp_path / name)


def test_token_files_are_byte_for_byte_megatrons(tmp_path):
    aioiter.write(aioiter.TokenReader(GOLDEN / "megatron-plain.bin"), tmp_path / "a.bin")
    for suffix in ".bin", ".idx":
        assert (tmp_path / f"a{suffix}").read_bytes() == (GOLDEN / f"megatron-plain{suffix}").read_bytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_datasets_opens_what_is_written(tmp_path, suffix):
    datasets, rows = pytest.importorskip("datasets"), [{"text": str(at), "ids": [at, 1]} for at in range(50)]
    aioiter.write(rows, tmp_path / f"%d{suffix}", shard_bytes=700)
    load = datasets.Dataset.from_parquet if suffix == ".parquet" else datasets.Dataset.from_json
    assert load(str(tmp_path / f"?{suffix}"), cache_dir=str(tmp_path / "cache")).to_list() == rows


def test_the_commands_know_every_format(tmp_path, monkeypatch, capsys, suffix):
    monkeypatch.chdir(tmp_path)
    aioiter.write(list(map(ITEMS[suffix], range(1, 21))), f"a{suffix}")
    commands = [
        "info a@",
        "verify a@",
        "bench a@ --seconds 1",
        "split a@ b-0@ b-1@ --sizes 15 5",
        "merge b-0@ b-1@ c@",
        "index .",
    ]
    for command in commands:
        assert main(command.replace("@", suffix).split()) == 0, (command, capsys.readouterr())
    order = np.concatenate([part.keys for part in aioiter.SequenceReader(range(20)).split([15, 5])]) + 1
    assert_holds(aioiter.FileReader(f"c{suffix}"), suffix, order.tolist())
    assert len(aioiter.FileReader(f"b-?{suffix}")) == 20 and (tmp_path / f".aioiter/b-N{suffix}.manifest").exists()


def test_convert_and_show_take_tables(tmp_path, monkeypatch):
    for module in "pyarrow", "msgspec", "cv2":
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    aioiter.write([{"input_ids": [1, 2], "text": "a"}], "a.jsonl")
    for command in (
        "a.jsonl b.parquet",
        "b.parquet c.bin --data input_ids",
        f"{GOLDEN / 'images.rec'} d.parquet",
        "d.parquet e.rec",
    ):
        assert main(["convert", *command.split()]) == 0
    assert aioiter.TokenReader("c.bin")[0].data["input_ids"].tolist() == [1, 2]
    assert [each[:2] for each in aioiter.RecordReader("e.rec")] == [
        each[:2] for each in aioiter.RecordReader(GOLDEN / "images.rec")
    ]
    assert main(["show", "d.parquet"]) == 0
