"""http:// and https://, which need no cloud library."""

import concurrent.futures
import logging
import os
import pickle
import signal
import subprocess
import sys
import traceback

import anyio
import numpy as np
import pytest

import aioiter
from aioiter import Batcher, BlockShuffle, ReadOptions, RecordReader, StorageError, mx
from tests.support import servers
from tests.support.files import content, idx_bytes, numbered
from tests.support.running import (
    eventually,
    indices,
    linux_only,
    on_both_loops,
    python,
    real_labels,
    script,
    started_script,
    wait_until_quiet,
)

pytestmark = pytest.mark.usefixtures("clean_environment")
COUNT = 600


@pytest.fixture
def url(bucket):
    numbered(bucket.folder / "a.rec", COUNT, 9000)
    return f"{bucket.url}/a.rec"


def epoch(reader, shuffle=True):
    return [(batch.index.tolist(), batch.data[0]) for batch in Batcher(reader, 25, shuffle=shuffle, seed=1)]


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize("shuffle", [False, True, BlockShuffle(100_000, 1_000_000)])
def test_the_same_batches_as_from_the_disk(bucket, url, shuffle, index):
    assert epoch(RecordReader(url, index=index), shuffle) == epoch(RecordReader(bucket.folder / "a.rec"), shuffle)


def test_whatever_reads_a_path_reads_a_url(bucket, url):
    (bucket.folder / "digits").write_bytes(idx_bytes(np.arange(12, dtype=np.uint8).reshape(3, 2, 2)))
    (bucket.folder / "é 1.jpg").write_bytes(b"picture")
    (bucket.folder / "a.lst").write_text("0\t3\té 1.jpg\n")
    assert aioiter.IdxReader(f"{bucket.url}/digits")[2].data.tolist() == [[8, 9], [10, 11]]
    assert len(list(aioiter.IdxStream(f"{bucket.url}/digits"))) == 3
    assert aioiter.ImageListReader(f"{bucket.url}/a.lst")[0].data == b"picture"
    assert [sample.label for sample in aioiter.RecordStream(url)] == list(range(COUNT))
    assert mx.recordio.unpack(mx.recordio.MXIndexedRecordIO(url[:-3] + "idx", url, "r").read_idx(7))[0].label == 7
    assert len(RecordReader(f"{bucket.url}/{{a,a}}.rec")) == COUNT
    assert "600 records, sound" in python("-m", "aioiter", "verify", url).stdout
    assert "requests an epoch" in python("-m", "aioiter", "bench", url, "--seconds", 1).stdout


def test_a_state_moves_between_a_disk_and_a_server_and_requests_are_counted(bucket, url):
    next(local := Batcher(RecordReader(bucket.folder / "a.rec"), 25, shuffle=True))
    (remote := Batcher(RecordReader(url), 25, shuffle=True)).load_state_dict(local.state_dict())
    assert indices(remote) == [next(local).index.tolist() for _ in range(23)]
    assert 10 < bucket.counters()["requests"] <= remote.statistics().requests < 700


def test_the_cache_serves_later_runs(bucket, url, tmp_path):
    first = epoch(RecordReader(url, options=(options := ReadOptions(cache_dir=tmp_path / "cache"))))
    before = bucket.counters()["bytes"]
    assert epoch(RecordReader(url, options=options)) == first
    assert bucket.counters()["bytes"] - before < before / 10


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_changed_object_is_an_error(bucket, url, change):
    reader = RecordReader(url)
    assert reader[300].label == 300
    os.utime(bucket.folder / "a.rec", (1, 1)) if change == "replaced" else os.remove(bucket.folder / "a.rec")
    with pytest.raises(StorageError, match=f"changed.*{change}"):
        reader[400]


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_and_cut_bodies_lose_nothing(bucket, url, status):
    expected, batcher = epoch(RecordReader(url)), Batcher(RecordReader(url), 25, shuffle=True, seed=1)
    bucket.fail(status)
    bucket.cut(7)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: [(batch.index.tolist(), batch.data[0]) for batch in batcher])
        eventually(lambda: bucket.counters()["failures"] > 2)
        bucket.fail(0)
        assert reading.result() == expected


def test_a_lasting_outage_names_the_file_and_does_not_pass_for_an_absent_index(bucket, url):
    def answer(request):
        return (
            (500, {}, b"") if request.path.endswith(".idx") else servers.file_answer(request, bucket.folder / "a.rec")
        )

    with servers.scripted(answer) as (address, _), pytest.raises(StorageError, match=r"500.*retry_seconds.*a\.idx"):
        len(RecordReader(f"{address}/a.rec", options=ReadOptions(retry_seconds=0.2)))


@pytest.mark.stragglers
def test_a_straggler_is_sent_again(bucket, url):
    len(reader := RecordReader(url))
    bucket.tail(100, ms=3_600_000)
    assert sorted(real_labels(Batcher(reader, 25, shuffle=True))) == list(range(COUNT))


