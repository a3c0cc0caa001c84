import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioiter import ReadOptions
from aioiter._storage import resident, system
from aioiter._storage.ranges import address, plan_reads
from aioiter._storage.source import Source

CONTENT = np.random.default_rng(0).bytes(2_500_000)


@pytest.mark.parametrize(
    ("ranges", "spans"),
    [
        ([(100, 10), (0, 10)], [(0, 110)]),
        ([(0, 10), (5000, 10)], [(0, 10), (5000, 10)]),
        ([(0, 9000), (4, 4), (4, 4), (9000, 1)], [(0, 9001)]),
        ([(8, 2**20 - 8), (2**20, 8), (2**20 + 8, 8)], [(8, 2**20), (2**20 + 8, 8)]),
        ([(address(1), 4), (0, 4)], [(0, 4), (address(1), 4)]),
    ],
)
def test_neighbours_are_merged(ranges, spans):
    plan, _ = plan_reads(*np.array(ranges).T)
    assert list(zip(plan.addresses.tolist(), plan.sizes.tolist(), strict=True)) == spans


@pytest.fixture(params=["usual", "cached", "capped", "no io_submit", "no pread or hints"])
def source(request, tmp_path, monkeypatch):
    for name, content in ("a", CONTENT), ("b", CONTENT[::-1]):
        (tmp_path / name).write_bytes(content)
    if request.param.startswith("no "):
        monkeypatch.setattr(resident, "AVAILABLE", False)
    if request.param == "no pread or hints":
        for name, value in {"SHARES_DESCRIPTORS": False, "CAN_HINT": False, "_preadv": system._seek_and_read}.items():
            monkeypatch.setattr(system, name, value)
    options = {"cached": {"cache_dir": tmp_path / "cache"}, "capped": {"concurrency": 2}}.get(request.param, {})
    return Source([str(tmp_path / "a"), str(tmp_path / "b")], ReadOptions(**options))


@given(
    ranges=st.lists(
        st.tuples(
            st.integers(0, 1), st.integers(0, 220).map(lambda at: 9973 * at), st.sampled_from([0, 1, 77, 4096, 300_000])
        ),
        max_size=60,
    )
)
def test_any_ranges_read_right_on_every_path(source, ranges):
    addresses, sizes = np.array([(address(file, at), size) for file, at, size in ranges], np.int64).reshape(-1, 2).T
    buffer, starts = source.read(addresses, sizes)
    for start, (file, at, size) in zip(starts, ranges, strict=True):
        assert buffer[start : start + size].tobytes() == (
            CONTENT[-1 - at : -1 - at - size : -1] if file else CONTENT[at : at + size]
        )


def test_chunks_run_on_into_other_files(source):
    assert b"".join(source.chunks(0, 7, then=[1])) == CONTENT[7:] + CONTENT[::-1]
