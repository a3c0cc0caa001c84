"""Tell a folder's data files from its other files, by their names or else by their first bytes."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.format import Format
from aioiter._formats.image_header import is_named_as_image
from aioiter._formats.json_array import JsonArray, lone_object
from aioiter._readers.discovery.splits import usual_split
from aioiter._readers.recognising import content_of, plain_name, recognise_format
from aioiter._storage.files import Files

IMAGES = "images"
IMAGE_METADATA = "metadata.jsonl", "metadata.csv", "metadata.parquet"
_HAVE_SIDE_TABLES = {IMAGES, "RecordIO", "TFRecord", "tar", "tokens", "IDX"}
_SIDE_TABLES = ".csv", ".tsv", ".json"
_NEVER_DATA = re.compile(r".*\.(md|rst|html?|xml|pdf|svg|py|pyc|ipynb|sh|ya?ml|toml|cfg|log|lst|wav|mp3|flac|mp4)")
_UNREAD = {".avro": "Avro", ".orc": "ORC", ".xlsx": "Excel", ".xls": "Excel", ".h5": "HDF5", ".lance": "Lance"}


def by_kind(
    files: Files, names: list[str], formats: Sequence[Format], cancel: CancelToken, *, takes_any: bool
) -> dict[str, list[str]]:
    """The data files by their format's name. With `takes_any`, images and what cannot be read count too."""
    kinds: dict[str, list[str]] = defaultdict(list)
    series: dict[str, list[str]] = defaultdict(list)
    for name in names if formats else ():
        if kind := kind_by_name(name, formats, takes_any=takes_any):
            kinds[kind].append(name)
        elif not is_named_as_image(name) and not _NEVER_DATA.fullmatch(name.lower()):
            series[re.sub(r"[0-9]+", "0", name)].append(name)

    def sort_out(are_tables: bool) -> None:
        """A file that is named like a shard beside it is one, so damage to its first bytes cannot hide it."""
        groups = [group for group in series.values() if _is_side_table(group[0]) == are_tables]
        found = files.each(lambda at: _by_content(files, groups[at], formats, cancel), len(groups), cancel)
        for group, kind in zip(groups, found, strict=True):
            if kind:
                kinds[kind] += group

    sort_out(are_tables=False)
    if takes_any and kinds.keys() & _HAVE_SIDE_TABLES:
        for kind, own in kinds.items():
            kinds[kind] = [name for name in own if not _is_side_table(name)]
    else:
        sort_out(are_tables=True)
    found = {kind: sorted(own) for kind, own in kinds.items() if own}
    return {kind: own for kind, own in found.items() if kind != "text" or len(found) == 1}


def _is_side_table(name: str) -> bool:
    """Whether it would be a side file beside records, tokens or images."""
    return plain_name(name).lower().endswith(_SIDE_TABLES) or os.path.basename(name) in IMAGE_METADATA


def kind_by_name(name: str, formats: Sequence[Format], *, takes_any: bool = True) -> str | None:
    """None if only its content can tell."""
    plain = plain_name(name)
    suffix = os.path.splitext(plain)[1].lower()
    if takes_any and (is_named_as_image(name) or suffix in _UNREAD):
        return _UNREAD.get(suffix, IMAGES)
    if takes_any and suffix == ".bin":
        return None
    for stored in formats:
        with contextlib.suppress(ModuleNotFoundError):
            if stored.matches(plain, b"") and stored.may_be_shard(plain):
                return None if suffix == ".json" and stored.is_sequential else stored.name
    return None


def _by_content(files: Files, names: list[str], formats: Sequence[Format], cancel: CancelToken) -> str | None:
    for name in names:
        stored = recognise_format(files, name, formats, cancel)
        if stored is not None and stored.may_be_shard(plain_name(name)):
            return None if stored.is_sequential and _is_metadata(files, name, formats, cancel) else stored.name
    return None


def _is_metadata(files: Files, name: str, formats: Sequence[Format], cancel: CancelToken) -> bool:
    """Whether it is JSON that holds no rows, and whose name has no number and no split."""
    base = os.path.basename(plain_name(name))
    if not re.fullmatch(r"\D*\.json", base, re.IGNORECASE) or usual_split(base):
        return False
    with contextlib.suppress(FormatError):
        head = next(content_of(files, name, cancel), b"")
        if re.match(rb"(\xef\xbb\xbf)?\s*\[", head):
            return not (JsonArray().matches(base, head[:512]) and JsonArray.name in (each.name for each in formats))
        return lone_object(content_of(files, name, cancel)) == []
    return False


def require_rows(files: Files, names: list[str], cancel: CancelToken) -> None:
    """A .json of one line is also JSON Lines of one row, but it is rarely meant as that."""
    keys: list[str] = []
    for name in names[:2]:
        base = os.path.basename(plain_name(name)).lower()
        is_in_doubt = base.endswith(".json") and not base.startswith("part-")  # Spark's parts may have one row each.
        if not is_in_doubt or (found := lone_object(content_of(files, name, cancel))) is None:
            return
        keys = keys or found
    if keys:
        listed = " or ".join(map(repr, keys[:10]))
        reason = f"the file is one JSON object, and its rows are under the key {listed}. Take them out with jq '.KEY'"
    elif len(names) == 1:
        reason = 'the file is one JSON object, and holds no list of rows. In pandas, save it with orient="records"'
    else:
        return
    raise FormatError(f'{reason}. If it is one row on one line, pass format="jsonl"', path=names[0], line=1)
