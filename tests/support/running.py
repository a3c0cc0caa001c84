"""Run tests on both event loops and in real processes, and watch what they leave behind."""

import asyncio
import contextlib
import functools
import gc
import importlib.util
import inspect
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
import trio
from hypothesis import settings

from aioiter._threads.executor import executor

ROOT = Path(__file__).parent.parent.parent
CHECKED_RANK = Path(__file__).with_name("checked_rank.py")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc, fork or Linux's signals")


def need(module, extra):
    """Skip the test, or its whole file, unless this module is installed."""
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"it needs {module}: pip install -e '.[{extra}]'", allow_module_level=True)


def effort(*, quick, thorough):
    """A number for a long test, by Hypothesis's profile."""
    return thorough if settings.default is settings.get_profile("thorough") else quick


thorough_only = pytest.mark.skipif(
    effort(quick=True, thorough=False), reason="it is long: pass --hypothesis-profile=thorough"
)


def with_only_loopback(*arguments, **options):
    """Run Python in a network namespace, for libraries that look for outside addresses by themselves."""
    isolated = ["unshare", "-rn", "sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("it needs unshare, ip and the right to make a network namespace")
    return subprocess.run([*isolated, sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def run_isolated_tests(*paths):
    """Run the tests of these files that are marked `isolated`, which are otherwise left out."""
    arguments = "-m", "pytest", "-q", "-n0", "-m", "isolated", "-p", "no:cacheprovider", *paths
    done = with_only_loopback(*arguments, cwd=ROOT, env=os.environ | {"AIOITER_ONLY_LOOPBACK": "1"})
    assert not done.returncode, done.stdout
    if "SKIPPED" in done.stdout:
        pytest.skip("the others passed, but " + done.stdout[done.stdout.index("SKIPPED") :])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def torchrun(*arguments, ranks=2, **options):
    """A job on loopback. Whatever still runs at the end of the block is killed, with no chance to clean up."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launcher, f"--master-port={free_port()}", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, **options) as job:
        try:
            yield job
        finally:
            if job.poll() is None:
                # Each rank has a session of its own, so killing the launcher's group would miss it.
                children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
                for pid in job.pid, *map(int, children):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def output_of(started):
    """What a `torchrun` job prints. The job must succeed, and end by itself."""
    with started as job:
        output = job.communicate(timeout=200)[0]
    assert not job.returncode, output
    return output


def on_both_loops(test):
    """Run an async test under pytest-asyncio, and again under Trio."""

    @functools.wraps(test)
    async def run(loop_name, **arguments):
        bound = functools.partial(test, **arguments)
        await (bound() if loop_name == "asyncio" else asyncio.to_thread(trio.run, bound))

    own = inspect.Parameter("loop_name", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([own, *inspect.signature(test).parameters.values()])
    return pytest.mark.asyncio(pytest.mark.parametrize("loop_name", ["asyncio", "trio"])(run))


def python(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )
    assert not (check and done.returncode), done.stderr
    return done


def script(code, *arguments, **options):
    return python("-c", textwrap.dedent(code), *arguments, **options)


def started_script(code, *arguments, **options):
    command = [sys.executable, "-uc", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "aioiter"]


def wait_until_quiet():
    gc.collect()
    wait_for_jobs()


def wait_for_jobs():
    """Wait until no job is running. Idle threads stay for a while longer."""
    pools = executor().reading, executor().waiting, executor().transforming
    for _ in range(2):  # One job may hand over to another.
        time.sleep(0.01)
        eventually(lambda: not any(pool.scheduler.running for pool in pools))


def open_files(folder):
    links = []
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # It has been closed since the listing.
            links.append(os.readlink(f"/proc/self/fd/{number}"))
    return [link for link in links if link.startswith(str(folder))]


def indices(batches):
    return [batch.index.tolist() for batch in batches]


def real_labels(batches):
    return [int(label) for batch in batches for label in batch.label[0][: len(batch.index) - batch.pad]]


def until_error(items, kind):
    """What came before the error, and the error."""
    before = []
    with pytest.raises(kind) as caught:
        for item in items:
            before.append(item)
    return before, caught.value
