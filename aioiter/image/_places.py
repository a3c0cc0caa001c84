"""Find the values of a row that may be places in its image, such as boxes, by their names and their shapes."""

from __future__ import annotations

import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

_LISTS = r"(b|bnd|bounding)?box(es)?|rects?|polygons?|segmentations?|(key)?points|landmarks?"
_LIST_NAME = re.compile(rf"(?<![a-z])({_LISTS})(?![a-z]|_(ids?|names?|labels?)$)")
_EDGE_NAME = re.compile(r"(?<![a-z])([xy]_?(min|max)s?|(min|max)_?[xy]|bbox|bndbox)(?![a-z])")
_CORNERS = {"x1", "y1", "x2", "y2"}, {"x", "y", "w", "h"}, {"x", "y", "width", "height"}, {"left", "top"}
_JSON_KEY = re.compile(rf'"({_LISTS})"\s*:\s*[\[{{]', re.IGNORECASE)
_LOOKED_AT = 64  # So many items of a list stand for the rest.


def _words(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()


def is_named_as_place(name: object) -> bool:
    return bool(_LIST_NAME.search(_words(name)) or _EDGE_NAME.search(_words(name)))


def corner_name(names: Collection[Any]) -> str | None:
    """If some of the names together describe a box, as x1, y1, x2 and y2 do, return one of them."""
    return next((min(corners) for corners in _CORNERS if corners.issubset(names)), None)


def places_in(name: str, value: Any) -> str | None:
    """The path of the first part of `value` that may be a place in the image, such as "objects.bbox"."""
    if isinstance(value, bytes | str):  # CSV and tar keep lists and objects as text.
        if value[:1] not in ("[", "{", b"[", b"{"):
            return None
        key = _JSON_KEY.search(value if isinstance(value, str) else value.decode(errors="replace"))
        if key:
            return f"{name}.{key[1]}"
        return name if is_named_as_place(name) else None
    if isinstance(value, numbers.Number):
        return name if _EDGE_NAME.search(_words(name)) else None
    if isinstance(value, Mapping):
        has_numbers = any(isinstance(each, numbers.Number) for each in value.values())
        if corner_name(value) or (has_numbers and is_named_as_place(name)):
            return name
        return next(filter(None, (places_in(f"{name}.{key}", each) for key, each in value.items())), None)
    if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) not in (1, 2, 3):
        return None
    if name == "label" and _is_detection_label(value):
        return name
    items = [each for each in value[:_LOOKED_AT] if each is not None]
    if items and isinstance(items[0], Mapping | str | bytes):
        return next(filter(None, (places_in(name, each) for each in items)), None)
    rows = [each for each in items[:1] if isinstance(each, list | tuple | np.ndarray) and 4 <= len(each) <= 6]
    return name if (rows and isinstance(rows[0][0], numbers.Number)) or is_named_as_place(name) else None


def _is_detection_label(value: Any) -> bool:
    """MXNet's flat label for detection: the width of its header, that of an object, and then the objects."""
    if not isinstance(value, np.ndarray) or value.ndim != 1 or value.dtype.kind != "f" or len(value) < 7:
        return False
    header, width = value[:2].tolist()
    if header not in range(2, len(value) - 4) or width not in range(5, len(value)) or (len(value) - header) % width:
        return False
    corners = value[int(header) :].reshape(-1, int(width))[0, 1:5]
    return bool((corners[2:] > corners[:2]).all())
