"""Which named parts of a record become which inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from aioiter._core.errors import FormatError

# Pairs of an input's name and the name of its feature or field.
Inputs: TypeAlias = tuple[tuple[str, str], ...]

_LISTED_NAMES = 40


def inputs_of(argument: str, names: str | Sequence[str] | None) -> Inputs | None:
    """One name gives an input that is called like the argument, and a list gives inputs by those names."""
    if names is None:
        return None
    listed: Any = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a name or a list of names, not {names!r}")
    if not listed or not all(listed) or len(set(listed)) < len(listed):
        raise ValueError(f"{argument} must give at least one name, and none empty or twice, not {names!r}")
    return ((argument, names),) if isinstance(names, str) else tuple((name, name) for name in listed)


def missing(kind: str, name: str, present: Iterable[str]) -> FormatError:
    names = sorted(present)
    listed = ", ".join(repr(each[:80]) for each in names[:_LISTED_NAMES]) + ", and more" * (len(names) > _LISTED_NAMES)
    return FormatError(f"there is no {kind} {name!r}; this record has {listed or 'none'}")


def unfitting_index(reason: str, line: int | None = None) -> FormatError:
    advice = "If the shard is sound, `aioiter index --force` builds the index again, and index=False does without it"
    return FormatError(f"the index does not fit its shard: {reason}. {advice}", line=line)
