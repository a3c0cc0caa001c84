"""The figures that have no peer. Run `setup` first, and this with a Python that has aioiter[test].

measure.py [NAME ...], where a name is that of one of the MEASURES
"""

import asyncio
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import statistics
import struct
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
from race import BUCKET, DATA, FILER, SlowMount, SlowStore

import aioiter
from aioiter.image import DecodeImage


def _peak_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _first_batch(make_reader, **options):
    """The seconds, and the growth of the peak in bytes. It is measured in a new process."""

    def measure():
        Path("/proc/self/clear_refs").write_text("5")
        before, started = _peak_bytes(), time.perf_counter()
        next(aioiter.Batcher(make_reader(), 32, **options))
        ours.send((time.perf_counter() - started, _peak_bytes() - before))

    theirs, ours = multiprocessing.Pipe()
    (child := multiprocessing.get_context("fork").Process(target=measure)).start()
    child.join()
    if child.exitcode:
        raise RuntimeError("the measurement failed")
    return theirs.recv()


def packing():
    """The first shuffled batch of packed rows, from 100 million documents in Megatron's files."""
    count = 100_000_000
    with tempfile.TemporaryDirectory() as folder:
        lengths = np.random.default_rng(0).integers(1, 1000, count, np.int32)
        with open(f"{folder}/a.idx", "wb") as index:
            index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
            lengths.tofile(index)
            (2 * (lengths.cumsum(dtype=np.int64) - lengths)).tofile(index)
            np.arange(count + 1).tofile(index)
        with open(f"{folder}/a.bin", "wb") as tokens:
            tokens.truncate(2 * int(lengths.sum(dtype=np.int64)))
        del lengths
        seconds, peak = _first_batch(lambda: aioiter.TokenReader(f"{folder}/a.bin").pack(2048), shuffle=True)
    print(f"{seconds:.1f} s, {peak / count:.1f} bytes a document")


def rows():
    """Opening a billion rows, in 1,000 Parquet files."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"id": np.arange(1_000_000)}), f"{folder}/one", row_group_size=100_000)
        for number in range(1000):
            os.link(f"{folder}/one", f"{folder}/{number:04}.parquet")
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before, started = _peak_bytes(), time.perf_counter()
        count = len(aioiter.ParquetReader(f"{folder}/*.parquet"))
    print(f"{count:,} rows open in {time.perf_counter() - started:.1f} s and {(_peak_bytes() - before) / 1e6:.0f} MB")


def lookups():
    """`await reader.get(key)` among 10 million keys that are in no order."""
    keys = 3 * np.random.default_rng(0).permutation(10_000_000)

    async def main(reader):
        waits = []
        for key in keys[:1000].tolist():
            started = time.perf_counter()
            await reader.get(key)
            waits.append(time.perf_counter() - started)
        print(f"the first takes {waits[0]:.1f} s with the opening, and the median {1000 * np.median(waits):.2f} ms")

    with tempfile.TemporaryDirectory() as folder:
        with aioiter.RecordWriter(f"{folder}/one.rec") as writer:
            writer.write(b"data")
        record = Path(f"{folder}/one.rec").read_bytes()
        Path(f"{folder}/a.rec").write_bytes(record * len(keys))
        with open(f"{folder}/a.idx", "w") as index:
            index.writelines(f"{key}\t{at * len(record)}\n" for at, key in enumerate(keys.tolist()))
        asyncio.run(main(aioiter.RecordReader(f"{folder}/a.rec")))


def shards():
    """Large sets: the requests to open one in a bucket, its first batch, and the memory for each record."""
    faces = [(os.urandom(7000), at) for at in range(50)]
    with tempfile.TemporaryDirectory() as folder, SlowStore(folder) as store:
        os.environ |= store.environment
        kinds = {".tar": aioiter.TarReader, ".rec": aioiter.RecordReader, ".parquet": aioiter.ParquetReader}
        for suffix, manifest in itertools.product(kinds, (True, False)):
            _repeat_shard(Path(folder, name := f"few{suffix}{manifest}"), 1100, faces, suffix, manifest)
            with kinds[suffix](f"s3://data/{name}") as reader:
                reader[len(reader) // 2]
                print(f"1,100 shards of {suffix}, manifest={manifest}: {reader.statistics().requests:,} requests")
        documents = [np.arange(3500, dtype=np.uint16)] * 50
        kinds[".bin"] = lambda paths: aioiter.TokenReader(paths).pack(2048)
        for suffix in ".tar", ".parquet", ".bin":
            _repeat_shard(Path(folder, f"many{suffix}"), 10_000, documents if suffix == ".bin" else faces, suffix, True)
            opening = functools.partial(kinds[suffix], f"s3://data/many{suffix}/{{00000..09999}}{suffix}")
            for shuffle in False, aioiter.BlockShuffle():
                seconds = statistics.median(_first_batch(opening, shuffle=shuffle)[0] for _ in range(3))
                print(f"10,000 shards of {suffix}, shuffle={shuffle}: the first batch in {seconds:.1f} s")
        for manifest in True, False:
            path = Path(folder, f"long{manifest}")
            _repeat_shard(path, 1000, [(b"", at) for at in range(100_000)], ".rec", manifest)
            for shuffle in False, True:
                seconds, peak = _first_batch(functools.partial(aioiter.RecordReader, path), shuffle=shuffle)
                print(f"100 million records, {manifest=}, {shuffle=}: {seconds:.1f} s, {peak / 1e8:.1f} bytes a record")


def _repeat_shard(folder, count, samples, suffix, manifest):
    """A set whose shards are all links to one."""
    aioiter.write(samples, folder / f"%05d{suffix}")
    path = folder / f".aioiter/N{suffix}.manifest"
    stored = json.loads(path.read_text())
    for first in list(folder.glob("00000.*")):
        for number in range(1, count):
            os.link(first, folder / first.name.replace("00000", f"{number:05}"))
    stored["shards"] = [stored["shards"][0] | {"name": f"{number:05}{suffix}"} for number in range(count)]
    path.write_text(json.dumps(stored))
    if not manifest:
        path.unlink()


def memory():
    """Peak memory after each of ten epochs of photos."""
    decode = DecodeImage((224, 224), crop="random_resized", mirror=True)
    batcher, peaks = aioiter.Batcher(aioiter.RecordReader(DATA / "photos.rec"), 64, shuffle=True, transform=decode), []
    for _ in range(10):
        for _ in batcher:
            pass
        peaks.append(_peak_bytes() >> 20)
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


MEASURES = packing, rows, lookups, shards, memory, commands, ranks, pages, crowd, orders, views, workers

if __name__ == "__main__":
    by_name = {each.__name__: each for each in MEASURES}
    for name in sys.argv[1:] or by_name:
        with ProcessPoolExecutor(1) as process:  # One's peak memory must not be the next one's.
            process.submit(by_name[name]).result()
