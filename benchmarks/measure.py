"""The figures that have no peer. Run `setup` first, and this with a Python that has aioiter[test].

measure.py [service] [memory] [commands] [ranks]
"""

import contextlib
import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from race import BUCKET, DATA, FILER, HERE, SlowMount

import aioiter
from aioiter.image import DecodeImage


def service():
    """The health route's latency while eight clients stream, over 5 s."""
    for place, link in ("local", None), ("filer", FILER):
        for app in "service:app", "blocking_service:app":
            with contextlib.nullcontext() if link is None else SlowMount(DATA, **link) as mount:
                waits, moved = _health_waits(app, (mount.path if mount else DATA) / "faces.rec")
            p99 = 1000 * np.percentile(waits, 99)
            print(f"{place} {app}: p99 {p99:,.1f} ms of {len(waits)} requests, {moved / 1e6:,.0f} MB streamed")


def _health_waits(app, records):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"RECORDS": str(records), "PYTHONPATH": f"{HERE}:{HERE.parent / 'examples'}"}
    command = [sys.executable, "-m", "uvicorn", f"--port={port}", "--log-level=error", "--lifespan=off", app]
    with subprocess.Popen(command, env=environment) as server:
        try:
            time.sleep(2)
            end, waits, sizes = time.monotonic() + 5, [], []
            clients = [threading.Thread(target=_stream, args=(port, end, sizes)) for _ in range(8)]
            for client in clients:
                client.start()
            health = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            while (started := time.monotonic()) < end:
                health.request("GET", "/health")
                health.getresponse().read()
                waits.append(time.monotonic() - started)
                time.sleep(0.005)
        finally:
            server.kill()
    for client in clients:
        client.join()
    return waits, sum(sizes)


def _stream(port, end, sizes):
    with contextlib.suppress(OSError, http.client.HTTPException):
        while time.monotonic() < end:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", "/batches")
            response = connection.getresponse()
            while time.monotonic() < end and (chunk := response.read(1 << 18)):
                sizes.append(len(chunk))


def memory():
    """Peak memory after each of ten epochs of photos."""
    decode = DecodeImage((224, 224), crop="random_resized", mirror=True)
    batcher, peaks = aioiter.Batcher(aioiter.RecordReader(DATA / "photos.rec"), 64, shuffle=True, transform=decode), []
    for _ in range(10):
        for _ in batcher:
            pass
        peaks.append(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024)
    print("peak MB after each epoch:", *peaks)


def commands():
    """`index` and `verify` beside `cat`, in turns, start-up included."""
    for name, place in ("faces", "cached"), ("faces", "cold"), ("faces", "filer"), ("huge", "cached"):
        rounds = [
            {command: _seconds(command, name, place) for command in ("cat", "index", "verify")}
            for _ in range(1 if place == "filer" else 3)
        ]
        print(
            name,
            place,
            *(f"{command} {statistics.median(each[command] for each in rounds):.2f} s" for command in rounds[0]),
            sep=", ",
        )


def _seconds(command, name, place):
    with (
        SlowMount(DATA) if place == "filer" else contextlib.nullcontext() as mount,
        tempfile.TemporaryDirectory() as folder,
    ):
        for suffix in [".rec", ".idx"] if command == "verify" else [".rec"]:
            os.symlink((mount.path if mount else DATA) / f"{name}{suffix}", f"{folder}/data{suffix}")
        if place == "cold":
            with open(DATA / f"{name}.rec", "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        else:
            subprocess.run(["cat", DATA / f"{name}.rec"], stdout=subprocess.DEVNULL, check=True)
        program, started = (
            ["cat"] if command == "cat" else [sys.executable, "-m", "aioiter", command],
            time.perf_counter(),
        )
        subprocess.run([*program, f"{folder}/data.rec"], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started


def ranks():
    """What four ranks with BlockShuffle move in one epoch, each through a mount of its own."""
    moved = 0
    for rank in range(4):
        with SlowMount(DATA, **BUCKET) as mount, aioiter.RecordReader(mount.path / "faces.rec") as reader:
            for _ in aioiter.Batcher(reader, 256, shuffle=aioiter.BlockShuffle(), rank=rank, world_size=4):
                pass
            time.sleep(0.5)
            moved += mount.counters()["bytes"]
    print(f"four ranks moved {moved / (DATA / 'faces.rec').stat().st_size:.3f} times the data")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["service", "memory", "commands", "ranks"]:
        globals()[name]()
