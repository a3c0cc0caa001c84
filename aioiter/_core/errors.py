"""The exceptions that aioiter raises besides Python's own."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Iterator

_LISTED_NAMES = 40


class AioiterError(Exception):
    """The base of aioiter's errors."""


class FormatError(AioiterError, ValueError):
    """The bytes are wrong. Each part of the place is None where it is not known.

    Attributes:
        reason: What is wrong.
        path: The file.
        offset: Where in it the record starts, in bytes.
        line: The line of a text file, from 1.
        key: The sample's key.
    """

    def __init__(
        self,
        reason: str,
        *,
        path: str | None = None,
        offset: int | None = None,
        line: int | None = None,
        key: int | str | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.offset = offset
        self.line = line
        self.key = key
        self._listed: str | None = None  # For an error in a list of files, the file that the line names.
        self._lost: int | None = 1  # How many records it stands for, or None if nothing tells.

    def __str__(self) -> str:
        numbers = {"line": self.line, "key": self.key, "offset": self.offset}
        place = [self.path] if self.path else []
        place += [f"{name} {number}" for name, number in numbers.items() if number not in (None, "")]
        place += [repr(self._listed)] if self._listed else []
        return f"{', '.join(place)}: {self.reason}" if place else self.reason


class StorageError(AioiterError, OSError):
    """The storage failed, or the file changed while it was being read. A missing file is a `FileNotFoundError`."""

    @property
    def path(self) -> str | None:
        """The file, which is also in `filename`."""
        return None if self.filename is None else str(self.filename)


class Outage(StorageError):
    """A failure that lasted through the retries, so that trying once more would take as long again."""


class MaybeAbsent(PermissionError):
    """A refusal from a server that refuses in the same way when there is no such file."""


class PositionError(IndexError, ValueError):
    """Positions that the user chose do not fit the data."""


class MissingKey(KeyError):
    """A `KeyError` whose arguments are the key and then the file that lacks it."""

    def __str__(self) -> str:
        return f"{self.args[1]} has no key {self.args[0]!r}"


def missing(kind: str, name: str, present: Iterable[str]) -> FormatError:
    names = sorted(map(str, present))
    listed = ", ".join(repr(each[:80]) for each in names[:_LISTED_NAMES])
    if len(names) > _LISTED_NAMES:
        listed += ", and more"
    return FormatError(f"there is no {kind} {name!r}; this record has {listed or 'none'}")


def with_location(
    error: FormatError,
    *,
    path: str | None = None,
    offset: int | None = None,
    line: int | None = None,
    key: int | str | None = None,
    listed: str | None = None,
) -> FormatError:
    """Fill in the parts of the error's place that it lacks. Any exception but a `FormatError` is left unchanged."""
    if not isinstance(error, FormatError):
        return error
    for name, value in {"path": path, "offset": offset, "line": line, "key": key, "_listed": listed}.items():
        if getattr(error, name) is None:
            setattr(error, name, value)
    return error


def costing(error: FormatError, records: int | None) -> FormatError:
    """Say how many records an error stands for. None means that there could be any number."""
    error._lost = records
    return error


def records_lost(error: FormatError) -> int | None:
    return error._lost


@contextlib.contextmanager
def errors_in(path: str) -> Iterator[None]:
    """Name the file in the errors of a parser, which sees only bytes."""
    try:
        yield
    except FormatError as error:
        with_location(error, path=path)
        raise


def warn(message: object) -> None:
    logging.getLogger("aioiter").warning("%s", message)


class Warnings:
    """Warns of each flaw that reading passes over, once, and of no more than a screenful."""

    _MOST = 20

    def __init__(self) -> None:
        self._said: set[str] = set()

    def add(self, flaw: FormatError) -> None:
        if len(self._said) < self._MOST and str(flaw) not in self._said:
            self._said.add(str(flaw))
            is_last = len(self._said) == self._MOST
            warn(f"{flaw} (`aioiter verify` lists any others)" if is_last else str(flaw))