@pytest.mark.parametrize("shuffle", [False, True, BlockShuffle(100_000, 1_000_000)])
def test_the_batches_are_the_same_whichever_copy_of_a_request_wins(bucket, url, shuffle, monkeypatch):
    copied = []
    monkeypatch.setattr("aioiter._storage.remote.pacing.Pacing.should_copy", lambda *_: copied.append(True) or True)
    bucket.tail(3, ms=20)
    assert epoch(RecordReader(url), shuffle) == epoch(RecordReader(bucket.folder / "a.rec"), shuffle)
    assert copied


def test_throttling_lowers_the_depth(bucket, url):
    len(reader := RecordReader(url, options=ReadOptions(retry_seconds=3)))
    bucket.fail(503)
    with pytest.raises(StorageError, match="503 SlowDown"):
        epoch(reader)
    assert (
        aioiter._readers.reader.handle_of(reader).opened.files._stores["http"]._inner._fetcher().pump.pacing.depth <= 16
    )


@on_both_loops
async def test_a_hung_server_can_be_cancelled_and_nothing_is_lost(bucket, url):
    async with RecordReader(url) as reader, Batcher(reader, 25, shuffle=True) as batcher:
        bucket.hang(True)
        with anyio.move_on_after(0.2) as scope:
            await anext(batcher)
        bucket.hang(False)
        assert scope.cancelled_caught
        assert sorted(real_labels([batch async for batch in batcher])) == list(range(COUNT))


@linux_only
def test_ctrl_c_and_exit_on_a_hung_server(bucket, url):
    bucket.hang(True)
    with started_script(
        "import aioiter, sys; len(aioiter.RecordReader(sys.argv[1]))", url, stderr=subprocess.PIPE
    ) as child:
        eventually(lambda: bucket.counters()["in_flight"])
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=15)[1].endswith("KeyboardInterrupt\n")


@pytest.fixture
def tls(bucket, url, tmp_path):
    with servers.nginx(bucket.folder, tmp_path) as address:
        yield address, ReadOptions(storage_options={"verify": tmp_path / "ca.pem"})


def test_tls_is_verified(tls, url, tmp_path, monkeypatch):
    address, trusting = tls
    assert epoch(RecordReader(f"{address}/a.rec", options=trusting)) == epoch(RecordReader(url))
    with pytest.raises(StorageError, match="certificate") as caught:
        len(RecordReader(f"{address}/a.rec"))
    assert "retry_seconds" not in str(caught.value)
    assert len(RecordReader(f"{address}/a.rec", options=ReadOptions(storage_options={"verify": False}))) == COUNT
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert len(RecordReader(f"{address}/a.rec")) == COUNT


@linux_only
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_read_while_their_parent_goes_on(tls, tmp_path, method):
    code = """
        import aioiter, multiprocessing, operator, sys
        options = aioiter.ReadOptions(storage_options={"verify": sys.argv[2]})
        reader = aioiter.RecordReader(sys.argv[1] + "/a.rec?signature=1", options=options)
        next(batcher := aioiter.Batcher(reader, 10, shuffle=True))
        with multiprocessing.get_context(sys.argv[3]).Pool(2) as pool:
            print([int(each.label) for each in pool.starmap(operator.getitem, [(reader, 5), (reader, 500)])])
        if sys.argv[3] == "fork" and not (child := __import__("os").fork()):
            sys.exit(bool(reader[400].label != 400))
        print(sum(1 for _ in batcher), sys.argv[3] == "fork" and __import__("os").waitpid(child, 0)[1])
    """
    assert script(code, tls[0], tmp_path / "ca.pem", method).stdout.split() in (
        ["[5,", "500]", "59", end] for end in ("0", "False")
    )


def test_a_server_that_ignores_ranges_is_downloaded_once(tls, url):
    batcher = Batcher(RecordReader(f"{tls[0]}/whole/a.rec", options=tls[1]), 25, shuffle=True, seed=1)
    assert [(batch.index.tolist(), batch.data[0]) for batch in batcher] == epoch(RecordReader(url))
    assert batcher.statistics().requests <= 4


@pytest.mark.parametrize(
    ("status", "error"), [(401, PermissionError), (403, PermissionError), (404, FileNotFoundError)]
)
def test_refusals_are_quick_and_show_no_secret(status, error):
    with servers.scripted(lambda request: (status, {}, request.path.encode())) as (address, seen):
        reader = RecordReader(address.replace("//", "//me:hush@") + "/a.rec?signature=hush")
        with pytest.raises(error, match=rf"{status}.*a\.rec") as caught:
            len(reader)
    assert "hush" not in "".join(traceback.format_exception(caught.value)[-1:]) + repr(reader) + repr(vars(reader))
    assert len(seen) <= 2
    assert (seen[0][0], seen[0][1]["Authorization"]) == ("/a.rec?signature=hush", "Basic bWU6aHVzaA==")


