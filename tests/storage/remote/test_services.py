"""How the services really answer, on servers that follow their documents."""

import json
import re
import time
import types
from collections import Counter
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit

import botocore.config
import google.auth.credentials
import google.auth.exceptions
import pytest

import aioiter
from aioiter import Batcher, ReadOptions, RecordReader, StorageError
from tests.support import servers
from tests.support.files import numbered
from tests.support.running import linux_only, real_labels, run_isolated_tests, script

pytestmark = pytest.mark.usefixtures("clean_environment")
cloud = pytest.mark.isolated
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region": "us-east-1"}


@linux_only
@pytest.mark.timeout(300)
def test_the_tests_of_services_pass_in_a_network_namespace():
    run_isolated_tests(__file__)


@pytest.fixture
def stored(tmp_path):
    """Answers by the last part of a path, from a.rec and its index."""
    numbered(tmp_path / "a.rec", 200, 3000)

    def answer(request):
        return servers.file_answer(request, tmp_path / re.split("/|%2F", urlsplit(request.path).path)[-1])

    return answer


def check(name, retry_seconds=5, **storage_options):
    options = ReadOptions(retry_seconds=retry_seconds, storage_options=storage_options)
    with RecordReader(name, options=options) as reader:
        assert sorted(real_labels(Batcher(reader, 16, shuffle=True))) == list(range(200))


@pytest.mark.parametrize("form", ["seconds", "date", "limit"])
def test_a_wait_is_heeded_and_shown_once_and_is_no_retry(stored, form, caplog):
    def answer(request):
        now = time.time()
        waits = {
            "seconds": {"Retry-After": "2"},
            "date": {"Retry-After": formatdate(now + 2, usegmt=True), "Date": formatdate(now, usegmt=True)},
            "limit": {"RateLimit": '"resolvers";r=0;t=2'},
        }
        times.append(time.monotonic())
        return (429, waits[form], b"") if len(times) == 1 else stored(request)

    times = []
    with servers.scripted(answer) as (url, _):
        check(f"{url}/a.rec", retry_seconds=0)
    assert times[1] - times[0] >= 2 and caplog.text.count("asks for a wait of 2 s") == 1


def test_a_wait_past_the_limit_is_an_error_at_once():
    with servers.scripted(lambda request: (429, {"Retry-After": "3600"}, b"")) as (url, seen):
        with pytest.raises(StorageError, match="asks for a wait of 3,600 s"):
            check(f"{url}/a.rec")
        assert len(seen) <= 5


