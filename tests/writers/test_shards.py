import os

import pytest

from aioiter import TarReader, TarWriter, TFRecordReader, TFRecordWriter

both = pytest.mark.parametrize(("writing", "reading"), [(TFRecordWriter, TFRecordReader), (TarWriter, TarReader)])


@both
def test_shards_roll_over_and_appear_together(tmp_path, writing, reading, caplog):
    for count in 40, 25:
        before = {path: path.read_bytes() for path in tmp_path.glob("a-*")}
        with writing(tmp_path / "a-%02d", shard_bytes=10_000) as writer:
            for number in range(count):
                writer.write({"x": b"%04d" % number * 250})
            assert {path: path.read_bytes() for path in tmp_path.glob("a-*")} == before
        assert [int(each.data[:4]) for each in reading(tmp_path / "a-*", data="x")][:count] == list(range(count))
    assert 8000 < max(path.stat().st_size for path in tmp_path.iterdir()) <= 10_000
    assert "left from an earlier" in caplog.text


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
