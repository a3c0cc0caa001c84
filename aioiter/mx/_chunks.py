"""Files that an iterator parses from start to end, from any store."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from aioiter._core.cancel import NEVER_CANCELLED
from aioiter._core.errors import errors_in
from aioiter._storage.files import Opener
from aioiter._storage.options import ReadOptions


@contextlib.contextmanager
def chunks_of(path: str) -> Iterator[Iterator[bytes]]:
    """A `FormatError` from the block is given the file's name."""
    with contextlib.closing(Opener(ReadOptions()).open()) as files, errors_in(path):
        yield files.chunks(files.stat(path, NEVER_CANCELLED), NEVER_CANCELLED)
