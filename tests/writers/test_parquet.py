"""What is written as Parquet reads back the same, in other programs too."""

import datetime as dt
import decimal
import json
import random

import numpy as np
import pytest
from hypothesis import settings

import aioiter
from aioiter import dataset, write
from tests.support.running import need

need("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import tables
from tests.support.tables import is_same, plain, random_table

NESTS = ["list_", "list_", "struct", "large_list", "map"]
FILLER = "x" * 300


def written(tmp_path, values, name="%03d.parquet", **options):
    """Each value comes 300 times, so that the next is in another row group."""
    rows = ({"text": FILLER, "value": value} for value in values for _ in range(300))
    write(rows, tmp_path / name, **options | ({"shard_bytes": 100_000} if "%" in name else {}))
    assert len({pq.read_schema(each) for each in tmp_path.glob("*.parquet")}) == 1
    return pq.read_table(tmp_path)["value"].to_pylist()[::300]


@pytest.fixture(params=["%03d.parquet", "one.parquet"])
def name(request, monkeypatch):
    monkeypatch.setattr("aioiter._writers.parquet._ROW_GROUP_BYTES", 50_000)
    return request.param


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, [], [None], ["a"]], None),
        ([1, 2**64 - 1], None),
        ([np.int8(-1), np.uint8(200), 1], [-1, 200, 1]),
        ([1, 1.5], [1.0, 1.5]),
        ([np.float32(1), 0.1, 1e300], [1.0, 0.1, 1e300]),
        ([np.ones(1, "i2"), [2**40]], [[1], [2**40]]),
        (
            [{}, {"a": 1}, {"b": [{"c": 1}]}, None],
            [{"a": None, "b": None}, {"a": 1, "b": None}, {"a": None, "b": [{"c": 1}]}, None],
        ),
        ([[{"a": 1}], [{"b": "x"}]], [[{"a": 1, "b": None}], [{"a": None, "b": "x"}]]),
        ([[], [(7, 0.5)], [(2**60, 1.5)]], None),
        ([decimal.Decimal("1.25"), decimal.Decimal("100.50")], None),
        ([dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=at))) for at in (5, -3)], None),
    ],
)
def test_the_schema_widens_as_rows_come(tmp_path, name, values, expected):
    assert is_same(written(tmp_path, values, name), expected or values)


@pytest.mark.parametrize(
    ("values", "row", "cause"),
    [
        ([1, "007"], 300, "has been int64, so it cannot be string"),
        ([None, "a", 7], 600, "has been string"),
        ([True, 5], 300, "has been bool"),
        (["a", b"a"], 300, "has been string"),
        ([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)], 300, "has been date32"),
        ([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)], 300, "has been timestamp"),
        ([[1], {"a": 1}], 300, "list"),
        ([0, 2**64], 300, "64 bits"),
        ([0, -1, 0, 2**63], 300, "uint64"),
        ([0, 2**60 + 1, 0, 0.5], 300, "double"),
        ([{1: "a"}], 0, "no text"),
        (["\ud83d"], 0, "cannot be stored"),
        ([dt.time(1, tzinfo=dt.UTC)], 0, "zone"),
    ],
)
def test_what_would_change_is_an_error_that_replaces_nothing(tmp_path, name, values, row, cause):
    written(tmp_path, [1], name)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=f"row {row}: the field 'value' .*{cause}"):
        written(tmp_path, values, name)
    assert sorted(tmp_path.rglob("*")) == before and set(dataset(tmp_path)["value"]) == {1}


def test_a_field_that_is_always_empty(tmp_path, name):
    with pytest.raises(ValueError, match=r"'value\.a' is always \{\}"):
        written(tmp_path, [{"a": {}}, None], name)


def test_shards_are_written_again_without_the_function(tmp_path):
    calls = []
    rows = aioiter.SequenceReader(range(2000)).map(
        lambda each: calls.append(1) or {"a": FILLER} | {f"k{each.data // 700}": 1}
    )
    write(rows, tmp_path / "%d.parquet", shard_bytes=50_000)
    assert len(calls) == 2000 and dataset(tmp_path)[0] == {"a": FILLER, "k0": 1, "k1": None, "k2": None}


