"""One of several consecutive parts of another reader."""

from __future__ import annotations

from typing import Any

from aioiter._core.arguments import integer
from aioiter._core.arrays import Indices
from aioiter._core.columns import Columns
from aioiter._readers.dataset import Dataset
from aioiter._readers.reader import Reader


class PartReader(Reader):
    """Part `index` of `parts`, which differ in size by one at most. `as_stored` first sorts by place in the files."""

    def __init__(self, whole: Reader, parts: int, index: int, *, as_stored: bool = False) -> None:
        self._whole, self._as_stored = whole, as_stored
        self._parts, self._index = integer("num_parts", parts, 1), integer("part_index", index)
        if index >= parts:
            raise ValueError(f"part_index must be below num_parts={parts}, not {index}")
        super().__init__(whole._name)

    def _open(self) -> Dataset:
        whole = self._whole._dataset()
        if self._parts == 1 and not self._as_stored:
            return whole
        count = whole.count()
        return _Part(
            whole, range(self._index * count // self._parts, (self._index + 1) * count // self._parts), self._as_stored
        )


class _Part(Dataset):
    def __init__(self, whole: Dataset, places: range, as_stored: bool) -> None:
        self._whole, self._places = whole, places
        self._order = whole.storage_order() if as_stored else super().storage_order()

    def _in_whole(self, positions: Any) -> Indices:
        return self._order(positions + self._places.start)

    @property
    def known_count(self) -> int:
        return len(self._places)

    @property
    def sample_bytes(self) -> int:
        return self._whole.sample_bytes

    def fingerprint(self) -> tuple[int, list[int]]:
        return self.known_count, [*self._whole.fingerprint()[1], self._places.start]

    def fetch(self, positions: Indices) -> Columns:
        return self._whole.fetch(self._in_whole(positions))

    def convert(self, rows: Columns) -> Columns:
        return self._whole.convert(rows)

    def keys(self) -> Indices:
        return self._whole.keys()[self._in_whole(super().keys())]

    def place(self, position: int) -> dict[str, Any]:
        return self._whole.place(int(self._in_whole(position)))
