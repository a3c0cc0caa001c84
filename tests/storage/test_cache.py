import os
import shutil
import subprocess
import time

import pytest

from aioiter import Batcher, ImageListReader, ReadOptions, RecordReader
from tests.support.files import content, numbered, overwrite
from tests.support.running import eventually, linux_only, script, started_script, wait_until_quiet

COUNT, SIZE = 800, 8000
EPOCHS = """
    import sys, zlib, aioiter
    options = aioiter.ReadOptions(cache_dir=sys.argv[2], cache_bytes=int(sys.argv[3]))
    reader = aioiter.RecordReader(sys.argv[1], options=options)
    batcher = aioiter.Batcher(reader, 50, shuffle=True, seed=int(sys.argv[4]))
    print(sum(zlib.crc32(data) for _ in range(2) for batch in batcher for data in batch.data[0]))
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "remote").mkdir(exist_ok=True)
    return numbered(tmp_path / "remote/data.rec", COUNT, SIZE)


def reads_right(path, cache, first=0, **options):
    with (
        RecordReader(path, options=ReadOptions(cache_dir=cache, **options)) as reader,
        Batcher(reader, 50, shuffle=True) as batcher,
    ):
        right = all(batch.data[0] == [content(first + at, SIZE) for at in batch.index.tolist()] for batch in batcher)
    wait_until_quiet()
    return right


def entries(cache):
    return sorted(cache.glob("*/*.block"))


def size_of(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


def test_a_later_run_does_not_touch_the_mount(mount, data, cache):
    first, second = mount(direct_io=True), mount(direct_io=True)
    assert reads_right(first.path / "data.rec", cache) and reads_right(second.path / "data.rec", cache)
    assert first.counters()["reads"] < 100 and first.counters()["bytes"] < 1.05 * data.stat().st_size
    assert second.counters()["bytes"] < 10_000


def test_loose_files_are_cached_too(mount, remote, data, cache):
    (remote / "a.lst").write_text("0\t0\tdata.rec\n")
    links = mount(direct_io=True), mount(direct_io=True)
    for link in links:
        assert ImageListReader(link.path / "a.lst", options=ReadOptions(cache_dir=cache))[0].data == data.read_bytes()
    assert links[1].counters()["bytes"] < 10_000


def test_damage_of_any_kind_is_mended(data, cache):
    assert reads_right(data, cache)
    blocks = sorted(entries(cache), key=lambda path: -path.stat().st_size)
    sound = [path.read_bytes() for path in blocks]
    overwrite(blocks[0], 500_000, b"\0\1")
    os.truncate(blocks[1], 4100 * 7)
    blocks[2].write_bytes(sound[3])
    blocks[4].write_bytes(bytes(len(sound[4])))
    next(cache.glob("*/total")).write_bytes(b"nonsense")
    assert reads_right(data, cache)
    assert [path.read_bytes() for path in blocks] == sound


def test_a_changed_source_is_not_served_from_the_cache(data, cache):
    assert reads_right(data, cache)
    before = data.stat()
    time.sleep(0.02)
    overwrite(data, 3_000_000, b"new bytes")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert any(b"new bytes" in sample.data for sample in RecordReader(data, options=ReadOptions(cache_dir=cache)))


def test_it_keeps_its_limit_and_deletes_only_its_own_files(mount, remote, data, cache):
    assert reads_right(data, cache, cache_bytes=4_000_000)
    old = set(entries(cache))
    foreign = [cache / "notes.txt", entries(cache)[0].parent / "my.block"]
    for path in foreign:
        path.touch()
    numbered(remote / "other.rec", COUNT, SIZE, first=4)
    link = mount(direct_io=True)
    assert reads_right(link.path / "other.rec", cache, first=4, cache_bytes=4_000_000)
    assert 2_000_000 < size_of(cache) <= 4_000_000 and len(set(entries(cache)) - old) > 2
    assert all(path.exists() for path in foreign)
    assert link.counters()["bytes"] < 4 * data.stat().st_size  # no block is fetched for each record


def test_processes_share_it_and_may_be_killed(data, cache):
    expected = script(EPOCHS, data, cache.with_name("other"), 0, 0).stdout
    with started_script(EPOCHS, data, cache, 5_000_000, 9) as victim:
        eventually(lambda: entries(cache))
        victim.kill()
    children = [started_script(EPOCHS, data, cache, 5_000_000, seed) for seed in range(3)]
    assert [child.communicate(timeout=60)[0] for child in children] == [expected] * 3
    assert size_of(cache) <= 5_000_000


@linux_only
@pytest.mark.parametrize("limit", [None, 10**9])
def test_a_full_disk(data, cache, limit, caplog):
    cache.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3400k", "none", cache], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        assert reads_right(data, cache, cache_bytes=limit)
        assert bool(limit) == any("No space" in message for message in caplog.messages)
        assert limit or shutil.disk_usage(cache).free >= 0.1 * shutil.disk_usage(cache).total
    finally:
        subprocess.run(["umount", "-l", cache], check=True)
