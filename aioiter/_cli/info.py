"""Say what a file is: its format, count, shapes or sizes, labels and layout."""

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
from aioiter._cli import fields, inputs
from aioiter._cli.common import SOUND, add_input, one_line

_SAMPLED, _LISTED_CLASSES = 1000, 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "a file of records, an IDX file or a .lst; or several, a folder or a pattern", several=True)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each file")


def run(args: argparse.Namespace) -> int:
    paths, total, classes = inputs.expanded(args.files, as_one_set=False), 0, Counter[int]()
    for number, path in enumerate(paths):
        args.file, kind = path, inputs.kind_of(path)
        facts: dict[str, Any] = {"path": path, "format": kind, "bytes": inputs.size_of(path)}
        facts |= (
            _about_idx(path)
            if kind == inputs.IDX
            else (_about_fields if kind in fields.FORMATS else _about_records)(args, kind)
        )
        counts = _class_counts(args, kind)
        total, classes = total + facts["count"], classes + counts
        _print(args, facts | _about_classes(args, counts), after_others=bool(number))
    if len(paths) > 1:
        _print(args, {"files": len(paths), "count": total} | _about_classes(args, classes), after_others=True)
    return SOUND


def _print(args: argparse.Namespace, facts: dict[str, Any], *, after_others: bool) -> None:
    lines = [f"{name.replace('_', ' '):14}{_text(value)}" for name, value in facts.items()]
    print(json.dumps(facts) if args.json else "\n".join([""] * after_others + lines))


def _class_counts(args: argparse.Namespace, kind: str) -> Counter[int]:
    """How many samples have each label, if the labels are whole numbers."""
    with contextlib.closing(inputs.labelled(args, kind)) as reader, contextlib.suppress(ValueError):
        labels = reader.labels if kind != inputs.IDX or np.ndim(reader[0].data if len(reader) else ()) == 0 else None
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
        facts["class_counts"] = {f"{label}{':' * (not args.json)}": counts[label] for label in sorted(counts)}
    return facts


def _about_idx(path: str) -> dict[str, Any]:
    with aioiter.IdxReader(path) as reader:
        count, (data,) = len(reader), aioiter.Batcher(reader, 1).provide_data
        facts = {"count": count, "shape": [count, *data.shape[1:]], "dtype": data.dtype.name}
        if len(data.shape) == 1:
            chosen = inputs.spread_out(count, _SAMPLED)
            facts |= {
                "sampled": len(chosen),
                "labels": _range([each.data.item() for each in reader.__getitems__(chosen)]),
            }
        return facts


def _about_fields(args: argparse.Namespace, kind: str) -> dict[str, Any]:
    count, sampled = inputs.sampled_fields(args, kind, _SAMPLED)
    kinds: dict[str, list[str]] = {}
    for name, value in (pair for _, named in sampled for pair in named.items()):
        kinds.setdefault(name, []).append(fields.describe(value))
    described = {}
    for name, found in sorted(kinds.items()):
        shapes = sorted(set(found))
        described[name] = shapes[0] if len(shapes) == 1 else f"{shapes[0].partition('[')[0]} of varying length"
        described[name] += f" (in {len(found):,})" * (len(found) < len(sampled))
    facts = {"count": count, "index": inputs.index_in_use(args, kind), "sampled": len(sampled)}
    return facts | {"features" if kind == fields.TFRECORD else "fields": described}


def _about_records(args: argparse.Namespace, kind: str) -> dict[str, Any]:
    count, sampled = inputs.sampled_records(args, kind, _SAMPLED)
    records = [record for _, record in sampled]
    facts: dict[str, Any] = {"count": count, "layout": "plain"}
    if kind == inputs.RECORDS:
        facts["index"] = inputs.index_in_use(args)
        with inputs.face_set(args) as faces:
            if faces is not None and (identities := faces.identities) is not None:
                with inputs.payloads(args) as every_record:
                    facts |= {"layout": "face set", "records": len(every_record), "identities": len(identities)}
    facts |= {"sampled": len(records), "content_bytes": _range([len(record.content) for record in records])}
    if objects := inputs.detected_objects(records):
        classes = np.concatenate([each[:, 0] for each in objects]).tolist()
        facts |= {"layout": "detection", "objects": _range(list(map(len, objects))), "classes": _range(classes)}
    elif args.header:
        facts["label_width"] = _range([len(record.label) for record in records])
        facts["labels"] = _range([value for record in records for value in record.label.tolist()])
    if headers := [header for record in records if (header := inputs.header_of(record.content))]:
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
