"""Find the values of a row that may be places in its image, such as boxes, by their names and their shapes."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_LISTS = r"(b|bnd|bounding)?box(es)?|polygons?|segmentations?|keypoints?|landmarks?"
_LIST_NAME = re.compile(rf"(?<![a-z])({_LISTS})(?![a-z])", re.IGNORECASE)
_EDGE_NAME = re.compile(r"(?<![a-z])([xy]_?(min|max)s?|(min|max)_?[xy]|bbox|bndbox)(?![a-z])", re.IGNORECASE)
_JSON_KEY = re.compile(rf'"({_LISTS})"\s*:\s*[\[{{]', re.IGNORECASE)


def is_named_as_place(name: object) -> bool:
    return bool(_LIST_NAME.search(str(name)) or _EDGE_NAME.search(str(name)) or str(name).endswith("json"))


def places_in(name: str, value: Any) -> str | None:
    """The path of the first such value, as in "objects.bbox"."""
    if isinstance(value, bytes | str):  # A tar's samples keep their annotations as JSON.
        text = value.decode(errors="replace") if isinstance(value, bytes) and str(name).endswith("json") else value
        key = _JSON_KEY.search(text) if isinstance(text, str) and str(name).endswith("json") else None
        return key and f"{name}.{key[1]}"
    if isinstance(value, numbers.Number):
        return name if _EDGE_NAME.search(str(name)) else None
    if isinstance(value, Mapping):
        if _LIST_NAME.search(str(name)) and any(isinstance(each, numbers.Number) for each in value.values()):
            return name
        return next(filter(None, (places_in(f"{name}.{key}", each) for key, each in value.items())), None)
    if not isinstance(value, list | tuple | np.ndarray) or getattr(value, "ndim", 1) not in (1, 2, 3):
        return None
    first = next((each for each in value if each is not None), None)
    if isinstance(first, Mapping | str | bytes):
        return places_in(name, first)
    is_row = (
        isinstance(first, list | tuple | np.ndarray) and 4 <= len(first) <= 6 and isinstance(first[0], numbers.Number)
    )
    return name if is_row or is_named_as_place(name) else None
