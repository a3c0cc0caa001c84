"""The arguments that choose a reader's one label shape. Records, image lists and streams share them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable

from numpy.typing import DTypeLike

from aioiter._core.arguments import integer, layout_of, numeric_dtype
from aioiter._core.errors import FormatError
from aioiter._formats.labels import Boxes, LabelForm, Vectors, parse_objects


class LabelOptions:
    """The checked arguments."""

    def __init__(
        self,
        label_dtype: DTypeLike | None,
        label_layout: str | None,
        label_width: int | None,
        detection: bool,
        max_objects: int | None,
    ) -> None:
        self.dtype = numeric_dtype("label_dtype", label_dtype)
        self.layouts = {"label": layout_of("label_layout", label_layout)}
        self.width = None if label_width is None else integer("label_width", label_width, 1)
        self.detection = detection
        self.max_objects = None if max_objects is None else integer("max_objects", max_objects, 1)
        if detection and label_width is not None:
            raise ValueError("with detection=True, the labels' size is set by max_objects, not by label_width")
        if max_objects is not None and not detection:
            raise ValueError("max_objects needs detection=True")

    def could_be_faces(self, faces: bool | None) -> bool:
        if faces and (self.detection or self.width):
            raise ValueError("a face set's labels are single numbers, so faces=True excludes detection and label_width")
        return not (self.detection or self.width)

    def form(self, first: bytes, is_vector: bool, every_label: Callable[[], Iterable[bytes]]) -> LabelForm:
        """`first` is the first sound record's label, or empty if there is no record."""
        if self.width is not None:
            return Vectors((self.width,), fill=True)
        if not self.detection:
            return Vectors((len(first) // 4,) if is_vector else ())
        most, width, flaw = 0, None, None
        for label in every_label():
            with contextlib.suppress(FormatError):  # It is reported with its batch.
                objects, own_flaw = parse_objects(label)
                width, flaw = width or objects.shape[1], flaw or own_flaw
                if objects.shape[1] == width:  # Others are errors, and must not multiply the size of every label.
                    most = max(most, len(objects))
            if width and self.max_objects:
                break
        if flaw and not most and not self.max_objects:
            raise FormatError(f"no record has a sound box. In the first that has any, {flaw.reason}")
        return Boxes((self.max_objects or most, width or 5))
