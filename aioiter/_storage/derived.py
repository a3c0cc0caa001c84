"""Keep what was worked out from some files, under a name that changes when any of them does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from aioiter._core import progress
from aioiter._core.cancel import CancelToken
from aioiter._core.errors import errors_in
from aioiter._storage import compression
from aioiter._storage.cache_entries import entry_name
from aioiter._storage.files import Files
from aioiter._storage.scratch import Scratch
from aioiter._storage.store import FileInfo

Inflate: TypeAlias = Callable[[Iterable[bytes]], Iterator[bytes]]


def remember(files: Files, kind: str, sources: Sequence[FileInfo], value: Callable[[], bytes]) -> None:
    """Keep a value in the cache, if there is one."""
    if files.cache is not None:
        files.cache.save_value(version_name(files, kind, sources), value())


def recall(files: Files, kind: str, sources: Sequence[FileInfo]) -> bytes | None:
    return None if files.cache is None else files.cache.load_value(version_name(files, kind, sources))


def scratch_for(files: Files, kind: str, sources: Sequence[FileInfo], *, may_keep: bool) -> Scratch:
    """A place for files derived from `sources`. It is never a shared cache, since other users can write there."""
    advice = (
        "Set TMPDIR or cache_dir to a folder with room, or raise scratch_bytes if that is set, or use "
        "shuffle=BlockShuffle() on a new reader"
    )
    cache = files.cache if may_keep and not files.options.cache_shared else None
    return Scratch(version_name(files, kind, sources), cache, files.options.scratch_bytes, advice)


def inflated_copy(
    files: Files, file: FileInfo, cancel: CancelToken, inflate: Inflate = compression.inflated
) -> FileInfo:
    """What a compressed file inflates to, as a file that can be read like the others."""
    group = entry_name("inflated", files.location(file.name).rpartition("/")[0])
    # Times on object stores have whole seconds, so the first bytes help to tell versions apart.
    head = files.read_at(file, 0, 4096, cancel)
    version = version_name(files, entry_name(inflate.__name__, head, file.inode), [file])
    return files.copies.add(file, group, version, partial(_inflated_pieces, file, inflate), files, cancel)


def _inflated_pieces(file: FileInfo, inflate: Inflate, files: Files, cancel: CancelToken) -> Iterator[bytes]:
    def chunks() -> Iterator[bytes]:
        for chunk in files.chunks(file, cancel):
            yield chunk
            bar.update(len(chunk))

    what = f"inflating {file.name} to the local disk"
    with errors_in(file.name), contextlib.closing(progress.begin(what, file.size)) as bar:
        yield from inflate(chunks())
    files.release(file)


def version_name(files: Files, kind: str, sources: Sequence[FileInfo]) -> str:
    originals = [files.versions[file.name] for file in sources]
    return entry_name(kind, *[(files.location(file.name), file.size, file.stamp) for file in originals])
