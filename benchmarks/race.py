#!/usr/bin/env python3
"""Race aioiter against its peers, in turns, and print the medians.

    race.py [RACE ...] [--python PATH_OF_A_PYTHON_WITH_AIOITER] [--rounds 3] [--only NAME ...] [--save FILE]

Run `setup` first. Without --python only the peers run. Each peer has the best settings found
for it, and all run with glibc keeping freed memory, which helps most of them; aioiter has
its defaults and no such help.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.append(str(HERE.parent))
from tests.support.realmount import RealMount  # noqa: E402
from tests.support.slowmount import SlowMount  # noqa: E402
from tests.support.slowstore import SlowStore  # noqa: E402

HOME = Path(os.environ.get("RACE_HOME", Path.home() / ".cache/aioiter-race"))
DATA = HOME / "data"
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "2000000000"}
OURS = ("aioiter", "bare", "hints")
LOCAL = ["mxnet", "dali", "torch", "grain", "spdl", "aioiter"]
FILER, BUCKET = {}, {"latency_ms": 30, "queue": 16}
ENVIRONMENTS = {"mxnet": "mxnet", "dali": "dali", "tf": "shards", "obstore": "shards"}  # The others are in "peers".
ENVIRONMENTS |= {"datasets": "text", "litdata": "text", "pyarrow": "text"}
ON_MOUNTS = ["plain", "aioiter:plain", "aioiter:block", "aioiter:large", "aioiter:cold:cache={}", "aioiter"]
IN_ORDER = ["plain", *(f"aioiter:{way}" for way in ("samples", "scan", "stream", "mx", "mx-keys", "one-by-one"))]


class Race(NamedTuple):
    job: str
    seconds: float
    loaders: list[str]  # "name" or "name:option:option"
    mount: dict | str | None = None  # A simulated link, a real daemon, or "store" for S3.
    samples: float = float("inf")  # on a mount, a second epoch would come from the page cache


RACES = {
    "idx": Race("idx", 10, ["mxnet", "torch", "aioiter"], samples=600_000),
    "records": Race("records", 3, [*LOCAL, "aiofiles", "aioiter:ticker"]),
    "faces": Race("faces", 4, [*LOCAL, "bare", "aioiter:ticker"]),
    "photos": Race("photos", 4, [*LOCAL, "bare", "aioiter:ticker"]),
    "huge": Race("huge", 0, ["mxnet", "dali", "aioiter", "aioiter:ticker"]),
    "filer": Race(
        "records",
        10,
        ["mxnet", "dali:read", "torch:64", "grain:56", "spdl:256", "aiofiles:32", "hints", "aioiter"],
        FILER,
        95_000,
    ),
    "filer-other": Race("records", 10, ["aioiter:plain", "aioiter:scan", "aioiter:threads"], FILER, 95_000),
    "filer-tenth": Race("records", 10, ["aioiter"], FILER, 10_000),
    "filer-direct": Race("records", 10, ["aioiter", "aioiter:plain", "aioiter:block"], {"direct_io": True}, 95_000),
    "bucket": Race("records", 10, ["dali:read", "grain:64", "aioiter:block"], BUCKET, 95_000),
    # Two runs of a round share a cache, so the first finds it cold and the second warm.
    "bucket-cache": Race("records", 60, ["aioiter:cold:cache={}", "aioiter:warm:cache={}", "aioiter"], BUCKET, 99_999),
    **{
        daemon: Race("records", 10, ON_MOUNTS, daemon, 95_000)
        for daemon in ("rclone", "s3fs", "sshfs", "rclone-cached")
    },
    **{f"{daemon}-in-order": Race("records", 4, IN_ORDER, daemon, 95_000) for daemon in ("rclone", "s3fs", "sshfs")},
    "python": Race("python", 5, ["torch", "aioiter:threads", "aioiter"]),
    "tfrecord": Race("tfrecord", 3, ["tf", "dali", "aioiter"]),
    "dataset": Race("dataset", 5, ["torch", "aioiter"]),
    "parquet": Race("parquet", 5, ["datasets", "litdata", "aioiter:block", "aioiter"]),
    "table": Race("table", 10, ["pyarrow", "aioiter:block", "aioiter"]),
    "jsonl": Race("jsonl", 5, ["datasets", "torch:0", "torch", "aioiter"]),
    "tokens": Race("tokens", 3, ["torch", "aioiter"]),
    "store-parquet": Race("store-parquet", 10, ["datasets", "aioiter"], "store", 95_000),
    "tar": Race("tar", 3, ["webdataset", "dali", "aioiter"]),
    # DALI reads s3:// one request at a time, and needs over a minute for its first batch.
    "store": Race("store", 10, ["webdataset", "obstore", "aioiter", "aioiter:tar", "aioiter:tfrecord"], "store"),
    "store-exact": Race("store-exact", 10, ["aioiter:cold:cache={}", "aioiter"], "store", 95_000),
    "store-small": Race("store-small", 10, ["webdataset", "obstore", "aioiter"], "store"),
}
COLUMNS = {
    "rate": ("samples/s", ",.0f"),
    "first_s": ("first batch s", ".2f"),
    "classes": ("classes/batch", ".0f"),
    "rss_mb": ("memory MB", ".0f"),
    "own_mb": ("unmapped MB", ".0f"),
    "moved_mb": ("moved MB", ".1f"),
    "lag_p99_ms": ("lag p99 ms", ".1f"),
    "lag_worst_ms": ("worst ms", ".1f"),
}


def storage(mount: dict | str | None) -> contextlib.AbstractContextManager:
    if isinstance(mount, str):
        return SlowStore(DATA) if mount == "store" else RealMount(DATA, mount)
    return contextlib.nullcontext() if mount is None else SlowMount(DATA, **mount)


def run_once(race: Race, loader: str, python: str | None, scratch: str) -> dict[str, float]:
    name, *options = loader.format(scratch).split(":")
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if name != "aioiter":
        environment |= KEEP_MEMORY
    if name not in OURS:
        python = str(HOME / ENVIRONMENTS.get(name, "peers") / "bin/python")
    with storage(race.mount) as link, tempfile.TemporaryDirectory() as environment["TMPDIR"]:
        folder = link.url if race.mount == "store" else link.path if link else DATA
        environment |= link.environment if race.mount == "store" else {}
        command = [
            python,
            HERE / f"loaders/with_{name}.py",
            race.job,
            folder,
            str(race.seconds),
            str(race.samples),
            *options,
        ]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        moved = {"moved_mb": link.counters()["bytes"] / 1e6} if link and race.mount != "sshfs" else {}
    if done.returncode:
        sys.exit(f"{loader} failed on {race.job}: {done.stderr.strip()[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1]) | moved


def run(race: Race, python: str | None, rounds: int, only: list[str] | None) -> dict[str, dict[str, float]]:
    loaders = [each for each in race.loaders if not only or each in only or each.split(":")[0] in only]
    loaders = [each for each in loaders if python or not each.startswith(OURS)]
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            runs.append({loader: run_once(race, loader, python, scratch) for loader in loaders})
    return {
        loader: {figure: statistics.median(each[loader][figure] for each in runs) for figure in first}
        for loader, first in runs[0].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("races", nargs="*", default=list(RACES), metavar="RACE", help=", ".join(RACES))
    parser.add_argument("--python")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--save", type=Path, help="a JSON file of results to update")
    args = parser.parse_args()
    subprocess.run(["cat", *DATA.iterdir()], stdout=subprocess.DEVNULL, check=True)  # This warms the page cache.
    for race in args.races:
        results = run(RACES[race], args.python, args.rounds, args.only)
        if args.save:
            saved = json.loads(args.save.read_text()) if args.save.exists() else {}
            saved[race] = saved.get(race, {}) | {name.removesuffix(":cache={}"): got for name, got in results.items()}
            args.save.write_text(json.dumps(saved, indent=1) + "\n")
        columns = {name: column for name, column in COLUMNS.items() if any(name in got for got in results.values())}
        print(f"\n{race:22}" + "".join(f"{title:>15}" for title, _ in columns.values()))
        for loader, got in results.items():
            cells = (format(got[name], form) if name in got else "" for name, (_, form) in columns.items())
            print(f"  {loader.removesuffix(':cache={}'):20}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
