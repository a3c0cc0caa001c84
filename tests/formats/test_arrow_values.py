"""Random tables that other programs write, with their own readers as oracles."""

import datetime

import numpy as np
import pytest
from hypothesis import settings

import aioiter
from aioiter import Batcher, BlockShuffle, FileReader, FormatError, PadToLongest
from tests.support.running import need

need("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import tables
from tests.support.tables import is_same, plain, random_table, row_of

NESTS = ["list_", "list_", "struct"]
ALL_NESTS = [*NESTS, "large_list", "map", "fixed"]


def by_pyarrow_parquet(seed, path):
    table = random_table(seed, tables.PARQUET, [*NESTS, "large_list", "map"])
    pq.write_table(table, path, 5)
    file = pq.ParquetFile(path)
    return [row for group in range(file.num_row_groups) for row in file.read_row_group(group).to_pylist()]


def by_pyarrow_arrow(seed, path):
    table = random_table(seed, tables.ARROW, [*ALL_NESTS, "list_view"])
    options = pa.ipc.IpcWriteOptions(compression=[None, "zstd", "lz4"][seed % 3])
    with (pa.ipc.new_file if seed % 2 else pa.ipc.new_stream)(str(path), table.schema, options=options) as writer:
        writer.write_table(table, 5)
    return table.to_pylist()


def by_polars(seed, path):
    polars = pytest.importorskip("polars")
    frame = polars.from_arrow(random_table(seed, tables.COMMON, [*NESTS, "fixed"] if seed % 2 else NESTS))
    if seed % 2:
        frame.write_ipc(path)
        return polars.read_ipc(path).to_dicts()
    frame.write_parquet(path, row_group_size=5)
    return polars.read_parquet(path).to_dicts()


def by_duckdb(seed, path):
    with pytest.importorskip("duckdb").connect() as database:
        database.from_arrow(random_table(seed, tables.COMMON, NESTS)).write_parquet(str(path))
        rows = database.read_parquet(str(path))
        return [dict(zip(rows.columns, row, strict=True)) for row in rows.fetchall()]


def by_pandas(seed, path):
    pandas = pytest.importorskip("pandas")
    frame = random_table(seed, tables.COMMON, NESTS).to_pandas(types_mapper=pandas.ArrowDtype)
    frame.to_feather(path) if seed % 2 else frame.to_parquet(path, row_group_size=5)
    with pa.memory_map(str(path)) as file:
        return (pa.ipc.open_file(file).read_all() if seed % 2 else pq.read_table(file)).to_pylist()


def by_datasets(seed, path):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset(random_table(seed, tables.COMMON, NESTS)).save_to_disk(path, num_shards=3)
    return list(datasets.load_from_disk(path))


@pytest.fixture(params=[by_pyarrow_parquet, by_pyarrow_arrow, by_polars, by_duckdb, by_pandas, by_datasets])
def files(request, tmp_path, monkeypatch):
    """Readers, and the rows that they must give. Every other one decodes to the disk, however small it is."""
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))

    def each_seed():
        for seed in range(settings().max_examples // 3):
            monkeypatch.setattr("aioiter._readers.stored_rows.HELD_BYTES", (seed // 2 % 2) << 20)
            rows = request.param(seed, tmp_path / str(seed))
            with FileReader(tmp_path / str(seed)) as reader:
                yield reader, rows

    return each_seed()


def holds_arrays(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(isinstance(each, np.ndarray | np.generic) or holds_arrays(each) for each in inner)


def assert_batched(batch, rows):
    for at, number in enumerate(plain(batch["id"])):
        found = {name: row_of(batch[name], at) for name in rows[0]}
        assert is_same(found, rows[number], takes_nan_for_null=True), (found, rows[number])


def dtypes(name, batched):
    if isinstance(batched, dict):
        return {pair for entry, each in batched.items() for pair in dtypes(f"{name}.{entry}", each)}
    arrays = [batched] if isinstance(batched, np.ndarray) else batched
    return {(name, each.dtype) for each in arrays if isinstance(each, np.ndarray)}


@pytest.mark.filterwarnings("ignore")
def test_samples_columns_and_batches_hold_what_was_written(files):
    for reader, rows in files:
        samples = [sample.data for sample in reader]
        assert is_same(plain(samples), rows)
        assert not any(holds_arrays(value) for sample in samples for value in sample.values())
        for name in rows[0]:
            column = reader.column(name)
            found = [row_of(column, at) for at in range(len(rows))]
            assert is_same(found, [row[name] for row in rows], takes_nan_for_null=True), name
        seen = set()
        for size, shuffle in (1, False), (4, BlockShuffle(2, 300)), (7, True), (23, True):
            batches = list(Batcher(reader, size, shuffle=shuffle, seed=0))
            assert sorted(at for batch in batches for at in batch["id"]) == list(range(len(rows)))
            for batch in batches:
                assert_batched(batch, rows)
                seen |= {pair for name in rows[0] for pair in dtypes(name, batch[name])}
        assert len(seen) == len(dict(seen)), seen  # No field has had two types.


@pytest.mark.filterwarnings("ignore")
def test_a_loader_changes_no_value(files):
    pytest.importorskip("torch")
    from aioiter.torch import Loader

    for reader, rows in files:
        for batch in Loader(reader, 6, shuffle=True, seed=0):
            assert_batched(batch, rows)


def written(tmp_path, **columns):
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet", 2)
    return FileReader(path)


def test_a_null_is_nan_among_floats_and_otherwise_none(tmp_path):
    reader = written(tmp_path, f=pa.array([1.5, None, 2], "float32"), i=[2**60 + 1, None, 3], b=[True, None, False])
    assert reader[1].data == {"f": None, "i": None, "b": None}
    batch = next(Batcher(reader, 3))
    np.testing.assert_array_equal(batch["f"], np.array([1.5, np.nan, 2], np.float32), strict=True)
    assert is_same([batch["i"], batch["b"]], [[2**60 + 1, None, 3], [True, None, False]])
    np.testing.assert_array_equal(reader.column("i", fill_null=-1), np.array([2**60 + 1, -1, 3]), strict=True)
    assert reader[0]["i"] == 2**60 + 1


def test_empty_lists_keep_their_type_and_padding_keeps_their_kind(tmp_path):
    reader = written(tmp_path, x=pa.array([[], [], [1], [2, 3]], pa.list_(pa.int16())), t=[["a"], [], ["b", "c"], []])
    empty, ragged = Batcher(reader, 2)
    assert (empty["x"].dtype, empty["x"].shape) == (np.int16, (2, 0))
    assert [(each.dtype, len(each)) for each in ragged["x"]] == [(np.int16, 1), (np.int16, 2)]
    empty, padded = Batcher(reader, 2, collate=PadToLongest())
    assert empty["x"].dtype == padded["x"].dtype == np.int16
    assert (padded["x"].tolist(), padded["t"]) == ([[1, 0], [2, 3]], [["b", "c"], []])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_a_tensor_has_its_shape(tmp_path, axes):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(72, dtype="f4").reshape(3, 2, 3, 4).transpose(axes))
    reader = written(tmp_path, x=column)
    np.testing.assert_array_equal(reader[1]["x"], column.to_numpy_ndarray()[1], strict=True)
    np.testing.assert_array_equal(next(Batcher(reader, 3))["x"], column.to_numpy_ndarray(), strict=True)


@pytest.mark.filterwarnings("ignore")
def test_the_features_of_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    grids, notes = np.arange(18, dtype="i2").reshape(3, 2, 3), [{"a": [1, 2]}, {"b": None}, {"a": "x"}]
    features = datasets.Features({"grid": datasets.Array2D((2, 3), "int16"), "note": datasets.Json()})
    rows = datasets.Dataset.from_dict({"grid": grids, "note": notes}, features)
    rows.to_parquet(tmp_path / "a.parquet")
    rows.save_to_disk(tmp_path / "saved")
    for reader in FileReader(tmp_path / "a.parquet"), FileReader(tmp_path / "saved"):
        np.testing.assert_array_equal(reader[1]["grid"], grids[1], strict=True)
        batch = next(Batcher(reader, 3))
        np.testing.assert_array_equal(batch["grid"], grids, strict=True)
        assert batch["note"] == list(rows["note"]) == notes


def test_a_date_that_python_cannot_hold_costs_only_its_row(tmp_path):
    reader = written(tmp_path, day=pa.array([0, 5_000_000, 1], pa.date32()))
    with pytest.raises(FormatError, match=r"a\.parquet, key 1.*column 'day' has a date32"):
        list(reader)
    assert next(Batcher(reader, 3, on_error="skip"))["day"] == [datetime.date(1970, 1, 1), datetime.date(1970, 1, 2)]


def test_views_beside_a_list_of_nulls(tmp_path):
    kind = pa.struct([("none", pa.list_(pa.null())), ("text", pa.string_view())])
    table = pa.table({"x": pa.array([{"none": [None] * 3, "text": str(at)} for at in range(6)], kind)})
    with pa.ipc.new_stream(str(tmp_path / "a.arrow"), table.schema) as writer:
        writer.write_table(table, 2)
    reader = aioiter.ArrowReader(tmp_path / "a.arrow").select([5, 0, 1, 3])
    assert [sample.data for sample in reader] == [table.to_pylist()[at] for at in (5, 0, 1, 3)]


def test_a_null_does_not_change_which_column_the_length_is_of(tmp_path):
    batch = next(Batcher(written(tmp_path, ids=[[1, 2], None], mask=[[1], [1, 1]]), 2, collate=PadToLongest()))
    assert (plain(batch["ids"]), batch["length"].tolist()) == ([[1, 2], None], [2, 0])


def test_a_concat_goes_by_the_schemas_of_its_parts(tmp_path):
    def joined(*columns):
        for at, column in enumerate(columns):
            pq.write_table(pa.table({"x": column}), tmp_path / f"{at}.parquet")
        return aioiter.concat([FileReader(tmp_path / f"{at}.parquet") for at in range(len(columns))])

    assert [batch["x"].dtype for batch in Batcher(joined([1, 2], [0.5, 2]), 2)] == [np.float64] * 2
    for columns in ([1, 2], [None, "b"]), ([[1]], [["b"]]):
        with pytest.raises(ValueError, match="fields that agree"):
            len(joined(*columns))


def test_the_objects_of_a_data_frame_keep_their_types():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "image": [np.ones((2, 2), "u1")] * 2,
            "ragged": [np.ones(1, "f4"), np.ones(2, "f4")],
            "lone": pandas.Series([np.array(1.0), np.array(2.0)], dtype=object),
            "time": np.array([0, 1], "datetime64[ns]"),
            "wave": [1j, 2j],
            "empty": pandas.Series([[], []], dtype=pandas.ArrowDtype(pa.list_(pa.int32()))),
        }
    )
    batch = next(Batcher(frame, 2))
    found = [str(batch[name][0].dtype) for name in frame]
    assert found == ["uint8", "float32", "float64", "datetime64[ns]", "complex128", "int32"]
    assert [name for name in frame if isinstance(batch[name], list)] == ["ragged"]


def test_a_shard_of_nulls_has_the_types_of_the_others(tmp_path):
    pq.write_table(pa.table({"x": [None, None], "ids": [[], []]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"x": [0.5, 1], "ids": [[1], [2]]}), tmp_path / "1.parquet")
    nulls, _ = Batcher(FileReader(tmp_path), 2)
    assert (np.isnan(nulls["x"]).all(), nulls["ids"].dtype) == (True, np.int64)


def test_large_unsigned_integers_do_not_make_floats_of_their_neighbours(tmp_path):
    lists = [[7, 2**64 - 1], [1, None], [0, 1]]
    reader = written(tmp_path, x=pa.array(lists, pa.list_(pa.uint64())))
    assert is_same(plain(next(Batcher(reader, 3))["x"]), lists)


def test_a_null_label_cannot_be_stratified(tmp_path):
    pq.write_table(pa.table({"y": [1, None, 2]}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="no null, but position 1"):
        len(FileReader(tmp_path, label="y").split([0.5, 0.5], stratify=True)[0])
