"""A secret reaches the processes that read for us, and nothing else."""

import copy
import gc
import multiprocessing
import pickle
import stat
import weakref
from pathlib import Path

import pytest

import aioiter
from aioiter import ReadOptions, RecordReader
from aioiter._cli.main import main
from aioiter._core.urls import hide_secrets, reveal
from tests.support.files import scratch_files
from tests.support.running import eventually, linux_only, script, wait_until_quiet

LINK = "http://user:SECRET@127.0.0.1:1/a.rec?sig=SECRET"
OPTIONS = {"headers": {"Authorization": "SECRET"}, "token": "SECRET", "endpoint_url": LINK, "region": "north"}


@pytest.mark.parametrize(
    "name",
    [
        *(
            LINK,
            f" {LINK}\n",
            Path(LINK),
            f'"{LINK}"',
            LINK.replace("http", "ftp"),
            LINK.replace("SECRET@", "a/SECRET@"),
        ),
        *("s3://key:a/SECRET@bucket/a.rec", "az://container/a.rec?sv=1&sig=SECRET"),
    ],
)
def test_no_message_shows_one(name, capsys, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pytest.importorskip("pycurl")
    for use in (
        lambda: len(RecordReader(name, options=ReadOptions(retry_seconds=0.01))),
        lambda: aioiter.TarWriter(name),
        lambda: aioiter.concat(name),
        lambda: aioiter.SyncIter(name),
        lambda: RecordReader("a.rec", options=OPTIONS),
    ):
        with pytest.raises((OSError, ValueError, TypeError)) as caught:
            use()
        assert b"SECRET" not in f"{caught.value} {caught.value!r}".encode() + pickle.dumps(caught.value)
    assert main(["info", "a.rec", f"--{name}"]) == main(["unpack", "a.rec", str(name)]) == 2
    assert "SECRET" not in capsys.readouterr().err + caplog.text


def revealed(name, options):
    return reveal(name).query, options.storage_options["token"]


def test_a_pickle_holds_none_but_our_processes_get_them():
    name, options = hide_secrets(LINK), ReadOptions(storage_options=OPTIONS)
    view = RecordReader(name, options=options).select([0])
    assert b"SECRET" not in pickle.dumps((view, options, name)) + repr((options, vars(options))).encode()
    assert revealed(*copy.deepcopy((name, options))) == ("sig=SECRET", "SECRET")
    code = """
        import pickle, sys
        name, options = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(options.storage_options["region"])
        options.storage_options["token"]
    """
    done = script(code, pickle.dumps((name, options)).hex(), check=False)
    assert done.stdout == "north\n" and "Make the reader again" in done.stderr
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(reveal, [name]).query == "sig=SECRET"
        assert pool.apply(dict, [options.storage_options]) == OPTIONS


def test_closing_a_reader_forgets_its_link():
    name = hide_secrets(f"{LINK}-of-a-closed-reader")
    reader, secret = RecordReader(name), weakref.ref(name.secret)
    view = reader.select([0])
    del name
    assert secret() is not None
    reader.close()
    gc.collect()
    assert secret() is None
    with pytest.raises(ValueError, match="closed"):
        view[0]


def test_links_are_told_apart_by_all_but_their_signatures():
    def selectors(query):
        return reveal(hide_secrets(f"https://host/get?{query}")).selectors

    assert selectors("file=a&X-Amz-Signature=1") == selectors("file=a&X-Amz-Signature=2") != selectors("file=b")
    assert selectors("sv=1&sig=1") == selectors("sv=1&sig=2") and selectors("sig=1") != selectors("sig=2")


@linux_only
@pytest.mark.parametrize(("shared", "modes"), [(False, {0o700, 0o600}), (True, {0o777, 0o666})])
def test_the_cache_is_private_unless_it_is_shared(rec, tmp_path, shared, modes):
    if not shared:
        (tmp_path / "cache/aioiter-cache-1").mkdir(0o755, parents=True)
    list(RecordReader(rec, options=ReadOptions(cache_dir=tmp_path / "cache", cache_shared=shared)))
    wait_until_quiet()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "cache").rglob("*")} == modes


@linux_only
def test_closing_frees_an_inflated_copy_though_a_view_lives(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    with aioiter.RecordWriter(tmp_path / "a.rec.gz") as writer:
        writer.write(b"x")
    gc.collect()
    with RecordReader(tmp_path / "a.rec.gz") as reader:
        view = reader.select([0])
        assert view[0].data == b"x"
        assert scratch_files(tmp_path, "*.block")
    eventually(lambda: not scratch_files(tmp_path))
