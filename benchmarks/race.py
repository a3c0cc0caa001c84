#!/usr/bin/env python3
"""Race aioiter against its peers, in turns, and print the medians.

    race.py [JOB ...] [--python PATH_OF_A_PYTHON_WITH_AIOITER] [--rounds 3] [--only NAME ...]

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
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parent / "tests/support"))
from slowmount import SlowMount  # noqa: E402

HOME = Path(os.environ.get("RACE_HOME", Path.home() / ".cache/aioiter-race"))
DATA = HOME / "data"
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "2000000000"}
IMAGE_LOADERS = ["mxnet", "dali", "torch", "grain", "spdl", "aioiter"]

# Where a run stops early. Ten epochs is a usual MNIST run; on a mount, a second epoch would come
# from the page cache.
SAMPLES = {"idx": 600_000, "filer": 95_000, "bucket": 95_000}

# name: (job, seconds, mount settings, loaders as "name" or "name:option")
RACES = {
    "idx": ("idx", 10, None, ["mxnet", "torch", "aioiter"]),
    "records": ("records", 3, None, [*IMAGE_LOADERS, "aiofiles"]),
    "faces": ("faces", 4, None, IMAGE_LOADERS),
    "photos": ("photos", 4, None, IMAGE_LOADERS),
    "huge": ("huge", 0, None, ["mxnet", "dali", "aioiter"]),
    "filer": ("records", 10, {}, ["mxnet", "dali:read", "torch:64", "grain:64", "spdl:256", "aiofiles:32", "aioiter"]),
    "bucket": ("records", 10, {"latency_ms": 30, "queue": 16}, ["dali:read", "grain:64", "aioiter:block"]),
}


def run_once(race: str, loader: str, python: str | None) -> dict[str, float]:
    job, seconds, mount_settings, _ = RACES[race]
    name, *options = loader.split(":")
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if name != "aioiter":
        python = str(HOME / (name if name in ("mxnet", "dali") else "peers") / "bin/python")
        environment |= KEEP_MEMORY
    with contextlib.ExitStack() as stack:
        folder, samples = DATA, str(SAMPLES.get(race, "inf"))
        if mount_settings is not None:
            folder = stack.enter_context(SlowMount(DATA, **mount_settings)).path
        command = [python, HERE / f"loaders/with_{name}.py", job, folder, str(seconds), samples, *options]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    if done.returncode:
        sys.exit(f"{loader} failed on {race}: {done.stderr.strip()[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def run(race: str, python: str | None, rounds: int, only: list[str] | None = None) -> dict[str, dict[str, float]]:
    loaders = [each for each in RACES[race][3] if not only or each.split(":")[0] in only]
    loaders = [each for each in loaders if python or not each.startswith("aioiter")]
    subprocess.run(["cat", *DATA.iterdir()], stdout=subprocess.DEVNULL, check=True)  # warm the page cache
    runs = [{loader: run_once(race, loader, python) for loader in loaders} for _ in range(rounds)]
    return {
        loader: {figure: statistics.median(each[loader][figure] for each in runs) for figure in first}
        for loader, first in runs[0].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("races", nargs="*", default=list(RACES), metavar="JOB", help=", ".join(RACES))
    parser.add_argument("--python")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+")
    args = parser.parse_args()
    for race in args.races:
        print(f"\n{race:16}{'samples/s':>12}{'first batch s':>15}{'classes/batch':>15}{'memory MB':>11}")
        for loader, got in run(race, args.python, args.rounds, args.only).items():
            print(
                f"  {loader:14}{got['rate']:12,.0f}{got['first_s']:15.2f}{got['classes']:15.0f}{got['rss_mb']:11.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
