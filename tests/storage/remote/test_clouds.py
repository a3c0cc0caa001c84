"""s3://, gs://, az:// and hf://, against servers and emulators on loopback."""

import contextlib
import json
import os
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote

import botocore.config
import botocore.session
import pytest

from aioiter import Batcher, ImageFolderReader, ReadOptions, RecordReader, dataset
from tests.support import servers
from tests.support.files import numbered
from tests.support.running import linux_only, python, real_labels, run_isolated_tests, script
from tests.support.servers import KEY, SECRET

pytestmark = pytest.mark.usefixtures("clean_environment")
cloud = pytest.mark.isolated
FOLDER = "a b+é"


@linux_only
@pytest.mark.timeout(900)
def test_the_cloud_tests_pass_in_a_network_namespace():
    run_isolated_tests(__file__, "tests/conformance/test_store.py")


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """Two shards by their keys. The second has no index."""
    folder = tmp_path_factory.mktemp("objects")
    for part in 0, 1:
        numbered(folder / f"{part}.rec", 50, 3000, index=not part, first=50 * part)
    return {f"{FOLDER}/{path.name}": path.read_bytes() for path in folder.iterdir()}


def check(name, **storage_options):
    reader = RecordReader(name, options=ReadOptions(storage_options=storage_options))
    assert sorted(real_labels(Batcher(reader, 16, shuffle=True))) == list(range(100))


