"""Arrow's columns as ours. This imports nothing of pyarrow's until it is given one of its arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from aioiter._core.arrays import Array
from aioiter._core.columns import Column, Columns
from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra
from aioiter._formats.fields import Inputs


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
        return _numbers(array.cast("uint8")).astype(bool) if types.is_boolean(kind) else _numbers(array)
    if types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        return [dict(zip(names, row, strict=True)) for row in zip(*map(column_of, array.flatten()), strict=True)]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(array)
    return list(array.to_pylist())


def _numbers(array: Any) -> Array:
    """pyarrow's own `to_numpy` imports pandas if that is installed, which takes as long as many row groups."""
    dtype = np.dtype({"halffloat": "f2", "float": "f4", "double": "f8"}.get(name := str(array.type), name))
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize).copy()


def _lists(array: Any) -> list[Any]:
    flat = array.flatten()
    values = column_of(flat)
    ends = np.cumsum(_numbers(array.value_lengths()), dtype=np.int64).tolist()
    spans = list(map(slice, [0, *ends], ends))
    if isinstance(values, np.ndarray):
        return [values[span].copy() for span in spans]
    if flat.null_count:  # A row's type must not depend on the nulls of its neighbours.
        return [column_of(flat[span]) for span in spans]
    return [values[span] for span in spans]


def schema_of(fields: Iterable[Any], prefix: str = "") -> dict[str, str]:
    """The type of each field and of each field within it. One that is all nulls fits any type."""
    import pyarrow

    found: dict[str, str] = {}
    for field in fields:
        kind, name = getattr(field.type, "storage_type", field.type), prefix + field.name
        kind = kind.value_type if pyarrow.types.is_dictionary(kind) else kind
        if pyarrow.types.is_struct(kind):
            found |= {name: "struct"} | schema_of(kind, f"{name}.")
        elif hasattr(kind, "value_field"):
            found |= {name: "list"} | schema_of([kind.value_field.with_name("item")], f"{name}.")
        elif not pyarrow.types.is_null(kind):
            found[name] = str(kind).removeprefix("large_").removesuffix("_view")
    return found


def wanted_names(schema: Any, inputs: Inputs) -> list[str]:
    """The columns that are needed, each of which must be there once."""
    names = list(dict.fromkeys([*(schema.names if inputs.data is None else ()), *(name for _, name in inputs.named)]))
    for name in names:
        if name not in schema.names:
            raise FormatError(f"there is no column {name!r}; the file has {', '.join(map(repr, schema.names[:40]))}")
        if schema.names.count(name) > 1:
            raise FormatError(f"the file has several columns called {name!r}")
    return names


def schema_for(schema: Any, inputs: Inputs) -> dict[str, str]:
    names = wanted_names(schema, inputs)
    return {"the columns": ", ".join(sorted(names))} | schema_of(map(schema.field, names))


def columns_from(batch: Any, inputs: Inputs, keys: Column) -> Columns:
    return inputs.pick({name: column_of(batch.column(name)) for name in wanted_names(batch.schema, inputs)}, keys)


@contextlib.contextmanager
def arrow_errors(what: str) -> Iterator[Any]:
    """Gives pyarrow, and turns its complaints about bytes into ours. A failure of the storage passes through."""
    with needs_extra("parquet", "Parquet or Arrow"):
        import pyarrow
        import pyarrow.parquet
    try:
        yield pyarrow
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise FormatError(f"{what}: {error}") from None
