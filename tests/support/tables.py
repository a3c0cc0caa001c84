"""Seeded random tables, and strict comparisons with what other readers make of them."""

import datetime
import decimal
import math
import random
import uuid

import numpy as np
import pyarrow as pa

_INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*_INTEGERS, pa.float32(), pa.float64(), pa.bool_()]
# Every writer keeps these.
COMMON = [*NUMBERS, pa.string(), pa.binary(), pa.date32(), pa.decimal128(12, 3), pa.timestamp("us")]
PARQUET = [
    *COMMON,
    *(pa.null(), pa.large_string(), pa.large_binary(), pa.binary(3), pa.decimal256(50, 2), pa.time32("ms")),
    *(pa.time64("us"), pa.timestamp("ms", "UTC"), pa.timestamp("ns"), pa.duration("ms")),
    pa.dictionary(pa.int8(), pa.string()),
]
ARROW = [*PARQUET, pa.string_view(), pa.binary_view(), pa.date64(), pa.month_day_nano_interval()]
ARROW += [pa.uuid()] if hasattr(pa, "uuid") else []


def random_type(rng, leaves, nests, depth=0):
    nest = rng.choice(nests) if depth < 3 and rng.random() < 0.55 else None
    if nest is None:
        return rng.choice(NUMBERS if rng.random() < 0.4 else leaves)
    leaves = [each for each in leaves if not hasattr(each, "storage_type")]  # pyarrow cannot build these in a nest.
    inner = [random_type(rng, leaves, nests, depth + 1) for _ in range(rng.randint(1, 3))]
    match nest:
        case "struct":
            return pa.struct([(f"e{at}", each) for at, each in enumerate(inner)])
        case "map":
            return pa.map_(pa.string(), inner[0])
        case "fixed":
            return pa.list_(inner[0], 2)
    return getattr(pa, nest)(inner[0])


def random_value(rng, kind, nulls, lengths):
    types = pa.types
    if types.is_null(kind) or (rng.random() < nulls and not types.is_fixed_size_list(kind)):
        return None
    count = getattr(kind, "list_size", None) or rng.choice(lengths)
    if types.is_struct(kind):
        return {each.name: random_value(rng, each.type, nulls, lengths) for each in kind}
    if types.is_map(kind):
        return [(f"k{at}", random_value(rng, kind.item_type, nulls, lengths)) for at in range(count)]
    if hasattr(kind, "value_field"):
        return [random_value(rng, kind.value_type, nulls, lengths) for _ in range(count)]
    return _random_leaf(rng, kind)


def _random_leaf(rng, kind):
    types = pa.types
    if types.is_integer(kind):
        limits = np.iinfo(str(kind))
        return rng.choice([0, 1, 7, limits.min, limits.max])
    if types.is_floating(kind):
        return rng.choice([0.0, 2.0, -0.5, 0.1, math.inf])
    if types.is_boolean(kind):
        return rng.random() < 0.5
    if types.is_decimal(kind):
        return decimal.Decimal(rng.randrange(-(10**6), 10**6)).scaleb(-2)
    if types.is_date(kind):
        return datetime.date(rng.randint(1900, 2200), 2, 28)
    if types.is_interval(kind):
        return pa.MonthDayNano([1, rng.randrange(9), 3])
    if types.is_temporal(kind):
        return rng.randrange(80_000) * 1000
    if hasattr(kind, "storage_type"):
        return uuid.UUID(int=rng.getrandbits(128)).bytes
    if types.is_fixed_size_binary(kind):
        return rng.randbytes(3)
    text = rng.choice(["", "7", "é\0", "longer than what a view holds itself"])
    return text.encode() if "binary" in str(kind) else text


def random_table(seed, leaves, nests, rows=23):
    """Its column "id" is the row's number."""
    rng, columns = random.Random(seed), {"id": pa.array(range(rows), "int64")}
    for at in range(rng.randint(2, 6)):
        kind = random_type(rng, leaves, nests)
        nulls, lengths = rng.choice([0, 0, 0.05, 0.5]), rng.choice([[2], [0, 1, 3], [0] * 7 + [2]])
        columns[f"c{at}"] = pa.array([random_value(rng, kind, nulls, lengths) for _ in range(rows)], kind)
    return pa.table(columns)


def plain(value):
    """In Python's own types."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def is_same(found, expected, *, takes_nan_for_null=False):
    """Equal, and of the same kind at every depth."""
    if expected is None and takes_nan_for_null and isinstance(found, float):
        return math.isnan(found)
    if type(found) is not type(expected):
        return False
    if isinstance(expected, dict):
        found, expected = list(found.items()), list(expected.items())
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(
            is_same(*pair, takes_nan_for_null=takes_nan_for_null) for pair in zip(found, expected, strict=True)
        )
    return found == expected or (found != found and expected != expected)


def row_of(batched, row):
    """One row's value in a field of a batch."""
    if isinstance(batched, dict):
        return {name: row_of(each, row) for name, each in batched.items()}
    return plain(batched[row])
