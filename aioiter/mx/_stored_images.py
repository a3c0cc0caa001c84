"""Where `ImageIter` gets its encoded images and their labels."""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import aioiter
from aioiter._core.arguments import StrPath, file_path
from aioiter._core.arrays import Indices
from aioiter._core.cancel import NEVER_CANCELLED, CancelToken
from aioiter._core.columns import Columns
from aioiter._core.errors import MissingKey
from aioiter._formats.image_list import ImageList
from aioiter._formats.label_options import LabelOptions
from aioiter._readers.image_list import ListedFiles, read_image_list
from aioiter._readers.reader import handle_of
from aioiter._readers.source import Source
from aioiter._storage.files import Opener
from aioiter._threads.forks import Lazy
from aioiter.mx._converting import ConvertingBatcher
from aioiter.mx._labels import ListedLabels
from aioiter.mx.recordio import unpack


class StoredImage(NamedTuple):
    """One sample as it was read. `inputs` is a record, or else a file's content and its packed label."""

    key: int
    inputs: tuple[bytes, ...]
    reader: aioiter.Reader
    position: int

    def place(self) -> dict[str, Any]:
        return {"key": self.key, **handle_of(self.reader).wait_until_open().locate(self.position)}


class _LooseFiles(ListedFiles):
    """The labels may differ in length, so they travel as bytes, in a second input of the data."""

    def __init__(self, name: str, images: ImageList, root: str, cancel: CancelToken) -> None:
        self._packed = images.labels
        unlabelled = ImageList(images.keys, images.lines, [bytes(4)] * len(images.labels), images.paths)
        labels = LabelOptions(None, None, None, False, None)
        super().__init__(name, unlabelled, root, labels, Opener(aioiter.ReadOptions()).open(root), cancel)

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        columns = super().read(positions, cancel)
        columns.fields["packed_label"] = [self._packed[position] for position in positions.tolist()]
        return columns


class _List:
    """A `.lst`, or a Python list of `[label, ..., path]`."""

    def __init__(self, path: StrPath | None, root: StrPath | None, entries: Sequence[Any] | None) -> None:
        self.name = file_path("path_imglist", path or "imglist")
        self.root = os.path.dirname(self.name) if root is None else file_path("path_root", root)
        self.entries = None if path else entries
        self._images: Lazy[ImageList] = Lazy()

    def images(self, cancel: CancelToken = NEVER_CANCELLED) -> ImageList:
        return self._images.get(lambda: self._read(cancel))

    def _read(self, cancel: CancelToken) -> ImageList:
        if self.entries is None:
            return read_image_list(self.name, Opener(aioiter.ReadOptions()), cancel)
        images = ImageList()
        for number, (*label, path) in enumerate(self.entries, 1):
            images.keys.append(number)
            images.lines.append(number)
            images.labels.append(np.asarray(label, "<f4").tobytes())
            images.paths.append(os.fspath(path))
        return images

    def open(self, cancel: CancelToken) -> Source:
        return _LooseFiles(self.name, self.images(cancel), self.root, cancel)


class StoredImages:
    """Records, records whose labels a list replaces, or the loose files of a list. Nothing is opened until used."""

    def __init__(
        self,
        records: StrPath | None,
        index: StrPath | None,
        path_imglist: StrPath | None,
        root: StrPath | None,
        imglist: Sequence[Any] | None,
    ) -> None:
        if not (records or path_imglist) and imglist is None:
            raise ValueError("the images must come from path_imgrec, path_imglist or imglist")
        self.records, self.index = records, index or None
        self._relabelled = ListedLabels(path_imglist) if records and path_imglist and index else None
        self.list = _List(path_imglist, root, imglist) if self._relabelled or not records else None
        if records:
            if (path_imglist or imglist) and not self._relabelled:
                warnings.warn("only a path_imglist with path_imgidx replaces the records' labels", stacklevel=3)
            self.reader: aioiter.Reader = aioiter.RecordReader(records, index=index or False, header=False)
        else:
            assert self.list is not None
            self.reader = aioiter.Reader(self.list.open, self.list.name)

    def label_and_content(self, stored: StoredImage) -> tuple[Any, bytes]:
        if not self.records:
            return np.frombuffer(stored.inputs[1], "<f4"), stored.inputs[0]
        header, content = unpack(stored.inputs[0])
        return self._relabelled[stored.key] if self._relabelled else header.label, content

    def as_shown(self, key: int) -> int | str:
        """MXNet gives the entries of a Python list the keys "1", "2" and so on."""
        return str(key) if self.list and self.list.entries is not None else key

    def select(self, keys: Sequence[Any]) -> aioiter.Reader:
        try:
            return self.reader.select(np.array([self._positions[int(key)] for key in keys], np.int64))
        except KeyError as error:
            raise MissingKey(error.args[0], str(self.index or handle_of(self.reader).name)) from None

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {key: position for position, key in enumerate(self.reader.keys.tolist())}


class ReadAhead:
    """A batcher's samples by their number in the epoch. The latest stay at hand, so a failed batch can start again."""

    def __init__(self, reader: aioiter.Reader, batch_size: int, first: int = 0, **order: Any) -> None:
        self._reader, self._end = reader, first
        self._batcher = ConvertingBatcher(reader, batch_size, last_batch="keep", **order)
        self._held: deque[StoredImage] = deque(maxlen=3 * batch_size)

    def start(self, epoch: int) -> None:
        self._batcher.reset()
        self._batcher.set_epoch(epoch)
        self._end = 0
        self._held.clear()

    def reaches(self, number: int) -> bool:
        return self._end - len(self._held) <= number <= self._end

    def get(self, number: int) -> StoredImage | None:
        """None past the end."""
        try:
            if number == self._end:
                self._batcher.next_as(self._hold)
        except StopIteration:
            return None
        return self._held[number - self._end]

    async def await_until(self, number: int) -> None:
        while self._end < number and (batch := await anext(self._batcher, None)) is not None:
            self._hold(batch)

    def _hold(self, batch: aioiter.DataBatch) -> None:
        assert batch.index is not None
        columns = zip(batch.key.tolist(), zip(*batch.data, strict=True), batch.index.tolist(), strict=True)
        samples = [StoredImage(key, inputs, self._reader, position) for key, inputs, position in columns]
        end = self._end + len(samples)
        self._held += samples  # With no call between these two lines, Ctrl-C cannot part them.
        self._end = end