def check_in_a_forked_child(name):
    code = """
        import aioiter, os, sys
        (reader := aioiter.RecordReader(sys.argv[1]))[0]
        if not (child := os.fork()):
            os._exit(int(reader[99].label))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert script(code, name).stdout == "99\n"


@pytest.fixture(scope="module")
def admin(tmp_path_factory, objects):
    with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as endpoint:
        config = botocore.config.Config(signature_version="s3v4", proxies={}, retries={"max_attempts": 8})
        client = botocore.session.Session().create_client(
            "s3", "us-east-1", None, False, None, endpoint, KEY, SECRET, config=config
        )
        for bucket in "private", "public":
            client.create_bucket(Bucket=bucket)
            for key, content in objects.items():
                client.put_object(Bucket=bucket, Key=key, Body=content)
        yield client
        client.close()


@pytest.fixture
def s3(admin, monkeypatch, clean_environment):
    monkeypatch.setenv("AWS_ENDPOINT_URL", admin.meta.endpoint_url)
    return f"s3://private/{FOLDER}"


def keys(key=KEY, secret=SECRET):
    return {"aws_access_key_id": key, "aws_secret_access_key": secret}


@cloud
def test_s3_signatures_from_every_kind_of_credentials(s3, tmp_path, monkeypatch):
    check(s3, **keys())
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(f"[work]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    check(f"{s3}/*.rec", profile="work", region="us-east-1")
    check(f"s3://public/{FOLDER}/", anonymous=True)
    monkeypatch.setenv("AWS_PROFILE", "work")
    check_in_a_forked_child(s3)
    assert json.loads(python("-m", "aioiter", "info", s3, "--json").stdout.splitlines()[-1])["count"] == 100


@cloud
def test_s3_with_no_right_to_list(s3):
    check(f"{s3}/{{0..1}}.rec", **keys("reader"))


@cloud
def test_a_presigned_link_needs_no_index(admin):
    links = [
        admin.generate_presigned_url("get_object", {"Bucket": "private", "Key": f"{FOLDER}/{at}.rec"}) for at in (0, 1)
    ]
    check(links)


@cloud
@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("0.rec", {}, PermissionError, "no usable credentials.*anonymous"),
        ("0.rec", {"profile": "absent"}, PermissionError, "profile"),
        ("0.rec", {"anonymous": True}, PermissionError, "403 AccessDenied"),
        ("0.rec", keys(secret="wrong"), PermissionError, "SignatureDoesNotMatch"),
        ("2.rec", keys(), FileNotFoundError, "NoSuchKey"),
        ("*.tar", keys(), FileNotFoundError, "no file matches"),
    ],
)
def test_s3_refusals(s3, name, options, error, message):
    with pytest.raises(error, match=message):
        check(f"{s3}/{name}", **options)


@cloud
def test_listings_are_paged(s3, admin):
    for number in range(1005):
        admin.put_object(Bucket="private", Key=f"pictures/cat/{number:04}.jpg", Body=b"%d" % number)
    reader = ImageFolderReader("s3://private/pictures", options=ReadOptions(storage_options=keys()))
    assert (len(reader), reader.classes, reader[1004].data) == (1005, ["cat"], b"1004")


@cloud
def test_another_region_and_credentials_that_expire(tmp_path):
    numbered(tmp_path / "a.rec", 100, 3000)

    def issue(token):
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        fields = {
            "Version": 1,
            "AccessKeyId": KEY,
            "SecretAccessKey": SECRET,
            "SessionToken": token,
            "Expiration": expiry,
        }
        (tmp_path / "issued").write_text(json.dumps(fields))

    def answer(request):
        if "/eu-west-2/" not in request.headers["Authorization"]:
            return 301, {"x-amz-bucket-region": "eu-west-2"}, b"<Error><Code>PermanentRedirect</Code></Error>"
        if request.headers["X-Amz-Security-Token"] not in (tmp_path / "issued").read_text():
            return 400, {}, b"<Error><Code>ExpiredToken</Code></Error>"
        return servers.file_answer(request, tmp_path / os.path.basename(request.path))

    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = cat {tmp_path}/issued\n")
    with servers.scripted(answer) as (endpoint, _):
        issue("first")
        assert (
            reader := RecordReader("s3://data/a.rec", options=ReadOptions(storage_options={"endpoint_url": endpoint}))
        )[50].label == 50
        issue("second")
        assert sorted(real_labels(Batcher(reader, 10, shuffle=True))) == list(range(100))


@cloud
@pytest.mark.parametrize("may_list", [False, True])
def test_a_refused_index_is_absent_unless_a_listing_shows_it(tmp_path, may_list):
    numbered(tmp_path / "a.rec", 100)

    def answer(request):
        if may_list and "list-type" in request.path:
            return 200, {}, b"<Result><Contents><Key>a.idx</Key></Contents></Result>"
        is_allowed = request.path.endswith(".rec")
        return (
            servers.file_answer(request, tmp_path / "a.rec") if is_allowed else (403, {}, b"<Code>AccessDenied</Code>")
        )

    with (
        servers.scripted(answer) as (endpoint, _),
        pytest.raises(PermissionError, match=r"a\.idx") if may_list else contextlib.nullcontext(),
    ):
        check("s3://data/a.rec", endpoint_url=endpoint, **keys())


@cloud
def test_azure(objects, tmp_path, monkeypatch):
    from azure.storage.blob import BlobServiceClient, generate_container_sas

    port, key = servers.free_port(), "dGVzdC1zZWNyZXQ="
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"account:{key}")
    flags = "--blobPort", port, "--location", tmp_path, "--skipApiVersionCheck", "--disableTelemetry"
    with servers.serving(port, servers.program("azurite-blob"), *flags) as address:
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={address}/account"
        with BlobServiceClient.from_connection_string(connection) as service:
            container = service.create_container("data")
            for name, content in objects.items():
                container.upload_blob(name, content)
        signature = generate_container_sas(
            "account", "data", key, permission="rl", expiry=datetime.now(UTC) + timedelta(hours=1)
        )
        check(f"az://data/{FOLDER}", endpoint_url=f"{address}/account", sas_token=signature)
        with pytest.raises(PermissionError, match="403"):
            check(f"az://data/{FOLDER}/0.rec", connection_string=connection.replace(key, "d3Jvbmc="))
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        check(f"az://data/{FOLDER}/*.rec")
        check_in_a_forked_child(f"az://data/{FOLDER}")


@cloud
def test_google(objects, tmp_path, monkeypatch):
    import requests
    from google.oauth2.credentials import Credentials

    port = servers.free_port()
    flags = "start", "--host=127.0.0.1", f"--port={port}", "--in-memory", "--default-bucket=data"
    with servers.serving(port, servers.program("gcp-storage-emulator"), *flags, cwd=tmp_path) as address:
        for name, content in objects.items():
            upload = f"{address}/upload/storage/v1/b/data/o?uploadType=media&name={quote(name)}"
            requests.post(upload, content, headers={"Content-Type": "application/octet-stream"}).raise_for_status()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        check(f"gs://data/{FOLDER}")
        check_in_a_forked_child(f"gs://data/{FOLDER}")
    with servers.scripted(lambda _: (404, {}, b"")) as (address, seen), pytest.raises(FileNotFoundError):
        check("gs://data/a.rec", endpoint_url=address, credentials=Credentials("hush"))
    assert seen[0][1]["authorization"] == "Bearer hush"


@cloud
def test_hugging_face(objects, tmp_path, monkeypatch):
    """There is no emulator of the hub, so this server follows huggingface_hub's own URLs."""
    from huggingface_hub import hf_hub_url

    places = {
        hf_hub_url("me/faces", name, repo_type="dataset", revision="v1", endpoint="http://h")[8:]: name
        for name in objects
    }

    def answer(request):
        path, _, cursor = request.path.partition("?cursor=")
        if request.headers["Authorization"] != "Bearer hush":
            return 401, {}, b""
        if path == f"/api/datasets/me/faces/tree/v1/{quote(FOLDER)}":
            more = (
                {}
                if int(cursor or 0) == 2
                else {"Link": f'<{address}{path}?cursor={int(cursor or 0) + 1}>; rel="next"'}
            )
            return 200, more, json.dumps([{"type": "file", "path": sorted(objects)[int(cursor or 0)]}]).encode()
        return servers.file_answer(request, tmp_path / places.get(path, "absent"))

    (tmp_path / FOLDER).mkdir()
    for name, content in objects.items():
        (tmp_path / name).write_bytes(content)
    with servers.scripted(answer) as (address, _):
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_TOKEN", "hush")
        check(f"hf://datasets/me/faces@v1/{FOLDER}/*.rec")
        check_in_a_forked_child(f"hf://datasets/me/faces@v1/{FOLDER}")


