"""A shuffle copies a network file system only if that serves few reads at once."""

import contextlib
import itertools

import pytest

from aioiter import Batcher, ReadOptions, RecordReader, concat
from aioiter._readers.reader import handle_of
from tests.support.files import content, numbered

COUNT, SIZE = 4000, 9000


pytestmark = pytest.mark.usefixtures("room_for_a_copy")


@pytest.fixture(autouse=True)
def wide_margin(monkeypatch):
    """The narrow link takes 5 ms a read. A busy machine must not make the wide one seem as slow."""
    monkeypatch.setattr("aioiter._storage.seek_cost._DEAR_SECONDS", 0.003)


@pytest.mark.parametrize(
    ("link", "options", "is_copied"),
    [
        ({"latency_ms": 10, "queue": 2}, {}, True),
        ({"latency_ms": 10, "queue": 2}, {"direct": True}, False),
        ({"latency_ms": 1}, {}, False),
    ],
)
def test_a_narrow_mount_is_copied(mount, remote, link, options, is_copied):
    numbered(remote / "a.rec", COUNT, SIZE)
    with (
        RecordReader(mount(**link).path / "a.rec", options=ReadOptions(**options)) as reader,
        Batcher(reader, 8, shuffle=True, prefetch_bytes=0) as batcher,
    ):
        for batch in itertools.islice(batcher, 12):
            assert batch["data"] == [content(at, SIZE) for at in batch.index.tolist()]
        plan = batcher.statistics().read_plan
    assert (plan.method, plan.local_copy) == ("hints", is_copied)


def test_the_small_parts_of_a_concat_count_together(mount, remote):
    for number in range(10):
        numbered(remote / f"{number}.rec", COUNT // 10, SIZE)
    folder = mount(latency_ms=10, queue=2).path
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(RecordReader(folder / f"{number}.rec")) for number in range(10)]
        batcher = stack.enter_context(Batcher(concat(parts), 8, shuffle=True, prefetch_bytes=0))
        for batch in itertools.islice(batcher, 30):
            assert batch["data"] == [content(at % (COUNT // 10), SIZE) for at in batch.index.tolist()]
        assert batcher.statistics().read_plan.local_copy


@pytest.mark.parametrize("narrow_is_larger", [False, True])
def test_each_mount_of_a_concat_is_judged_by_itself(tmp_path, mount, remote, narrow_is_larger):
    numbered(remote / "narrow.rec", COUNT + narrow_is_larger * 2, SIZE)
    numbered(remote / "wide.rec", COUNT + 1, SIZE)
    for name, link in ("narrow", mount(latency_ms=10, queue=2)), ("wide", mount()):
        for suffix in ".rec", ".idx":
            (tmp_path / f"{name}{suffix}").symlink_to(link.path / f"{name}{suffix}")
    with (
        RecordReader(tmp_path / "narrow.rec") as narrow,
        RecordReader(tmp_path / "wide.rec") as wide,
        Batcher(concat([narrow, wide]), 16, shuffle=True, prefetch_bytes=0) as batcher,
    ):
        assert len(list(itertools.islice(batcher, 12))) == 12
        assert [handle_of(part).opened.files.copies.mirror is not None for part in (narrow, wide)] == [True, False]
