"""The library's daemon threads, and the queues through which jobs reach them.

Submitting a job takes no lock and never waits for a thread to start, so it is safe on an event loop, in a finaliser
and under Ctrl-C. It only leaves a note for the manager thread, which wakes or starts a worker.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from aioiter._core.cancel import CancelToken, EventLoop
from aioiter._threads.at_work import AtWork
from aioiter._threads.cores import usable_cores
from aioiter._threads.forks import ProcessLocal, begin_generation
from aioiter._threads.future import Future
from aioiter._threads.scheduler import STUCK_SECONDS, Backlog, Job, Scheduler

T = TypeVar("T")

_IDLE_SECONDS = 2.0  # This is longer than most training steps, so that threads keep their scratch memory.
_TICK_SECONDS = 0.05


class Pool:
    """Threads for one kind of work. With `keeps_threads` they stay until `close`, and otherwise retire when idle."""

    def __init__(self, size: int, *, keeps_threads: bool = False) -> None:
        self.scheduler = Scheduler(size)
        self.keeps_threads = keeps_threads
        self.idle: list[SimpleQueue[Job]] = []  # The inbox of each idle thread.
        self.last_progress = time.monotonic()

    def close(self) -> None:
        self.keeps_threads = False


class _Executor:
    """The threads of one process."""

    def __init__(self) -> None:
        # Threads that compete for the GIL slow each other down, so fast storage gets few, and slow storage many.
        self.reading = Pool(min(max(usable_cores(), 2), 4))
        self.waiting = Pool(256)
        self.transforming = Pool(max(usable_cores(), 4))
        self._lock = threading.Lock()
        self._notes: SimpleQueue[tuple[Pool, Backlog]] = SimpleQueue()
        self._has_manager = False
        self.at_work = AtWork()

    def notify(self, pool: Pool, backlog: Backlog) -> None:
        self._notes.put((pool, backlog))
        if not self._has_manager:
            try:
                self._has_manager = True
                _thread.start_new_thread(self._manage, ())  # `Thread.start` would wait for the new thread to run.
            except BaseException:
                self._has_manager = False
                raise

    def _manage(self) -> None:
        pools: set[Pool] = set()  # Those with jobs that wait for a thread.
        last_tick, last_cpu = time.monotonic(), time.process_time()
        while True:
            was_busy = bool(pools)
            if not self._take_notes(pools):
                self._has_manager = False
                if self._notes.empty():  # Otherwise a note came just now, and its sender started no manager.
                    return
                self._has_manager = True
            now = time.monotonic()
            if not was_busy or now - last_tick >= _TICK_SECONDS:
                cpu = time.process_time()
                is_idle = was_busy and cpu - last_cpu < (now - last_tick) / 4
                last_tick, last_cpu = now, cpu
                with self._lock:
                    for pool in pools:
                        pool.scheduler.make_room(now, process_is_idle=is_idle)
            for pool in pools:
                while self._start_one(pool):
                    pass
            pools = {pool for pool in pools if pool.scheduler.has_waiting}

    def _take_notes(self, pools: set[Pool]) -> bool:
        """Wait for notes, or for the next tick. False means that there has been nothing to do for a while."""
        with contextlib.suppress(Empty):
            pool, backlog = self._notes.get(timeout=_TICK_SECONDS if pools else _IDLE_SECONDS)
            while True:
                pools.add(pool)
                with self._lock:
                    pool.scheduler.notice(backlog)
                pool, backlog = self._notes.get_nowait()
        return bool(pools)

    def _start_one(self, pool: Pool) -> bool:
        with self._lock:
            if (job := pool.scheduler.start_next(time.monotonic())) is None:
                return False
            self.at_work.expect()
            if pool.idle:
                pool.idle.pop().put(job)
                return True
        inbox: SimpleQueue[Job] = SimpleQueue()
        inbox.put(job)
        try:
            threading.Thread(target=self._work, args=(pool, inbox), name="aioiter", daemon=True).start()
        except (RuntimeError, MemoryError) as error:
            self.at_work.cancel_expectation()
            with self._lock:
                job.backlog.jobs.appendleft(job)
                pool.scheduler.finish(job)
                is_hopeless = not pool.scheduler.running or time.monotonic() - pool.last_progress > STUCK_SECONDS
            if is_hopeless:  # Otherwise one of the threads that there are will take the job.
                job.future.set_exception(RuntimeError(f"aioiter cannot start a thread: {error}"))
            return is_hopeless
        return True

    def _work(self, pool: Pool, inbox: SimpleQueue[Job]) -> None:
        while job := self._wait_for_job(pool, inbox):
            with self.at_work as running:  # This lasts until the thread has let go of all that its jobs held.
                while job is not None:
                    running.may_stop = not job.backlog.is_clean_up
                    job.run()
                    with self._lock:
                        pool.last_progress = time.monotonic()
                        pool.scheduler.finish(job)
                        finished = job
                        backlog = job.backlog
                        job = pool.scheduler.start_next(pool.last_progress)
                        if job is None:
                            pool.idle.append(inbox)
                    del finished  # This may run finalisers, so it is outside the lock.
                    if backlog.jobs and backlog.running < backlog.limit:  # Another queue took the turn.
                        with contextlib.suppress(RuntimeError):
                            self.notify(pool, backlog)
                    del backlog

    def _wait_for_job(self, pool: Pool, inbox: SimpleQueue[Job]) -> Job | None:
        while True:
            with contextlib.suppress(Empty):
                return inbox.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if inbox in pool.idle and not pool.keeps_threads:
                    pool.idle.remove(inbox)
                    return None


executor = ProcessLocal(_Executor)
_exiting = False


def is_exiting() -> bool:
    return _exiting


@atexit.register
def _prepare_for_exit() -> None:
    """From now on jobs run on the thread that submits them, as other threads may be stopped at any moment."""
    global _exiting
    at_work = executor().at_work
    _exiting = True
    begin_generation()
    for queue in list(_queues.copy()):
        if (alive := queue()) is not None:
            alive.close()
    at_work.stop()


_queues: set[weakref.ref[JobQueue]] = set()


class JobQueue:
    """Jobs that start in order, at most `limit` at a time. It belongs to the process that made it.

    Queues that use the same data share a `name`. Their jobs may have async code run on `event_loop`.
    """

    def __init__(self, pool: Pool, limit: int, name: Hashable = None, event_loop: EventLoop | None = None) -> None:
        self._pool, self._event_loop = pool, event_loop
        self._backlog = Backlog(limit, object() if name is None else name)
        self._unfinished: set[Future[Any]] = set()
        self._closed = False
        self._held: deque[tuple[Job, Sequence[Future[Any]]]] = deque()  # Jobs that wait for other futures.
        self._releasing = threading.Lock()  # It is never waited for.
        _queues.add(weakref.ref(self, _queues.discard))

    @property
    def limit(self) -> int:
        return self._backlog.limit

    def submit(self, function: Callable[..., T], *arguments: Any, after: Sequence[Future[Any]] = ()) -> Future[T]:
        """Call `function(*arguments, cancel)` on a worker, once the futures in `after` are done."""
        future: Future[T] = Future(self._event_loop)
        self._unfinished.add(future)
        future.add_done_callback(lambda: self._unfinished.discard(future))
        if self._closed:
            future.cancel()
        job = Job(function, arguments, future, self._backlog)
        if after:
            self._held.append((job, after))
            for needed in future, *after:
                needed.add_done_callback(self._release)
        else:
            self._append(job)
        return future

    def close(self) -> None:
        """Cancel every job, now and in future."""
        self._closed = True
        for future in self._unfinished.copy():
            future.cancel()
        self._release()
        self._backlog.jobs.clear()

    def _release(self) -> None:
        """Held jobs join the queue in order, or a later one that hangs could take the thread of an earlier one."""
        while self._first_held_is_ready() and self._releasing.acquire(blocking=False):
            try:
                while self._first_held_is_ready():
                    self._append(self._held.popleft()[0])
            finally:
                self._releasing.release()

    def _first_held_is_ready(self) -> bool:
        try:
            job, after = self._held[0]
        except IndexError:
            return False
        return job.future.done() or all(needed.done() for needed in after)

    def _append(self, job: Job) -> None:
        if job.future.done():
            return
        if _exiting:
            job.run()
            return
        backlog = self._backlog
        backlog.jobs.append(job)
        # A worker lowers `running` before it looks for its next job, so a full queue needs no note.
        if backlog.running < backlog.limit:
            try:
                executor().notify(self._pool, backlog)
            except RuntimeError as error:
                job.future.set_exception(RuntimeError(f"aioiter cannot start a thread: {error}"))


class OneThread(JobQueue):
    """A queue whose jobs all run on the same thread, for objects that may be used from one thread only."""

    def __init__(self, event_loop: EventLoop | None = None) -> None:
        pool = Pool(1, keeps_threads=True)
        super().__init__(pool, 1, event_loop=event_loop)
        self.retire = weakref.finalize(self, pool.close)  # The thread then ends once it is idle.
        self.retire.atexit = False

    def close(self) -> None:
        super().close()
        self._pool.close()


def in_background(function: Callable[[], object], name: Hashable = None) -> Future[None]:
    """Run clean-up that might hang with its mount. Finalisers may call this."""

    def run(cancel: CancelToken) -> None:
        function()

    queue = JobQueue(executor().waiting, 1, name)
    queue._backlog.is_clean_up = True
    return queue.submit(run)
