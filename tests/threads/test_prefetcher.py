import pytest

from aioiter._threads.future import Future
from aioiter._threads.prefetcher import Prefetcher


class Jobs:
    def __init__(self, sizes):
        self.sizes, self.started = sizes, {}

    def get(self, prefetcher, number):
        return prefetcher.get(number, lambda at: self.sizes[at] if at < len(self.sizes) else None, self.start)

    def start(self, number):
        assert number not in self.started
        return self.started.setdefault(number, Future())


@pytest.mark.parametrize(
    ("sizes", "ahead"), [([1] * 9, 4), ([40] * 9, 2), ([500] * 9, 2), ([1, 1, 500, 1], 2), ([30] * 9, 3), ([1], 1)]
)
def test_it_keeps_to_both_limits_but_one_job_is_always_ahead(sizes, ahead):
    (jobs := Jobs(sizes)).get(Prefetcher(4, 100), 0)
    assert list(jobs.started) == list(range(ahead))


def test_asking_again_gives_the_same_future_and_moving_on_makes_room():
    jobs, prefetcher = Jobs([30] * 5), Prefetcher(9, 100)
    assert jobs.get(prefetcher, 0) is jobs.get(prefetcher, 0) is jobs.started[0]
    assert jobs.get(prefetcher, 2) is jobs.started[2]
    assert (list(jobs.started), prefetcher.started(1), jobs.get(prefetcher, 5)) == ([0, 1, 2, 3, 4], None, None)


def test_clearing_cancels_what_is_ahead():
    (jobs := Jobs([1] * 3)).get(prefetcher := Prefetcher(3), 0)
    prefetcher.clear()
    assert [future.token.cancelled for future in jobs.started.values()] == [True] * 3