def test_a_schema_decides_but_never_parses_or_drops(tmp_path):
    schema = pa.schema({"a": pa.int8(), "m": pa.map_(pa.int8(), pa.string()), "f": pa.float32()}, metadata={"k": "v"})
    write([{"a": 1, "m": {1: "x"}}], path := tmp_path / "a.parquet", schema=schema)
    assert pq.read_table(path) == pa.Table.from_pylist([{"a": 1, "m": [(1, "x")]}], schema)
    assert pq.read_schema(path).metadata == {b"k": b"v"}
    for row in {"a": "007"}, {"a": 300}, {"a": 0.5}, {"f": 1e300}, {"f": 2**24 + 1}, {"other": 1}:
        with pytest.raises(ValueError, match=f"row 1: the field '{next(iter(row))}'"):
            write([{}, row], path, schema=schema)
    write([{"a": 1, "b": 1}], path, schema={"a": "int8"})
    assert pq.read_schema(path).types == [pa.int8(), pa.int64()]


@pytest.mark.skipif(not hasattr(pa, "json_"), reason="it needs a newer pyarrow")
def test_json_of_any_form_is_written_and_copied(tmp_path):
    rows = [{"x": value} for value in ({"a": 1}, {"b": [1, "two"]}, 3, None)]
    write(rows, tmp_path / "a.parquet", schema={"x": pa.json_()})
    write(dataset(tmp_path / "a.parquet"), tmp_path / "b.parquet")
    assert list(dataset(tmp_path / "b.parquet")) == rows


