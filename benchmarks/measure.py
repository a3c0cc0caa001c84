"""The figures that have no peer. Run `setup` first, and this with a Python that has aioiter[test].

measure.py [service] [memory] [commands] [ranks] [pages] [crowd] [orders] [views] [workers]
"""

import asyncio
import contextlib
import http.client
import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from loaders.harness import in_python
from race import BUCKET, DATA, FILER, HERE, SlowMount

import aioiter
from aioiter.image import DecodeImage


def service():
    """The health route's latency while eight clients stream, over 5 s."""
    for place, link in ("local", None), ("filer", FILER):
        for app in "service:app", "blocking_service:app":
            with contextlib.nullcontext() if link is None else SlowMount(DATA, **link) as mount:
                waits, moved = _health_waits(app, (mount.path if mount else DATA) / "faces.rec")
            median, p99 = 1000 * np.percentile(waits, [50, 99])
            print(f"{place} {app}: median {median:,.1f} ms, p99 {p99:,.1f} ms, {moved / 5e6:,.0f} MB/s")


def _health_waits(app, records):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"RECORDS": str(records), "PYTHONPATH": f"{HERE}:{HERE.parent / 'examples'}"}
    command = [sys.executable, "-m", "uvicorn", f"--port={port}", "--log-level=error", "--lifespan=off", app]
    # The clients are processes, so that they do not hold up the probe by taking its GIL.
    with ProcessPoolExecutor(8) as pool, subprocess.Popen(command, env=environment) as server:
        try:
            time.sleep(2)
            end, waits = time.monotonic() + 5, []
            clients = [pool.submit(_stream, port, end) for _ in range(8)]
            health = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            while (started := time.monotonic()) < end:
                health.request("GET", "/health")
                health.getresponse().read()
                waits.append(time.monotonic() - started)
                time.sleep(0.005)
        finally:
            server.kill()
    return waits, sum(client.result() for client in clients)


def _stream(port, end):
    received = 0
    with contextlib.suppress(OSError, http.client.HTTPException):
        while time.monotonic() < end:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", "/batches")
            response = connection.getresponse()
            while time.monotonic() < end and (chunk := response.read(1 << 18)):
                received += len(chunk)
    return received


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


def pages():
    """The first tenth of a shuffled epoch, when few pages are cached yet: the link's share that carries records."""
    with SlowMount(DATA, **FILER) as mount, aioiter.RecordReader(mount.path / "faces.rec") as reader:
        count, before = len(reader) // 10, mount.counters()["bytes"]
        started = time.perf_counter()
        records = reader.__getitems__(np.random.default_rng(0).permutation(len(reader))[:count])
        seconds, moved = time.perf_counter() - started, mount.counters()["bytes"] - before
    used = sum(len(record.data) for record in records)
    print(f"{count / seconds:,.0f} records/s, {moved / 1e6:.1f} MB moved, {used / moved:.0%} of it content")


def crowd():
    """200 batchers on 200 files share one event loop, beside a 1 ms ticker."""

    async def epoch(path):
        async with aioiter.Batcher(aioiter.RecordReader(path), 16, shuffle=True) as batcher:
            async for _ in batcher:
                pass

    async def main(paths):
        work, lags, threads = asyncio.gather(*map(epoch, paths)), [], 0
        while not work.done():
            started = time.perf_counter()
            await asyncio.sleep(0.001)
            lags.append(time.perf_counter() - started - 0.001)
            threads = max(threads, threading.active_count() - 1)
        await work
        return 1000 * max(lags), threads

    with tempfile.TemporaryDirectory() as folder:
        for number in range(200):
            with aioiter.RecordWriter(f"{folder}/{number}.rec") as writer:
                for _ in range(300):
                    writer.write(bytes(1000))
        stalls, threads = zip(*(asyncio.run(main(list(Path(folder).glob("*.rec")))) for _ in range(5)), strict=True)
    print(f"worst stall of each run, in ms: {np.round(stalls)}; at most {max(threads)} worker threads")