@cloud
def test_a_bucket_of_the_hub_is_read_as_huggingface_hub_reads_it(tmp_path):
    hub = pytest.importorskip("huggingface_hub", minversion="2.8")
    names = ["logs/a b/0.txt", "logs/c/0.txt", "logs_old/0.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)

    def entry(path):
        facts = {"size": len(path), "xetHash": "0" * 64, "uploadedAt": "2026-01-01T00:00:00.000Z"}
        return {"type": "file" if path in names else "directory", "path": path, **facts}

    def answer(request):
        path, _, query = unquote(request.path).partition("?")
        if path == "/api/buckets/me/store":
            about = {"id": "me/store", "private": False, "createdAt": entry("")["uploadedAt"], "size": 1}
            return 200, {}, json.dumps(about | {"totalFiles": 3}).encode()
        if path.startswith("/api/buckets/me/store/tree"):
            prefix = path.partition("/tree")[2].lstrip("/")
            depth = 9 if "recursive=false" not in query.lower() else prefix.count("/") + 1 + bool(prefix)
            found = {"/".join(name.split("/")[:depth]) for name in names if name.startswith(prefix)}
            return 200, {}, json.dumps(list(map(entry, sorted(found)))).encode()
        return servers.file_answer(request, tmp_path / path.removeprefix("/buckets/me/store/resolve/"))

    with servers.scripted(answer) as (address, _):
        oracle = hub.HfFileSystem(endpoint=address, token="hush", live_follow=False)
        expected = [oracle.read_text(name) for name in oracle.find("buckets/me/store/logs")]
        options = ReadOptions(storage_options={"endpoint_url": address, "token": "hush"})
        assert dataset("hf://buckets/me/store/logs", options=options)["text"].tolist() == expected == names[:2]
