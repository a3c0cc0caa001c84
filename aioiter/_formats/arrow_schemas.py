"""What Arrow's types mean to us. This imports nothing of pyarrow's until it is given one of its types."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aioiter._core.columns import NOT_NUMBERS, UNKNOWN, FieldType, Numbers
from aioiter._core.errors import FormatError
from aioiter._core.extras import needs_extra
from aioiter._formats.fields import Inputs

PIECE_BYTES = 8 << 20  # A larger row group or batch is decoded in pieces that take about this much memory.
JSON_TYPE, TENSOR_TYPE = "arrow.json", "arrow.fixed_shape_tensor"
_DATASETS_TENSOR = re.compile(r"datasets\.features\.(features\.)?Array\dDExtensionType")


@functools.cache
def _number_types() -> dict[int, np.dtype[Any]]:
    import pyarrow

    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    names = ["bool_", "float16", "float32", "float64", *integers]
    return {getattr(pyarrow, name)().id: np.dtype(name) for name in names}


def number_type(kind: Any) -> np.dtype[Any] | None:
    return _number_types().get(kind.id)


def is_list(kind: Any) -> bool:
    import pyarrow

    return hasattr(kind, "value_field") and not pyarrow.types.is_map(kind) and not hasattr(kind, "storage_type")


def stored_type(kind: Any) -> Any:
    """The type of a dictionary's values. Any other type is returned as it is."""
    return kind.value_type if hasattr(kind, "index_type") else kind


def extension_of(field: Any) -> str | None:
    """The name of a field's extension type. One that is not registered with pyarrow shows only in the metadata."""
    if name := getattr(field.type, "extension_name", None):
        return str(name)
    name = (field.metadata or {}).get(b"ARROW:extension:name")
    return name.decode(errors="replace") if name else None


def is_tensor(field: Any) -> bool:
    name = extension_of(field) or ""
    return hasattr(field.type, "permutation") if name == TENSOR_TYPE else bool(_DATASETS_TENSOR.fullmatch(name))


def without_views(kind: Any) -> Any:
    """Replace string and binary views with plain types, as pyarrow cannot gather, measure or partly store views."""
    import pyarrow

    def changed(field: Any) -> Any:
        return field.with_type(without_views(field.type))

    types = pyarrow.types
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pyarrow.large_string() if types.is_string_view(kind) else pyarrow.large_binary()
    if types.is_dictionary(kind):
        return pyarrow.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if types.is_struct(kind):
        return pyarrow.struct(list(map(changed, kind)))
    if types.is_map(kind):
        return pyarrow.map_(changed(kind.key_field), changed(kind.item_field), kind.keys_sorted)
    if types.is_large_list(kind):
        return pyarrow.large_list(changed(kind.value_field))
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pyarrow.list_(changed(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def type_of_field(field: Any) -> FieldType:
    import pyarrow

    kind, depth = stored_type(field.type), 0
    if pyarrow.types.is_run_end_encoded(kind):
        kind = kind.value_type
    if is_tensor(field):
        if extension_of(field) == TENSOR_TYPE:
            depth = len(kind.shape) - 1
        kind = getattr(kind, "storage_type", kind)
    if pyarrow.types.is_null(kind):
        return UNKNOWN
    if pyarrow.types.is_struct(kind) and kind.num_fields:
        return {each.name: type_of_field(each) for each in kind}
    if is_list(kind):
        inner = type_of_field(kind.value_field)
        if not isinstance(inner, Numbers) or inner == NOT_NUMBERS:
            return NOT_NUMBERS
        return Numbers(inner.dtype, inner.depth + depth + 1, is_tensor(field))
    dtype = number_type(kind)
    return NOT_NUMBERS if dtype is None else Numbers(dtype.name, 0)


def schema_of(fields: Iterable[Any], prefix: str = "") -> dict[str, str]:
    """The type of each field and of each field within it. One that is all nulls fits any type."""
    import pyarrow

    found: dict[str, str] = {}
    for field in fields:
        name = prefix + field.name
        kind = stored_type(getattr(field.type, "storage_type", field.type))
        if pyarrow.types.is_struct(kind):
            found |= {name: "struct"} | schema_of(kind, f"{name}.")
        elif hasattr(kind, "value_field"):
            found |= {name: "list"} | schema_of([kind.value_field.with_name("item")], f"{name}.")
        elif not pyarrow.types.is_null(kind):
            found[name] = str(kind).removeprefix("large_").removesuffix("_view")
    return found


def given_schema(schema: Any) -> Any:
    """Turn the user's `schema` argument into a pyarrow schema."""
    with needs_extra("parquet", "schema="):
        import pyarrow
    usual = {str: "string", int: "int64", float: "double", bool: "bool", bytes: "binary"}
    try:
        given = (
            {name: usual.get(kind, kind) for name, kind in schema.items()} if isinstance(schema, Mapping) else schema
        )
        return pyarrow.schema(given)
    except (TypeError, ValueError) as error:
        raise TypeError(f"schema must be a pyarrow schema, or a dict of types by name: {error}") from None


def wanted_names(schema: Any, inputs: Inputs) -> list[str]:
    """The columns that are needed, each of which must be there once."""
    stored = Counter(schema.names)
    names = list(dict.fromkeys([*(stored if inputs.data is None else ()), *(name for _, name in inputs.named)]))
    for name in names:
        if name not in stored:
            raise FormatError(f"there is no column {name!r}; the file has {', '.join(map(repr, schema.names[:40]))}")
        if stored[name] > 1:
            raise FormatError(f"the file has several columns called {name!r}")
    return names


@contextlib.contextmanager
def arrow_errors(what: str) -> Iterator[Any]:
    """Gives pyarrow, and turns its complaints about bytes into ours. A failure of the storage passes through."""
    with needs_extra("parquet", "Parquet or Arrow"):
        import pyarrow
        import pyarrow.parquet
    try:
        yield pyarrow
    except MemoryError:
        raise FormatError(f"{what}, or takes more memory than there is") from None
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise FormatError(f"{what}: {error}") from None
