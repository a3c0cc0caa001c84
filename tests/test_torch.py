import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest

import aioiter
from tests.support.files import face_records, write_keyed
from tests.support.pictures import jpeg
from tests.support.running import ROOT, eventually, indices, linux_only, python, script

torch = pytest.importorskip("torch")

from aioiter.torch import Loader  # noqa: E402

START_METHODS = [pytest.param("fork", marks=linux_only), "spawn"]


@pytest.mark.parametrize("method", START_METHODS)
def test_a_reader_is_a_map_style_dataset(rec, method):
    code = """
        import sys, torch, aioiter
        for reader in aioiter.RecordReader(sys.argv[1]), aioiter.RecordReader(sys.argv[1], header=False, index=False):
            reader[0]
            loader = torch.utils.data.DataLoader(reader, 8, True, num_workers=2, multiprocessing_context=sys.argv[2])
            pairs = [pair for batch in loader for pair in zip(batch.key.tolist(), batch.data)]
            print(sorted(pairs) == [(sample.key, sample.data) for sample in reader])
    """
    assert script(code, rec, method).stdout == "True\nTrue\n"


def test_tensors_share_the_batches_memory():
    made = []

    class Watched(aioiter.Batcher):
        def __next__(self):
            made.append((batch := super().__next__()).data[0])
            return batch

    batch = next(iter(Loader(Watched(aioiter.ArrayReader(np.arange(6), [b"x"] * 6), 3))))
    assert batch["data"].data_ptr() == made[0].ctypes.data and batch.label == [[b"x"] * 3]


def test_each_iter_starts_afresh_except_after_loading_a_state():
    def make():
        return Loader(aioiter.ArrayReader(np.arange(12)), 3, shuffle=True)

    reference = make()
    epochs = [indices(reference) for _ in range(3)]
    loader, resumed = make(), make()
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert (indices(loader), indices(resumed), indices(resumed)) == (epochs[1], epochs[0][1:], epochs[1])
    next(iter(loader))
    loader.set_epoch(2)
    assert indices(loader) == epochs[2]


@linux_only
def test_a_ddp_job_that_is_killed_resumes_exactly(tmp_path):
    rng = np.random.default_rng(0)
    aioiter.write_idx(tmp_path / "images", rng.integers(256, size=(5001, 4, 4), dtype=np.uint8))
    aioiter.write_idx(tmp_path / "labels", rng.integers(10, size=5001, dtype=np.uint8))

    def job(checkpoint):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={port}",
        ]
        command = [*launcher, ROOT / "examples/train_ddp.py", "images", "labels", checkpoint, "12"]
        return subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        )

    with job("killed.pt") as killed:
        eventually((tmp_path / "killed.pt").exists, 120)
        with open(f"/proc/{killed.pid}/task/{killed.pid}/children") as children:
            for pid in killed.pid, *map(int, children.read().split()):
                os.kill(pid, signal.SIGKILL)
    (resumed, finished), (undisturbed,) = (
        job(name).communicate(timeout=240)[0].splitlines() for name in ("killed.pt", "whole.pt")
    )
    assert 0 < int(resumed.split()[-1]) < 900
    assert finished == undisturbed and finished.startswith(f"finished at step {12 * 5001 // 64},")


@pytest.mark.parametrize("method", START_METHODS)
def test_the_face_dataset_example(tmp_path, method):
    write_keyed(
        tmp_path / "train.rec",
        [(key, label, data and jpeg(12, 12, key)) for key, label, data in face_records([9, 8, 13])],
    )
    assert (
        python(ROOT / "examples/face_dataset.py", tmp_path, method).stdout
        == "30 images of shape (3, 12, 12), of 3 identities\n"
    )
