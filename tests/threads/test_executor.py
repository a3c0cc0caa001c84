import threading

import anyio
import pytest

from aioiter._core.cancel import NEVER_CANCELLED, Cancelled
from aioiter._threads import cores
from aioiter._threads.bridge import LoopCalls, wait_for
from aioiter._threads.executor import JobQueue, OneThread, Pool
from aioiter._threads.future import Future
from aioiter._threads.parallel import parallel_map
from tests.support.running import on_both_loops


def test_a_job_waits_for_the_futures_that_it_needs():
    queue, needed, order = JobQueue(Pool(1), 1), Future(), []
    late = queue.submit(lambda cancel: order.append("late"), after=[needed])
    queue.submit(lambda cancel: order.append("early")).result()
    needed.set_result(None)
    late.result()
    assert order == ["early", "late"]


def test_closing_tells_the_running_job_and_drops_the_others():
    queue, began, release, seen = JobQueue(Pool(1), 1), threading.Event(), threading.Event(), Future()

    def running(cancel):
        began.set()
        release.wait()
        seen.set_result(cancel.cancelled)

    futures = [queue.submit(running), queue.submit(pytest.fail)]
    began.wait()
    queue.close()
    for future in *futures, queue.submit(pytest.fail):
        with pytest.raises(Cancelled):
            future.result()
    release.set()
    assert seen.result()


def test_one_thread_is_always_the_same():
    queue = OneThread()
    assert len({queue.submit(lambda cancel: threading.get_ident()).result() for _ in range(50)}) == 1


def test_a_thread_that_cannot_start_is_an_error_and_the_queue_recovers(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    queue = JobQueue(Pool(1), 1)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="cannot start a thread"):
            queue.submit(lambda cancel: 1).result()
    assert queue.submit(lambda cancel: 2).result() == 2


def test_parallel_map_uses_its_threads_and_raises_the_first_error():
    together = threading.Barrier(4, timeout=20)

    def step(number):
        together.wait()
        if number:
            raise ValueError(number)

    with pytest.raises(ValueError, match="1"):
        parallel_map(step, 4, JobQueue(Pool(8), 8), 4, NEVER_CANCELLED)


@on_both_loops
async def test_a_worker_has_async_code_run_by_its_caller_out_of_a_cancellations_reach():
    loop, attempts = LoopCalls(), []

    async def answer():
        attempts.append(threading.get_ident())
        scope.cancel()
        await anyio.lowlevel.checkpoint()
        return 7

    future = JobQueue(Pool(1), 1, None, loop).submit(lambda cancel: cancel.event_loop.start(answer).result())
    with anyio.CancelScope() as scope:
        await loop.serve_until(future)
    await loop.serve_until(future)
    await wait_for(future)
    assert (future.result(), attempts) == (7, [threading.get_ident()])


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b\n", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        (
            "3:cpu,cpuacct:/\n2:memory:/\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, float("inf")),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quota):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cgroup_quota(tmp_path / "cgroup", tmp_path) == quota


@pytest.mark.parametrize(
    ("own", "quota", "ranks", "usable"), [(64, 99, "1", 64), (64, 99, "8", 8), (8, 99, "8", 8), (64, 16, "8", 2)]
)
def test_ranks_share_the_cores_and_the_quota(monkeypatch, own, quota, ranks, usable):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(own), raising=False)
    monkeypatch.setattr(cores, "_QUOTA", quota)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert cores.usable_cores() == usable


def test_jobs_that_wait_start_in_order_whichever_wait_ends_first():
    queue, started = JobQueue(Pool(1), 1), []
    needed = [Future() for _ in range(3000)]
    jobs = [queue.submit(lambda at, cancel: started.append(at), at, after=[each]) for at, each in enumerate(needed)]
    jobs[0].cancel()
    for each in reversed(needed[1:]):
        each.set_result(None)
    jobs[-1].result()
    assert started == list(range(1, 3000))
