"""Tell a folder's data files from its other files, by their names or else by their first bytes."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from aioiter._core.cancel import CancelToken
from aioiter._formats.format import Format
from aioiter._formats.image_header import is_named_as_image
from aioiter._readers.discovery.json_files import without_notes
from aioiter._readers.discovery.splits import usual_split
from aioiter._readers.recognising import plain_name, recognise_format
from aioiter._storage.files import Files

IMAGES = "images"
IMAGE_METADATA = "metadata.jsonl", "metadata.csv", "metadata.parquet"
_HAVE_SIDE_TABLES = {IMAGES, "RecordIO", "TFRecord", "tar", "tokens", "IDX"}
_SIDE_TABLES = ".csv", ".tsv", ".json"
_NEVER_DATA = re.compile(r".*\.(md|rst|html?|xml|pdf|svg|py|pyc|ipynb|sh|ya?ml|toml|cfg|log|lst|wav|mp3|flac|mp4)")
_OTHER_COMPRESSIONS = ".zip", ".7z", ".lz4", ".snappy", ".br"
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
    # Images may each have a .json beside them, but fewer images than other tables are more likely figures.
    stems = {os.path.splitext(name)[0] for name in kinds.get(IMAGES, ())}
    tables = [name for name in names if _is_side_table(name) and os.path.splitext(name)[0] not in stems]
    are_figures = kinds.keys() & _HAVE_SIDE_TABLES == {IMAGES} and len(kinds[IMAGES]) < len(tables)
    if takes_any and kinds.keys() & _HAVE_SIDE_TABLES and not are_figures:
        for kind, own in kinds.items():
            kinds[kind] = [name for name in own if not _is_side_table(name)]
    else:
        sort_out(are_tables=True)
        singles = [
            name for name, *others in series.values() if not others and plain_name(name).lower().endswith(".json")
        ]
        known = {name for kind in kinds.keys() & {"JSON Lines", "JSON array"} for name in kinds[kind]}
        kinds = without_notes(files, kinds, [name for name in singles if name in known], cancel, takes_any=takes_any)
    found = {kind: sorted(own) for kind, own in kinds.items() if own}
    if not found and not takes_any and formats and formats[0].name in ("text", "CSV"):  # They may be called anything.
        own = sorted(name for name in itertools.chain(*series.values()) if not name.endswith(_OTHER_COMPRESSIONS))
        return {formats[0].name: own} if own else {}
    if len(found) > 1 and (found.keys() & _HAVE_SIDE_TABLES or not any(map(_names_split, found.get("text", ())))):
        found.pop("text", None)
    return found


def _names_split(name: str) -> bool:
    return usual_split(os.path.basename(name)) is not None


def _is_side_table(name: str) -> bool:
    """Whether it would be a side file beside records, tokens or images."""
    return plain_name(name).lower().endswith(_SIDE_TABLES) or os.path.basename(name).lower() in IMAGE_METADATA


def kind_by_name(name: str, formats: Sequence[Format], *, takes_any: bool = True) -> str | None:
    """None if only its content can tell."""
    plain = plain_name(name)
    suffix = os.path.splitext(plain)[1].lower()
    if takes_any and (is_named_as_image(name) or suffix in _UNREAD):
        return _UNREAD.get(suffix, IMAGES)
    if suffix in _OTHER_COMPRESSIONS and (inner := kind_by_name(plain[: -len(suffix)], formats, takes_any=False)):
        return f"{inner} in a {suffix} file"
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
            return stored.name
    return None
