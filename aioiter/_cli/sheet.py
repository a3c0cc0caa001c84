"""Lay out captioned images in a grid."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from aioiter._formats.labels import are_pixels
from aioiter.image._codec import encode

_SIDE, _MARGIN, _CAPTION = 192, 6, 22
_PAPER, _INK = 245, (20, 20, 20)
_BOX_COLOURS = (230, 25, 75), (0, 200, 60), (0, 130, 255), (255, 200, 0), (200, 50, 230), (0, 220, 220)
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45


class Tile(NamedTuple):
    """One image of the sheet."""

    image: NDArray[Any]  # It is RGB, at its size on the sheet.
    caption: str

    @classmethod
    def of(cls, image: NDArray[Any], key: int, label: NDArray[Any], objects: NDArray[Any] | None = None) -> Tile:
        zoom = _SIDE / max(image.shape[:2])
        size = max(round(image.shape[1] * zoom), 1), max(round(image.shape[0] * zoom), 1)
        image = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST if zoom >= 3 else cv2.INTER_AREA)
        for kind, *corners in [] if objects is None else objects[:, :5].tolist():
            if are_pixels(objects):
                corners = np.divide(corners, size * 2) * zoom
            left, top, right, bottom = (np.clip(corners, 0, 1) * (np.array(size * 2) - 1)).round().astype(int).tolist()
            colour = _BOX_COLOURS[int(kind) % len(_BOX_COLOURS)]
            cv2.rectangle(image, (left, top), (right, bottom), colour, 2)
            cv2.putText(image, f"{kind:g}", (left + 4, top + 15), _FONT, _FONT_SCALE, colour, 1, cv2.LINE_AA)
        values = " ".join(f"{value:.8g}" if value % 1 == 0 else f"{value:.3g}" for value in label[:8].tolist())
        said = f"label {values}" if objects is None else f"objects: {len(objects)}"
        return cls(image, f"#{key}  {said if len(label) else ''}")


def draw_sheet(tiles: list[Tile]) -> bytes:
    columns = min(len(tiles), math.ceil(math.sqrt(1.5 * len(tiles))))
    width, height = _SIDE + _MARGIN, _SIDE + _CAPTION + _MARGIN
    sheet = np.full((-(-len(tiles) // columns) * height + _MARGIN, columns * width + _MARGIN, 3), _PAPER, np.uint8)
    for number, (image, caption) in enumerate(tiles):
        top, left = _MARGIN + number // columns * height, _MARGIN + number % columns * width
        cell = sheet[top : top + _SIDE + _CAPTION, left : left + _SIDE]
        cell[_SIDE - len(image) : _SIDE, : image.shape[1]] = image
        cv2.putText(cell, caption, (0, _SIDE + 15), _FONT, _FONT_SCALE, _INK, 1, cv2.LINE_AA)
    return encode(sheet[..., ::-1], ".png", 3)
