"""How to read a store, and so how large a job is."""

from __future__ import annotations

from dataclasses import dataclass, replace

# A read makes many NumPy calls, however few its records, and most must win the GIL back. Large jobs spread that cost.
_LOCAL_RECORDS_BYTES = 16 << 20


@dataclass(frozen=True)
class ReadPlan:
    """How a reader uses its storage. It is decided once, when the reader opens, and `ReadOptions` can override it.

    Attributes:
        method: "local" copies from the page cache. "hints" tells the kernel of many reads at once. "threads" gives each
            read a thread. "streams" reads long runs, each through a descriptor of its own. "requests" uses HTTP.
            "memory" reads no storage.
        concurrency: The most threads or requests that read at once.
        jobs: How many groups of batches are read at once.
        job_bytes: The size of such a group.
        request_bytes: Longer runs of neighbouring records are cut into reads of this size.
        gap_bytes: Where wanted records lie close together, gaps up to this size are read through.
        slow_seeks: Whether scattered reads are far slower than a plain loop over the file.
        seek_bytes: About how much the link could move in the time that one scattered read costs.
        local_copy: Whether a shuffle has begun to copy the files to the local disk, and reads from there.
    """

    method: str
    concurrency: int = 1
    jobs: int = 2  # One thread copies without the GIL while the other holds it.
    job_bytes: int = 4 << 20
    request_bytes: int = 1 << 20
    gap_bytes: int = 4096
    slow_seeks: bool = False
    seek_bytes: int = 0
    local_copy: bool = False

    @property
    def has_latency(self) -> bool:
        """Whether reading mostly waits, so that it needs many threads, and not a few that share the CPU."""
        return self.method not in ("local", "memory")

    def jobs_of(self, nbytes: int) -> int:
        """How many jobs of `nbytes` to run at once. Where seeks are slow, small ones must go one after another."""
        return 1 if self.slow_seeks and nbytes < self.request_bytes // 8 else self.jobs


IN_MEMORY = ReadPlan("memory")


def for_records(plan: ReadPlan) -> ReadPlan:
    """Enlarge the jobs of a local plan, to suit many small reads. A plan for storage with latency stays as it is."""
    return plan if plan.has_latency else replace(plan, job_bytes=max(plan.job_bytes, _LOCAL_RECORDS_BYTES))


def samples_in_job(plan: ReadPlan, sample_bytes: int, most: int) -> int:
    return max(min(plan.job_bytes // max(sample_bytes, 1), most), 1)
