"""`dataset` gives plain dicts wherever a typed reader gives samples."""

import json
import pickle

import numpy as np
import pytest

import aioiter
from aioiter import Batcher, BlockShuffle, BufferShuffle, FormatError, PadToLongest, dataset
from tests.support.running import need, on_both_loops

need("pyarrow", "parquet")
need("msgspec", "json")

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.tables import is_same

ROWS = [
    {"id": at, "label": at % 2, "ids": [at] * (1 + at % 3), "data": {"x": [0.5]}, "text": f"row {at}" if at else None}
    for at in range(24)
]


@pytest.fixture(params=["parquet", "arrow", "jsonl", "json"])
def data(request, tmp_path):
    path, table = tmp_path / f"rows.{request.param}", pa.Table.from_pylist(ROWS)
    if request.param == "parquet":
        pq.write_table(table, path, 5)
    elif request.param == "arrow":
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table, 5)
    else:
        path.write_text(json.dumps(ROWS) if request.param == "json" else "\n".join(map(json.dumps, ROWS)))
    with dataset(tmp_path) as rows:
        yield rows


def test_rows_views_and_columns(data):
    assert is_same([data[3], data[-1], *data], [ROWS[3], ROWS[-1], *ROWS])
    assert list(data[2:5]) == ROWS[2:5] and list(data[[5, 1]][::-1]) == [ROWS[1], ROWS[5]]
    assert data["id"].tolist() == list(range(24)) and data["data"][0] == {"x": [0.5]}
    assert data.columns == data[:2].columns == list(ROWS[0])
    assert "1 file, 24 rows, columns id, label" in repr(data)
    assert pa.table(data[3:9]).to_pylist() == ROWS[3:9]
    assert list(aioiter.concat([data[:1], data[5:6]])) == [ROWS[0], ROWS[5]]
    assert list(pickle.loads(pickle.dumps(data[:2]))) == ROWS[:2]
    assert [part["label"].sum() for part in data.split([0.5, 0.5], stratify=True)] == [6, 6]
    assert data.with_labels({"weight": np.arange(24)})[2] == ROWS[2] | {"weight": 2}


def test_columns_choose_and_order(data):
    path = data._handle.name
    chosen = dataset(path, columns=["text", "id"])
    assert list(chosen[1].items()) == [("text", "row 1"), ("id", 1)]
    assert list(next(Batcher(chosen, 2))) == chosen.columns == ["text", "id"]
    with pytest.raises(FormatError, match="'txet'"):
        len(dataset(path, columns=["txet"]))


def test_functions_get_and_give_dicts(data):
    seen = []
    mapped = data.filter(lambda row: row["id"] < 3).map(lambda row: seen.append(row) or {"data": row["id"]})
    assert list(mapped) == [{"data": at} for at in range(3)] and is_same(seen, ROWS[:3])
    assert (mapped.columns, mapped["data"].tolist(), mapped.schema) == (["data"], [0, 1, 2], None)
    assert data.compute(lambda row: len(row["ids"])).tolist() == [1, 2, 3] * 8
    assert data.map(lambda row: row["text"])[1] == "row 1"
    assert data.map(lambda row: {"input_ids": row["ids"]}).pack(3)[0]["input_ids"].tolist() == [0, 1, 1]


@pytest.mark.parametrize("shuffle", [False, True, BlockShuffle(1, 500), BufferShuffle(8)], ids=str)
@pytest.mark.parametrize("transform", [None, lambda row: {"id": row["id"], "is_plain": is_same(row, ROWS[row["id"]])}])
def test_a_batch_is_a_mapping(data, shuffle, transform):
    batches = list(Batcher(data, 5, shuffle=shuffle, transform=transform, last_batch="pad"))
    assert sorted(at for batch in batches for at in batch.trimmed()["id"]) == list(range(24))
    assert list(dict(batches[0])) == (["id", "is_plain"] if transform else list(ROWS[0]))
    assert all(batch.get("is_plain", np.True_).all() for batch in batches) and batches[-1].pad == 1


