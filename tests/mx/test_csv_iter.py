import codecs

import pytest

from aioiter import FormatError, mx
from tests.support.running import on_both_loops


def table(tmp_path, text, **options):
    (path := tmp_path / "a.csv").write_bytes(text)
    return mx.io.CSVIter(**{"data_csv": path, "data_shape": (2,), "batch_size": 2} | options)


@pytest.mark.parametrize(
    "text",
    [
        b"1,-2.5\n3,4\n",
        b"1;-2.5\n;\n3;4;\n",
        b"1\t-2.5\n3\t4\n",
        codecs.BOM_UTF8 + b"1, -2.5\r\n\r\n3,4",
        b'"1","-25E-1"\r,\r3,+4,\r',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert [batch.data[0].tolist() for batch in table(tmp_path, text)] == [[[1, -2.5], [3, 4]]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"x,y\n1,2\n", {}, "line 1.*heading"),
        (b"1,2\n\n3 4\n", {}, "line 3.*spaces"),
        (b"1,5;2\n", {}, "line 1.*decimal commas"),
        (b"1,2\n3,4,5\n", {}, "line 2.*3 values"),
        (b"1,2\n,4\n", {}, "line 2"),
        (b"1,2.5\n", {"dtype": "int32"}, "line 1.*int32"),
        (b"1,4294967297\n", {"dtype": "int32"}, "too large"),
        (b"1,1e60\n", {}, "too large"),
        ("1,2\n".encode("utf-16"), {}, "UTF-16"),
        (b"\n", {}, "no rows"),
    ],
)
def test_bad_lines_are_named(tmp_path, text, options, message):
    with pytest.raises(FormatError, match=rf"a\.csv.*{message}"):
        list(table(tmp_path, text, **options))


@pytest.mark.parametrize(
    ("labels", "message"), [("1\n", r"labels\.csv: it ends after 1"), ("1\n2\n3\n", r"a\.csv: it ends after 2")]
)
def test_labels_must_be_as_many_as_the_rows(tmp_path, labels, message):
    (tmp_path / "labels.csv").write_text(labels)
    with pytest.raises(FormatError, match=message):
        list(table(tmp_path, b"1,2\n3,4\n", label_csv=tmp_path / "labels.csv"))


@on_both_loops
async def test_a_folder_over_several_epochs(tmp_path):
    for name, text in ("b", "3\n4\n5\n"), ("a", "1\n2\n"), (".hidden", "x"):
        (tmp_path / name).write_text(text)
    iterator = mx.io.CSVIter(data_csv=tmp_path, data_shape=1, batch_size=3)
    await anext(iterator)
    for _ in range(2):
        iterator.reset()
        rows = [(batch.data[0].ravel().tolist(), batch.index.tolist(), batch.pad) async for batch in iterator]
        assert rows == [([1, 2, 3], [0, 1, 2], 0), ([4, 5, 1], [3, 4, 0], 1)]
