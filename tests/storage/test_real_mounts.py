"""Real daemons. Speed is judged by what crosses the link, never by the clock."""

import contextlib
import threading

import pytest

from aioiter import Batcher, BlockShuffle, ReadOptions, RecordReader, RecordStream
from tests.support import realmount
from tests.support.files import content, numbered
from tests.support.running import eventually, real_labels

COUNT, SIZE = 2000, 9000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("bucket") / "data.rec", COUNT, SIZE).parent


@pytest.fixture
def daemon(folder):
    with contextlib.ExitStack() as stack:

        def mount(name):
            if reason := realmount.why_unavailable(name):
                pytest.skip(reason)
            return stack.enter_context(realmount.RealMount(folder, name, latency_ms=2, connection_mb_per_s=200))

        yield mount


def is_whole(batches):
    assert all(batch.data[0] == [content(at, SIZE) for at in batch.index.tolist()] for batch in batches)
    return sorted(real_labels(batches)) == list(range(COUNT))


@pytest.mark.parametrize(("name", "method"), [("rclone", "streams"), ("s3fs", "streams"), ("sshfs", "hints")])
@pytest.mark.parametrize("way", ["in order", "blocks", "cache"])
def test_an_epoch_takes_few_requests(daemon, tmp_path, caplog, name, method, way):
    mount = daemon(name)
    options = ReadOptions(cache_dir=tmp_path if way == "cache" else None)
    shuffle = {"in order": False, "blocks": BlockShuffle(), "cache": True}[way]
    with (
        RecordReader(mount.path / "data.rec", options=options) as reader,
        Batcher(reader, 64, shuffle=shuffle) as batcher,
    ):
        assert is_whole(list(batcher))
        assert batcher.statistics().read_plan.method == method
    assert mount.counters()["requests"] < 60
    assert not [each for each in caplog.messages if str(mount.path) in each]


@pytest.mark.parametrize("read", [RecordReader, RecordStream, lambda path: RecordReader(path, index=False)])
def test_samples_in_order_do_not_seek(daemon, read):
    mount = daemon("rclone")
    with read(mount.path / "data.rec") as samples:
        assert [sample.label for sample in samples] == list(range(COUNT))
    assert mount.counters()["requests"] < 60


def test_an_exact_shuffle_with_no_room_for_a_copy_warns_once(daemon, caplog):
    with RecordReader(daemon("rclone").path / "data.rec", options=ReadOptions(scratch_bytes=1 << 20)) as reader:
        for _ in range(2):
            with Batcher(reader, 2, shuffle=True, prefetch_bytes=0) as batcher:
                next(batcher)
    (message,) = (each for each in caplog.messages if "retrying" not in each)  # Those are from earlier tests' mounts.
    assert "scratch_bytes" in message and "BlockShuffle(16 << 20, 256 << 20)" in message


@pytest.mark.parametrize("name", ["rclone", "s3fs"])
def test_a_restart_of_the_daemon_is_an_outage(daemon, caplog, name):
    mount = daemon(name)
    with RecordReader(mount.path / "data.rec") as reader, Batcher(reader, 64, prefetch_bytes=0) as batcher:
        batches = [next(batcher)]
        mount.kill()
        (restart := threading.Thread(target=lambda: eventually(lambda: caplog.messages) or mount.start())).start()
        assert is_whole([*batches, *batcher])
        restart.join()
