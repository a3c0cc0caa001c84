"""MNIST-style IDX files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aioiter._core.arguments import StrPath, file_path
from aioiter._core.arrays import Indices
from aioiter._core.columns import Columns
from aioiter._readers.dataset import EVERYTHING, Dataset
from aioiter._readers.idx_file import IdxFile
from aioiter._readers.idx_items import IdxItems
from aioiter._readers.reader import Reader
from aioiter._storage.options import ReadOptions, read_options
from aioiter._storage.source import Source
from aioiter._threads.promise import Promise


class IdxReader(Reader):
    """An IDX file of items and, optionally, one of labels. Each may be plain, gzip or xz.

    The data is cast to `dtype` and multiplied by `scale`; `transpose` swaps each item's last two axes, and then
    `shape` reshapes it. A layout describes the batches, so `shape=(1, 28, 28)` goes with `layout="NCHW"`.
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
        self._paths = [file_path("data", data), *([] if label is None else [file_path("label", label)])]
        self._options = read_options(options)
        self._items = IdxItems(dtype, scale, shape, layout, transpose, label_dtype, label_layout)
        super().__init__(self._paths[0])

    def _open(self) -> Dataset:
        return _IdxDataset(Source(self._paths, self._options), self._items, self._options.memory_bytes)


class _IdxDataset(Dataset):
    def __init__(self, source: Source, items: IdxItems, memory_bytes: int) -> None:
        self._source, self._items = source, items
        self._files = source.each(lambda file: IdxFile(source, file, memory_bytes), len(source.files.paths))
        self._shortest = min(self._files, key=lambda file: file.whole_items)
        items.check([file.header for file in self._files], source.files.paths)

    @property
    def known_count(self) -> int:
        return self._shortest.header.count

    def count(self, limit: int = EVERYTHING, *, tolerant: bool = False) -> int:
        if self._shortest.whole_items < min(limit, self.known_count) and not tolerant:
            raise self._shortest.cut_off()
        return self.known_count

    @property
    def sample_bytes(self) -> int:
        return max(self._files[0].header.item_bytes, 1)

    def fingerprint(self) -> tuple[int, list[int]]:
        return self.known_count, [self._files[0].header.file_bytes]

    def fetch(self, positions: Indices) -> Columns:
        return self._fetch(positions, load_all=True)

    def fetch_share(self, positions: Indices) -> Columns:
        return self._fetch(positions, load_all=False)

    def _fetch(self, positions: Indices, *, load_all: bool) -> Columns:
        whole, present, missing = self._shortest.whole_items, positions, []
        if whole < self.known_count and len(positions):
            if not whole:  # so nothing confirms the size that the header claims for an item
                raise self._shortest.cut_off()
            present, missing = np.minimum(positions, whole - 1), np.flatnonzero(positions >= whole).tolist()
        rows = self._items.rows(positions, *(file.items(present, load_all=load_all) for file in self._files))
        for row in missing:
            rows.errors[row] = self._shortest.cut_off()
            rows.errors[row].key = rows.key(row)
        return rows

    def convert(self, rows: Columns) -> Columns:
        return self._items.convert(rows)

    def place(self, position: int) -> dict[str, Any]:
        return {"path": self._files[0].path, "offset": self._files[0].header.offset(position)}

    def close(self) -> Promise[None]:
        return self._source.files.close()
