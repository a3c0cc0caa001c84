"""Names that are URLs. A link's password and query may be secret, so they are taken out as soon as it is given.

A random tag stands in their place: `https://hidden-1f2e3d4c@host/train.rec`. Messages can then show any name, and the
names of an index or a shard can be made from it as from a path.
"""

from __future__ import annotations

import re
import secrets
from typing import Any, NamedTuple

_SCHEME = re.compile(r"(https?|s3|gs|az|hf)://", re.IGNORECASE)
_LINK = re.compile(r"(https?://)(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?(?:#.*)?", re.IGNORECASE | re.DOTALL)


class Link(NamedTuple):
    """The parts of a web address. The last two may be empty."""

    plain: str
    login: str
    query: str


_tags: dict[tuple[str, str], str] = {}
_hidden: dict[str, tuple[str, str]] = {}


class _TaggedName(str):
    """A name whose secrets go with it when it is pickled for another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        tag = self.partition("://")[2].partition("@")[0]
        return _restore, (str(self), tag, _hidden[tag])


def _restore(name: str, tag: str, hidden: tuple[str, str]) -> str:
    _hidden[tag] = hidden
    return _TaggedName(name)


def scheme_of(name: str) -> str:
    """Such as "s3", or "" for a path."""
    return match[1].lower() if (match := _SCHEME.match(name)) else ""


def hide_secrets(name: str) -> str:
    """Other names come back as they are, and so does one that has been through here."""
    if not (match := _LINK.fullmatch(name)) or not (match[2] or match[4]):
        return name
    if (tag := match[2]) not in _hidden:
        hidden = match[2] or "", match[4] or ""
        tag = _tags.setdefault(hidden, f"hidden-{secrets.token_hex(4)}")
        _hidden[tag] = hidden
    return _TaggedName(f"{match[1]}{tag}@{match[3]}")


def reveal(name: str) -> Link:
    match = _LINK.fullmatch(name)
    assert match is not None
    return Link(match[1] + match[3], *_hidden.get(match[2], (match[2] or "", match[4] or "")))
