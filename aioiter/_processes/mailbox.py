"""Pass a large value to another process and back, through memory that has no name.

Such memory is not part of /dev/shm, so a small one is no limit, and it is gone with its owner however that ends.
Where the system has none, the value goes through the pool's pipe.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Letter(NamedTuple):
    """What goes through the pipe: the sizes of a pickle's parts, or else the pickle."""

    sizes: list[int]
    content: bytes = b""


@contextlib.contextmanager
def open_mailbox() -> Iterator[str | None]:
    """A path by which this process and its children reach new memory."""
    if not hasattr(os, "memfd_create") or not os.path.isdir(f"/proc/{os.getpid()}/fd"):
        yield None
        return
    with io.FileIO(os.memfd_create("aioiter"), "r+") as file:
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"


def put(mailbox: str | None, value: Any) -> Letter:
    if mailbox is None:
        return Letter([], pickle.dumps(value, 5))
    arrays: list[pickle.PickleBuffer] = []
    with open(mailbox, "r+b", buffering=1 << 18) as file:
        pickle.dump(value, file, 5, buffer_callback=arrays.append)
        return Letter([file.tell(), *(file.write(each.raw()) for each in arrays)])


def take(mailbox: str | None, letter: Letter) -> Any:
    if mailbox is None:
        return pickle.loads(letter.content)
    parts = [np.empty(size, np.uint8).data for size in letter.sizes]
    with open(mailbox, "rb") as file:
        for part in parts:
            file.readinto(part)
    return pickle.loads(parts[0], buffers=parts[1:])
