"""Say how to get a dependency that is not part of the base install."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterator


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
    """Naming them works however aioiter itself was installed: from an index, a git URL or a checkout."""
    import importlib.metadata  # It is slow to import, and seldom needed.

    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        requirements = [each.partition(";") for each in importlib.metadata.requires("aioiter") or ()]
        wanted = [
            package.strip() for package, _, marker in requirements if re.search(f"extra == .{extra}.( |$)", marker)
        ]
        if wanted:
            return shlex.join(wanted)
    return f"'.[{extra}]'"
