import http.client
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from aioiter import write_idx
from tests.support.files import GOLDEN, content, numbered
from tests.support.running import ROOT, eventually, linux_only, need, python

EXAMPLES, FASHION = ROOT / "examples", Path("/usr/share/datasets/fashion-mnist")


def quickstart(*arguments, **options):
    return python(EXAMPLES / "quickstart.py", *arguments, **options).stdout


def test_quickstart_finds_data_or_makes_some(tmp_path):
    output = quickstart(cwd=tmp_path)
    assert "each of the 1,000 samples once" in output and "ends with 24 repeats" in output
    numbered(tmp_path / "mine.rec", 256)
    output = quickstart(cwd=tmp_path)
    assert "each of the 256 samples once" in output and "repeats" not in output


def test_quickstart_takes_every_format_and_a_url(tmp_path, bucket):
    need("pycurl", "cloud")
    for name in "images.rec", "ours.tar", "ours.tfrecord":
        shutil.copy(GOLDEN / name, bucket.folder)
    (tmp_path / "photos/cats").mkdir(parents=True)
    shutil.copy(GOLDEN / "turned.jpg", tmp_path / "photos/cats")
    (tmp_path / "a.lst").write_text("0\t1\tphotos/cats/turned.jpg\n")
    names = f"{bucket.url}/images.rec?token=secret", "bucket/*.tar", "bucket/ours.tfrecord", "photos", "a.lst"
    output = quickstart(*names, cwd=tmp_path)
    assert re.findall(r"(\w+)Reader reads", output) == ["Record", "Tar", "TFRecord", "ImageFolder", "ImageList"]
    assert output.count("samples once") == 5 and "secret" not in output


def test_training_on_small_data(tmp_path):
    for name, count in ("train", 1000), ("t10k", 130):
        labels = np.arange(count) % 10
        write_idx(tmp_path / f"{name}-images-idx3-ubyte.gz", 255 * np.eye(10, dtype=np.uint8)[labels].reshape(-1, 2, 5))
        write_idx(tmp_path / f"{name}-labels-idx1-ubyte.gz", labels.astype(np.uint8))
    assert python(EXAMPLES / "train_fashion_mnist.py", tmp_path).stdout.endswith("100.0% of 130 test images\n")


@pytest.mark.skipif(not FASHION.exists(), reason="it needs Fashion-MNIST: apt install dataset-fashion-mnist")
def test_training_on_fashion_mnist():
    last = python(EXAMPLES / "train_fashion_mnist.py", FASHION).stdout.splitlines()[-1]
    assert last.endswith("of 10000 test images") and float(last.split()[2].rstrip("%")) > 80


def test_remote_mount(mount, remote, tmp_path):
    numbered(remote / "train.rec", 600)
    output = python(EXAMPLES / "remote_mount.py", mount(30).path / "train.rec", tmp_path / "cache", 0.05).stdout
    assert "still to come" in output and "1200 samples in two epochs" in output


@pytest.fixture
def service(tmp_path):
    """The server's process, and a function that connects to it."""
    need("uvicorn", "test")
    environment = os.environ | {"RECORDS": str(numbered(tmp_path / "a.rec", 3000, size=10_000))}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "--app-dir",
            EXAMPLES,
            "--fd",
            str(listener.fileno()),
            "--log-level=warning",
            "--lifespan=off",
            "service:app",
        ]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()], stderr=subprocess.PIPE) as server:
            try:
                yield server, lambda: http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            finally:
                server.terminate()
            assert server.communicate(timeout=60)[1] == b""


@linux_only
def test_the_service(service, rec):
    server, connect = service

    def ask(*request):
        connection = connect()
        connection.request(*request)
        with connection.getresponse() as response:
            answer = response.status, response.read()
        connection.close()
        return answer

    def resources():
        return [len(os.listdir(f"/proc/{server.pid}/{kind}")) for kind in ("task", "fd")]

    assert ask("GET", "/health") == (200, b'{"ok": true}')
    idle, body, seen = resources(), io.BytesIO(ask("GET", "/batches")[1]), []
    while body.tell() < len(body.getbuffer()):
        labels, sizes, joined = (np.load(body) for _ in range(3))
        assert joined.tobytes() == b"".join(content(int(label), 10_000) for label in labels) and sizes.sum() == len(
            joined
        )
        seen += labels.tolist()
    assert sorted(seen) == list(range(3000)) != seen
    assert json.loads(ask("POST", "/upload", rec.read_bytes())[1]) == {"batches": 2, "records": 100}
    assert ask("POST", "/upload", rec.read_bytes()[:-5])[0] == 400

    for _ in range(8):
        download, upload = connect(), connect()
        download.request("GET", "/batches")
        with download.getresponse() as response:
            response.read(1000)
        upload.request("POST", "/upload", rec.read_bytes(), {"Content-Length": "1000000"})
        download.close()
        upload.close()
    eventually(lambda: resources()[0] <= idle[0] and resources()[1] <= idle[1] + 1)  # the shared reader's file


def test_metric_learning():
    need("cv2", "image")
    sizes, before, after = python(ROOT / "examples/metric_learning.py").stdout.splitlines()
    assert sizes == "40 people, 360 images to train on and 120 held out"
    assert float(before.split()[1][:-1]) < 60 < 90 < float(after.split()[1][:-1])
