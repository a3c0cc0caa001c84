"""`CSVIter`."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import aioiter
from aioiter._core.arguments import StrPath, choice, file_path, integer
from aioiter._core.arrays import Array
from aioiter._formats.number_table import parse_rows
from aioiter.mx._chunks import chunks_of
from aioiter.mx._converting import ConvertingBatcher
from aioiter.mx._native import NativeIter, native_keywords, warn_of_unknown
from aioiter.mx._protocol import DataBatch, as_described, descriptor


class CSVIter(NativeIter):
    """Rows of numbers from a CSV file or a folder of them, read as they are needed. The last batch is padded.

    A line holds the values of one sample of `data_shape`. Without `label_csv` the labels are 0. `dtype` is "float32",
    "int32" or "int64", for the labels too.
    """

    @native_keywords
    def __init__(
        self,
        *,
        data_csv: StrPath,
        data_shape: Sequence[int] | int,
        batch_size: int,
        label_csv: StrPath = "NULL",
        label_shape: Sequence[int] | int = (1,),
        round_batch: bool = True,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike | None = None,
        **others: Any,
    ) -> None:
        warn_of_unknown(self, others)
        kind = np.dtype(choice("dtype", np.dtype(dtype or np.float32).name, ("float32", "int32", "int64")))
        data = _CsvFile(file_path("data_csv", data_csv), _shape("data_shape", data_shape), kind)
        labels = _CsvFile(file_path("label_csv", label_csv), _shape("label_shape", label_shape), kind)
        has_labels = label_csv != "NULL"
        super().__init__(
            ConvertingBatcher(_Samples(data, labels if has_labels else None), batch_size, last_batch="pad")
        )
        one_label = labels.shape if has_labels and labels.shape != (1,) else ()
        self.provide_data = [descriptor(data_name, (batch_size, *data.shape), kind)]
        self.provide_label = [descriptor(label_name, (batch_size, *one_label), kind)]

    def _convert(self, batch: aioiter.DataBatch) -> DataBatch:
        data = as_described(batch.data[0], self.provide_data[0])
        label = as_described(batch.label[0], self.provide_label[0])
        return DataBatch([data], [label], batch.pad, np.asarray(batch.key))


def _shape(name: str, given: Any) -> tuple[int, ...]:
    return tuple(integer(name, size, 1) for size in np.ravel(given).tolist())


@dataclass(frozen=True)
class _CsvFile:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __iter__(self) -> Iterator[Array]:
        names = [self.path]
        if os.path.isdir(self.path):
            names = sorted(each.path for each in os.scandir(self.path) if each.is_file() and each.name[0] != ".")
        for name in names:
            with chunks_of(name) as chunks:
                for block in parse_rows(chunks, math.prod(self.shape), self.dtype):
                    yield from block


@dataclass(frozen=True)
class _Samples:
    """Each loop over it reads the files again."""

    data: _CsvFile
    labels: _CsvFile | None

    def __iter__(self) -> Iterator[aioiter.Sample]:
        count, zero = 0, np.zeros(1, self.data.dtype)
        for data, label in itertools.zip_longest(self.data, self.labels or ()):
            if self.labels and (data is None or label is None):
                shorter, longer = (self.data, self.labels) if data is None else (self.labels, self.data)
                raise aioiter.FormatError(f"it ends after {count} rows, but {longer.path} goes on", path=shorter.path)
            yield aioiter.Sample(data, zero if label is None else label, count)
            count += 1
        if not count:
            raise aioiter.FormatError("it has no rows", path=self.data.path)
