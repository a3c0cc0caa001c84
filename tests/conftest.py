import contextlib

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import slowmount
from tests.support.files import numbered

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
