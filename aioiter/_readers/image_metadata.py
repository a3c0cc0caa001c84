"""The table beside some images that gives their captions or labels, as in the "imagefolder" of `datasets`."""

from __future__ import annotations

import contextlib
import os
import posixpath
from dataclasses import replace
from typing import Any

import numpy as np

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._core.urls import join
from aioiter._formats.csv.format import Csv
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.jsonl import Jsonl
from aioiter._formats.parquet import Parquet
from aioiter._items.samples import items_of
from aioiter._readers.any_format import open_as
from aioiter._readers.discovery.kinds import IMAGE_METADATA
from aioiter._readers.discovery.tree import Tree
from aioiter._readers.opening import ShardNames
from aioiter._readers.recognising import content_of
from aioiter._readers.source import read_sound
from aioiter._storage.files import Files

_NAME = "file_name"


def described_images(images: Tree, whole: Tree, files: Files, cancel: CancelToken) -> dict[str, list[Any]] | None:
    """The columns of the metadata, in its order, with "path" for its `file_name`. None if there is none.

    `whole` has all splits, for which there may be one table. A name is only ever looked up among the files found.
    """
    prefix = posixpath.join(images.root.removeprefix(whole.root).strip("/"), "")
    present = set(whole.files)
    rows: list[dict[str, Any]] = []
    paths: list[str] = []
    named: set[str] = set()
    tables = [path for path in whole.files if os.path.basename(path).lower() in IMAGE_METADATA]
    for table in tables:
        folder, name = posixpath.join(os.path.dirname(table), ""), join(whole.root, table)
        if not (folder.startswith(prefix) or prefix.startswith(folder)):
            continue
        own = _rows_of(name, files, cancel)
        key = min((key for row in own for key in row if key.endswith(_NAME)), key=len, default=None)
        if key is None:
            continue
        for position, row in enumerate(own):
            listed = row.pop(key, None)
            path = _path_in(folder, listed)
            if path not in present:
                raise FormatError(f"its {key} is {listed!r:.200}, but there is no such file", path=name, key=position)
            named.update(_path_in(folder, value) for other, value in row.items() if other.endswith(_NAME))
            if path.startswith(prefix):
                paths.append(path)
                rows.append(row)
    if not rows:
        return None
    named.update(paths)
    for path in images.files:
        if is_named_as_image(path) and prefix + path not in named:
            reason = "the metadata does not list this image; list it, or move it away"
            raise FormatError(reason, path=join(images.root, path))
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    if clash := columns.keys() & {"image", "path"}:
        raise FormatError(f"the column {min(clash)!r} is the image's own; rename it", path=join(whole.root, tables[0]))
    return {"path": [path.removeprefix(prefix) for path in paths], **columns}


def _path_in(folder: str, name: object) -> str:
    return posixpath.normpath(folder + name.replace("\\", "/")) if isinstance(name, str) else ""


def _rows_of(name: str, files: Files, cancel: CancelToken) -> list[dict[str, Any]]:
    stored = next(each for each in (Jsonl(makes_arrays=False), Csv(), Parquet()) if name.lower().endswith(each.suffix))
    if isinstance(stored, Csv) and _NAME.encode() not in next(content_of(files, name, cancel), b""):
        return []  # It is about something else, and need not be sound.
    own = files.opener([]).open()
    with contextlib.closing(own), contextlib.closing(open_as(ShardNames.of(name, False), stored, own, cancel)) as table:
        columns = read_sound(table, np.arange(table.count(cancel)), cancel)
    rows = items_of(replace(columns, roles=columns.roles._replace(is_bare=True)))
    return [row for row in rows if isinstance(row, dict)]
