"""`DecodeImage` on rows that have other columns."""

import json

import numpy as np
import pytest

import aioiter
from aioiter import Batcher
from aioiter.image import DecodeImage
from tests.support.files import GOLDEN
from tests.support.pictures import jpeg

IMAGE = jpeg(8, 16)


def decoded(others, **options):
    return next(Batcher([{"photo": {"bytes": IMAGE, "path": None}, **others}] * 2, 2, transform=DecodeImage(**options)))


def test_the_one_image_column_is_found():
    others = {
        "sound": {"bytes": b"RIFF", "path": None},
        "box_office": 7,
        "embedding": np.ones((3, 9)),
        "landmark_id": [1, 2],
    }
    assert decoded(others, size=4)["photo"].shape == (2, 3, 4, 4)
    assert DecodeImage()({"text": "a", "photo": IMAGE})["photo"].shape == (3, 8, 16)
    with pytest.raises(TypeError, match=r"images in \['photo', 'other'\].*input="):
        decoded({"other": IMAGE})


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("objects.bbox", {"objects": {"bbox": [[1.0, 2.0, 3.0, 4.0]], "category": [1]}}),
        ("objects.bbox", {"objects": {"bbox": []}}),
        ("notes.bndbox", {"notes": [{"name": "a", "bndbox": {"left": 1, "top": 2}}]}),
        ("bbox", {"bbox": np.array([1, 2, 3, 4])}),
        ("xmin", {"xmin": 1}),
        ("x1", dict.fromkeys(["x1", "y1", "x2", "y2"], 1)),
        ("bbox", {"bbox": "[1, 2, 3, 4]"}),
        ("faceBox", {"faceBox": [1, 2, 3, 4]}),
        ("notes.bbox", {"notes": [{"bbox": None}, {"bbox": [1, 2, 3, 4]}]}),
        ("objects", {"objects": [{"left": 1, "top": 2}]}),
        ("shapes.points", {"shapes": [{"points": [[1, 2], [3, 4]]}]}),
        ("faces", {"faces": [[1, 2, 3, 4]]}),
        ("json.boxes", {"json": json.dumps({"boxes": [[1, 2, 3, 4]]}).encode()}),
    ],
)
def test_boxes_never_stay_behind(name, others):
    for moves in {"mirror": "always"}, {"size": 4}:
        with pytest.raises(ValueError, match=rf"'{name}'.*boxes=False"):
            decoded(others, **moves)
        decoded(others, boxes=False, **moves)
    decoded(others)


def test_boxes_in_a_column_follow():
    batch = decoded({"boxes": [[1, 0, 0, 4, 4]]}, mirror="always", boxes="pixels")
    assert batch["boxes"][0].tolist() == [[1, 0.75, 0, 1, 0.5]]


def test_the_flat_label_of_a_detection_set_is_not_left_behind():
    for reader in aioiter.dataset(GOLDEN / "boxes.rec"), aioiter.RecordReader(GOLDEN / "boxes.rec"):
        with pytest.raises(ValueError, match="detection=True"):
            next(aioiter.Batcher(reader, 1, transform=DecodeImage(32, mirror="always")))
