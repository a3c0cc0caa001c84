"""JAX runs in processes of its own, since its threads make a later fork unsafe."""

import os

import numpy as np

import aioiter
from tests.support.running import ROOT, free_port, linux_only, need, script, started_script

need("jax", "frameworks")


def test_batches_that_jax_holds_are_never_overwritten():
    code = """
        import aioiter, jax, numpy as np
        data = np.arange(4096, dtype=np.float32)[:, None].repeat(1024, 1)
        reader = aioiter.ArrayReader({"a": data, "b": -data}, np.arange(4096))
        held = [jax.device_put(tuple(batch)) for batch in aioiter.Batcher(reader, 64, shuffle=True)]
        check = jax.jit(lambda data, label: ((data["a"] - data["b"]) == 2 * label[:, None]).all())
        print(all(check(*batch) for batch in held), len(held))
    """
    assert script(code).stdout == "True 64\n"


@linux_only
def test_the_example_on_two_hosts_learns_what_it_does_on_one(tmp_path):
    labels = np.arange(512, dtype=np.uint8) % 10
    aioiter.write_idx(tmp_path / "images", 255 * np.eye(10, dtype=np.uint8)[labels])
    aioiter.write_idx(tmp_path / "labels", labels)
    code = """
        import runpy, sys, jax
        address, hosts, host, *sys.argv = sys.argv[1:]
        jax.distributed.initialize(address, int(hosts), int(host), coordinator_bind_address=address)
        runpy.run_path(sys.argv[0], run_name="__main__")
    """

    def last_lines(hosts):
        address, files = f"127.0.0.1:{free_port()}", (ROOT / "examples/train_jax.py", "images", "labels")
        direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        jobs = [started_script(code, address, hosts, host, *files, cwd=tmp_path, env=direct) for host in range(hosts)]
        return [job.communicate(timeout=120)[0].splitlines()[-1] for job in jobs]

    (alone,) = last_lines(1)
    assert last_lines(2) == [alone] * 2 and float(alone.split()[-1]) < 1.5
