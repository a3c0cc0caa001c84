import pytest

from aioiter import Batcher, FormatError, ImageListReader
from tests.support.running import until_error


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my images").mkdir()
    for name in "猫", "b":
        (tmp_path / "my images" / f"{name}.jpg").write_text(name, "utf-8")
    return tmp_path


def test_a_list_saved_on_windows(folder):
    (path := folder / "a.lst").write_bytes(
        "\ufeff9\t1\t2\tmy images\\猫.jpg\r\n\r\n4\t3\t4\tmy images/b.jpg\r\n".encode()
    )
    reader = ImageListReader(path, label_dtype="int32")
    assert [(data.decode(), label.tolist(), key) for data, label, key in reader] == [
        ("猫", [1, 2], 9),
        ("b", [3, 4], 4),
    ]
    path.write_text("0\t7\tb.jpg")
    assert ImageListReader(path, folder / "my images")[0] == (b"b", 7, 0)


def test_errors_name_the_line(folder):
    (path := folder / "a.lst").write_text("0\t1\tmy images/b.jpg\n\n1\t1\t2\tmy images/b.jpg\n2\t1\tmissing.jpg\n")
    samples, error = until_error(Batcher(ImageListReader(path), 1), FormatError)
    assert (len(samples), error.path, error.line, error.key) == (1, str(path), 3, 1)
    assert "my images/b.jpg" in str(error)
    batches, error = until_error(
        Batcher(ImageListReader(path), 1, on_error="skip", last_batch="pad"), FileNotFoundError
    )
    assert len(batches) == 2 and "line 4" in str(error) and "missing.jpg" in str(error)
    samples, error = until_error(ImageListReader(path, label_width=2), FileNotFoundError)
    assert len(samples) == 2


def test_detection_labels(folder):
    (path := folder / "a.lst").write_text("0\t3\t5\t99\t1\t0\t0\t1\t1\t2\t0.5\t0\t0.5\t1\tmy images/b.jpg\n")
    assert ImageListReader(path, detection=True)[0].label.tolist() == [[1, 0, 0, 1, 1]]
