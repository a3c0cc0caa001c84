"""Say how to get a dependency that is not part of the base install."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator

_PACKAGES = {
    "cloud": "azure-identity azure-storage-blob botocore certifi google-auth[requests] huggingface-hub pycurl",
    "image": "opencv-python-headless simplejpeg",
    "json": "msgspec",
    "parquet": "pyarrow pyyaml",
    "ray": "ray[data]",
    "tfrecord": "google-crc32c protobuf",
    "torch": "torch",
    "zstd": "backports.zstd",
}


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an extra's packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, from aioiter[{extra}]: pip install {_packages_of(extra)}", name=error.name
        ) from error


def _packages_of(extra: str) -> str:
    """The advice names the packages, as that works whether aioiter came from an index, a git URL or a checkout."""
    return shlex.join(_PACKAGES[extra].split())
