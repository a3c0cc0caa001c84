"""Infer CSV's column types. A column is boolean or numeric only if all its cells are, and converting loses nothing."""

from __future__ import annotations

from typing import Any

from aioiter._core.arrays import EXACT_IN_FLOAT64
from aioiter._formats.arrow_schemas import number_type

_NULL = r"^(null|NA|)$"
_WHOLE = r"-?(0|[1-9][0-9]*)"  # A leading zero or a plus may mean something, as in a postal code or a phone number.
_PATTERNS = {
    "bool": r"(?i)^(true|false)$",
    "int64": rf"^{_WHOLE}$",
    "double": rf"(?i)^(({_WHOLE}(\.[0-9]*)?|-?\.[0-9]+)(e[-+]?[0-9]+)?|nan|-?inf(inity)?)$",
}


class Inference:
    """What the cells of all files have shown. It only ever grows, so threads need no lock."""

    def __init__(self) -> None:
        self._ruled_out: dict[str, set[str]] = {}
        self._shown: set[str] = set()  # The columns that have had a value other than a word such as NA or NaN.

    def learn(self, name: str, cells: Any) -> None:
        from pyarrow import compute

        ruled_out = self._ruled_out.setdefault(name, set())
        if len(ruled_out) == len(_PATTERNS):
            return
        cells = cells.drop_null()
        values = _without_null_words(cells).drop_null()
        if len(values) < len(cells):
            ruled_out.add("bool")
        if not len(values):
            return
        if name not in self._shown and compute.any(compute.match_substring_regex(values, r"(?i)[0-9]|e$")).as_py():
            self._shown.add(name)
        is_whole = compute.match_substring_regex(values, _PATTERNS["int64"])
        if "bool" not in ruled_out and not (_all_match(values[:1], "bool") and _all_match(values, "bool")):
            ruled_out.add("bool")
        if is_whole.false_count:
            ruled_out.add("int64")
        ruled_out |= _too_small_for(values.filter(is_whole))
        if "double" not in ruled_out and not _are_floats(values.filter(compute.invert(is_whole))):
            ruled_out.add("double")

    def type_of(self, name: str) -> Any:
        import pyarrow

        fitting = [kind for kind in _PATTERNS if name in self._shown and kind not in self._ruled_out[name]]
        return pyarrow.type_for_alias(fitting[0] if fitting else "string")


def converted(cells: Any, kind: Any) -> Any:
    return (cells if number_type(kind) is None else _without_null_words(cells)).cast(kind)


def _without_null_words(cells: Any) -> Any:
    import pyarrow
    from pyarrow import compute

    cells = compute.ascii_trim_whitespace(cells)
    is_null = compute.match_substring_regex(cells, _NULL)
    return compute.if_else(is_null, pyarrow.nulls(len(cells), cells.type), cells) if is_null.true_count else cells


def _all_match(values: Any, kind: str) -> bool:
    from pyarrow import compute

    return not compute.match_substring_regex(values, _PATTERNS[kind]).false_count


def _too_small_for(integers: Any) -> set[str]:
    import pyarrow
    from pyarrow import compute

    try:
        ends = compute.min_max(integers.cast("int64")).as_py().values()
    except pyarrow.ArrowInvalid:
        return {"int64", "double"}
    return {"double"} if any(abs(each or 0) > EXACT_IN_FLOAT64 for each in ends) else set()


def _are_floats(values: Any) -> bool:
    """A number that is too large for a float would become infinity."""
    from pyarrow import compute

    if not _all_match(values, "double"):
        return False
    infinite = values.filter(compute.is_inf(values.cast("double")))
    return not compute.match_substring_regex(infinite, "[0-9]").true_count
