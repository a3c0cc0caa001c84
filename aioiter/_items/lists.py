"""The rule by which a DataLoader takes lists apart. It needs no PyTorch, so worker processes need not load that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.columns import Columns
from aioiter._items.samples import Sample, as_sample, columns_of, is_absent, samples_of, tuple_of
from aioiter._items.transforms import BatchTransform
from aioiter._order.randomness import SampleSeeds


class ListsAsParts(BatchTransform):
    """A list that holds tensors or arrays becomes a tuple, so that each of its parts is stacked by itself."""

    suits_processes = None

    def transform_batch(self, columns: Columns, seeds: SampleSeeds, cancel: CancelToken) -> Columns:
        if columns.roles.types is not None:  # A table's lists are values.
            return columns
        if not any(isinstance(column, list) and isinstance(column[0], _NESTS) for column in columns.fields.values()):
            return columns
        samples = []
        for data, label, key in samples_of(columns):
            if isinstance(data, list) and is_absent(label):
                if {int, float} <= set(map(type, data)):
                    raise TypeError(
                        f"the item with key {key} is a list of both integers and floats, so it could be one value or "
                        "several. Make it an array, or else a tuple, a dict or a Sample"
                    )
                samples.append(as_sample(_with_parts(data), key))
            else:
                samples.append(Sample(_with_parts(data), _with_parts(label), key))
        return columns_of(samples, like=columns)


_NESTS = list, tuple, Mapping


def _with_parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_parts(each) for name, each in value.items()}
    holds_arrays = isinstance(value, list) and any(
        getattr(each, "ndim", None) is not None and not isinstance(each, np.generic)
        for each in (*value[:1], *value[-1:])
    )
    if holds_arrays or isinstance(value, tuple):
        return tuple_of(type(value), map(_with_parts, value))
    return value
