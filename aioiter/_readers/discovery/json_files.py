"""A .json may be an array of rows, a line for each row, or some tool's notes. Only its content tells."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence

from aioiter._core.cancel import CancelToken
from aioiter._core.errors import FormatError
from aioiter._formats.json_array import JsonArray, lone_object
from aioiter._readers.discovery.splits import usual_split
from aioiter._readers.recognising import content_of, plain_name
from aioiter._storage.files import Files

WRAPPED = "a JSON object that wraps its rows"
_LAYOUT_NAMES = re.compile(r"(state|config|croissant)\.json", re.IGNORECASE)
_FIRST_KEY = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"([^"]*)"')
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_PART_NAME = re.compile(r"(part-|data_)[0-9].*")  # A part of Spark's or DuckDB's may have just one row.


def _base(name: str) -> str:
    return os.path.basename(plain_name(name)).lower()


def _head(files: Files, name: str, cancel: CancelToken) -> bytes:
    with contextlib.suppress(FormatError):
        return next(content_of(files, name, cancel), b"")[:512]
    return b""


def is_layout_file(files: Files, name: str, cancel: CancelToken) -> bool:
    """Whether `datasets` or the hub keeps this file. Its content decides, as data may be called state.json too."""
    return bool(_LAYOUT_NAMES.fullmatch(_base(name))) and lone_object(content_of(files, name, cancel)) is not None


def without_notes(
    files: Files, kinds: dict[str, list[str]], singles: Sequence[str], cancel: CancelToken, *, takes_any: bool
) -> dict[str, list[str]]:
    """Leave out those of the `singles` that hold no rows. They are the .json files that are in no numbered series."""
    notes: dict[str, list[str] | None] = {}
    for name in singles:
        head, base = _head(files, name, cancel), _base(name)
        if usual_split(base) or _PART_NAME.fullmatch(base):
            continue
        if _ARRAY.match(head):
            is_own = name in kinds.get(JsonArray.name, ()) or re.search(r"[0-9]\.json$", base)
            if not is_own:
                notes[name] = None
        elif (keys := lone_object(content_of(files, name, cancel))) is not None:
            notes[name] = [] if _LAYOUT_NAMES.fullmatch(base) else keys
    rest = {kind: [name for name in own if name not in notes] for kind, own in kinds.items()}
    if not any(rest.values()):  # Each may be one row, or else opening says what they are.
        return {kind: [name for name in own if not _LAYOUT_NAMES.fullmatch(_base(name))] for kind, own in kinds.items()}
    models = [own[0] for kind, own in rest.items() if own and kind.startswith("JSON")] if notes else []
    row_starts = {match[1] for name in models if (match := _FIRST_KEY.match(_head(files, name, cancel)))}
    for kind, own in kinds.items():
        for name in (name for name in own if notes.get(name) is not None):
            first = _FIRST_KEY.match(_head(files, name, cancel))
            if first and first[1] in row_starts:  # It is a file of one row.
                rest[kind].append(name)
            elif notes[name] and takes_any:
                rest.setdefault(WRAPPED, []).append(name)
    return rest


def require_rows(files: Files, names: list[str], cancel: CancelToken) -> None:
    """A .json of one line is also JSON Lines of one row, but it is rarely meant as that."""
    if not all(_base(name).endswith(".json") and not _PART_NAME.fullmatch(_base(name)) for name in names[:2]):
        return
    advice = 'If each line is meant as a row, pass format="jsonl"'
    if _ARRAY.match(_head(files, names[0], cancel)):
        raise FormatError(f"the file is a JSON array, but its items are no objects. {advice}", path=names[0], line=1)
    found = [lone_object(content_of(files, name, cancel)) for name in names[:2]]
    if None in found or not (found[0] or len(names) == 1):
        return
    reason = 'holds no list of rows. In pandas, save it with orient="records"'
    if found[0]:
        reason = f"its rows are under the key {' or '.join(map(repr, found[0][:10]))}. Take them out with jq '.KEY'"
    raise FormatError(f"the file is one JSON object, and {reason}. {advice}", path=names[0], line=1)
