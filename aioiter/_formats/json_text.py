"""Write JSON that `json.loads` turns back into the same values, except that arrays and tuples become lists."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from aioiter._formats.arrow_widening import Misfit


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    # NumPy's dates would become bare numbers, and its long floats would stay as they are.
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "char", "d") not in "MmgGV":
        return value.tolist()
    raise TypeError


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain, separators=(",", ":"))
_NAN_ENCODER = json.JSONEncoder(default=_plain)
_NESTS = dict, list, tuple, Mapping


def json_text(value: Any, *, takes_nan: bool = False) -> str:
    """Encode a value. NaN and Infinity are refused without `takes_nan`, since only some parsers read them."""
    try:
        text = (_NAN_ENCODER if takes_nan else _ENCODER).encode(value)
    except (TypeError, ValueError, RecursionError):
        raise _misfit_in(value) from None
    _require_text_keys(value)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:  # Half of a surrogate pair can only be escaped.
            return json.dumps(value, default=_plain, separators=(",", ":"))
    return text


def _require_text_keys(value: Any) -> None:
    """`json` would turn other keys into text."""
    if isinstance(value, list | tuple):
        if any(issubclass(kind, _NESTS) for kind in set(map(type, value))):
            for each in value:
                _require_text_keys(each)
    elif isinstance(value, Mapping):
        for key, each in value.items():
            if not isinstance(key, str):
                raise Misfit(f"has the key {key!r:.40}, but JSON's keys are text")
            try:
                if type(each) is not str:
                    _require_text_keys(each)
            except Misfit as misfit:
                raise misfit.within(key) from None


def _misfit_in(value: Any, depth: int = 0) -> Misfit:
    """The error for a value that cannot be encoded, which names the part of it that is at fault."""
    entries: Iterable[tuple[Any, Any]] = ()
    if depth < 32:  # A value may contain itself.
        if isinstance(value, Mapping):
            entries = value.items()
        elif isinstance(value, list | tuple):
            entries = enumerate(value)
    for key, each in entries:
        try:
            _ENCODER.encode(each)
        except (TypeError, ValueError, RecursionError):
            misfit = _misfit_in(each, depth + 1)
            return misfit.within(str(key)) if isinstance(value, Mapping) else misfit
    what = "that" if isinstance(value, float) else type(value).__name__
    return Misfit(f"has {value!r:.40}, but JSON cannot hold {what}; write .parquet, or convert it with map")
