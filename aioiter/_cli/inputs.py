"""Open whichever kind of file a command was given. Whatever that is, its rows are dicts of fields."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np

import aioiter
from aioiter import FormatError, Reader, Sample
from aioiter._cli.fields import Fields, fields_of, label_name, record_fields
from aioiter._core.errors import with_location
from aioiter._core.urls import scheme_of
from aioiter._formats.image_list import ImageList
from aioiter._readers.faces import FaceSet
from aioiter._readers.image_list import read_image_list
from aioiter._readers.passes import every_sample
from aioiter._readers.reader import handle_of
from aioiter._readers.recognising import built_in_format_of
from aioiter._readers.verifying import indexes_beside
from aioiter._storage.files import Opener, with_files
from aioiter.abc import CancelToken, Format

R = TypeVar("R", bound=Reader)

_WITH_INDEX = {".tfrecord": aioiter.TFRecordReader, ".tar": aioiter.TarReader, ".jsonl": aioiter.JsonlReader}


class Input(contextlib.ExitStack):
    """One file. The readers that it makes are closed with it."""

    def __init__(
        self, args: argparse.Namespace, path: str, *, like: Input | None = None, holds_images: bool = False
    ) -> None:
        super().__init__()
        self.args, self.path = args, path
        self.is_list = path.lower().endswith(".lst")
        self.format: Format | None = like.format if like else None
        if not (self.is_list or like or holds_images):
            self.format = with_files(partial(built_in_format_of, path, named=args.format))
        if self.format:
            self.name, self.suffix = self.format.name, self.format.suffix
        elif self.is_list:
            self.name, self.suffix = "image list", ".lst"
        else:
            self.name, self.suffix = "images", ""
        if self.suffix == ".bin" and args.dtype:
            self.format = replace(cast(Any, self.format), dtype=args.dtype)
        self.is_rec, self.is_idx = self.suffix == ".rec", self.name == "IDX"
        self.has_names = not (self.is_list or self.is_rec or self.is_idx)  # Whether the file names its own fields.
        self.labels: str | None = None  # The path of an IDX file's labels.

    @property
    def size(self) -> int:
        return with_files(lambda files, cancel: files.stat(self.path, cancel).size)

    @cached_property
    def indexes(self) -> list[str]:
        """Every index that a reader might use for this file, best first."""
        if (stored := self.format) is None:
            return []
        return with_files(partial(indexes_beside, self.path, stored))

    @property
    def index(self) -> str | None:
        """The index in use, for a format that can also be read without one. Otherwise None."""
        is_used = self.args.index is not False and self.format is not None and self.format.is_sequential
        return self.indexes[0] if is_used and self.indexes else None

    def files(self) -> list[str]:
        """The files that this input reads, which no output may replace."""
        if self.is_list:
            return [self.path, *ListedImages(self.path, self.args.root).paths]
        return [self.path] if scheme_of(self.path) else [self.path, *self.indexes]

    def stored(self, *, scans: bool = False, **arguments: Any) -> Reader:
        """Its samples with nothing taken apart. Those of a .rec keep their headers, since labels may differ in size."""
        index = False if scans else self.args.index
        if self.is_list:
            return self._own(ListedImages(self.path, self.args.root).reader())
        if self.is_idx:
            return self._own(aioiter.IdxReader(self.path, self.labels, **arguments))
        if self.is_rec:
            return self._own(
                aioiter.RecordReader(self.path, index=index, header=False, parts=self.args.parts, **arguments)
            )
        if self.suffix == ".bin":
            return self._own(aioiter.TokenReader(self.path, dtype=self.args.dtype, **arguments))
        if self.suffix in _WITH_INDEX:
            reader: Reader = _WITH_INDEX[self.suffix](self.path, index=index, **arguments)
            return self._own(reader)
        given = self.format if self.suffix in (".csv", ".txt") and self.args.format and not arguments else None
        return self._own(aioiter.FileReader(self.path, given, **arguments))

    def rows(self, *, scans: bool = False) -> Reader:
        """Its samples, whose data are dicts of fields. Unless it `scans`, a face set has only its images."""
        if self.is_rec and (scans or self.faces is None):
            return self.stored(scans=scans).map(partial(record_fields, self.args.header))
        reader = self.faces or self.stored(scans=scans)
        return reader if self.has_names and self.suffix != ".tfrecord" else reader.map(fields_of)

    def labelled(self) -> Reader:
        """The reader that a program would use. A file of IDX labels is its own data."""
        if self.is_list:
            return self._own(aioiter.ImageListReader(self.path, self.args.root))
        if self.is_idx:
            return self._own(aioiter.IdxReader(self.path, self.path))
        if self.is_rec:
            args = self.args
            return self._own(aioiter.RecordReader(self.path, index=args.index, header=args.header, parts=args.parts))
        first = next(iter(self.rows()), None)
        name = first and label_name(self.args, first.data)
        return self.stored(label=name and [name])

    @cached_property
    def faces(self) -> aioiter.RecordReader | None:
        """A reader of the images if the file is a face set, and otherwise None."""
        self.callback(vars(self).pop, "faces", None)  # A command may go through its inputs again.
        with contextlib.suppress(FormatError):
            if self.is_rec and isinstance(handle_of(reader := self.labelled()).wait_until_open(), FaceSet):
                return cast(aioiter.RecordReader, reader)
        return None

    def face_positions(self) -> Any:
        """Where a face set's images are among all of its records."""
        assert self.faces is not None
        return cast(FaceSet, handle_of(self.faces).opened).all_in_parent()

    def sampled(self, most: int) -> tuple[int, list[Sample]]:
        """The number of rows, and some from all over, since data is often sorted by class."""
        rows = self.rows()
        count = len(rows)
        some = rows.select([number * count // min(count, most) for number in range(min(count, most))])
        return count, [Sample(fields, (), key) for key, fields in _sound(some, "sampling")]

    def sound_rows(self, what: str) -> Iterator[tuple[Any, Fields]]:
        """The key and the fields of every row. A bad one is an error."""
        return _sound(self.rows(), what)

    def _own(self, reader: R) -> R:
        self.callback(reader.close)
        return reader


def _sound(rows: Reader, what: str) -> Iterator[tuple[Any, Fields]]:
    for sample in each(rows, what):
        if isinstance(sample, FormatError):
            raise sample
        yield sample.key, fields_of(sample)


def each(reader: Reader, what: str) -> Iterator[Sample | FormatError]:
    """In order, past any damage, and with a bar on a terminal. A `map` runs on every core."""
    return every_sample(handle_of(reader), what)


class ListedImages:
    """The files that a list names, which are relative to `root`, or else to the list's folder.

    Unlike in an `ImageListReader`, labels may differ in length, and a file that is missing is one bad sample.
    """

    def __init__(self, path: str, root: str | None, images: ImageList | None = None) -> None:
        self.path, root = path, os.path.dirname(path) if root is None else root
        opener = Opener(aioiter.ReadOptions())
        self.images = images or with_files(lambda _, cancel: read_image_list(path, opener, cancel))
        self.paths = [os.path.join(root, each) for each in self.images.paths]
        self._files = opener.open(root)

    def reader(self) -> Reader:
        return aioiter.SequenceReader(self)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> Sample:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: list[int]) -> list[Sample]:
        """An error names the first position. After one, the reader asks for each alone, and so finds the bad file."""
        images, first = self.images, positions[0]
        try:
            contents = self._files.read_whole([self.paths[at] for at in positions], CancelToken())
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError, FormatError) as error:
            reason = (
                f"cannot read {self.paths[first]}: {error.strerror if isinstance(error, OSError) else error.reason}"
            )
            raise FormatError(
                reason, path=self.path, line=images.lines[first] or None, key=images.keys[first]
            ) from None
        return [
            Sample(content, np.frombuffer(images.labels[at], "<f4"), images.keys[at])
            for at, content in zip(positions, contents, strict=True)
        ]

    def located(self, error: FormatError, position: int) -> FormatError:
        """The error of a sample, with its line and, unless that is said already, its file."""
        images = self.images
        listed = None if error.line else images.paths[position]
        error.key = images.keys[position]
        return with_location(error, path=self.path, line=images.lines[position] or None, listed=listed)
