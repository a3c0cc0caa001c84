import gzip
import json
import random

import pytest

from aioiter import Batcher, FormatError, dataset
from aioiter._formats.json_array import JsonArray, lone_object
from tests.support.running import need

need("msgspec", "json")


def random_rows(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices('a\\"[]{},: \né', k=rng.randrange(9))) for _ in range(50)]
    return [{"id": at, rng.choice(texts): [{"x": rng.choice(texts)}, [1, 0.5]]} for at in range(rng.randrange(40))]


@pytest.mark.parametrize("seed", range(8))
def test_rows_are_those_of_json_loads_however_the_bytes_come(tmp_path, seed):
    rows = random_rows(seed)
    content = json.dumps(rows, indent=[None, 2][seed % 2], ensure_ascii=False).encode(["utf-8", "utf-8-sig"][seed // 4])
    for size in 1, 2, 7, len(content):
        scanner = JsonArray().scanner()
        found = [
            scanner.feed(piece) for piece in [*(content[at : at + size] for at in range(0, len(content), size)), b""]
        ]
        spans = [pair for each in found for pair in zip(each.starts, each.sizes, strict=True)]
        assert [json.loads(content[start : start + size]) for start, size in spans] == rows
        wrapped = b'{"n": [1], "a": {"b": [{}]}, "rows": ' + json.dumps([*rows, {}]).encode() + b"}\n"
        assert lone_object(wrapped[at : at + size] for at in range(0, len(wrapped), size)) == ["rows"]
    (tmp_path / "a.JSON.gz").write_bytes(gzip.compress(content))
    assert list(dataset(tmp_path)) == rows
    assert sorted(at for batch in Batcher(dataset(tmp_path), 4, shuffle=True) for at in batch["id"]) == [
        *range(len(rows))
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": 2', "truncated"),
        ('[{"a": 1},\n]', "a comma with no row after it"),
        ('[{"a": 1}]\n[{"a": 2}]\n', "the file goes on"),
        ('[{"a": 1}, {"a": oops}]', "key 1.*the row is not valid JSON"),
        ('[{"a": 1}, 7]', "the row is no object"),
        ('{"version": 1, "data": [{"a": 1}]}', "under the key 'data'"),
        (json.dumps({"about": "x" * 5000, "items": [{"a": 1}]}, indent=1), "under the key 'items'"),
        ('["a", "b"]', "its items are no objects"),
        ('{"a": {"0": 1, "1": 2}}', "holds no list of rows"),
    ],
)
def test_what_is_no_array_of_rows_gets_its_cause(tmp_path, content, message):
    (tmp_path / "train.json").write_text(content)
    for path in tmp_path, tmp_path / "train.json":
        with pytest.raises(FormatError, match=rf"train\.json.*{message}"):
            list(dataset(path))


def test_a_json_may_hold_lines(tmp_path):
    (tmp_path / "a.json").write_text('{"a": [{}]}\n{"a": []}\n')
    assert list(dataset(tmp_path)) == [{"a": [{}]}, {"a": []}]
