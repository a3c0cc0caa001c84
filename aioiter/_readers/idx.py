"""MNIST-style IDX files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path
from aioiter._core.arrays import Indices, in_native_byte_order
from aioiter._core.cancel import CancelToken
from aioiter._core.casts import cast_labels
from aioiter._core.columns import KEYS, LABELS, Columns, Fields, Roles
from aioiter._core.errors import FormatError, with_location
from aioiter._core.read_plan import IN_MEMORY
from aioiter._formats.idx_items import IdxItems
from aioiter._readers.description import Description, Fingerprint
from aioiter._readers.excerpts import Excerpt, reopened
from aioiter._readers.idx_file import IdxFile
from aioiter._readers.reader import Reader
from aioiter._readers.recognising import usual_labels
from aioiter._readers.source import Source, or_all
from aioiter._storage.files import Files, Opener
from aioiter._storage.options import ReadOptions, read_options

_MOST_MISSING_ITEMS = 1 << 18


class IdxReader(Reader):
    """An IDX file of items, as MNIST has, and optionally one of labels. Each may be plain, gzip or xz.

    Args:
        data: The path or URL of the items.
        label: That of the labels.
        dtype: The data's type. A cast to integers must be exact.
        scale: Multiply the data by this. Without `dtype` that gives float32, or float64 from float64.
        shape: Reshape each item. One size may be -1.
        layout: The batches' axes, so `shape=(1, 28, 28)` goes with "NCHW". The samples go along the `N`.
        transpose: Swap each item's last two axes before reshaping it, as EMNIST needs.
        label_dtype: The labels' type. A cast that changes a value is a `FormatError`.
        label_layout: The labels' axes in a batch, such as "N". The samples go along the `N`.
        options: How the storage is used.
    """

    def __init__(
        self,
        data: StrPath,
        label: StrPath | None = None,
        *,
        dtype: DTypeLike | None = None,
        scale: float | None = None,
        shape: Sequence[int] | None = None,
        layout: str | None = None,
        transpose: bool = False,
        label_dtype: DTypeLike | None = None,
        label_layout: str | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        paths = [file_path("data", data), *([] if label is None else [file_path("label", label)])]
        items = IdxItems(dtype, scale, shape, layout, transpose, label_dtype, label_layout)
        super().__init__(partial(Opener(read_options(options)).open_with, partial(_IdxSource, paths, items)), paths[0])


def open_with_labels(names: list[str], files: Files, cancel: CancelToken) -> Source | None:
    """None if these IDX files have no labels beside them."""
    pairs = [[name, labels] for name in names if (labels := usual_labels(name)) and files.stat_if_there(labels, cancel)]
    if pairs and set(names) - set(pairs[0]):
        raise FormatError("there are several IDX files of items; name one, or join them with concat", path=names[0])
    items = IdxItems(None, None, None, None, False, None, None)
    return _IdxSource(pairs[0], items, files, cancel) if pairs else None


class _IdxSource(Source):
    """A file of items and perhaps one of labels, side by side."""

    def __init__(self, paths: list[str], items: IdxItems, files: Files, cancel: CancelToken) -> None:
        self._files, self._items = files, items
        self._parts = files.each(lambda number: IdxFile(files, paths[number], cancel), len(paths), cancel)
        self._shortest = min(self._parts, key=lambda part: part.whole_items)
        items.check([part.header for part in self._parts], paths)

    @property
    def known_count(self) -> int:
        return self._shortest.header.count

    def count(self, cancel: CancelToken, limit: int | None = None, *, allow_damage: bool = False) -> int:
        whole, wanted = self._shortest.whole_items, min(limit or self.known_count, self.known_count)
        # A count far past the file's end may be one flipped bit, and must not decide how much memory an order takes.
        if wanted - whole > (max(whole, _MOST_MISSING_ITEMS) if allow_damage else 0):
            raise self._shortest.cut_off()
        return self.known_count

    def describe(self) -> Description:
        header, plan = self._parts[0].header, self._files.plan
        if all(part.fits_in_memory for part in self._parts):
            plan = IN_MEMORY if all(part.is_loaded for part in self._parts) else replace(plan, slow_seeks=False)
        fingerprint = partial(Fingerprint, self.known_count, [header.file_bytes])
        return Description(fingerprint, max(header.item_bytes, 1), plan=plan, storages=[self._files])

    def expect_scattered_reads(self, cancel: CancelToken) -> None:
        large = [part for part in self._parts if not (part.fits_in_memory or part.is_compressed)]
        self._files.copies.scattered_bytes = sum(part.header.file_bytes for part in large)

    def contents(self, cancel: CancelToken) -> list[str]:
        data = self._parts[0]
        return [data.digest(cancel)] if data.whole_items else []

    def read(self, positions: Indices, cancel: CancelToken) -> Columns:
        whole, present, missing = self._shortest.whole_items, positions, []
        if whole < self.known_count and len(positions):
            if not whole:  # Nothing confirms the size that the header claims for an item.
                raise self._shortest.cut_off()
            present, missing = np.minimum(positions, whole - 1), np.flatnonzero(positions >= whole).tolist()
        columns = self._items.columns(positions.copy(), *(part.items(present, cancel) for part in self._parts))
        for row in missing:
            columns.errors[row] = self._shortest.cut_off()
            columns.errors[row].key = columns.key(row)
        return columns

    def read_fields(self, fields: Fields, positions: Indices | None, cancel: CancelToken) -> Columns:
        if fields == KEYS:
            return Columns({}, or_all(positions, self, cancel))
        if fields != LABELS:
            return super().read_fields(fields, positions, cancel)
        wanted = np.arange(self.count(cancel)) if positions is None else positions
        if len(self._parts) == 1:
            return Columns({}, wanted)
        labels = in_native_byte_order(self._parts[1].items(wanted, cancel))
        columns = Columns({"label": labels}, wanted, roles=Roles(("label",)))
        if self._items.label_dtype is not None:
            cast_labels(columns, self._items.label_dtype)
        for row, error in columns.errors.items():
            with_location(error, path=self._parts[1].path, offset=self._parts[1].header.offset(int(wanted[row])))
        return columns

    def excerpt(self, positions: Indices) -> Excerpt | None:
        if any(part.is_compressed for part in self._parts):  # Each excerpt would have to inflate all of it.
            return None
        paths = [part.path for part in self._parts]
        opener = self._files.opener(paths, memory_bytes=0)
        return reopened(partial(opener.open_with, partial(_IdxSource, paths, self._items)), positions)

    def locate(self, position: int) -> dict[str, Any]:
        return {"path": self._parts[0].path, "offset": self._parts[0].header.offset(position)}

    def close(self) -> None:
        self._files.close()
