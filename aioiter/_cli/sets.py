"""The data sets that a command's paths stand for, by the rules that readers follow."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import aioiter
from aioiter import Reader
from aioiter._cli.inputs import Input
from aioiter._core.urls import join
from aioiter._readers.discovery.finding import Asked, Found, every_split, files_of, paths_of_split
from aioiter._readers.recognising import formats_named
from aioiter._readers.verifying import require_whole
from aioiter._storage.files import with_files

_TABLES = {".parquet", ".arrow", ".csv", ".json", ".jsonl", ".txt"}


class Together(Input):
    """Files that are right only as a whole, as their types, their partitions or their labels depend on all of them."""

    def __init__(
        self, args: argparse.Namespace, paths: list[str], split: str | None, parts: list[Input], images: list[str]
    ) -> None:
        super().__init__(args, paths[0], like=parts[0] if parts else None, holds_images=not parts)
        self._paths, self._split, self._parts = paths, split, parts
        self.images = images

    index = None

    def files(self) -> list[str]:
        return self.images + [path for part in self._parts for path in part.files()]

    def rows(self, *, scans: bool = False) -> Reader:
        args = self.args
        return self._own(aioiter.dataset(self._paths, split=self._split, name=args.name, format=args.format))


class DataSet(NamedTuple):
    """One split of one path. Images have no `parts`, and records need no `together`."""

    split: str
    parts: list[Input]
    together: Together | None


def sets_of(args: argparse.Namespace, paths: list[str]) -> Iterator[DataSet]:
    """The split that was asked for, or else all."""
    paths, args.split = paths_of_split(paths, args.split)
    for path in paths:
        for found in with_files(partial(every_split, path, _asked(args))):
            yield _checked(args, path, found)


def inputs_of(args: argparse.Namespace, paths: list[str], *, joins_tables: bool = False) -> list[Input]:
    """One for each file, or with `joins_tables` just one if they are tables of one format, or images."""
    paths, args.split = paths_of_split(paths, args.split)
    sets = [_checked(args, path, with_files(partial(_found, path, _asked(args)))) for path in paths]
    parts = [part for each in sets for part in each.parts]
    if joins_tables and all(each.together for each in sets) and len({part.name for part in parts}) < 2:
        images = [path for each in sets if each.together for path in each.together.images]
        return [Together(args, paths, args.split, parts, images)]
    if not all(each.parts for each in sets):
        raise aioiter.FormatError("it holds images; `aioiter pack` makes records of them", path=paths[0])
    if len(paths) > 1:
        _require_whole(parts)
    return parts


def files_under(args: argparse.Namespace, folder: str) -> list[Input]:
    """The files of all splits under a folder, with no check that their sets of shards are whole."""
    found = with_files(partial(_found, folder, _asked(args)._replace(takes_any=False, as_one_set=False)))
    return [Input(args, name) for name in found.names]


def _found(path: str, asked: Asked, files: Any, cancel: Any) -> Found:
    return files_of(files, path, asked, cancel)


def _asked(args: argparse.Namespace) -> Asked:
    return Asked(formats_named(args.format), args.split, args.name, takes_any=args.format is None)


def _checked(args: argparse.Namespace, path: str, found: Found) -> DataSet:
    parts = [Input(args, name) for name in found.names]
    if found.names != [path]:
        _require_whole(parts)
    is_table = all(part.suffix in _TABLES for part in parts)
    images = [join(found.images.root, each) for each in found.images.files] if found.images else []
    together = Together(args, [path], args.split or found.split, parts, images) if is_table else None
    return DataSet(found.split, parts, together)


def _require_whole(parts: list[Input]) -> None:
    if parts and (first := parts[0].format) is not None and first.is_stable and not parts[0].is_idx:
        with_files(partial(require_whole, [part.path for part in parts if part.format == first], first))
