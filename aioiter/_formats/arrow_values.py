"""Arrow's columns as ours. This imports nothing of pyarrow's until it is given one of its arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from aioiter._core.columns import Column


def column_of(array: Any) -> Column:
    """Text is `str`, a list of numbers is an array, a struct is a dict, and a null is None. Nothing shares memory."""
    import pyarrow

    types = pyarrow.types
    if isinstance(array, pyarrow.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array, pyarrow.ExtensionArray):
        array = array.storage
    kind = array.type
    if types.is_dictionary(kind):
        return column_of(array.dictionary_decode())
    if array.null_count and not types.is_null(kind):
        # Numbers keep the type that they have in batches with no null.
        present = iter(column_of(array.filter(array.is_valid())))
        return [next(present) if is_valid else None for is_valid in array.is_valid().to_pylist()]
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.array(array.to_numpy(zero_copy_only=False))
    if types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        return [dict(zip(names, row, strict=True)) for row in zip(*map(column_of, array.flatten()), strict=True)]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(array)
    return list(array.to_pylist())


def _lists(array: Any) -> list[Any]:
    flat = array.flatten()
    values = column_of(flat)
    ends = np.cumsum(array.value_lengths().to_numpy(), dtype=np.int64).tolist()
    spans = list(map(slice, [0, *ends], ends))
    if isinstance(values, np.ndarray):
        return [values[span].copy() for span in spans]
    if flat.null_count:  # A row's type must not depend on the nulls of its neighbours.
        return [column_of(flat[span]) for span in spans]
    return [values[span] for span in spans]
