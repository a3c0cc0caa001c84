import pytest

from aioiter._storage.remote.pacing import Pacing


def test_throttling_halves_the_depth_once_a_burst_and_success_restores_it():
    pacing = Pacing(64)
    for _ in range(50):
        pacing.throttled(10, pause=2)
    assert (pacing.depth, pacing.has_room(0, 11), sum(pacing.has_room(each, 12) for each in range(99))) == (
        32,
        False,
        32,
    )
    for _ in range(2000):
        pacing.succeeded(100, 0.03)
    assert pacing.depth == 64


@pytest.mark.stragglers
def test_copies_are_for_late_requests_and_are_rationed():
    pacing = Pacing(64)
    pacing.succeeded(100, 0.03)
    assert not pacing.should_copy(100, 0.06)
    assert sum(pacing.should_copy(100, 0.2) for _ in range(99)) == 16
