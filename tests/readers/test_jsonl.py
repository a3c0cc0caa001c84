import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aioiter
from aioiter import Batcher, FormatError, JsonlReader, JsonlStream
from aioiter._cli.main import main
from aioiter._formats.jsonl import Jsonl
from aioiter.testing import check_format
from tests.support.running import need

need("msgspec", "json")

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)
GAPS = st.sampled_from(["\n", "\r\n", "\n\n", "\r\n \t\r\n", "\n\ufeff", " \n  "])


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return (
        list(map(plain, value))
        if isinstance(value, list)
        else value.tolist()
        if isinstance(value, np.ndarray)
        else value
    )


def every_way(path, step=3):
    content = path.read_bytes()
    yield JsonlReader(path, index=False)
    yield JsonlStream(content[at : at + step] for at in range(0, len(content), step))
    assert main(["index", "--force", str(path)]) == 0
    yield JsonlReader(path)


@given(
    st.lists(st.tuples(VALUES, GAPS), min_size=1, max_size=6),
    st.sampled_from(["", "\ufeff", "\n"]),
    st.booleans(),
    st.integers(1, 9),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, lines, start, ends_bare, step):
    text = start + "".join(json.dumps({"v": value}, ensure_ascii=False) + gap for value, gap in lines)
    (path := tmp_path / "a.jsonl").write_bytes((text.rstrip("\r\n\t \ufeff") if ends_bare else text).encode())
    for source in every_way(path, step):
        assert [plain(sample.data["v"]) for sample in source] == [value for value, _ in lines]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b'{"a": 1', "not valid JSON"),
        (b"7", "no object"),
        (b"# exported", "a comment"),
        (b'{"a": "\xe9"}', "UTF-8"),
        (b'{"a":1}\r{"a":2}', "carriage return"),
    ],
)
def test_a_bad_line_is_that_records_error(tmp_path, bad, message):
    (path := tmp_path / "a.jsonl").write_bytes(b'\n{"a": 0}\r\n\r\n' + bad + b'\n{"a": 2}')
    for source in every_way(path):
        with pytest.raises(FormatError, match=f"line 4, key 1.*{message}"):
            list(source)
    assert next(Batcher(JsonlReader(path), 3, on_error="skip"))["a"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[{"a": 1}]', "JSON array"),
        (b'{\r\n "a": 1\r\n}', "pretty-printed"),
        ('{"a": 1}'.encode("utf-16"), "UTF-16"),
        (b"<html>", "<html>"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (path := tmp_path / "a.json").write_bytes(content)
    for kind in JsonlReader, JsonlStream:
        with pytest.raises(FormatError, match=message):
            list(kind(path))


def test_fields_shards_and_indexes(tmp_path):
    rows = [{"ids": [at, 2**70 * (at == 2)], "label": at} for at in range(4)]
    (tmp_path / "c4-0.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows[:2])).encode()))
    (plain_file := tmp_path / "c4-1.jsonl").write_text("\n".join(map(json.dumps, rows[2:])))
    (tmp_path / "stats.json").write_text('{"rows": 4}')
    reader = JsonlReader(tmp_path, label="label")
    assert (reader.labels.tolist(), plain(reader[2].data), reader[1].data["ids"].dtype) == (
        [0, 1, 2, 3],
        {"ids": [2, 2**70]},
        np.int64,
    )
    check_format(Jsonl(), plain_file, rows[2:])
    assert main(["index", str(plain_file)]) == 0
    with plain_file.open("a") as file:
        file.write('\n{"ids": []}')
    with pytest.raises(FormatError, match="does not fit"):
        len(aioiter.FileReader(plain_file))