def test_collators_and_errors_get_dicts(data):
    batch = next(Batcher(data, 2, collate=lambda rows, rng: {"rows": rows}))
    assert is_same(batch["rows"], ROWS[:2])
    padded = next(Batcher(data, 2, collate=PadToLongest()))
    assert padded["ids"].tolist() == [[0, 0], [1, 1]] and list(padded) == list(ROWS[0])
    batch = next(Batcher(data, 2, transform=lambda row: {"x": 1 / row["id"]}, on_error="report"))
    assert dict(batch) == {"x": [1]} and batch.errors[0][0] == ROWS[0]


def test_states_are_those_of_the_typed_reader(data):
    typed = Batcher(aioiter.FileReader(data._handle.name), 4, shuffle=True)
    next(typed)
    resumed = Batcher(data, 4, shuffle=True)
    resumed.load_state_dict(typed.state_dict())
    assert [batch["id"].tolist() for batch in resumed] == [batch["id"].tolist() for batch in typed]


def test_worker_processes(data):
    (batch,) = Batcher(data, 24, transform=lambda row: {"size": len(row["ids"])}, processes=True, workers=1)
    assert list(batch) == ["size"] and batch["size"].tolist() == [1, 2, 3] * 8


@on_both_loops
async def test_async_reads(data):
    assert await data.read(2) == ROWS[2]
    assert [row async for row in data] == ROWS


def test_json_is_as_json_loads_gives_it(tmp_path):
    rows = [{"a": [1, 0.5]}, {"b": 2}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert is_same(list(dataset(tmp_path, columns=["b", "a"])), rows)
    batch = next(Batcher(dataset(tmp_path, schema={"b": "float32", "c": "string"})[1:], 1))
    assert (batch["b"].dtype, batch["c"]) == (np.float32, [None])


def test_a_tensor_stays_an_array_and_a_schema_casts(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3), "f4"))
    pq.write_table(table := pa.table({"t": tensors, "n": [1, 2]}), tmp_path / "a.parquet")
    assert dataset(tmp_path)[0]["t"].shape == (3,)
    assert pa.table(dataset(tmp_path)) == table
    assert dataset(tmp_path, schema={"n": str})["n"].tolist() == ["1", "2"]


@pytest.mark.parametrize("suffix", ["rec", "tar", "tfrecord", "bin"])
def test_records_and_tokens_have_their_fields(tmp_path, suffix):
    rows = {
        "rec": [{"data": b"a", "label": 1}, {"data": b"b", "label": 2}],
        "tar": [{"txt": b"a", "cls": b"1"}, {"txt": b"b", "cls": b"2"}],
        "tfrecord": [{"ids": [1], "name": b"a"}, {"ids": [1, 2], "name": b"b"}],
        "bin": [{"input_ids": [1]}, {"input_ids": [2, 3]}],
    }[suffix]
    aioiter.write([tuple(row.values()) for row in rows] if suffix == "rec" else rows, tmp_path / f"a.{suffix}")
    data, last = dataset(tmp_path), list(rows[0])[-1]
    assert [{name: np.asarray(value).tolist() for name, value in row.items()} for row in data] == rows
    assert set(next(Batcher(data, 1))) == set(data.columns) == set(rows[0])
    assert list(dataset(tmp_path, columns=[last])[0]) == [last]


def test_idx_files_are_paired_and_split(tmp_path):
    for name, count in ("train", 3), ("t10k", 2):
        aioiter.write_idx(tmp_path / f"{name}-images-idx3-ubyte.gz", np.zeros((count, 2, 2), np.uint8))
        aioiter.write_idx(tmp_path / f"{name}-labels-idx1-ubyte.gz", np.arange(count, dtype=np.uint8))
    batch = next(Batcher(dataset(tmp_path, split="test"), 5))
    assert (batch["data"].shape, batch["label"].tolist()) == ((2, 2, 2), [0, 1])


def test_data_frames_and_a_data_loader_take_it(data):
    polars, torch = pytest.importorskip("polars"), pytest.importorskip("torch")
    assert polars.DataFrame(data[:7]).to_dicts() == ROWS[:7]
    numbers = data.map(lambda row: {"id": row["id"]})
    assert [batch["id"].tolist() for batch in torch.utils.data.DataLoader(numbers[:3], 2)] == [[0, 1], [2]]
