"""The scheduler is given the time, so these tests need no clock and no thread."""

from aioiter._threads.future import Future
from aioiter._threads.scheduler import Backlog, Job, Scheduler


def queue_of(scheduler, jobs, limit, name=None):
    backlog = Backlog(limit, name or object())
    backlog.jobs.extend(Job(print, (number,), Future(), backlog) for number in range(jobs))
    scheduler.notice(backlog)
    return backlog


def start_all(scheduler, now=0):
    return list(iter(lambda: scheduler.start_next(now), None))


def test_a_queues_jobs_start_in_order_and_within_its_limit():
    queue_of(scheduler := Scheduler(8), 5, limit=2)
    first, second = start_all(scheduler)
    scheduler.finish(second)
    assert [job.arguments for job in (first, second, *start_all(scheduler))] == [(0,), (1,), (2,)]


def test_queues_take_turns_at_a_small_pool():
    scheduler = Scheduler(1)
    queues, turns = [queue_of(scheduler, 2, limit=1) for _ in range(3)], []
    while job := scheduler.start_next(0):
        assert scheduler.start_next(0) is None
        turns.append(queues.index(job.backlog))
        scheduler.finish(job)
    assert turns == [0, 1, 2, 0, 1, 2]


def test_a_queue_may_ask_for_more_than_the_pools_size():
    queue_of(scheduler := Scheduler(2), 9, limit=6)
    assert len(start_all(scheduler)) == 6


def test_cancelled_jobs_never_start_and_leave_nothing_behind():
    for job in queue_of(scheduler := Scheduler(2), 3, limit=1).jobs:
        job.future.cancel()
    assert (start_all(scheduler), scheduler.has_waiting) == ([], False)


def test_stuck_jobs_stop_counting():
    scheduler = Scheduler(2)
    for _ in range(9):
        queue_of(scheduler, 1, limit=1)
    started = []
    for now in 0, 0.5, 1.5, 1.6:
        scheduler.make_room(now, process_is_idle=False)
        started.append(len(start_all(scheduler, now)))
    assert started == [2, 0, 2, 0]


def test_an_idle_process_doubles_its_threads_but_one_name_is_bounded():
    scheduler = Scheduler(2)
    for _ in range(100):
        queue_of(scheduler, 1, limit=1, name="hung.rec")
    running = []
    for _ in range(6):
        scheduler.make_room(0, process_is_idle=True)
        start_all(scheduler)
        running.append(len(scheduler.running))
    other = queue_of(scheduler, 1, limit=1)
    assert running == [2, 4, 8, 16, 32, 32]
    assert [job.backlog for job in start_all(scheduler)] == [other]
