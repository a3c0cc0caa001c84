"""Checks that make a bad argument fail at construction."""

from __future__ import annotations

import numbers
import operator
import os
from collections.abc import Collection
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.urls import hide_secrets, redacted, scheme_of

StrPath: TypeAlias = "str | os.PathLike[str]"
T = TypeVar("T")


def choice(name: str, value: T, choices: Collection[T]) -> T:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def integer(name: str, value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return operator.index(value)


def number(name: str, value: Any, minimum: float = 0, maximum: float = float("inf")) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not minimum <= float(value) <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum}, not {value}")
    return float(value)


def file_path(name: str, value: Any) -> str:
    if hasattr(value, "read") and not isinstance(value, os.PathLike):
        raise TypeError(
            f"{name} must be a path, not an open file. Pass its name, or use a stream, such as RecordStream"
        )
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(value).__name__}")
    return hide_secrets(os.fsdecode(value))


def local_path(name: str, value: Any) -> str:
    """Check a path that will be written to, which therefore cannot be a URL."""
    if scheme_of(path := file_path(name, value)):
        raise ValueError(
            f"cannot write to {path}: aioiter only reads URLs. Write to a local path, and upload the result"
        )
    return path


def numeric_dtype(name: str, value: DTypeLike | None) -> np.dtype[Any] | None:
    if value is None:
        return None
    try:
        dtype = np.dtype(value)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a numeric type, such as 'uint8', 'int64' or 'float32', not {value!r}")
    return dtype.newbyteorder("=")


def layout_of(name: str, layout: str | None, rank: int | None = None, *, batched: bool = True) -> str | None:
    """Check a layout, against the number of axes too once that is known."""
    if layout is None:
        return None
    if not isinstance(layout, str) or not all(map(str.isalpha, layout)) or len(set(layout)) < len(layout):
        raise ValueError(f"{name} must have a different letter for each axis, such as 'NCHW' or 'TNC', not {layout!r}")
    if batched and "N" not in layout:
        raise ValueError(f"{name} must mark the batch axis with 'N', such as 'NCHW' or 'TNC', not {layout!r}")
    if rank is not None and len(layout) != rank:
        raise ValueError(f"{name} {layout!r} names {len(layout)} axes, but a batch has {rank}")
    return layout


def shown(value: Any) -> str:
    """A wrong argument as a message quotes it: short, and without the secrets of a URL."""
    return redacted(repr(value)[:1000])[:60]