def orders():
    """The first batch of 20 million samples in 400,000 classes, stored in no order, once the labels are there."""
    count, rng = 20_000_000, np.random.default_rng(0)
    labels, amounts = rng.integers(400_000, size=count).astype(np.float32), rng.integers(1, 999, count)
    reader = aioiter.ArrayReader(np.broadcast_to(np.int8(0), count)).with_labels(labels)
    halves = aioiter.concat([reader.select(slice(count // 2)), reader.select(slice(count // 2, None))])
    for name, source, shuffle in [
        ("weighted", reader, aioiter.WeightedShuffle(amounts)),
        ("balanced", reader, aioiter.WeightedShuffle("balanced")),
        ("groups", reader, aioiter.GroupShuffle(4)),
        ("lengths", reader, aioiter.LengthShuffle(amounts)),
        ("mix", halves, aioiter.MixShuffle([0.7, 0.3])),
        ("function", reader, lambda count, seed, epoch: np.arange(count)),
    ]:
        seconds = []
        tracemalloc.start()
        for _ in range(3):
            with aioiter.Batcher(source, 256, shuffle=shuffle) as batcher:
                started = time.perf_counter()
                next(batcher)
                seconds.append(time.perf_counter() - started)
            time.sleep(0.2)
        print(
            f"{name}: {statistics.median(seconds):.2f} s, "
            f"{tracemalloc.get_traced_memory()[1] / count:.0f} bytes a sample"
        )
        tracemalloc.stop()


def views():
    """A shuffled view of views beside its parent, in turns, locally and on filer."""

    def rate(link, is_view):
        with contextlib.nullcontext() if link is None else SlowMount(DATA, **link) as mount:
            reader = aioiter.RecordReader((mount.path if mount else DATA) / "faces.rec")
            if is_view:
                joined = aioiter.concat(reader.split([0.5, 0.5]))
                reader = joined.with_labels(np.arange(100_000)).select(slice(None, None, -1))
            started = time.perf_counter()
            return sum(len(batch.index) for batch in aioiter.Batcher(reader, 256, shuffle=True)) / (
                time.perf_counter() - started
            )

    for place, link, rounds in ("local", None, 9), ("filer", FILER, 3):
        parent, view = np.median([[rate(link, is_view) for is_view in (False, True)] for _ in range(rounds)], axis=0)
        print(f"{place}: parent {parent:,.0f} a second, view {view:,.0f}, which is {view / parent:.0%}")


def _counted(sample, rng):
    return sample._replace(data=np.array(in_python(sample.data), np.int32))


def workers():
    """The rate by number of workers, in turns, for 2 s after the first batch."""

    def rate(name, count, **options):
        reader = aioiter.RecordReader(DATA / f"{name}.rec")
        with aioiter.Batcher(reader, 64, shuffle=True, workers=count, **options) as batcher:
            batches = (batch for _ in itertools.count() for batch in batcher)
            next(batches)
            started, samples = time.perf_counter(), 0
            while time.perf_counter() - started < 2:
                samples += len(next(batches).index)
            return samples / (time.perf_counter() - started)

    counts, decode = [2**power for power in range(os.cpu_count().bit_length() + 1)], {"mirror": True, "mean": 9}
    for title, name, options in [
        ("faces", "faces", {"transform": DecodeImage(112, **decode)}),
        ("photos", "photos", {"transform": DecodeImage(224, crop="random_resized", **decode)}),
        ("python on threads", "faces", {"transform": _counted}),
        ("python in processes", "faces", {"transform": _counted, "processes": True}),
    ]:
        rates = np.median([[rate(name, count, **options) for count in counts] for _ in range(3)], axis=0)
        print(title, *(f"{count}: {each:,.0f}" for count, each in zip(counts, rates, strict=True)), sep=", ")


if __name__ == "__main__":
    for name in sys.argv[1:] or [
        "service",
        "memory",
        "commands",
        "ranks",
        "pages",
        "crowd",
        "orders",
        "views",
        "workers",
    ]:
        with ProcessPoolExecutor(1) as process:  # so that one's peak memory is not the next one's
            process.submit(globals()[name]).result()
