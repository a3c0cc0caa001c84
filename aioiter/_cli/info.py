"""Say what a data set is: its splits, count and columns, and each file's format, sizes, labels and layout."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import aioiter
from aioiter._cli.common import SOUND, add_input, one_line
from aioiter._cli.fields import detected_objects, header_of, label_of
from aioiter._cli.inputs import Input
from aioiter._cli.sets import DataSet, sets_of
from aioiter._core.errors import errors_in
from aioiter._readers.recognising import usual_labels

_SAMPLED, _LISTED_CLASSES = 1000, 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "files, folders or patterns, or a .lst", several=True)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file, and one for them all")


def run(args: argparse.Namespace) -> int:
    sets = list(sets_of(args, args.files))
    splits: Counter[str] = Counter()
    classes: Counter[int] = Counter()
    columns: dict[str, str] = {}
    printed = 0
    is_one_file = [part.path for each in sets for part in each.parts] == args.files[:1]
    for data in sets:
        own_columns = _columns(data) if data.together else {}
        labels = {usual_labels(part.path) for part in data.parts if part.is_idx}
        for source in data.parts:
            with source, errors_in(source.path):
                facts = {"path": source.path, "format": source.name, "bytes": source.size, **_about(source)}
                counts = _class_counts(source)
            splits[data.split] += 0 if source.path in labels else facts["count"]
            classes += counts
            if is_one_file and own_columns:
                facts["columns"] = own_columns
            own_columns = own_columns or facts.get("fields") or facts.get("features") or {}
            _print(args, facts | _about_classes(args, counts), after_others=bool(printed))
            printed += 1
        if data.together and not data.parts:
            with data.together:
                images = data.together.rows()
                splits[data.split] += len(images)
                classes += _counted(images)
        columns |= own_columns
    if not is_one_file:
        total = {"files": printed or splits.total(), "count": splits.total(), "splits": dict(splits)}
        total |= {"columns": columns} if columns else {}
        _print(args, total | _about_classes(args, classes), after_others=bool(printed))
    return SOUND


def _columns(data: DataSet) -> dict[str, str]:
    """This opens the files as one set, and so fails unless they agree."""
    assert data.together is not None
    with data.together as source:
        schema = getattr(source.rows(), "schema", None)
        return _about_fields(source)["fields"] if schema is None else {each.name: str(each.type) for each in schema}


def _print(args: argparse.Namespace, facts: dict[str, Any], *, after_others: bool) -> None:
    lines = [f"{name.replace('_', ' '):14}{_text(value)}" for name, value in facts.items()]
    if after_others:
        lines.insert(0, "")
    print(json.dumps(facts) if args.json else "\n".join(lines))


def _class_counts(source: Input) -> Counter[int]:
    reader = source.labelled()
    return Counter() if source.is_idx and np.ndim(reader[0].data if len(reader) else ()) else _counted(reader)


def _counted(reader: aioiter.Reader) -> Counter[int]:
    """How many samples have each label, if the labels are whole numbers."""
    with contextlib.suppress(ValueError):
        labels = reader.labels
        if (
            isinstance(labels, np.ndarray)
            and labels.ndim == 1
            and labels.dtype.kind in "iuf"
            and np.isfinite(labels).all()
        ):
            values, counts = np.unique(labels, return_counts=True)
            return Counter({} if (values % 1).any() else dict(zip(map(int, values), counts.tolist(), strict=True)))
    return Counter()


def _about_classes(args: argparse.Namespace, counts: Counter[int]) -> dict[str, Any]:
    if not counts:
        return {}
    facts: dict[str, Any] = {"classes": len(counts), "class_sizes": _range(list(counts.values()))}
    if args.json or len(counts) <= _LISTED_CLASSES:
        colon = "" if args.json else ":"
        facts["class_counts"] = {f"{label}{colon}": counts[label] for label in sorted(counts)}
    return facts


def _about(source: Input) -> dict[str, Any]:
    if source.is_idx:
        return _about_idx(source)
    return _about_fields(source) if source.has_names else _about_records(source)


def _about_idx(source: Input) -> dict[str, Any]:
    count, sampled = source.sampled(_SAMPLED)
    (data,) = aioiter.Batcher(source.stored(), 1).provide_data
    facts = {"count": count, "shape": [count, *data.shape[1:]], "dtype": data.dtype.name}
    if len(data.shape) == 1:
        facts |= {"sampled": len(sampled), "labels": _range([each.data["data"].item() for each in sampled])}
    return facts


def _about_fields(source: Input) -> dict[str, Any]:
    count, sampled = source.sampled(_SAMPLED)
    kinds: dict[str, list[str]] = {}
    for name, value in (pair for sample in sampled for pair in sample.data.items()):
        kind = f"{value.dtype.name}{list(value.shape) or ''}" if hasattr(value, "dtype") else type(value).__name__
        kinds.setdefault(name, []).append(kind)
    described = {}
    for name, found in sorted(kinds.items()):
        shapes = sorted(set(found))
        described[name] = shapes[0] if len(shapes) == 1 else f"{shapes[0].partition('[')[0]} of varying length"
        if len(found) < len(sampled):
            described[name] += f" (in {len(found):,})"
    facts = {"count": count, "index": source.index, "sampled": len(sampled)}
    return facts | {"features" if source.suffix == ".tfrecord" else "fields": described}


def _about_records(source: Input) -> dict[str, Any]:
    count, sampled = source.sampled(_SAMPLED)
    contents, labels = [each.data["data"] for each in sampled], [label_of(source.args, each.data) for each in sampled]
    facts: dict[str, Any] = {"count": count, "layout": "plain"}
    if source.is_rec:
        facts["index"] = source.index
    if source.faces is not None and (identities := source.faces.identities) is not None:
        facts |= {"layout": "face set", "records": len(source.stored()), "identities": len(identities)}
    facts |= {"sampled": len(sampled), "content_bytes": _range(list(map(len, contents)))}
    if objects := detected_objects(labels):
        classes = np.concatenate([each[:, 0] for each in objects]).tolist()
        facts |= {"layout": "detection", "objects": _range(list(map(len, objects))), "classes": _range(classes)}
    elif source.args.header:
        facts["label_width"] = _range(list(map(len, labels)))
        facts["labels"] = _range([value for label in labels for value in label.tolist()])
    if headers := [header for content in contents if (header := header_of(content))]:
        facts["images"] = dict(Counter(header.suffix[1:] for header in headers))
        facts |= {side: _range([getattr(header, side) for header in headers]) for side in ("width", "height")}
    return facts


def _range(values: Sequence[float]) -> dict[str, float] | None:
    finite = [value for value in values if math.isfinite(value)]  # JSON has no others.
    return {"min": min(finite), "mean": sum(finite) / len(finite), "max": max(finite)} if finite else None


def _text(value: Any) -> str:
    if isinstance(value, dict):
        if value.keys() == {"min", "mean", "max"} and value["min"] == value["max"]:
            return _text(value["min"])
        return ", ".join(f"{one_line(name)} {_text(each)}" for name, each in value.items())
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value == round(value) or abs(value) >= 100 else f"{value:.4g}"
    return "none" if value is None else one_line(value)
