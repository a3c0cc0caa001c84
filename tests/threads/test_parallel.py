"""Steps that several threads share."""

import threading
import weakref

import pytest

from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._threads.executor import JobQueue, executor
from aioiter._threads.parallel import parallel_map
from tests.support.running import eventually


def test_the_first_of_several_errors_is_raised_and_none_keeps_the_steps_alive(no_collector):
    def fail(number, both=threading.Barrier(2)):  # noqa: B008
        both.wait(20)
        raise KeyError(number)

    barrier = weakref.ref(fail.__defaults__[0])
    with pytest.raises(KeyError, match="0"):
        parallel_map(fail, 2, JobQueue(executor().waiting, 2), 2, NEVER_CANCELLED)
    del fail
    eventually(lambda: barrier() is None)