@pytest.mark.filterwarnings("ignore")
def test_a_table_that_is_copied_or_filtered_keeps_its_schema(tmp_path):
    for seed in range(settings().max_examples // 2):
        table = random_table(seed, tables.PARQUET, NESTS).replace_schema_metadata({"about": "it"})
        pq.write_table(table, source := tmp_path / f"{seed}.parquet", 5)
        file = pq.ParquetFile(source)
        rows = [row for group in range(file.num_row_groups) for row in file.read_row_group(group).to_pylist()]
        chosen = random.Random(seed).sample(range(len(rows)), 9)
        for reader, expected in (
            (aioiter.ParquetReader(source), rows),
            (dataset(source)[chosen], [rows[at] for at in chosen]),
        ):
            write(reader, tmp_path / "copy.parquet")
            copy = pq.ParquetFile(tmp_path / "copy.parquet")
            assert copy.schema_arrow == file.schema_arrow and copy.schema_arrow.metadata[b"about"] == b"it"
            assert is_same(copy.read_row_group(0).to_pylist(), expected), seed


def test_pandas_gets_its_frame_back(tmp_path):
    pandas = pytest.importorskip("pandas")
    sizes = pandas.Categorical(["small", "large"] * 3, ["small", "medium", "large"], ordered=True)
    frame = pandas.DataFrame({"size": sizes, "at": pandas.to_datetime([10**18 + 1] * 6)}, index=list("abcdef"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    write(dataset(tmp_path / "a.parquet")[[5, 0]], tmp_path / "b.parquet")
    pandas.testing.assert_frame_equal(pandas.read_parquet(tmp_path / "b.parquet"), frame.iloc[[5, 0]])
    write(dataset(tmp_path / "a.parquet").map(dict), tmp_path / "c.parquet")
    assert pandas.read_parquet(tmp_path / "c.parquet")["at"].tolist() == frame["at"].tolist()


def test_the_commands_keep_a_schema(tmp_path, monkeypatch):
    from aioiter._cli.main import main

    monkeypatch.chdir(tmp_path)
    table = pa.table(
        {"label": pa.array([0, 1] * 4, "int8"), "x": pa.array([{"a": 1}] * 8, pa.struct({"a": pa.int16()}))}
    )
    pq.write_table(table, "a.parquet")
    for command in "split a@ b@ c@ --sizes 4 4 --stratify", "merge b@ c@ d@", "convert d@ e@":
        assert main(command.replace("@", ".parquet").split()) == 0
    assert pq.read_table("e.parquet").sort_by("label") == table.sort_by("label")


def random_rows(seed):
    rng = random.Random(seed)
    leaves = [[-3, 2**62], [0.5, -1e300], ["", "é\n\u2028"], [True, False]]

    def maker(depth):
        kind = rng.choice(["leaf", "list", "dict"] if depth else ["leaf"])
        if kind == "leaf":
            return lambda values=rng.choice(leaves): rng.choice(values)  # noqa: B008
        inner = [maker(depth - 1) for _ in range(2)]
        if kind == "list":
            return lambda: [inner[0]() for _ in range(rng.randint(1, 3))]
        return lambda: {name: make() for name, make in zip("ab", inner, strict=True)}

    makers = {f"c{at}": maker(2) for at in range(3)}
    return [{"id": at} | {name: make() if at % 5 != 4 else None for name, make in makers.items()} for at in range(40)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("seed", range(4))
def test_other_programs_read_the_folder(tmp_path, suffix, seed):
    import pyarrow.dataset

    datasets, duckdb, pandas, polars = map(pytest.importorskip, ("datasets", "duckdb", "pandas", "polars"))
    rows, folder = random_rows(seed), tmp_path / "set"
    write(rows, folder / f"part-%03d.{suffix}", shard_bytes=800)
    is_json, pattern = suffix == "jsonl", f"{folder}/*.{suffix}"
    assert len(shards := sorted(folder.glob(f"*.{suffix}"))) > 1
    with duckdb.connect() as database:
        found = database.sql(f"from '{pattern}'" if is_json else f"from read_parquet('{folder}/*')")
        by_duckdb = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    results = {
        "ours": list(dataset(folder)),
        "duckdb": by_duckdb,
        "pyarrow": pyarrow.dataset.dataset(folder, format="json" if is_json else suffix).to_table().to_pylist(),
        "polars": (polars.scan_ndjson if is_json else polars.scan_parquet)(f"{folder}/*").collect().to_dicts(),
    }
    for program, found in results.items():
        assert is_same(found, rows), program
    loaded = datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
    if is_json:
        assert [json.loads(line) for shard in shards for line in shard.read_bytes().splitlines()] == rows
        assert list(loaded["id"]) == list(range(40))
    else:
        assert is_same(loaded.to_list(), rows)
        assert is_same(plain(pa.table(pandas.read_parquet(folder, dtype_backend="pyarrow")).to_pylist()), rows)


def test_more_categories_than_their_index_counts(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string())
    names = [[f"{letter}{number}" for number in range(100)] for letter in "ab"]
    for number, own in enumerate(names):
        pq.write_table(pa.table({"c": pa.array(own, kind)}), tmp_path / f"{number}.parquet")
    aioiter.write(aioiter.dataset(tmp_path), out := tmp_path / "out/a.parquet")
    assert pq.read_table(out)["c"].to_pylist() == names[0] + names[1]
    assert pq.read_schema(out).types == pq.read_schema(tmp_path / "0.parquet").types


def test_only_what_looks_like_a_map_is_one(tmp_path):
    row = {"offsets": [(0, 0), (0, 5)], "tags": [("a", "x"), ("a", "y")], "map": [("a", 1)]}
    aioiter.write([row | {"day": np.datetime64("2020-01-01")}], path := tmp_path / "a.parquet")
    (found,) = pq.read_table(path).to_pylist()
    assert (found["offsets"], found["tags"], found["map"]) == ([[0, 0], [0, 5]], [["a", "x"], ["a", "y"]], [("a", 1)])
    assert str(found["day"]) == "2020-01-01"
    with pytest.raises(ValueError, match=r"1\.239"):
        aioiter.write([{"a": 1.239}], path, schema={"a": pa.decimal128(5, 2)})


def test_tables_in_memory_and_retyped_copies_keep_their_notes(tmp_path):
    need("datasets", "frameworks")
    import datasets
    import pandas as pd

    frame = pd.DataFrame(
        {"a": [1, 2], "b": pd.array([1, None], "Int32"), "c": pd.Categorical(["y", "x"], ["y", "x"], True)}
    )
    aioiter.write(frame, path := tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(path), frame)
    aioiter.write(aioiter.dataset(path), copy := tmp_path / "b.parquet", schema={"a": pa.int8()})
    pd.testing.assert_frame_equal(pd.read_parquet(copy), frame.astype({"a": "int8"}))
    aioiter.write(pa.table({"a": [1]}, metadata={"license": "mit"}), path)
    assert pq.read_schema(path).metadata == {b"license": b"mit"}
    features = datasets.Features({"a": datasets.ClassLabel(names=["cat", "dog"])})
    aioiter.write(datasets.Dataset.from_dict({"a": [1]}, features), path)
    assert datasets.Features.from_arrow_schema(pq.read_schema(path)) == features
