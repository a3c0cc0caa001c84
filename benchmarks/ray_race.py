"""Race `aioiter.ray.read` against Ray's own readers on the faces' shards, in turns, on one node.

Run `setup` first. This needs aioiter[ray,test], and tensorflow-cpu and webdataset for Ray's readers.
Ray looks for outside addresses, so the race moves itself into a network namespace that has only loopback.
"""

import logging
import os
import socket
import statistics
import subprocess
import sys
import time

from race import DATA

ROUNDS, FACES = 3, 100_000


def loaders(kind):
    """Functions that give a data set of each face's bytes and label. None decodes an image."""
    import ray.data

    import aioiter.ray

    shards = sorted(map(str, DATA.glob(f"faces-*.{kind}")))
    if kind == "tar":
        return {
            "Ray": lambda: ray.data.read_webdataset(shards, decoder=None),
            "aioiter": lambda: aioiter.ray.read(aioiter.TarReader(shards, data="jpg", label="cls")),
        }
    names = {"data": "image/encoded", "label": "image/class/label"}
    return {
        "Ray": lambda: ray.data.read_tfrecords(shards),
        "aioiter": lambda: aioiter.ray.read(aioiter.TFRecordReader(shards, **names)),
    }


def rate(load):
    """Rows a second, from naming the files until all blocks are in the object store."""
    started = time.perf_counter()
    assert load().materialize().count() == FACES
    return FACES / (time.perf_counter() - started)


def main():
    import ray

    ray.init(include_dashboard=False, object_store_memory=4 << 30, _node_ip_address="127.0.0.1", log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    for kind in "tar", "tfrecord":
        # The first round starts the workers and warms the page cache, and is left out.
        _, *rounds = [{name: rate(load) for name, load in loaders(kind).items()} for _ in range(1 + ROUNDS)]
        print(kind, *(f"{name} {statistics.median(each[name] for each in rounds):,.0f}/s" for name in rounds[0]))


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        main()
    else:
        isolated = ["unshare", "-rn", "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "-"]
        environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
        sys.exit(subprocess.run([*isolated, sys.executable, __file__], env=environment).returncode)
