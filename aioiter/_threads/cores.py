"""How many cores this process may keep busy."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath

# The launchers of PyTorch, Open MPI, MPICH and Slurm say in these how many ranks share the machine.
_LOCAL_RANKS = "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"


def cgroup_quota(memberships: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """The tightest CPU quota of this process's cgroup and its ancestors, in cores. See cgroups(7)."""
    quota = math.inf
    with contextlib.suppress(OSError):
        for line in memberships.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = PurePosixPath(path.lstrip("/"))
            for folder in group, *group.parents:
                with contextlib.suppress(OSError, ValueError):  # With no quota, version 2 says "max" and version 1, -1.
                    words = " ".join((root / controllers / folder / name).read_text() for name in names).split()
                    allowed, period = map(int, words)
                    if allowed > 0:
                        quota = min(quota, allowed / period)
    return quota


_QUOTA = cgroup_quota()  # This is read on import, since constructors do no I/O.


def local_ranks() -> int:
    """How many ranks share this machine."""
    for name in _LOCAL_RANKS:
        text = os.environ.get(name, "")
        if text.isdecimal():
            return max(int(text), 1)
    return 1


def usable_cores() -> int:
    """This process's share of the machine's cores and of its quota, within its affinity mask."""
    machine = os.cpu_count() or 1
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = local_ranks()
    is_pinned = own * ranks <= machine  # The launcher has given each rank cores of its own.
    return max(math.ceil(min(own if is_pinned else own / ranks, _QUOTA / ranks)), 1)


def seconds_behind_the_gil(seconds: float, thread_cpu: float, process_cpu: float) -> float:
    """An estimate of how long a thread waited for the GIL: it stood still while its process used just one core."""
    is_one_core = 0.8 * seconds < process_cpu < 1.35 * seconds
    return max(seconds - thread_cpu, 0) if is_one_core and _has_several_cores() else 0


@functools.cache
def _has_several_cores() -> bool:
    return usable_cores() > 1
