"""Turn labels, which each record stores as any number of packed float32, into one array for a batch."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from aioiter._core.arrays import EXACT_IN_FLOAT64, Array
from aioiter._core.errors import FormatError

FILLER = -1


class LabelForm(Protocol):
    """The one shape that a reader gives all of its labels."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample's label."""

    def stack(self, labels: list[bytes], errors: dict[int, FormatError], flaws: dict[int, str]) -> Array:
        """Rows that are in `errors` are passed over, and those that do not fit are added to it.

        Rows that are odd but usable are added to `flaws`.
        """


@dataclass(frozen=True)
class Vectors:
    """Labels of one shape: `()` or `(width,)`. With `fill`, shorter ones are filled up with -1."""

    shape: tuple[int, ...]
    fill: bool = False

    def stack(self, labels: list[bytes], errors: dict[int, FormatError], flaws: dict[int, str]) -> Array:
        size = 4 * math.prod(self.shape)
        if set(map(len, labels)) - {size}:
            labels = [self._fit(label, size, row, errors) for row, label in enumerate(labels)]
        return _unpack(b"".join(labels)).astype(np.float32).reshape(len(labels), *self.shape)

    def _fit(self, label: bytes, size: int, row: int, errors: dict[int, FormatError]) -> bytes:
        if row not in errors and (len(label) > size or (len(label) < size and not self.fill)):
            expected = (
                f"label_width is {size // 4}"
                if self.fill
                else f"the first has {size // 4}. For labels of varying length pass label_width=, or detection=True"
            )
            errors[row] = FormatError(f"the label has {len(label) // 4} values, but {expected}")
        return label[:size] + np.full(max(size - len(label), 0) // 4, FILLER, "<f4").tobytes()


@dataclass(frozen=True)
class Identities:
    """A face set's labels: the first value, whatever follows it."""

    shape: tuple[int, ...] = ()

    def stack(self, labels: list[bytes], errors: dict[int, FormatError], flaws: dict[int, str]) -> Array:
        return Vectors(()).stack([label[:4] for label in labels], errors, flaws)


@dataclass(frozen=True)
class Boxes:
    """Detection labels as `(max_objects, values an object)`, with unused rows of -1."""

    shape: tuple[int, ...]

    def stack(self, labels: list[bytes], errors: dict[int, FormatError], flaws: dict[int, str]) -> Array:
        stacked = np.full((len(labels), *self.shape), FILLER, np.float32)
        for row, label in enumerate(labels):
            try:
                objects, flaw = parse_objects(label)
                if flaw and flaw.is_loss:
                    raise FormatError(flaw.reason)
                if flaw and row not in errors:
                    flaws[row] = f"{flaw.reason}, so it is left out"
                if objects.shape[1] != self.shape[1]:
                    raise FormatError(f"its objects have {objects.shape[1]} values, but the first has {self.shape[1]}")
                if len(objects) > self.shape[0]:
                    raise FormatError(f"it has {len(objects)} objects, but max_objects is {self.shape[0]}")
                stacked[row, : len(objects)] = objects
            except FormatError as error:
                errors.setdefault(row, error)
        return stacked


class Flaw(NamedTuple):
    """What is wrong with a box. Leaving out one that covers no pixel is no loss."""

    reason: str
    is_loss: bool


def parse_objects(label: bytes) -> tuple[Array, Flaw | None]:
    """The sound objects of `[header length, object width, ..., objects]`, and what is wrong with any other."""
    values = _unpack(label)
    skip, width = values[:2].tolist() if len(values) >= 2 else (0.0, 0.0)
    sound = skip.is_integer() and width.is_integer() and 2 <= skip <= len(values) and 5 <= width <= 1 << 16
    if not sound or (len(values) - skip) % width:
        raise FormatError(
            f"the label {values[:8].tolist()} of {len(values)} values is no detection label, which is "
            "[header length >= 2, values an object >= 5, ..., whole objects]"
        )
    objects = values[int(skip) :].reshape(-1, int(width))
    is_finite: Any = np.isfinite(objects[:, :5]).all(axis=1)
    is_sound = is_finite & (objects[:, 3:5] > objects[:, 1:3]).all(axis=1)
    is_filler = (objects[:, :5] == FILLER).all(axis=1)
    if (is_sound | is_filler).all():
        return objects[is_sound], None
    is_inside_out: Any = (objects[:, 3:5] < objects[:, 1:3]).any(axis=1)
    if not is_finite.all():
        row, why = is_finite.argmin(), "is not finite"
    elif is_inside_out.any():
        row = is_inside_out.argmax()
        why = "is inside out; it must be xmin, ymin, xmax, ymax, and not have a width and a height"
    else:
        row, why = (is_sound | is_filler).argmin(), "has no area"
    box = ", ".join(f"{value:g}" for value in objects[row, 1:5].tolist())
    return objects[is_sound], Flaw(f"the label's box [{box}] {why}", bool(is_inside_out[row] or not is_finite[row]))


def are_pixels(objects: Any) -> bool:
    """Whether these boxes are in pixels. Fractions may reach a little past the image, but not to twice its size."""
    return bool((objects[..., 1:5] > 2).any())


def is_range(label: bytes, content: bytes) -> bool:
    """Whether a record is a face set's header or one of its ranges, rather than an image."""
    return not content and len(label) in (8, 12)


def pack_exactly(values: Sequence[float]) -> bytes:
    """Fractions are rounded to float32, but an integer that would change is an error: it is some class or id."""
    try:
        packed = struct.pack(f"<{len(values)}f", *values)
    except (OverflowError, struct.error):
        raise ValueError(f"labels are stored as float32, which cannot hold {max(values, key=abs)}") from None
    for value, kept in zip(values, struct.unpack(f"<{len(values)}f", packed), strict=True):
        if value != kept and (isinstance(value, int) or (value.is_integer() and abs(value) <= EXACT_IN_FLOAT64)):
            raise ValueError(f"labels are stored as float32, which cannot hold {value:.0f}: it would become {kept:.0f}")
    return packed


def _unpack(packed: bytes) -> Array:
    return np.frombuffer(packed, "<f4")
