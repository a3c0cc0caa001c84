"""Time one loader on one job: `python with_NAME.py JOB DATA_DIR SECONDS SAMPLES [OPTION]` prints JSON."""

import json
import multiprocessing
import os
import sys
import time

MEAN, STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
EXTRA_FIGURES = {}  # a loader may add functions that give figures of its own


def shards(data, name, suffix):
    return [f"{data}/{name}-{shard:03}.{suffix}" for shard in range(8)]


def in_python(content):
    """A transform that holds the GIL for about 0.2 ms, as tokenisers and hand-written augmenters do."""
    counts = [0] * 256
    for byte in content[:4096] * 2:
        counts[byte] += 1
    return counts


def memory_mb(figure):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(figure)) // 1024


def main(jobs):
    """A job takes (data_dir, *options) and yields each batch's labels, epoch after epoch.

    `rate` is samples a second from the job's first line, so opening counts. `classes` is the mean
    number of distinct labels in the first batches: the files are sorted by class, so it shows
    how well a loader shuffles. `rss_mb` is the growth of this process alone, and `own_mb`
    is what it holds at the end, apart from the files that it maps.
    """
    name, data, seconds, samples, *options = sys.argv[1:]
    before, start = memory_mb("VmHWM"), time.perf_counter()
    count, first, classes = 0, None, []
    for labels in jobs[name](data, *options):
        elapsed = time.perf_counter() - start
        count, first = count + len(labels), first or elapsed
        if len(classes) < 20:
            classes.append(len({float(label) for label in labels}))
        if elapsed > float(seconds) or count > float(samples):
            break
    print(
        json.dumps(
            {
                "rate": round(count / elapsed),
                "first_s": round(first, 3),
                "classes": round(sum(classes) / len(classes)),
                "rss_mb": memory_mb("VmHWM") - before,
                "own_mb": memory_mb("RssAnon"),
            }
            | {name: figure() for name, figure in EXTRA_FIGURES.items()}
        ),
        flush=True,
    )
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)
