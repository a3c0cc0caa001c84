import contextlib
import os
import socket

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import slowmount
from tests.support.files import numbered
from tests.support.slowstore import SlowStore

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rec(tmp_path):
    """100 small records with an index."""
    return numbered(tmp_path / "data.rec", 100)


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
