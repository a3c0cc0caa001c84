"""An image list: a line of `key<TAB>label[<TAB>label...]<TAB>path` for each image."""

from __future__ import annotations

import csv
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from aioiter._core.errors import FormatError
from aioiter._formats.diagnose import signature
from aioiter._formats.labels import pack_exactly
from aioiter._formats.lines import whole_lines

_SEPARATOR = re.compile(r"[\t;,]")
_KEY = re.compile(r"[-+]?[0-9]{1,18}(?:\.0*)?")
_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
_FORM = "a line must be a key, one or more labels and a path, with tabs between them"


@dataclass
class ImageList:
    """The lines of a list, by column."""

    keys: array[int] = field(default_factory=lambda: array("q"))
    lines: array[int] = field(default_factory=lambda: array("q"))
    labels: list[bytes] = field(default_factory=list)  # Each is packed float32.
    paths: list[str] = field(default_factory=list)

    def take(self, rows: list[int]) -> ImageList:
        keys, lines = (array("q", map(column.__getitem__, rows)) for column in (self.keys, self.lines))
        return ImageList(keys, lines, [self.labels[row] for row in rows], [self.paths[row] for row in rows])


def parse_image_list(chunks: Iterable[bytes]) -> ImageList:
    """Commas or semicolons may stand for the tabs, as in a spreadsheet's export: the first one in a line decides."""
    images = ImageList()
    for first_line, text in whole_lines(chunks):
        for number, line in enumerate(text.split(b"\n"), first_line):
            try:
                if fields := _fields(line.decode()):
                    key, label, path = _entry(fields)
                    images.keys.append(key)
                    images.lines.append(number)
                    images.labels.append(label)
                    images.paths.append(path)
            except UnicodeDecodeError:
                raise FormatError(
                    signature(line) or "the line is not UTF-8; save the list as UTF-8", line=number
                ) from None
            except (ValueError, csv.Error) as error:
                found = (number == 1 and line.startswith(b"version") and signature(line)) or error
                raise FormatError(f"{_FORM}, but {found}", line=number) from None
    return images


def parse_spaced_labels(chunks: Iterable[bytes], width: int) -> dict[int, bytes]:
    """Each key's first `width` labels, where any white space separates them and no path need follow."""
    labels = {}
    for first_line, text in whole_lines(chunks):
        for number, line in enumerate(text.decode(errors="replace").split("\n"), first_line):
            if fields := line.split()[: 1 + width]:
                if len(fields) <= width or not _KEY.fullmatch(fields[0]) or not all(map(_NUMBER.fullmatch, fields)):
                    raise FormatError(f"a line must start with a key and {width} labels", line=number)
                labels[int(fields[0].partition(".")[0])] = pack_exactly([float(each) for each in fields[1:]])
    return labels


def _fields(line: str) -> list[str]:
    separator = match[0] if (match := _SEPARATOR.search(line)) else "\t"
    quoted = line.startswith('"') or (f'{separator}"' in line and line.rstrip(f"{separator} ").endswith('"'))
    fields = next(csv.reader([line.strip(" ")], delimiter=separator, strict=True)) if quoted else line.split(separator)
    fields = [each.strip(" ") for each in fields]
    while fields and not fields[-1]:  # Spreadsheets fill short rows with empty cells.
        fields.pop()
    return fields


def _entry(fields: list[str]) -> tuple[int, bytes, str]:
    if len(fields) < 3 and len(fields[0].split()) > 1:
        raise ValueError(f"this one has spaces in their place: {fields[0][:60]!r}")
    if len(fields) < 3:
        raise ValueError(f"this one has {len(fields)} of those fields: {fields[0][:60]!r}")
    key, *labels, path = fields
    if not _KEY.fullmatch(key):
        raise ValueError(f"the key {key[:60]!r} is not an integer; if this line is a heading, remove it")
    for label in labels:
        if not _NUMBER.fullmatch(label) and _NUMBER.fullmatch(path):
            raise ValueError(f"this one has its path before its last field, as InsightFace's lists do: {label[:60]!r}")
        if " " in label and all(map(_NUMBER.fullmatch, label.split())):
            raise ValueError(f"this one has spaces between its labels: {label[:60]!r}")
        if not _NUMBER.fullmatch(label):
            raise ValueError(f"the label {label[:60]!r} is not a plain number with a decimal point")
    if "\0" in path:
        raise ValueError("the path contains a NUL character")
    return int(key.partition(".")[0]), pack_exactly([float(label) for label in labels]), path.replace("\\", "/")


def list_line(key: int, labels: Iterable[object], path: str) -> str:
    return "\t".join(map(str, [key, *labels, path])) + "\n"
