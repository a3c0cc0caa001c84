"""`aioiter.ray` on a real cluster of two nodes. Ray looks for outside addresses, so it gets only loopback."""

import gzip
import os
import pickle
import signal
import tempfile

import numpy as np
import pytest

import aioiter
from tests.support.files import face_records, numbered, write_keyed
from tests.support.pictures import jpeg
from tests.support.readers import COUNT, READERS, VIEWS, AwaitedItems, number_of, tars
from tests.support.running import ROOT, linux_only, need, python, run_isolated_tests

need("ray", "ray")

isolated = pytest.mark.isolated
pytestmark = pytest.mark.filterwarnings("ignore")  # Ray leaves files and processes for the collector.


@linux_only
@pytest.mark.timeout(900)
def test_the_ray_tests_pass_in_a_network_namespace():
    run_isolated_tests(__file__)


@pytest.fixture(scope="module")
def read():
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", PYTHONPATH=str(ROOT))
    import ray
    from ray.cluster_utils import Cluster

    from aioiter.ray import read

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Its sockets need a short path.
        os.environ["RAY_TMPDIR"] = folder
        node = {"num_cpus": 1, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        ray.init(os.environ.setdefault("RAY_ADDRESS", cluster.address), _node_ip_address="127.0.0.1")
        ray.data.DataContext.get_current().read_op_min_num_blocks = 4
        yield read
        ray.shutdown()
        cluster.shutdown()


def rows_of(dataset):
    return sorted((number_of(row["data"]), row["label"], row["key"]) for row in dataset.take_all())


def tasks_of(reader, count):
    from aioiter.ray import _ReaderDatasource

    return _ReaderDatasource(reader, None).get_read_tasks(count)


@isolated
@pytest.mark.parametrize(("kind", "view"), [*zip(READERS, [*VIEWS] * 2, strict=True)])
def test_every_reader_and_view_gives_its_rows(read, tmp_path, kind, view):
    reader, _ = VIEWS[view](READERS[kind](tmp_path), np.arange(COUNT))
    dataset = read(reader)
    assert dataset.count() == len(reader)
    assert rows_of(dataset) == sorted((number_of(data), label, key) for data, label, key in reader)


@isolated
def test_fields_compressed_shards_urls_and_nothing(read, bucket):
    tars(bucket.folder, index=False)
    for path in list(bucket.folder.glob("*.tar")):
        path.with_suffix(".tar.gz").write_bytes(gzip.compress(path.read_bytes()))
    reader = aioiter.TarReader(f"{bucket.url}/{{0..1}}.tar.gz")
    rows = sorted(read(reader).take_all(), key=lambda row: row["key"])
    assert rows == [{**sample.data, "key": sample.key} for sample in reader]
    assert read(reader.select([])).take_all() == []
    assert read(aioiter.ArrayReader([b"a\0", b"\0"])).take_all()[0]["data"][-1] == 0


@isolated
def test_tasks_get_the_secrets_that_a_pickle_does_not(read, bucket):
    for number in range(2):
        numbered(bucket.folder / f"{number}.rec", 5, first=5 * number)
    options = aioiter.ReadOptions(storage_options={"headers": {"X-Key": "SECRET"}})
    reader = aioiter.RecordReader(f"{bucket.url}/{{0..1}}.rec?sig=SECRET", options=options)
    assert b"SECRET" not in pickle.dumps(tasks_of(reader, 1)[0].read_fn)
    assert sorted(row["label"] for row in read(reader).take_all()) == list(range(10))


@isolated
def test_a_task_carries_its_own_run_of_the_index(read, tmp_path):
    reader = aioiter.RecordReader(numbered(tmp_path / "a.rec", 20_000, index=False))
    tasks = tasks_of(reader.select(np.random.default_rng(0).permutation(20_000)), 100)
    sent = pickle.dumps(tasks[7].read_fn)
    assert len(sent) < 200 * 32 + 3000 and tasks[7].metadata.num_rows == 200
    assert [key for block in pickle.loads(sent)() for key in block["key"].to_pylist()] == list(range(1400, 1600))


@isolated
def test_a_killed_worker_changes_no_row(read, tmp_path):
    def draw(sample, rng):
        return rng.random(3), sample.label

    def draw_or_die(sample, rng):
        import ray

        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        if sample.key == 1400 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return draw(sample, rng)

    reader = aioiter.RecordReader(numbered(tmp_path / "a.rec", 4000))
    rows = sorted(read(reader, transform=draw_or_die).take_all(), key=lambda row: row["key"])
    assert np.array_equal([row["data"] for row in rows], next(aioiter.Batcher(reader, 4000, transform=draw))["data"])
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2


@isolated
def test_what_cannot_be_read_is_an_error(read, rec):
    with pytest.raises(TypeError, match="async"):
        read(aioiter.SequenceReader(AwaitedItems()))
    with pytest.raises(ValueError, match='have a field "key"'):
        read(aioiter.ArrayReader({"key": np.arange(3)})).take_all()
    (task,) = tasks_of(aioiter.RecordReader(rec), 1)
    numbered(rec, 101)
    with pytest.raises(aioiter.StorageError, match=rec.name):
        list(task())


@isolated
def test_the_example_writes_parquet(read, tmp_path):
    import ray

    faces = [(key, label, data and jpeg(112, 112, key)) for key, label, data in face_records([9, 8, 13])]
    done = python(ROOT / "examples/embed_with_ray.py", write_keyed(tmp_path / "train.rec", faces), tmp_path / "out")
    rows = ray.data.read_parquet(str(tmp_path / "out")).take_all()
    assert "embedded 30 faces" in done.stdout and sorted(row["key"] for row in rows) == list(range(1, 31))
    assert np.allclose([np.linalg.norm(row["embedding"]) for row in rows], 1)
