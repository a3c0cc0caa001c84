"""A label is right, or it is an error."""

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, FormatError, RecordReader, RecordStream
from tests.support.files import content, face_records, write_keyed, write_records
from tests.support.pictures import jpeg
from tests.support.running import until_error

BOX = [1, 0.25, 0.25, 0.5, 0.75]
FACES = [(content(key), who, key) for key, who in enumerate([0, 0, 0, 1, 1, 1], 1)]


def face_set(folder, label=(7, 9), header_content=b"", header_first=False):
    *records, _ = face_records([3, 3])
    records.insert(0 if header_first else len(records), (0, list(label), header_content))
    return write_keyed(folder / "faces.rec", records)


@pytest.mark.parametrize(
    ("header", "warns"),
    [({"label": (7, 9, 2)}, 0), ({"header_content": b"x"}, 0), ({"label": (8, 9)}, 1), ({"label": (6, 9)}, 1)],
)
def test_face_sets_as_they_are_found(tmp_path, caplog, header, warns):
    reader = RecordReader(face_set(tmp_path, **header))
    assert (list(reader), reader.identities.tolist()) == (FACES, [[0, 3], [3, 6]])
    assert ["the last image has key 6" in message for message in caplog.messages] == [True] * warns


def test_a_face_set_with_a_header_and_no_ranges(tmp_path):
    images = face_records([3, 3])[:6]
    assert list(RecordReader(write_keyed(tmp_path / "a.rec", [(0, [7, 7], b"x"), *images]))) == FACES


@pytest.mark.parametrize("header_first", [False, True])
def test_a_face_set_with_no_index(tmp_path, header_first):
    (path := face_set(tmp_path, header_first=header_first)).with_suffix(".idx").unlink()
    assert list(RecordReader(path)) == list(RecordStream(path, faces=True)) == FACES
    if header_first:
        assert list(RecordStream(path)) == FACES
    else:
        samples, error = until_error(RecordStream(path), FormatError)
        assert (len(samples), "faces=True" in str(error)) == (6, True)


def test_a_stream_can_give_the_ids(tmp_path):
    write_records(path := tmp_path / "a.rec", [(0, b"a"), (0, b"b")], keys=[0xCED7230A, 5])
    assert [sample.key for sample in RecordStream(path, ids=True)] == [0xCED7230A, 5]


def test_faces_cannot_be_forced_on_other_data(tmp_path):
    write_records(path := tmp_path / "a.rec", [([2, 5, *BOX], b"x")] * 3)
    with pytest.raises(FormatError, match="no face set"):
        len(RecordReader(path, faces=True))


def test_a_box_with_no_area_is_dropped_with_a_warning_and_a_set_of_them_is_an_error(tmp_path, caplog):
    line = [1, 0.5, 0.25, 0.5, 0.75]
    write_records(path := tmp_path / "a.rec", [([2, 5, *BOX], b"x"), ([2, 5, *BOX, *line], b"x")])
    reader = RecordReader(path, detection=True)
    assert [sample.label.tolist() for _ in range(2) for sample in reader] == [[BOX]] * 4
    assert [f"{path}, key 1" in message for message in caplog.messages] == [True]
    write_records(path, [([2, 5, *line], b"x")] * 2)
    with pytest.raises(FormatError, match="no record has a sound box"):
        len(RecordReader(path, detection=True))


@pytest.mark.parametrize("box", [[0.5, 0.5, 0.25, 0.75], [0, 0, np.inf, 1], [np.nan, 0, 1, 1]])
def test_a_box_that_is_inside_out_or_not_finite_is_a_bad_record(tmp_path, box):
    write_records(path := tmp_path / "a.rec", [([2, 5, *BOX], b"x"), ([2, 5, *BOX, 1, 0, 0, 0, 0, 1, *box], b"x")])
    for source in RecordReader(path, detection=True), aioiter.RecordStream(path, detection=True, max_objects=3):
        with pytest.raises(FormatError, match=r"key 1.*box \[.*(inside out|not finite)"):
            list(source)
    assert next(aioiter.Batcher(RecordReader(path, detection=True), 2, on_error="skip")).index.tolist() == [0]


def test_boxes_in_pixels(tmp_path):
    from aioiter.image import DecodeImage

    write_records(path := tmp_path / "a.rec", [([2, 5, 1, 8, 4, 16, 12], jpeg(16, 32))])
    reader = RecordReader(path, detection=True)
    with pytest.raises(FormatError, match=r'key 0.*boxes="pixels"'):
        next(Batcher(reader, 1, transform=DecodeImage(8, crop="stretch")))
    assert next(Batcher(reader, 1, transform=DecodeImage(8, crop="stretch", boxes="pixels"))).label[0].tolist() == [
        [BOX]
    ]
