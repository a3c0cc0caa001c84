"""The values and types of JSON Lines, with `json.loads` as the oracle."""

import json
import random
import sys

import numpy as np
import pytest

from aioiter import Batcher, BlockShuffle, FormatError, JsonlReader, JsonlStream, concat
from tests.support.running import need

need("msgspec", "json")
need("pyarrow", "parquet")

from tests.support.tables import is_same, plain, row_of

LEAVES = [None, True, 0, -3, 2**53 + 1, 2**70, 0.5, 2.0, float("nan"), -float("inf"), "", "7", "\ud83d"]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def random_value(rng, leaves, nests):
    if not nests or rng.random() < 0.05:
        return rng.choice(leaves)
    inner = [random_value(rng, leaves, nests[1:]) for _ in range(rng.choice([2, 2, 2, 2, 0, 1]))]
    return inner if nests[0] is list else dict(zip("ab", inner, strict=False))


def is_kept(found, written):
    """A whole number may be a float that equals it, and a null may be NaN."""
    if isinstance(written, dict):
        return found.keys() == written.keys() and all(is_kept(found[name], written[name]) for name in written)
    if isinstance(written, list):
        return isinstance(found, list) and len(found) == len(written) and all(map(is_kept, found, written))
    if type(written) is int and type(found) is float:
        return found == written
    return is_same(found, written, takes_nan_for_null=True)


@pytest.mark.parametrize("seed", range(60))
def test_random_rows_keep_their_values(tmp_path, seed):
    rng = random.Random(seed)
    kinds = {
        name: (rng.sample(LEAVES, rng.randint(1, 3)), rng.choices([list, dict], k=rng.randrange(3))) for name in "wxyz"
    }
    rows = [
        {"id": at} | {name: random_value(rng, *kind) for name, kind in kinds.items() if rng.random() < 0.9}
        for at in range(20)
    ]
    reader = JsonlReader(path := write(tmp_path / "a.jsonl", rows))
    assert is_kept([plain(sample.data) for sample in reader], rows)
    for name in kinds:
        column = reader.column(name)
        assert is_kept([row_of(column, at) for at in range(20)], [row.get(name) for row in rows]), name
    for source, shuffle in (reader, True), (reader, BlockShuffle(1, 200)), (JsonlStream(path), False):
        for batch in Batcher(source, 3, shuffle=shuffle):
            for at, number in enumerate(batch["id"]):
                for name, value in rows[number].items():
                    assert is_kept(row_of(batch[name], at), value), (name, number)


def test_a_list_within_an_object_stays_a_list(tmp_path):
    row = {"messages": [{"arguments": {"ids": [1, 2]}}], "grid": [[1, 2]]}
    assert is_same(JsonlReader(write(tmp_path / "a.jsonl", [row]))[0].data, row)


def test_every_batch_has_the_columns_and_types_of_the_first_rows(tmp_path):
    rows = [{"x": 1, "v": []}, {"x": 2, "v": []}, {"x": 0.5, "v": [1], "note": "a"}, {"x": 3, "v": [2]}]
    first, second = Batcher(JsonlReader(write(tmp_path / "a.jsonl", rows)), 2)
    assert (first["x"].dtype, first["v"].dtype) == (second["x"].dtype, second["v"].dtype) == (np.float64, np.int64)
    assert (first["note"], second["note"]) == ([None, None], ["a", None])


def test_a_later_row_loses_nothing(tmp_path):
    rows = [{"x": 1}] * 1000 + [{"x": 0.5, "late": "a"}, {"x": 2}]
    path = write(tmp_path / "a.jsonl", rows)
    *_, last = Batcher(JsonlReader(path), 100)
    assert (last["x"].tolist(), last["late"]) == ([0.5, 2], ["a", None])
    assert JsonlReader(path, data="x", label="late")[0].label is None
    with pytest.raises(FormatError, match="no field 'lat'"):
        JsonlReader(path, data="lat")[0]


def test_the_parts_of_a_concat_share_their_columns_and_types(tmp_path):
    parts = write(tmp_path / "a.jsonl", [{"x": 1}] * 2), write(tmp_path / "b.jsonl", [{"x": 0.5, "y": "a"}] * 2)
    first, second = Batcher(concat(map(JsonlReader, parts)), 2)
    assert (first["x"].dtype, first["y"], second["y"]) == (np.float64, [None, None], ["a", "a"])


def test_lines_need_not_be_objects(tmp_path):
    rows = ["text", 7, None, [1, "a"]]
    assert [sample.data for sample in JsonlReader(write(tmp_path / "a.jsonl", rows))] == rows


def test_zstd_with_a_long_window(tmp_path):
    zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    (path := tmp_path / "a.jsonl.zst").write_bytes(packer.compress(b'{"x": 1}\n' * 3) + packer.flush())
    assert JsonlReader(path).column("x").tolist() == [sample["x"] for sample in JsonlStream(path)] == [1, 1, 1]


def test_a_stream_waits_for_a_named_key(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"text": "x" * 200}] * 3000 + [{"text": "y", "late": 1}])
    assert [sample["late"] for sample in JsonlStream(path, data=["text", "late"])] == [None] * 3000 + [1]
    with pytest.raises(FormatError, match=r"a\.jsonl.*no field 'lat'"):
        list(JsonlStream(path, data=["text", "lat"]))


def test_parts_that_share_no_key_do_not_agree(tmp_path):
    parts = write(tmp_path / "a.jsonl", [{"text": "a"}]), write(tmp_path / "b.jsonl", [{"content": "b"}])
    with pytest.raises(ValueError, match="fields that agree"):
        len(concat(map(JsonlReader, parts)))


def test_a_column_may_be_called_data(tmp_path):
    assert JsonlReader(write(tmp_path / "a.jsonl", [{"data": 1, "b": 2}, {"data": 3}])).column("data").tolist() == [
        1,
        3,
    ]


def test_one_part_of_a_concat_is_enough_to_have_a_column(tmp_path):
    joined = concat(
        [JsonlReader(write(tmp_path / f"{row['a']}.jsonl", [row])) for row in ({"a": 1}, {"a": 2, "ref": "x"})]
    )
    assert joined.column("ref").tolist() == [None, "x"]
    with pytest.raises(FormatError, match="no field 'reff'"):
        joined.column("reff")
