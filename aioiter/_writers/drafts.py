"""Files that are written under temporary names, and then take the place of the real ones."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import weakref
from collections.abc import Iterator, Sequence
from typing import BinaryIO


def temporary_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:100]}.{secrets.token_hex(4)}.part")


class Draft:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)  # a link stays a link
        if os.path.isdir(self.path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        self.name = temporary_name(self.path)
        opened: list[BinaryIO] = []
        self.discard = weakref.finalize(self, _discard, opened, self.name, os.getpid())  # first, in case of Ctrl-C
        try:
            opened.append(open(self.name, "xb"))  # noqa: SIM115
        except OSError as error:
            raise type(error)(error.errno, error.strerror, path) from None
        self.file = opened[0]

    def finish(self) -> None:
        """Errors such as a full disk can surface as late as this."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()


def _discard(opened: list[BinaryIO], name: str, owner: int) -> None:
    if os.getpid() == owner:
        for file in opened:
            with contextlib.suppress(OSError):
                file.close()
        with contextlib.suppress(OSError):
            os.remove(name)


def publish(drafts: Sequence[Draft], outdated: Sequence[str] = ()) -> None:
    """Give finished drafts their names. `outdated` files describe the first draft's predecessor, and go first.

    Two files cannot be replaced in one step. In this order, a kill can leave data without its index, which can be
    rebuilt, but never beside the index of other data.
    """
    aside = {path: temporary_name(path) for path in outdated if os.path.lexists(path)}
    try:
        for path, name in aside.items():
            os.replace(path, name)
        os.replace(drafts[0].name, drafts[0].path)
    finally:
        replaced = not os.path.exists(drafts[0].name)
        for draft in drafts[1:] if replaced else ():
            os.replace(draft.name, draft.path)
        for path, name in aside.items():
            if os.path.lexists(name):
                os.remove(name) if replaced else os.replace(name, path)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes this name if the block ends without an exception."""
    draft = Draft(path)
    try:
        yield draft.file
        draft.finish()
        publish([draft])
    finally:
        draft.discard()
