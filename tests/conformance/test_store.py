"""What every `Store` does. A new store needs a line in `STORES`."""

import contextlib
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aioiter
from aioiter import ReadOptions, StorageError
from aioiter._core.cancel import NEVER_CANCELLED as GO
from aioiter._core.cancel import Cancelled, CancelToken
from aioiter._storage.cache import CachedStore
from aioiter._storage.cache_folder import CacheFolder
from aioiter._storage.local import page_cache, system
from aioiter._storage.local.store import LocalStore
from aioiter._storage.ranges import address, merge_ranges
from aioiter._storage.remote.store import RemoteStore
from aioiter._storage.retry import RetryingStore
from aioiter._storage.store import single_read
from aioiter.testing import check_store

CONTENTS = {"a": np.random.default_rng(0).bytes(2_500_000), "b": np.random.default_rng(1).bytes(2_600_000)}


def local(folder, **options):
    return LocalStore("", ReadOptions(**options)), str(folder)


def without_linux(folder, request):
    patch = request.getfixturevalue("monkeypatch")
    patch.setattr(page_cache, "AVAILABLE", False)
    patch.setattr("aioiter._storage.local.store.file_system", lambda device: None)
    for name, value in {"SHARES_DESCRIPTORS": False, "CAN_HINT": False, "_preadv": system._seek_and_read}.items():
        patch.setattr(system, name, value)
    return local(folder)


def cached(store, root, folder, limit=None):
    return CachedStore(store, CacheFolder(str(folder.with_name("cache")), limit), root), root


def in_a_bucket(folder, request):
    folder.with_name("bucket").symlink_to(folder)
    request.getfixturevalue("bucket")
    return RemoteStore("s3", ReadOptions()), "s3://data"


STORES = {
    "s3": in_a_bucket,
    "local": lambda folder, request: local(folder),
    "hints": lambda folder, request: local(folder, method="hints"),
    "threads": lambda folder, request: local(folder, method="threads"),
    "streams": lambda folder, request: local(folder, method="streams"),
    "capped": lambda folder, request: local(folder, concurrency=2),
    "without Linux": without_linux,
    "retrying": lambda folder, request: (RetryingStore(local(folder)[0], 1), str(folder)),
    "cached": lambda folder, request: cached(*local(folder), folder),
    "cached in part": lambda folder, request: cached(*local(folder), folder, 2_000_000),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files/inner").mkdir(parents=True)
    for name, content in {**CONTENTS, "empty": b"", "inner/c d": b"small"}.items():
        (tmp_path / "files" / name).write_bytes(content)
    return tmp_path / "files"


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.isolated] * (name == "s3")) for name in STORES])
def opened(request, folder):
    store, root = STORES[request.param](folder, request)
    with contextlib.closing(store):
        yield store, root


RANGES = st.tuples(
    st.integers(0, 1), st.integers(0, 220).map(lambda at: 9973 * at), st.sampled_from([1, 77, 4096, 300_000])
)


@settings(max_examples=settings.default.max_examples // 3)
@given(ranges=st.lists(RANGES, min_size=1, max_size=60), fresh=st.booleans())
def test_any_ranges_read_right(opened, ranges, fresh):
    store, root = opened
    merged = merge_ranges(*np.array([(address(file, at), size) for file, at, size in ranges]).T, 4096, 1 << 20)
    reads = merged.into([store.stat(f"{root}/{name}", GO) for name in CONTENTS], np.empty(merged.sizes.sum(), np.uint8))
    reads.fresh = fresh
    store.read(reads, GO)
    for start, (file, at, size) in zip(merged.wanted_starts, ranges, strict=True):
        assert reads.buffer[start : start + size].tobytes() == CONTENTS["ab"[file]][at : at + size]


def test_stat_list_and_whole_files(opened):
    store, root = opened
    assert [store.stat(f"{root}/{name}", GO).size for name in ("a", "empty")] == [2_500_000, 0]
    listed = sorted(store.list(root, GO))
    for name, _, size, stamp in listed:
        assert stamp is None or store.stat(f"{root}/{name}", GO)[1:3] == (size, stamp)
    assert [entry[:2] for entry in listed] == [("a", "file"), ("b", "file"), ("empty", "file"), ("inner", "folder")]
    for _ in range(2):
        assert store.read_whole([f"{root}/{name}" for name in ("inner/c d", "empty", "b")], GO) == [
            b"small",
            b"",
            CONTENTS["b"],
        ]
    assert store.location(f"{root}/a") != store.location(f"{root}/b")
    assert store.plan(f"{root}/a", GO) == store.plan(f"{root}/b", GO)


def test_a_missing_file(opened):
    store, root = opened
    for call in store.stat, lambda name, cancel: store.read_whole([name], cancel):
        with pytest.raises(FileNotFoundError, match="absent"):
            call(f"{root}/absent", GO)


@pytest.mark.parametrize("size", [2_500_000, 1000])
def test_a_changed_file_is_an_error(opened, folder, size):
    store, root = opened
    file = store.stat(f"{root}/a", GO)
    (folder / "a").write_bytes(bytes(size))
    os.utime(folder / "a", (1, 1))
    with pytest.raises(StorageError, match="changed"):
        store.read(single_read(file, 2_000_000, 100), GO)


def test_reading_goes_on_after_a_release_but_not_when_cancelled_or_closed(opened):
    store, root = opened
    store.release(file := store.stat(f"{root}/a", GO))
    store.read(reads := single_read(file, 5, 5), GO)
    assert reads.buffer.tobytes() == CONTENTS["a"][5:10]
    (token := CancelToken()).cancelled = True
    with pytest.raises(Cancelled):
        store.read(single_read(file, 2_200_000, 5), token)
    store.close()
    with pytest.raises(ValueError, match="closed"):
        store.read(single_read(file, 2_200_000, 5), GO)


def test_it_passes_the_suite(opened):
    check_store(*opened, {**CONTENTS, "empty": b""})


def test_the_suite_notices_a_wrong_range(folder):
    class Shifted(LocalStore):
        def read(self, reads, cancel):
            reads.offsets //= 2
            super().read(reads, cancel)

    with contextlib.closing(Shifted("", ReadOptions())) as store, pytest.raises(AssertionError, match="the ranges"):
        check_store(store, str(folder), {**CONTENTS, "empty": b""})


def test_an_unknown_scheme_is_no_missing_file():
    with pytest.raises(ValueError, match=r"mem:// is no scheme.*stores="):
        len(aioiter.RecordReader("mem://a.rec"))
