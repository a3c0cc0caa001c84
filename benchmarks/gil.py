#!/usr/bin/env python3
"""Measure with `py-spy record --gil` how long each sample holds the GIL, and where.

    gil.py JOB ... --python PYTHON [PYTHON ...] [--rounds 3] [--functions 0]

Several Pythons, such as those of two releases, run in turns. This needs py-spy, and the data from `setup`.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections import Counter

from race import DATA, HERE

SECONDS, SAMPLES_A_SECOND = 6, 250


def profile(python: str, job: str) -> tuple[float, Counter]:
    """The job's rate, and each function's microseconds under the GIL for one sample."""
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = ["py-spy", "record", "--gil", "--nonblocking", "-F", "-f", "raw", "-r", str(SAMPLES_A_SECOND)]
        loader = [python, HERE / "loaders/with_aioiter.py", job, DATA, str(SECONDS), "inf"]
        output = subprocess.run([*spy, "-o", stacks.name, "--", *loader], capture_output=True, text=True).stdout
        rate, functions = json.loads(re.search(r"\{.*\}", output)[0])["rate"], Counter()
        for line in stacks:
            stack, count = line.rsplit(" ", 1)
            if "importlib" not in stack:
                functions[stack.rpartition(";")[2]] += 1e6 * int(count) / SAMPLES_A_SECOND / SECONDS / rate
    return rate, functions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--python", nargs="+", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--functions", type=int, default=0, help="how many of the costliest to list")
    args = parser.parse_args()
    for job in args.jobs:
        rounds = [[profile(python, job) for python in args.python] for _ in range(args.rounds)]
        for python, runs in zip(args.python, zip(*rounds, strict=True), strict=True):
            rate = statistics.median(rate for rate, _ in runs)
            held = statistics.median(functions.total() for _, functions in runs)
            print(f"{job} on {python}: {rate:,.0f}/s, {held:.2f} us a sample, so at most {1e6 / held:,.0f}/s")
            for name, total in sum((functions for _, functions in runs), Counter()).most_common(args.functions):
                print(f"  {total / args.rounds:7.2f} {name}")


if __name__ == "__main__":
    main()