def test_no_secret_in_a_log_a_state_the_cache_or_a_command(bucket, url, tmp_path, caplog):
    options = ReadOptions(cache_dir=tmp_path / "cache", storage_options={"headers": {"X-Key": "hush"}})
    bucket.cut(3)
    with caplog.at_level(logging.DEBUG):
        next(batcher := Batcher(reader := RecordReader(f"{url}?signature=hush", options=options), 25))
    bucket.cut(0)
    printed = python("-m", "aioiter", "info", f"{url}?signature=hush").stdout
    assert "retrying" in caplog.text and "a.rec" in printed
    assert "hush" not in caplog.text + printed + repr([options, batcher, batcher.state_dict()])
    assert pickle.loads(pickle.dumps(reader))[500].data == content(500, 9000)
    batcher.close()
    wait_until_quiet()  # Reading ahead adds and renames files in the cache.
    assert not any(b"hush" in bytes(path) + path.read_bytes() for path in tmp_path.glob("cache/**/*") if path.is_file())


def test_credentials_do_not_follow_a_redirect_and_an_expired_target_is_asked_for_again(bucket, url):
    tickets = [0]

    def serve(request):
        name, _, ticket = request.path[1:].partition("?")
        return servers.file_answer(request, bucket.folder / name) if int(ticket) == tickets[0] else (403, {}, b"")

    with (
        servers.scripted(serve) as (target, at_target),
        servers.scripted(lambda request: (302, {"Location": f"{target}{request.path}?{tickets[0]}"}, b"")) as (
            front,
            at_front,
        ),
    ):
        reader = RecordReader(f"{front}/a.rec", options=ReadOptions(storage_options={"headers": {"X-Key": "hush"}}))
        assert [reader[at].label for at in (100, 200, 300)] == [100, 200, 300]
        tickets[0] += 1
        assert reader[400].label == 400
    assert [headers["X-Key"] for _, headers in at_front] == ["hush"] * 3
    assert "hush" not in repr(at_target)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((302, {"Location": "/again"}, b""), "without end"),
        ((302, {"Location": "file:///dev/null"}, b""), "(?i)protocol"),
        ((206, {"Content-Range": "bytes 5-9/99"}, b"12345"), "another range"),
        ((206, {"Content-Range": "bytes 0-98/99"}, b"12345"), "fewer bytes"),
    ],
)
def test_answers_that_are_wrong(answer, message):
    with servers.scripted(lambda _: answer) as (address, _), pytest.raises(StorageError, match=message):
        len(RecordReader(f"{address}/a.rec", options=ReadOptions(retry_seconds=0)))


def test_a_proxy_is_used_unless_excepted(bucket, url, monkeypatch):
    with servers.scripted(lambda request: servers.file_answer(request, bucket.folder / request.path[-5:])) as (
        proxy,
        seen,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy)
        assert (len(RecordReader(url)), seen) == (COUNT, [])
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY")
        assert (len(RecordReader(url)), seen[0][0]) == (COUNT, url)


def test_a_list_cannot_reach_outside_its_kind_of_storage(bucket, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.lst").write_text(f"0\t0\t{url}\n")
    with pytest.raises(FileNotFoundError, match="line 1"):
        aioiter.ImageListReader("a.lst")[0]
    assert bucket.counters()["requests"] == 0
    (bucket.folder / "a.lst").write_text(f"0\t0\t{tmp_path}/a.lst\n")
    with pytest.raises(PermissionError, match="local file"):
        aioiter.ImageListReader(f"{bucket.url}/a.lst")[0]


@pytest.mark.parametrize(
    "write",
    [
        aioiter.RecordWriter,
        aioiter.AsyncRecordWriter,
        lambda path: aioiter.write_idx(path, np.zeros(1, np.uint8)),
        lambda path: mx.recordio.MXRecordIO(path, "w"),
    ],
)
def test_writers_refuse_a_url(write):
    with pytest.raises(ValueError, match="cannot write to s3://data/a"):
        write("s3://data/a")


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['pycurl'] = None; import aioiter; len(aioiter.RecordReader('http://127.0.0.1:1/a'))"
    assert "aioiter[cloud]: pip install" in script(code, check=False).stderr


def test_links_that_differ_only_in_their_query_share_nothing_in_the_cache(tmp_path):
    for first in 10, 50:
        numbered(tmp_path / str(first), 4, first=first, size=20, index=False)

    def answer(request):
        status, headers, body = servers.file_answer(request, tmp_path / request.path.removeprefix("/get?"))
        return status, {name: value for name, value in headers.items() if name != "ETag"}, body

    with servers.scripted(answer) as (address, _):
        for first in 10, 50:
            reader = RecordReader(
                f"{address}/get?{first}", index=False, options=ReadOptions(cache_dir=tmp_path / "cache")
            )
            assert reader.labels.tolist() == list(range(first, first + 4))


@linux_only
def test_a_command_draws_a_bar_for_a_whole_download(tls, tmp_path):
    code = "import sys; from aioiter._cli import common, main; common.PATIENCE_SECONDS = 0; main.main(sys.argv[1:])"
    ours, terminal = os.openpty()
    termios = pytest.importorskip("termios")
    termios.tcsetwinsize(terminal, (24, 200))
    command = [sys.executable, "-c", code, "verify", f"{tls[0]}/whole/a.rec"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}, check=True)
    os.close(terminal)
    with open(ours, "rb", buffering=0) as screen:
        assert b"downloading" in screen.read(4096)
