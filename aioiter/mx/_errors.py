"""Errors that both `except MXNetError` and their own kind's `except` catch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from aioiter._core.errors import FormatError, StorageError


class MXNetError(RuntimeError):
    """Raised where MXNet raises it. Each is also a `FormatError`, `OSError`, `ValueError` or `TypeError`."""


_DOUBLES: dict[type, type[MXNetError]] = {}


class Double(MXNetError):
    """`as_mxnet_errors` raises a subclass in place of its first base. They are named classes, so that they pickle."""

    def __init_subclass__(cls) -> None:
        _DOUBLES[cls.__bases__[0]] = cls


class MXFormatError(FormatError, Double): ...


class MXStorageError(StorageError, Double): ...


class MXFileNotFoundError(FileNotFoundError, Double): ...


class MXIsADirectoryError(IsADirectoryError, Double): ...


class MXPermissionError(PermissionError, Double): ...


class MXValueError(ValueError, Double): ...


class MXTypeError(TypeError, Double): ...


@contextlib.contextmanager
def as_mxnet_errors() -> Iterator[None]:
    """Wraps, or decorates, what MXNet does in C++."""
    try:
        yield
    except Exception as error:
        if type(error) not in _DOUBLES:
            raise
        arguments: Any = error.__reduce__()[1]  # Unlike `args`, these include an OSError's file name.
        double = _DOUBLES[type(error)](*arguments)
        vars(double).update(vars(error))
        raise double.with_traceback(error.__traceback__) from error.__cause__
