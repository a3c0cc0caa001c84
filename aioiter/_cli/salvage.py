"""Go through a source in parallel, past any damage, with a progress bar."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Iterator
from typing import Any

import aioiter
from aioiter._cli.common import progress_bar
from aioiter._cli.inputs import with_files
from aioiter._core.cancel import CancelToken
from aioiter._formats.recordio.format import RecordIO
from aioiter._readers.opening import ShardNames, open_shards
from aioiter._readers.survey import Survey, survey
from aioiter._storage.files import Files

_BATCH = 64


def sound_rows(
    source: Any, count: int | None, description: str, transform: Any = None, *, quiet: bool = False
) -> Iterator[tuple[int, Any]]:
    """The position and the data of each sound sample. The others are logged, unless `quiet`."""
    log = logging.getLogger("aioiter")
    level = log.level
    options: dict[str, Any] = {
        "on_error": "skip",
        "max_skipped": sys.maxsize,
        "prefetch_bytes": 64 << 20,
    }
    try:
        log.setLevel(logging.ERROR if quiet else level)
        with (
            aioiter.Batcher(source, _BATCH, transform=transform, **options) as batcher,
            progress_bar(description, count, " records") as bar,
        ):
            for batch in batcher:
                assert batch.index is not None
                bar.update(len(batch.index))
                yield from zip(batch.index.tolist(), batch.data[0], strict=True)
    finally:
        log.setLevel(level)


def surveyed(args: argparse.Namespace, *, ids: bool = False) -> Survey:
    def run(files: Files, cancel: CancelToken) -> Survey:
        (shard,) = open_shards(files, ShardNames.of(args.file, False), RecordIO(parts=args.parts), cancel)
        with progress_bar("reading", shard.file.size, "B") as bar:
            return survey(files, shard.file, args.parts, cancel, bar.update, ids=ids)

    return with_files(run)
