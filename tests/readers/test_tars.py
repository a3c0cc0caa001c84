import contextlib
import gzip
import json
import lzma
import subprocess
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import Batcher, FormatError, TarReader, TarStream, TarWriter
from tests.golden.shards import HERE, SAMPLES
from tests.support.shards import outcomes, tar_bytes

ODD = [
    ("./d", "5"),
    ("./1.JPG", b"a"),
    ("./._1.JPG", b"resource fork"),
    ("./link", "2"),
    ("README", b"no dot"),
    ("./1.Seg.PNG", b"b"),
    ("__meta__/1.json", b"{}"),
    ("hard", "1"),
    ("__x__.json", b"c"),
    (f"a/b.c/{'n' * 120}.txt.gz", b"d"),
    ("../../up.pkl", b"cos\nsystem\n"),
]


def write_ours(path):
    with TarWriter(path, index=False) as writer:
        for key, fields in SAMPLES.items():
            writer.write(fields, key)
    return path


def by_key(samples):
    return {sample.key: sample.data for sample in samples}


def saved(tmp_path, content):
    (tmp_path / "a.tar").write_bytes(content)
    return tmp_path / "a.tar"


def test_webdatasets_files_and_ours(tmp_path):
    assert by_key(TarReader(HERE / "theirs.tar")) == by_key(TarStream(HERE / "theirs.tar")) == SAMPLES
    assert write_ours(tmp_path / "a").read_bytes() == (HERE / "ours.tar").read_bytes()


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_odd_members_are_grouped_as_webdataset_groups_them(tmp_path, kind, compress):
    expected = {
        key: {field: text.encode() for field, text in each.items()}
        for key, each in json.loads((HERE / "odd.json").read_text()).items()
    }
    path = saved(tmp_path, compress(tar_bytes(ODD, kind)))
    assert by_key(TarReader(path)) == by_key(TarStream(path)) == by_key(TarReader(HERE / "odd.tar")) == expected
    assert TarReader(path).keys.tolist() == list(expected)


@pytest.mark.parametrize("kind", ["ustar", "gnu", "pax", "v7"])
def test_gnu_tars_own_archives(tmp_path, kind):
    (folder := tmp_path / ("d" * (5 if kind == "v7" else 95))).mkdir()
    for name in [
        ".DS_Store",
        *(f"{prefix}{number:02}.{field}" for number in range(20) for field in ("cls", "jpg") for prefix in ("", "._")),
    ]:
        (folder / name).write_text(name[:2] + "\r\n")
    subprocess.run(["tar", f"--format={kind}", "--sort=name", "-cf", "a.tar", folder.name], cwd=tmp_path, check=True)
    reader = TarReader(tmp_path / "a.tar", data="png;JPG", label="cls")
    batch = next(Batcher(reader, 20))
    np.testing.assert_array_equal(batch.label[0], np.arange(20), strict=True)
    assert (batch.data[0][7], batch.key[7], reader.position(f"{folder.name}/07")) == (b"07\r\n", f"{folder.name}/07", 7)


@given(
    keys=st.lists(
        st.text("ab._/ é", min_size=1, max_size=4) | st.from_regex(r"[a-z]{3}", fullmatch=True),
        min_size=8,
        max_size=12,
        unique=True,
    ),
    fields=st.lists(st.sampled_from(["a", "b.a", "JPG", "cls"]), min_size=1, unique=True),
    kind=st.sampled_from([0, 1, 2]),
    mtime=st.sampled_from([0, 1.5]),
)
def test_many_samples_at_once_read_like_one_at_a_time(tmp_path, keys, fields, kind, mtime):
    path = saved(
        tmp_path, tar_bytes([(f"{key}.{field}", key.encode()) for key in keys for field in fields], kind, mtime)
    )
    with TarReader(path) as reader:
        for at, found in enumerate(outcomes(reader)):
            assert isinstance(found, str) or outcomes(reader.select([at])) == [found]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar_bytes([("1.a", b""), ("2.a", b""), ("1.b", b"")]), "'1' are not next to each other"),
        (tar_bytes([("1.jpg", b""), ("1.JPG", b"")]), "'jpg' twice"),
        (tar_bytes([("1.a", b"x"), ("1.b", b"x")])[:1024], "truncated"),
        (tar_bytes([("1.a", b"x" * 900)])[:700], "truncated"),
        (tar_bytes([("1.a", b"x")]) + tar_bytes([("2.a", b"x")]), "joined with cat"),
        (tar_bytes([("1.a", "S")], tarfile.GNU_FORMAT), "sparse"),
        (tar_bytes([("1.cls", b"cat")]), "whole number"),
        (tar_bytes([("1.a", b""), ("1.b", b"")]).replace(b"1.b", b"1.c"), "checksum"),
        (b"<html>" * 100, "not a tar file.*text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(tmp_path, content, message):
    for kind in TarReader, TarStream:
        with pytest.raises(FormatError, match=rf"a\.tar.*{message}"):
            list(kind(saved(tmp_path, content), label="cls" if "number" in message else None))


def test_a_missing_field_is_that_samples_error(tmp_path):
    advice = "If the field lies elsewhere in the archive, make the archive with tar --sort=name"
    path = saved(tmp_path, tar_bytes([(f"{at}.{'png' if at == 3 else 'jpg'}", b"%d" % at) for at in range(10)]))
    assert outcomes(TarReader(path, data="jpg"))[2:5] == [
        b"2",
        f"there is no field 'jpg'; this record has 'png'. {advice}",
        b"4",
    ]
    assert len(next(Batcher(TarReader(path, data="jpg"), 10, on_error="skip")).trimmed().key) == 9


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("v1.2 2\nx 512 1 a b.x\nx 1536 1 c.x\n", None),
        ("\ufeffV1.1 2\r\n\r\nx\t512\t1\r\nx 1536 1 \r\n", None),
        ("v1.2 1\nx 512 1 a b.x\n", "takes 'a b' and 'c' for one"),
        ("v1.2 1\nx 1536 1 c.x\n", "for one"),
        ("v1.2 3\nx 512 1 a.x\nx 1536 1 c.x\n", "announces 3"),
        ("v1.2 2\nx 512 1 c.x\ny 1536 1 c.y\n", "next to each other"),
        ("v1.2 2\nx 512 1 a.x\nx 99999 1 c.x\n", "does not fit"),
        ("v1.2 1\nx 512\n", "line 2"),
        ("0 17\n", "must start like"),
        ("", "lists no record"),
    ],
)
def test_indexes(tmp_path, text, error):
    reader = TarReader(saved(tmp_path, tar_bytes([("a b.x", b"1"), ("c.x", b"2")])), data="x")
    (tmp_path / "a.idx").write_text(text, newline="")
    with pytest.raises(FormatError, match=error) if error else contextlib.nullcontext():
        assert by_key(reader) == {"a b": b"1", "c": b"2"}


def test_a_stream_refuses_a_large_sample_from_its_header():
    with pytest.raises(FormatError, match="max_record_bytes=2,000"):
        list(TarStream(tar_bytes([("1.a", bytes(5000))]), max_record_bytes=2000))
