import compileall
import contextlib
import errno
import gc
import importlib.util
import os
import signal
import socket

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import slowmount
from tests.support.files import numbered
from tests.support.slowstore import SlowStore

EXTRAS = {"cv2": "image", "google_crc32c": "tfrecord", "botocore": "cloud", "pycurl": "cloud", "backports": "zstd"}
EXTRAS |= {"google": "tfrecord", "msgspec": "json", "pyarrow": "parquet", "yaml": "parquet"}
EXTRAS |= dict.fromkeys(["h5py", "trustme"], "test")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=24,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=80)
settings.load_profile("quick")


def pytest_configure(config):
    """Tests start hundreds of Pythons, so each should start cheaply, and as it does in a terminal."""
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # OpenBLAS's threads spin for a tenth of a second when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not hasattr(config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE, each would compile the package again.
        for folder in "aioiter", "tests/support":
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_finish():
    """Many tests collect garbage to look for leaks, and each would otherwise walk all of pytest's objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def stragglers_only_where_asked(request):
    """A pause of 40 ms makes the client send requests twice, which would upset any test that counts or scripts them."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("stragglers"):
            patch.setattr("aioiter._storage.remote.pacing._SPARE_COPIES", 0)
        yield


@pytest.fixture
def rec(tmp_path):
    """100 small records with an index."""
    return numbered(tmp_path / "data.rec", 100)


@pytest.fixture
def no_collector():
    """What a cycle holds then stays, as it can for a long time in a real program."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def room_for_a_copy(tmp_path, monkeypatch):
    """Local copies go to `tmp_path / "tmp"`, which counts as a real disk."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("aioiter._batching.mirroring.is_real_disk", lambda folder: True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))


@pytest.fixture
def no_renames(monkeypatch):
    """Renaming fails, as it does on some mounts of buckets."""

    def refuse(*names):
        raise OSError(errno.ENOSYS, "Function not implemented")

    for name in "rename", "replace":
        monkeypatch.setattr(os, name, refuse)


@pytest.fixture
def mount(tmp_path):
    """Call it to mount `tmp_path / "remote"` through FUSE."""
    if reason := slowmount.why_unavailable():
        pytest.skip(f"no FUSE: {reason}")
    (tmp_path / "remote").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        yield lambda latency_ms=1, **link: stack.enter_context(
            slowmount.SlowMount(tmp_path / "remote", latency_ms, **link)
        )


@pytest.fixture
def remote(tmp_path, mount):
    """The folder behind the mounts."""
    return tmp_path / "remote"


def pytest_collection_modifyitems(config, items):
    """Cloud libraries and Ray look for outside addresses, so their tests run only with nothing but loopback."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] and "AIOITER_ONLY_LOOPBACK" not in os.environ:
        items[:] = [item for item in items if not item.get_closest_marker("isolated")]


@pytest.fixture
def clean_environment(monkeypatch, tmp_path):
    """No credentials, endpoints or proxies but those that a test sets."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "HF_", "SSL_")) or name.upper().endswith(
            ("_PROXY", "_BUNDLE")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def bucket(tmp_path, monkeypatch, clean_environment):
    """`tmp_path / "bucket"` as s3://data, and as `bucket.url`."""
    (tmp_path / "bucket").mkdir(exist_ok=True)
    with SlowStore(tmp_path / "bucket", latency_ms=1) as store:
        store.folder = tmp_path / "bucket"
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        yield store


def _skipped_if_an_extra_is_missing(report, error):
    """This lets the suite run on the base install, where a test that imports an extra's package cannot."""
    name = getattr(error, "name", None) or getattr(error.__cause__, "name", None)
    if report.failed and name in EXTRAS and importlib.util.find_spec(name) is None:
        report.outcome = "skipped"
        report.longrepr = report.fspath, 0, f"it needs {name}: pip install -e '.[{EXTRAS[name]}]'"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _skipped_if_an_extra_is_missing(report, report.call.excinfo.value) if report.failed else report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    return _skipped_if_an_extra_is_missing(report, call.excinfo.value) if call.excinfo else report
