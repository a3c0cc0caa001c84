"""What users stored with a release, and what it gave them, stays the same."""

import hashlib
import itertools
import json
import os
import shutil
import zlib

import pytest

from aioiter import FileReader, FormatError, ImageListReader, ReadOptions, RecordReader, dataset, write
from aioiter._cli.main import main
from tests.golden import released, released_0_2, released_0_3
from tests.support.files import GOLDEN, content
from tests.support.interrupts import killed_at_change
from tests.support.running import effort, need


def test_orders_states_and_written_files(tmp_path):
    assert released.results(tmp_path) == json.loads((GOLDEN / "released.json").read_text())


def test_the_orders_splits_states_and_shards_of_the_second_release():
    need("google_crc32c", "tfrecord")
    results, states = (json.loads((released_0_2.FOLDER / f"{name}.json").read_text()) for name in ("results", "states"))
    assert released_0_2.results(states)[0] == results


@pytest.mark.parametrize(("kind", "module"), [("parquet", "pyarrow"), ("jsonl", "msgspec"), ("tokens", "numpy")])
def test_the_files_and_states_of_the_third_release(kind, module):
    need(module, "test")
    folder = released_0_3.FOLDER / kind
    recorded = json.loads(folder.with_suffix(".json").read_text())
    assert released_0_3.results(folder, {case: each["state"] for case, each in recorded.items()}) == recorded
    found = [list(sample.data["input_ids"]) for sample in FileReader(folder)]
    assert found == [released_0_3.tokens(number).tolist() for number in range(released_0_3.COUNT)]


def entry_name(path, *traits):
    mount = path = os.path.realpath(path)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    return hashlib.blake2b(ascii((os.path.relpath(path, mount), traits)).encode(), digest_size=16).hexdigest()


def plant(cache, name, data):
    """Write an entry of `aioiter-cache-1`. Its bytes differ from the file's, which shows that it is used."""
    (cache / "aioiter-cache-1").mkdir(parents=True, exist_ok=True)
    seed, pages = zlib.crc32(name.encode()) >> 1, [data[at : at + 4096] for at in range(0, len(data), 4096)]
    stored = b"".join(page + zlib.crc32(page, seed + at).to_bytes(4, "little") for at, page in enumerate(pages))
    (cache / "aioiter-cache-1" / name).write_bytes(stored)


def test_a_cache_of_blocks_is_still_used(rec, tmp_path):
    status, data = rec.stat(), rec.read_bytes()
    name = entry_name(rec, status.st_size, status.st_mtime_ns, status.st_ctime_ns, data[:4096])
    plant(tmp_path / "cache", f"{name}-0.block", data.replace(b"99;", b"99!"))
    reader = RecordReader(rec, options=ReadOptions(cache_dir=tmp_path / "cache"))
    assert reader[99].data == content(99).replace(b";", b"!")


def test_a_cache_of_loose_files_is_still_used(tmp_path):
    (tmp_path / "a.lst").write_text("0\t0\tx.jpg\n")
    (tmp_path / "x.jpg").write_bytes(b"stored")
    status = (tmp_path / "x.jpg").stat()
    traits = ascii(("x.jpg", status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    number = int.from_bytes(hashlib.blake2b(traits.encode(), digest_size=16).digest())
    plant(tmp_path / "cache", f"{entry_name(tmp_path)}-{number}.block", b"cached")
    assert ImageListReader(tmp_path / "a.lst", options=ReadOptions(cache_dir=tmp_path / "cache"))[0].data == b"cached"


@pytest.mark.parametrize("how", ["index", "write"])
def test_side_files_move_and_a_kill_leaves_a_set_or_an_error(tmp_path, how):
    need("msgspec", "json")
    model, new = released_0_3.FOLDER / "jsonl", [{"input_ids": [at]} for at in range(3)]
    old, outcomes = list(dataset(model)), []
    for moment in itertools.count(0, effort(quick=3, thorough=1)):
        folder = shutil.copytree(model, tmp_path / str(moment))

        def job(folder=folder):
            return (
                main(["index", str(folder)])
                if how == "index"
                else write(new, folder / "part-%02d.jsonl", shard_bytes=40)
            )

        was_killed = killed_at_change(moment, job)
        try:
            outcomes.append([old, new].index(list(dataset(folder))))
        except FormatError as error:
            assert how == "write" and "unfinished" in str(error)
        if not was_killed:
            break
    assert (outcomes[0], outcomes[-1]) == (0, how == "write")
    assert {each.suffix for each in folder.iterdir()} == {"", ".jsonl"}
    if how == "index":
        recorded = json.loads(model.with_suffix(".json").read_text())
        assert released_0_3.results(folder, {case: each["state"] for case, each in recorded.items()}) == recorded