def test_a_range_that_is_cut_short_is_continued(stored):
    def answer(request):
        first, last = map(int, request.headers["Range"][6:].split("-"))
        cut = min(last, first + max(1999, (last - first) // 2))
        request.headers.replace_header("Range", f"bytes={first}-{cut}")
        return stored(request)

    with servers.scripted(answer) as (url, _):
        check(f"{url}/a.rec")


@pytest.mark.parametrize("headers", [{}, {"Content-Range": "bytes */0"}, {"Content-Range": "bytes */99"}])
def test_a_refused_range_does_not_make_a_file_empty(headers):
    with servers.scripted(lambda request: (416, headers, b"")) as (url, _), pytest.raises(StorageError):
        len(RecordReader(f"{url}/a.rec"))


@linux_only
def test_readers_share_one_budget_of_sockets(bucket):
    numbered(bucket.folder / "a.rec", 400, 150_000)
    program = f"""
import os, resource, aioiter
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
readers = [aioiter.RecordReader("{bucket.url}/a.rec") for _ in range(5)]
for reader in readers * 2:
    assert len(reader.__getitems__(range(0, 400, 2))) == 200
print(len(os.listdir("/proc/self/fd")))
"""
    assert int(script(program).stdout) < 100


def test_a_file_url_is_a_path(stored, tmp_path):
    check((tmp_path / "a.rec").as_uri())


@cloud
@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("name", ["az://data/train", "abfss://data@account.dfs.core.windows.net/train"])
def test_a_folder_that_is_also_an_empty_blob_is_listed_with_one_token(stored, name, marked, monkeypatch):
    def answer(request):
        assert request.headers["Authorization"] == "Bearer given"
        if "comp=list" in request.path:
            blobs = "".join(f"<Blob><Name>train/{each}</Name></Blob>" for each in ("a.rec", "a.idx"))
            return 200, {}, f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>".encode()
        if request.path.endswith("/train"):
            return 416 if "Range" in request.headers else 200, {"x-ms-meta-hdi_isfolder": str(marked).lower()}, b""
        return stored(request)

    def get_token(scope):
        tokens.append(scope)
        return types.SimpleNamespace(token="given", expires_on=time.time() + 3600)

    tokens = []
    monkeypatch.setenv("AZURE_STORAGE_KEY", "a2V5")
    with servers.scripted(answer) as (url, _):
        check(name, endpoint_url=url, credential=types.SimpleNamespace(get_token=get_token))
    assert len(tokens) == 1


@cloud
def test_a_directory_bucket_gives_objects_and_not_its_session(stored):
    parts = {"SessionToken": "t", "SecretAccessKey": "s", "AccessKeyId": "k", "Expiration": "2099-01-01T00:00:00Z"}
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in parts.items())
    session = f"<CreateSessionResult><Credentials>{inner}</Credentials></CreateSessionResult>".encode()
    with servers.scripted(
        lambda request: (200, {}, session) if "?session" in request.path else stored(request)
    ) as server:
        check("s3://set--use1-az4--x-s3/a.rec", endpoint_url=server[0], **KEYS)
    assert server[1][-1][1]["x-amz-s3session-token"] == "t"


@cloud
def test_s3_signs_added_headers_and_uses_its_configured_proxy_through_throttling(stored):
    def answer(request):
        assert "x-amz-request-payer" in request.headers["Authorization"]
        return (400, {}, b"<Error><Code>ThrottlingException</Code></Error>") if len(seen) < 3 else stored(request)

    with servers.scripted(answer) as (proxy, seen), servers.scripted(stored) as (url, direct):
        config, headers = botocore.config.Config(proxies={"http": proxy}), {"x-amz-request-payer": "requester"}
        check("s3a://data/a.rec", endpoint_url=url, config=config, headers=headers, **KEYS)
    assert not direct


@cloud
def test_an_access_point_is_a_bucket(stored):
    with servers.scripted(stored) as (proxy, seen):
        config, arn = (
            botocore.config.Config(proxies={"http": proxy}),
            "arn:aws:s3:us-east-1:123456789012:accesspoint/ap",
        )
        check(f"s3://{arn}/a.rec", endpoint_url="http://s3.localhost", config=config, **KEYS)
    assert seen[0][0] == "http://ap-123456789012.s3.localhost/a.rec"


@cloud
def test_google_credentials_get_a_scope_and_outlast_an_outage(stored):
    class Account(google.auth.credentials.Scoped, google.auth.credentials.Credentials):
        failures = 2
        requires_scopes = property(lambda self: not self.scopes)

        def with_scopes(self, scopes, default_scopes=None):
            other = Account()
            other._scopes = scopes
            return other

        def refresh(self, request):
            self.failures -= 1
            if self.failures >= 0 or not self.scopes:
                raise google.auth.exceptions.RefreshError("unavailable", retryable=bool(self.scopes))
            self.token = "token"

    with servers.scripted(stored) as (url, _):
        check("gcs://data/a.rec", endpoint_url=url, credentials=Account())


@cloud
def test_a_public_object_needs_no_index_and_no_listing(stored):
    with servers.scripted(lambda request: stored(request) if "a.rec?" in request.path else (401, {}, b"")) as (url, _):
        check("gs://data/a.rec", endpoint_url=url, anonymous=True)


@cloud
@pytest.mark.parametrize(("etag", "most"), [('"1"', 50), ("other", 140)])
def test_a_listing_of_google_saves_asking_for_each_shard_if_its_versions_agree(stored, tmp_path, etag, most):
    def answer(request):
        if "prefix=" not in request.path:
            return stored(request)
        items = [{"name": each.name, "size": str(each.stat().st_size), "etag": etag} for each in tmp_path.glob("b-*")]
        return 200, {}, json.dumps({"items": items}).encode()

    for number in range(40):
        numbered(tmp_path / f"b-{number:02}.rec", 5, 100)
    with servers.scripted(answer) as (url, seen):
        options = ReadOptions(storage_options={"endpoint_url": url, "anonymous": True})
        with RecordReader("gs://data/b-*.rec", faces=False, options=options) as reader:
            assert (len(reader), reader[103].label) == (200, 3) and len(seen) <= most


@cloud
@pytest.mark.parametrize(("token", "sent"), [(True, "Bearer saved"), (False, None), ("own", "Bearer own")])
def test_the_hub_is_asked_once_for_each_file_that_it_lists(stored, token, sent, monkeypatch):
    def network(request):
        only = parse_qs(urlsplit(request.path).query).get("only", [request.headers["Range"]])
        return stored(request) if only == [request.headers["Range"]] else (403, {}, b"")

    def hub(request):
        assert request.headers["Authorization"] == sent
        if request.path == "/api/models/me/net/tree/main":
            return 200, {}, json.dumps([{"type": "file", "path": name} for name in ("a.rec", "a.idx")]).encode()
        if not (match := re.fullmatch(r"/me/net/resolve/main/(a\.\w+)", request.path)):
            return 404, {}, b""
        return 302, {"Location": f"{other}/{match[1]}?only={request.headers.get('Range', '')}"}, b""

    monkeypatch.setenv("HF_TOKEN", "saved")
    with servers.scripted(network) as (other, _), servers.scripted(hub) as (url, seen):
        check("hf://models/me/net", endpoint_url=url, token=token)
    assert Counter(path.rpartition("/")[2] for path, _ in seen if "/resolve/" in path) == {"a.rec": 1, "a.idx": 1}


def test_a_tar_index_is_one_that_dali_writes_and_can_split(tmp_path):
    with aioiter.TarWriter(tmp_path / "a.tar") as writer:
        for key in "a b/0", "a%20b/0":
            writer.write({"jpg": b"x", "cls": 1}, key)
    title, *lines = (tmp_path / "a.tar.idx").read_text().splitlines()
    assert (title, [len(line.split()) for line in lines]) == ("v1.2 2", [8, 8])
    (tmp_path / "a.tar.idx").write_text("\n".join(["v1.2 3", *lines, "LICENSE 9216 1 LICENSE"]))
    assert [sample.key for sample in aioiter.TarReader(tmp_path / "a.tar")] == ["a b/0", "a%20b/0"]
